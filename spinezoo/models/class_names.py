"""The names of a model's output classes. It does not import Keras."""

from collections.abc import Sequence

from spinezoo.core.errors import InputError

BACKGROUND_CLASS = "background"
# The classes of the redundant labels, which surround the foreground.
RING_CLASSES = ("outer ring", "inner ring")
# Integer labels are stored as int8.
MAX_CLASS_COUNT = 127


def validate_class_names(names: Sequence[str], option_name: str) -> None:
    """Check `names`, which start with the background. `option_name` is the subject of error messages."""
    if not all(isinstance(name, str) and name.strip() and name.isprintable() for name in names):
        raise InputError(
            f"{option_name} has the names {list(names)}. Each must be one non-empty line of text."
        )
    if not 2 <= len(set(names)) == len(names) <= MAX_CLASS_COUNT:
        raise InputError(
            f"{option_name} gives the classes {list(names)}, where the background and 1 to "
            f"{MAX_CLASS_COUNT - 1} other classes, all with different names, were expected."
        )
