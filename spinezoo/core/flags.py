"""Quality flags: reasons to review a result."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Flag:
    """A reason to review a result.

    Attributes:
        code: A stable identifier for programs, such as "gap_in_column".
        message: An explanation for the user.
        labels: The values in the result's own label map that the flag concerns. Empty if it
            concerns the whole scan.
    """

    code: str
    message: str
    labels: tuple[int, ...] = ()


# The header's orientation contradicts the anatomy. Level names and signed measurements are withheld.
WRONG_ORIENTATION = "wrong_orientation"
