"""Exports a model to ONNX, with a description of its input and output."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spinezoo.core.errors import InputError
from spinezoo.core.files import PathLike, write_atomically
from spinezoo.imaging.preprocessing import HOUNSFIELD_WINDOW
from spinezoo.imaging.resampling import NETWORK_ORIENTATION
from spinezoo.models.graph import INPUT_NAME
from spinezoo.models.spec import LEVEL_STRIDE, PATCH_SIZE, ModelSpec
from spinezoo.weights.exported import (
    ONNX_METADATA_KEY,
    ONNX_TENSOR_NAMES,
    get_description_path,
    require_onnx_package,
)
from spinezoo.weights.integrity import StoredModel
from spinezoo.weights.source import resolve_model_source

if TYPE_CHECKING:
    from spinezoo.models.base import ZooModel

_HEAD_DESCRIPTIONS = {
    "offset_mm": "The vector from each voxel to the centroid of its vertebra or disc, in the input's axes.",
    "level": f"The probabilities of C1 to L5, on a grid {LEVEL_STRIDE} times coarser. A disc has the "
    "level of the vertebra above it.",
}


def export_onnx(weights: PathLike | ZooModel, path: PathLike) -> Path:
    """Write a model's network as ONNX, with a JSON description beside it.

    The network maps `image` to `probabilities`, in float32 and in the Keras model's axis order.
    Preprocessing and post-processing are not part of it. The description carries the licence and
    credits of the weights. Requires the `onnx` extra.

    Args:
        weights: A released name, a model directory, a hub address or a Keras model.
        path: The `.onnx` file to write. `segment` accepts it as `weights`.

    Returns:
        The path of the description, which is `path` followed by `.json`.

    Example:
        >>> export_onnx("ivd-mri", "discs.onnx")  # doctest: +SKIP
        PosixPath('discs.onnx.json')
    """
    path = Path(path).expanduser()
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise InputError(f"The output is {path}, where a file name that ends in .onnx was expected.")
    require_onnx_package()
    from spinezoo.export.onnx_graph import build_onnx_model

    source = resolve_model_source(weights)
    description = _describe_network(source.spec)
    if isinstance(source.origin, StoredModel):
        description["model"] = source.origin.metadata.model_dump(exclude={"spec"})
    elif source.attribution:
        description["model"] = source.attribution.to_dict()
    text = json.dumps(description, indent=2)
    network = build_onnx_model(source.spec, *source.load_graph())
    network.metadata_props.add(key=ONNX_METADATA_KEY, value=text)
    description_path = get_description_path(path)
    with write_atomically(path) as network_file, write_atomically(description_path) as description_file:
        network_file.write_bytes(network.SerializeToString())
        description_file.write_bytes(f"{text}\n".encode())
    return description_path


def _describe_network(spec: ModelSpec) -> dict[str, Any]:
    preprocessing, is_patch_model = spec.preprocessing, spec.architecture == "patch_cnn"
    hounsfield = preprocessing.intensity == "hounsfield"
    steps = [
        "Order the axes left to right, head to foot, front to back, and crop any constant border planes.",
        "Take low, high, zero and unit from `window`; the scan must be in Hounsfield units."
        if hounsfield
        else "Take low and high as the 0.5th and 99.7th percentiles of the voxels, leaving out solid "
        "regions of the lowest value and two voxels around them, and zero = low. With all the voxels "
        "clipped to that range, take unit = (the mean of those above their mean) - low.",
        "Replace each value by (clip(value, low, high) - zero) / unit.",
        "Resample linearly to `spacing_mm`, averaging where the grid gets coarser.",
    ]
    if is_patch_model:
        steps.append(
            f"For each pixel in a box around the spine, cut the axial {PATCH_SIZE} x {PATCH_SIZE} patch that "
            f"has it at index ({PATCH_SIZE // 2}, {PATCH_SIZE // 2}), repeating the scan's edge."
        )
    elif preprocessing.standardize_patches:
        steps.append(f"Cut half-overlapping tiles of {spec.patch_shape} voxels; average their outputs.")
    if preprocessing.standardize_patches:
        steps.append("Scale each to zero mean and unit variance.")
    spatial_axes = (
        ["left-right", "front-back"] if is_patch_model else ["left-right", "head-foot", "front-back"]
    )
    return {
        "input": {
            "name": INPUT_NAME,
            "axes": ["batch", *spatial_axes, "channel"],
            "orientation": NETWORK_ORIENTATION,
            "spacing_mm": preprocessing.spacing_mm,
            "window": asdict(HOUNSFIELD_WINDOW) if hounsfield else None,
            "steps": steps,
        },
        "output": {
            "name": ONNX_TENSOR_NAMES["full"],
            "axes": ["batch", *([] if is_patch_model else spatial_axes), "class"],
            "classes": spec.classes,
            "foreground": spec.foreground_indices,
            "mask": "Sum the `foreground` channels, resample that to the scan's grid and keep values "
            "above 0.5. spinezoo also removes stray components, fills holes and numbers the structures.",
        },
        **({"heads": _HEAD_DESCRIPTIONS} if spec.heads else {}),
        "spec": spec.to_dict(),
    }
