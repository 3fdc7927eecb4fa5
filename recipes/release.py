"""Release steps, for maintainers. Run them in a checkout: they rewrite files of the package.

`python recipes/release.py --help` lists the steps that have a command.
"""

import re
from pathlib import Path
from typing import Any

import click
import h5py
import numpy as np

from spinezoo.core.errors import WeightsError
from spinezoo.core.files import PathLike, write_atomically
from spinezoo.core.hashing import compute_file_sha256
from spinezoo.weights.cards import render_models_page
from spinezoo.weights.directory import read_model_directory
from spinezoo.weights.graph_store import (
    BUNDLED_GRAPH_DIRECTORY,
    BUNDLED_TOPOLOGIES,
    get_graph_filename,
    write_graph,
)
from spinezoo.weights.hub import fetch_weights
from spinezoo.weights.manifest import get_bundled_path, get_released_metadata, list_weights, write_manifest
from spinezoo.weights.metadata import ModelMetadata
from spinezoo.weights.resolve import resolve_released_model
from spinezoo.weights.upload import push_model

MODELS_PAGE = Path(__file__).parents[1] / "docs" / "models.md"
# The other models download on first use once they are on the hub.
ALWAYS_BUNDLED = ("ivd-mri", "ivd-mri-locator", "spine-ct", "spine-ct-locator", "disc-grader")


def bundle(directory: PathLike, name: str, **card_fields: Any) -> ModelMetadata:
    """Release a model directory as `name`, with float16 kernels and no optimiser state.

    The metadata is the directory's with `card_fields` on top. Nothing is kept of earlier metadata of that
    name, whose scores and hub commit belong to other weights.
    """
    if not re.fullmatch("[a-z0-9][a-z0-9-]*", name):
        raise WeightsError(
            f"A released name has only lower-case letters, digits and hyphens, unlike {name!r}."
        )
    model = read_model_directory(directory)
    with write_atomically(get_bundled_path(name)) as path:
        _write_compact_weights(model.path, path)
        stored = {"sha256": compute_file_sha256(path), "size": path.stat().st_size, "hub": None}
        metadata = model.metadata.replace_fields(name=name, **stored, **card_fields)
    return _record_release(metadata)


def update_card(name: str, **card_fields: Any) -> ModelMetadata:
    """Replace card fields of a released model, such as `scores`, and leave its weights alone."""
    return _record_release(get_released_metadata(name).replace_fields(**card_fields))


def publish_model(name: str, owner: str) -> ModelMetadata:
    """Push a released model to `owner/spinezoo-NAME` in public, and pin the manifest to that commit.

    The bundled file is dropped only after the hub has served the same bytes back.
    """
    model = resolve_released_model(name)
    location = push_model(model, f"{owner}/spinezoo-{name}", public=True)
    fetch_weights(model.metadata, location)
    metadata = _record_release(model.metadata.replace_fields(hub=location))
    if name not in ALWAYS_BUNDLED:
        get_bundled_path(name).unlink(missing_ok=True)
    return metadata


def write_bundled_graphs() -> None:
    """Trace the bundled inference graphs again. Needed when a network's layers change, not its weights."""
    from spinezoo.models.tracing import trace_graph

    for spec in BUNDLED_TOPOLOGIES:
        write_graph(trace_graph(spec), BUNDLED_GRAPH_DIRECTORY / get_graph_filename(spec))


def write_models_page() -> None:
    with write_atomically(MODELS_PAGE) as temporary:
        temporary.write_bytes(render_models_page(list_weights()).encode())


def _record_release(metadata: ModelMetadata) -> ModelMetadata:
    write_manifest(({known.name: known for known in list_weights()} | {metadata.name: metadata}).values())
    write_models_page()
    return metadata


def _write_compact_weights(source: Path, target: Path) -> None:
    with h5py.File(source) as original, h5py.File(target, "w") as compact:

        def copy_item(name: str, item: h5py.Group | h5py.Dataset) -> None:
            if name.split("/")[0] == "optimizer":
                return
            if isinstance(item, h5py.Group):
                compact.create_group(name).attrs.update(item.attrs)
                return
            values = item[()]
            if item.ndim >= 2 and item.dtype.kind == "f":
                if not np.abs(values).max() <= np.finfo(np.float16).max:
                    raise WeightsError(f"{name} of {source} has NaN or values beyond float16. Train again.")
                values = values.astype(np.float16)
            compact.create_dataset(name, data=values).attrs.update(item.attrs)

        compact.attrs.update(original.attrs)
        original.visititems(copy_item)


@click.group()
def main() -> None:
    """Release steps for the models in the manifest."""


@main.command("docs")
def run_docs_command() -> None:
    """Write docs/models.md from the manifest."""
    write_models_page()


@main.command("graphs")
def run_graphs_command() -> None:
    """Write spinezoo/weights/graphs from the Keras definitions."""
    write_bundled_graphs()


@main.command("hub")
@click.argument("owner")
def run_hub_command(owner: str) -> None:
    """Publish every model under the hub account OWNER."""
    for metadata in list_weights():
        click.echo(f"{metadata.name}: {publish_model(metadata.name, owner).hub}")


if __name__ == "__main__":
    main()
