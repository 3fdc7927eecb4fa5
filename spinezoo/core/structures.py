"""The table of structures that spinezoo segments."""

from dataclasses import dataclass
from typing import Literal

from spinezoo.core.levels import DISC_SEQUENCE, VERTEBRA_SEQUENCE

type StructureName = Literal["disc", "vertebra", "canal", "sacrum", "other"]


@dataclass(frozen=True)
class Structure:
    """Everything that depends on the kind of structure.

    Attributes:
        noun, plural: Its names in messages and tables.
        separation: The post-processing that splits a mask into instances, for a model without heads.
        record_type: The class in `analysis.measurements` that holds its measurements.
        snomed_code: The SNOMED CT concept and its meaning, for DICOM output.
        level_names: The usual names of its instances, from the bottom.
        requires_sagittal: Whether a model of it refuses thick axial or coronal slices.
    """

    name: StructureName
    noun: str
    plural: str
    separation: Literal["chain", "watershed", "components"]
    record_type: Literal["DiscMeasurements", "VertebraMeasurements", "Measurements"]
    snomed_code: tuple[str, str]
    level_names: tuple[str, ...] = ()
    requires_sagittal: bool = False


STRUCTURES: dict[str, Structure] = {
    structure.name: structure
    for structure in (
        Structure(
            "disc",
            "disc",
            "discs",
            "chain",
            "DiscMeasurements",
            ("360499006", "Intervertebral disc"),
            DISC_SEQUENCE,
            requires_sagittal=True,
        ),
        Structure(
            "vertebra",
            "vertebra",
            "vertebrae",
            "watershed",
            "VertebraMeasurements",
            ("51282000", "Vertebra"),
            VERTEBRA_SEQUENCE,
        ),
        Structure("canal", "canal", "canals", "components", "Measurements", ("61853006", "Spinal canal")),
        Structure("sacrum", "sacrum", "sacra", "components", "Measurements", ("54735007", "Sacrum")),
        Structure("other", "structure", "structures", "components", "Measurements", ("85756007", "Tissue")),
    )
}
