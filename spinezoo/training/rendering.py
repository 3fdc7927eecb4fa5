"""Rendering augmented patches and their targets on the training device, with `keras.ops`.

Each entry of `parameters` has one row for each patch. `positions` are the three coordinates (mm) of each
voxel from the centre of its patch, as arrays that broadcast to (batch, left-right, head-foot, front-back).
"""

import itertools
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from spinezoo.models.backend import ops
from spinezoo.models.spec import LEVEL_STRIDE, ModelSpec
from spinezoo.training.augmentation import (
    BIAS_WAVE_COUNT,
    IMPLANT_HALF_LENGTHS_MM,
    INTENSITY_KNOTS,
    WAVE_COUNT,
)
from spinezoo.training.cases import CODE_COUNT, NO_LEVEL

type Tensor = Any
type Tensors = dict[str, Tensor]


class CaseBuffer(NamedTuple):
    """The voxels of several cases on the device, flattened and concatenated, and Gaussian noise."""

    image: Tensor
    codes: Tensor
    noise: Tensor


def render_batch(
    buffer: CaseBuffer, parameters: Tensors, spec: ModelSpec, patch_shape: tuple[int, ...]
) -> tuple[Tensor, Tensors]:
    """Return images and targets. Outside a case the image repeats its edge and targets have no weight.

    The target `classes` holds the soft labels that `SegmentationLoss` describes. A model with heads also
    gets `offset_mm` and `level`.
    """
    positions = [
        _broadcast(parameters["spacing_mm"][:, axis]) * ops.convert_to_tensor(index - (size - 1) / 2)
        for axis, (index, size) in enumerate(
            zip(np.indices(patch_shape, "f4", True), patch_shape, strict=True)
        )
    ]
    displacements = compute_displacements(positions, parameters, ops)
    warped = [position + shift for position, shift in zip(positions, displacements, strict=True)]

    is_inside, neighbours, nearest = None, [], _broadcast(parameters["start"])
    for axis in range(3):
        source = _project(parameters["matrix"][:, axis], warped) + _broadcast(parameters["centre"][:, axis])
        lower, upper, stride = (_broadcast(parameters[key][:, axis]) for key in ("lower", "upper", "strides"))
        is_in_range = (source >= lower - 0.5) & (source <= upper + 0.5)
        is_inside = is_in_range if is_inside is None else is_inside & is_in_range
        source = ops.minimum(ops.maximum(source, lower), upper)
        below, above, rounded = (
            ops.cast(f(source), "int32") * stride for f in (ops.floor, ops.ceil, ops.round)
        )
        fraction = source - ops.floor(source)
        neighbours.append([(below, 1 - fraction), (above, fraction)])
        nearest = nearest + rounded

    image = labels = 0.0
    for (i, weight_i), (j, weight_j), (k, weight_k) in itertools.product(*neighbours):
        index, weight = (
            _broadcast(parameters["start"]) + i + j + k,
            (weight_i * weight_j * weight_k)[..., None],
        )
        image = image + weight * ops.cast(ops.take(buffer.image, index, axis=0), "float32")
        labels = labels + weight * _look_up(parameters["soft_labels"], ops.take(buffer.codes, index, axis=0))
    inside = ops.cast(is_inside, "float32")[..., None]
    targets = {"classes": labels * inside}
    if spec.heads:
        codes = ops.take(buffer.codes, nearest, axis=0)
        targets |= _render_head_targets(codes, inside, positions, parameters)
    return _augment_image(image, labels, buffer.noise, positions, parameters, spec), targets


def compute_displacements(positions: Sequence[Tensor], parameters: Tensors, xp: ModuleType) -> list[Tensor]:
    """Return the deformation (mm) at `positions`. `xp` is `keras.ops` or `numpy`."""
    waves = [
        xp.sin(_project(parameters["frequencies"][:, k], positions) + _broadcast(parameters["phases"][:, k]))
        for k in range(WAVE_COUNT)
    ]
    displacements = [_project(parameters["amplitudes"][:, :, axis], waves) for axis in range(3)]
    half_height = _broadcast(parameters["collapse_half_height"])
    central, slope = (_broadcast(parameters["collapse_strength"][:, k]) for k in range(2))
    band = xp.tanh((positions[1] - _broadcast(parameters["collapse_position"])) / half_height)
    displacements[1] = displacements[1] + xp.clip(central + slope * positions[2], 0, 0.9) * half_height * band
    return displacements


