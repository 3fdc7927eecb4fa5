"""The list of released models."""

import json
from collections.abc import Iterable
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path

from spinezoo.core.errors import WeightsError
from spinezoo.core.files import write_atomically
from spinezoo.weights.metadata import ModelMetadata, parse_metadata

# The file of the same name at the top of the repository is a link to this one.
MANIFEST = Path(__file__).with_name("weights_manifest.json")


def list_weights() -> list[ModelMetadata]:
    """Return the metadata of the released models, with `.name`, `.summary`, `.licence`, `.scores` and more.

    Example:
        >>> "ivd-mri" in [model.name for model in spinezoo.list_weights()]
        True
    """
    return list(_parse_manifest(MANIFEST.read_bytes()))


def get_released_metadata(name: str) -> ModelMetadata:
    models = {model.name: model for model in list_weights()}
    if name not in models:
        suggestion = "".join(
            f" Did you mean {match!r}?" for match in get_close_matches(name.lower(), models, 1)
        )
        raise WeightsError(
            f"There is no model called {name!r}.{suggestion} Give a released name ({', '.join(models)}), "
            "an existing model directory or hf://owner/repo@revision."
        )
    return models[name]


def get_bundled_path(name: str) -> Path:
    """Return the path of a released model's weights, which exists if they ship with the package."""
    return MANIFEST.parent / "bundled" / f"{name}.weights.h5"


def write_manifest(models: Iterable[ModelMetadata]) -> None:
    text = json.dumps({"models": [model.model_dump() for model in models]}, indent=2, ensure_ascii=False)
    with write_atomically(MANIFEST) as temporary:
        temporary.write_bytes(f"{text}\n".encode())


@lru_cache(maxsize=1)
def _parse_manifest(text: bytes) -> tuple[ModelMetadata, ...]:
    return tuple(
        parse_metadata(json.dumps(fields).encode(), str(MANIFEST)) for fields in json.loads(text)["models"]
    )
