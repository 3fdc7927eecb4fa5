"""The flags and confidences of a result, stored in the header of its label map."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from spinezoo.core.flags import Flag
from spinezoo.core.tasks import Modality
from spinezoo.imaging.volume import Volume
from spinezoo.io.reading import read_metadata
from spinezoo.io.segments import compute_label_checksum

_METADATA_KEY = "spinezoo_review_v1"


@dataclass(frozen=True)
class ReviewState:
    """The fields of an `Anatomy` that cannot be derived from its label map."""

    modality: Modality
    flags: tuple[Flag, ...]
    doubt: float
    level_confidences: Mapping[int, float]


def encode_review_state(state: ReviewState, labels: Volume) -> dict[str, str]:
    """Return the header metadata that stores `state` for `labels`."""
    fields = {
        "checksum": compute_label_checksum(labels),
        "modality": state.modality,
        "flags": [asdict(flag) | {"labels": list(map(int, flag.labels))} for flag in state.flags],
        "doubt": float(state.doubt),
        "level_confidences": {int(label): float(p) for label, p in state.level_confidences.items()},
    }
    return {_METADATA_KEY: json.dumps(fields)}


def read_review_state(source: object, labels: Volume) -> ReviewState | None:
    """Return the state stored in the file `source`; None if it has none, or if `labels` was edited since."""
    metadata = read_metadata(source) if isinstance(source, str | os.PathLike) else {}
    if _METADATA_KEY not in metadata:
        return None
    try:
        fields = json.loads(metadata[_METADATA_KEY])
    except json.JSONDecodeError:
        return None  # A converter truncated the header field.
    if fields["checksum"] != compute_label_checksum(labels):
        return None
    return ReviewState(
        fields["modality"],
        tuple(Flag(flag["code"], flag["message"], tuple(flag["labels"])) for flag in fields["flags"]),
        fields["doubt"],
        {int(label): p for label, p in fields["level_confidences"].items()},
    )
