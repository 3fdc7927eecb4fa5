"""The kinds of cohort, and the tables of each."""

from collections.abc import Mapping
from dataclasses import dataclass

from spinezoo.core.structures import STRUCTURES, StructureName
from spinezoo.core.tasks import TASKS, Modality

SCANS_TABLE, ALIGNMENT_TABLE, REPORT = "scans.csv", "alignment.csv", "report.html"


@dataclass(frozen=True)
class CohortKind:
    """What a cohort segments and writes.

    Attributes:
        name: The `kind` argument of `segment_cohort`.
        title: The subject of the report's title.
        tables: The file name of each structure's table.
        default_weights: The released model of each modality that the cohort accepts.
        is_anatomy: Whether a result is an `Anatomy`, with an alignment, instead of a `Segmentation`.
    """

    name: str
    title: str
    tables: Mapping[StructureName, str]
    default_weights: Mapping[Modality, str]
    is_anatomy: bool = False

    @property
    def modality(self) -> Modality | None:
        """The only modality that the cohort accepts, or None if it accepts both."""
        return None if self.is_anatomy else next(iter(self.default_weights))

    @property
    def summary_filenames(self) -> tuple[str, ...]:
        return (SCANS_TABLE, *self.tables.values(), *[ALIGNMENT_TABLE] * self.is_anatomy, REPORT)


KINDS = {
    name: CohortKind(
        name,
        STRUCTURES[task.structure].plural.capitalize(),
        {task.structure: "measurements.csv"},
        {task.modality: task.weights},
    )
    for name, task in TASKS.items()
} | {
    "anatomy": CohortKind(
        "anatomy",
        "Anatomy",
        {"vertebra": "vertebrae.csv", "disc": "discs.csv"},
        {task.modality: task.weights for task in TASKS.values()},
        is_anatomy=True,
    )
}
