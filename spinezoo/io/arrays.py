"""NumPy arrays, TorchIO images and MONAI tensors. Neither library, nor PyTorch, is imported."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from spinezoo.core.errors import InputError
from spinezoo.imaging.volume import LPS_TO_RAS, Array, Provenance
from spinezoo.io.header import Header, get_spatial_shape
from spinezoo.io.sources import TensorImage
from spinezoo.io.voxels import check_dtype


def open_array(array: Array) -> Header:
    """Open an array, which has no geometry."""
    return _make_header("The array", array, None, Provenance())


def open_tensor_image(image: TensorImage) -> Header:
    """Open a TorchIO image or a MONAI `MetaTensor`, dropping leading batch and channel axes of size 1."""
    name = f"The {type(image).__name__}"
    voxels, affine = _convert_to_numpy(image.data), _convert_to_numpy(image.affine).astype(float)
    while voxels.ndim > 3 and len(voxels) == 1:
        voxels = voxels[0]
    if affine.size != 16:
        raise InputError(
            f"{name} has an affine of shape {affine.shape}. Pass one 3D image, not a batch or a slice."
        )
    metadata = getattr(image, "meta", {})
    affine = affine.reshape(4, 4)
    if metadata.get("space") in ("LPS", ["LPS"]):
        affine = LPS_TO_RAS @ affine
    path = getattr(image, "path", None) or metadata.get("filename_or_obj")
    files = (Path(path).absolute(),) if isinstance(path, str | os.PathLike) else ()
    return _make_header(name, voxels, affine, Provenance(files=files))


def _convert_to_numpy(tensor: Any) -> Array:
    if not hasattr(tensor, "detach"):
        return np.asarray(tensor)
    # NumPy has no bfloat16, and cannot read a tensor that is on a GPU or has a gradient.
    return np.asarray((tensor.float() if "bfloat" in str(tensor.dtype) else tensor).detach().cpu())


def _make_header(name: str, array: Array, affine: Array | None, provenance: Provenance) -> Header:
    if array.ndim < 3:
        raise InputError(
            f"{name} has the shape {array.shape}, where a 3D volume is expected. "
            "Pass a single slice as array[None], with a spacing and an orientation for all three axes."
        )
    shape = get_spatial_shape(name, array.shape)
    check_dtype(name, array.dtype)
    return Header(name, shape, affine, None, lambda: array.reshape(shape), provenance)