def _render_head_targets(
    codes: Tensor, inside: Tensor, positions: Sequence[Tensor], parameters: Tensors
) -> Tensors:
    *centroid, is_instance = ops.unstack(_look_up(parameters["instances"], codes), axis=-1)
    offsets = [coordinate - position for coordinate, position in zip(centroid, positions, strict=True)]
    levels = ops.where(inside[..., 0] > 0, _look_up(parameters["levels"][..., None], codes)[..., 0], NO_LEVEL)
    for axis, size in enumerate(codes.shape[1:], 1):
        cell_centres = np.minimum(np.arange(0, size, LEVEL_STRIDE) + LEVEL_STRIDE // 2, size - 1)
        levels = ops.take(levels, cell_centres, axis=axis)
    return {"offset_mm": ops.stack([*offsets, is_instance * inside[..., 0]], -1), "level": levels}


def _augment_image(
    image: Tensor,
    labels: Tensor,
    noise: Tensor,
    positions: Sequence[Tensor],
    parameters: Tensors,
    spec: ModelSpec,
) -> Tensor:
    is_ct = spec.preprocessing.intensity == "hounsfield"
    *fractions, weight = ops.unstack(labels, axis=-1)
    is_exact = ops.cast(sum(fractions) < weight + 1e-3, "float32")
    fractions = [fraction * is_exact for fraction in fractions]
    metal, streaks = _render_implants(positions, parameters)
    voxel_index = ops.reshape(ops.arange(int(np.prod(image.shape[1:4])), dtype="int32"), image.shape[1:4])

    channels = []
    for index, channel in enumerate(ops.unstack(image, axis=-1)):
        contrast = {key: values[:, index] for key, values in parameters["contrast"].items()}
        channel = _apply_contrast(channel, fractions, positions, contrast, spec.preprocessing.intensity)
        channel = channel + 6 * metal + streaks if is_ct else channel * (1 - metal)
        noise_index = (_broadcast(contrast["noise_start"]) + voxel_index) % noise.shape[0]
        channel = channel + _broadcast(contrast["noise_sigma"]) * ops.take(noise, noise_index, axis=0)
        for axis, equation in enumerate(("bix,bxjk->bijk", "bjx,bixk->bijk", "bkx,bijx->bijk")):
            channel = ops.einsum(equation, parameters[f"filter{axis}"], channel)
        channels.append(ops.clip(channel, -2, 3) if is_ct else ops.abs(channel))
    image = ops.stack(channels, -1)
    if spec.preprocessing.standardize_patches:
        mean, variance = ops.moments(image, (1, 2, 3, 4), keepdims=True)
        image = (image - mean) / (ops.sqrt(variance) + 1e-6)
    return image


def _apply_contrast(
    image: Tensor, fractions: Sequence[Tensor], positions: Sequence[Tensor], contrast: Tensors, intensity: str
) -> Tensor:
    curve = contrast["curve"]
    mapped = image + _broadcast(curve[:, 0])
    for k, (low, high) in enumerate(itertools.pairwise(INTENSITY_KNOTS[intensity].tolist())):
        ramp = ops.clip((image - low) / (high - low), 0, 1)
        mapped = mapped + _broadcast(curve[:, k + 1] - curve[:, k]) * ramp
    bias = sum(
        ops.sin(
            _project(contrast["bias_frequencies"][:, k], positions)
            + _broadcast(contrast["bias_phases"][:, k])
        )
        for k in range(BIAS_WAVE_COUNT)
    )
    gain = 1 + _project(contrast["class_gains"], fractions)
    return mapped * gain * ops.exp(_broadcast(contrast["bias_strength"]) * bias)


def _render_implants(positions: Sequence[Tensor], parameters: Tensors) -> tuple[Tensor, Tensor]:
    """Return the fraction of metal in each voxel, and the CT streaks in the axial slices of each screw."""
    metal = streaks = 0.0
    for k, half_length in enumerate(IMPLANT_HALF_LENGTHS_MM):
        x, z, y = (p - _broadcast(parameters["implant_centres"][:, k, a]) for a, p in enumerate(positions))
        radius = _broadcast(parameters["implant_radii"][:, k])
        along = ops.abs(_project(parameters["implant_axes"][:, k], (x, z, y)))
        squared_distance = x * x + y * y + z * z - along**2 + ops.relu(along - half_length) ** 2
        metal = ops.maximum(metal, ops.exp(-ops.relu(squared_distance) / radius**2))
        if half_length == min(IMPLANT_HALF_LENGTHS_MM):
            rays = ops.sin(ops.arctan2(x, y) * _broadcast(parameters["streak_count"]))
            streaks = streaks + rays * 10 / (10 + ops.sqrt(x * x + y * y)) * ops.exp(-((z / radius) ** 2))
    strength = _broadcast(parameters["implant_strength"])
    return strength * metal, strength * streaks


def _look_up(tables: Tensor, codes: Tensor) -> Tensor:
    """Index each patch's table, of shape (CODE_COUNT, columns), with that patch's `codes`."""
    first_rows = _broadcast(ops.arange(codes.shape[0], dtype="int32") * CODE_COUNT)
    return ops.take(
        ops.reshape(tables, (-1, tables.shape[-1])), first_rows + ops.cast(codes, "int32"), axis=0
    )


def _broadcast(values: Tensor) -> Tensor:
    return values[:, None, None, None]


def _project(coefficients: Tensor, terms: Sequence[Tensor]) -> Tensor:
    """Return the sum of `terms`, each multiplied by its column of `coefficients`."""
    return sum(_broadcast(coefficients[:, k]) * term for k, term in enumerate(terms))
