"""The measurements of one scan as a CSV or JSON file."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from spinezoo.analysis.alignment import Alignment
from spinezoo.analysis.records import DiscMeasurements, Measurements, VertebraMeasurements
from spinezoo.anatomy import Anatomy
from spinezoo.cohort.rows import convert_to_row, list_columns
from spinezoo.core.files import write_atomically
from spinezoo.io.formats import get_suffix
from spinezoo.io.tables import write_csv


def write_measurements(result: Anatomy, path: Path) -> None:
    """Write the measurements of `result` as CSV, with a cohort's columns, or as JSON."""
    measured = result.measurements()
    if get_suffix(path) == ".csv":
        groups: dict[str, Sequence[Measurements | Alignment]] = {
            "vertebra": measured.vertebrae,
            "disc": measured.discs,
            "alignment": [measured.alignment],
        }
        types = (VertebraMeasurements, DiscMeasurements, Alignment)
        columns = [column for cls in types for column in list_columns(cls) if column != "flags"]
        rows = (
            {"structure": structure, "sequence": measured.sequence, **convert_to_row(record)}
            for structure, records in groups.items()
            for record in records
        )
        write_csv(path, ["structure", "sequence", *dict.fromkeys(columns), "flags"], rows)
        return
    document = {
        "modality": result.modality,
        "sequence": measured.sequence,
        "vertebrae": [asdict(record) for record in measured.vertebrae],
        "discs": [asdict(record) for record in measured.discs],
        "alignment": asdict(measured.alignment),
        "level_confidences": dict(result.level_confidences),
        "flags": [asdict(flag) for flag in result.flags],
    }
    with write_atomically(path) as temporary:
        # `default` converts NumPy scalars.
        temporary.write_text(json.dumps(document, indent=2, default=lambda value: value.item()) + "\n")
