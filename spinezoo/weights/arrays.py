"""Reads the arrays of a `.weights.h5` file without Keras."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from spinezoo.core.errors import WeightsError
from spinezoo.imaging.volume import Array


@contextmanager
def _suppress_processor_query() -> Iterator[None]:
    """h5py indexes `platform.uname()` at import, which runs `uname -p` for a field that it ignores."""
    cached_fields = vars(platform.uname())
    was_cached = "processor" in cached_fields
    cached_fields.setdefault("processor", "")
    try:
        yield
    finally:
        if not was_cached:
            del cached_fields["processor"]


with _suppress_processor_query():
    import h5py


def read_layer_weights(path: Path, shapes: dict[str, list[tuple[int, ...]]]) -> dict[str, list[Array]]:
    """Return the arrays of each layer in `shapes`, which maps layer names to the expected shapes.

    Keras stores a layer's arrays as `layers/<key>/vars/<index>`, and its name as an attribute of
    `vars`. The file may be a download, so no reference to another file is followed, and no array is
    read before its shape is checked.
    """
    try:
        with h5py.File(path) as file:
            layers = _get_member(file, "layers")
            groups = (_get_member(_get_member(layers, key), "vars") for key in layers)
            groups_by_name = {group.attrs["name"]: group for group in groups}
            return {
                name: [_read_array(groups_by_name[name], *item) for item in enumerate(layer_shapes)]
                for name, layer_shapes in shapes.items()
            }
    except (OSError, KeyError, ValueError, TypeError, AttributeError) as error:
        raise WeightsError(
            f"{path} does not hold the weights of the network that its metadata describes "
            f"({type(error).__name__}: {error}). Save the model again with spinezoo.save_model."
        ) from error


def _get_member(group: h5py.Group, name: str) -> h5py.Group | h5py.Dataset:
    if not isinstance(group.get(name, getlink=True), h5py.HardLink):
        raise ValueError(f"{group.name}/{name} is missing or is a link")
    return group[name]


def _read_array(group: h5py.Group, index: int, expected_shape: tuple[int, ...]) -> Array:
    dataset = _get_member(group, str(index))
    if dataset.external or dataset.is_virtual:
        raise ValueError(f"{dataset.name} is stored in another file")
    if dataset.shape != expected_shape or dataset.dtype.kind != "f":
        raise ValueError(
            f"{dataset.name} is {dataset.dtype} {dataset.shape}; expected float {expected_shape}"
        )
    return dataset[()]
