"""Sampling batches: the CPU draws each patch's parameters, and the training device renders it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator

from spinezoo.imaging.volume import Array
from spinezoo.models.backend import is_gpu_selected, keras, ops
from spinezoo.models.device import compile_function
from spinezoo.models.partial_labels import UNKNOWN, convert_to_integer_labels, convert_to_soft_labels
from spinezoo.models.spec import PATCH_SIZE, ModelSpec
from spinezoo.training.augmentation import (
    Augmentation,
    Parameters,
    draw_axis_filters,
    draw_contrast,
    draw_deformation,
    draw_implants,
    draw_pose,
)
from spinezoo.training.cases import Case
from spinezoo.training.rendering import CaseBuffer, Tensor, Tensors, compute_displacements, render_batch

# The device holds at most this many voxels, at three bytes each. A larger data set is loaded one random
# subset at a time.
_CPU_BUFFER_VOXELS, _GPU_BUFFER_VOXELS = 300_000_000, 800_000_000
_STEPS_PER_SUBSET = 100
_THIN_STACK_MM = 30
_NOISE_LENGTH = 1_000_003
_PIXELS_PER_CLASSIFIED_PATCH = 200


@dataclass(frozen=True)
class Source:
    """A pool of cases and how patches are sampled from it.

    Attributes:
        weight: How often this pool is selected, relative to the others.
        focus_fraction: The fraction of patches that are centred near a case's focus points.
        coarse_fraction: The fraction that are sampled on the coarse grid, for a model that has one.
    """

    cases: Sequence[Case]
    weight: float = 1.0
    augmentation: Augmentation = Augmentation()
    focus_fraction: float = 0.75
    coarse_fraction: float = 0.0


@dataclass(frozen=True)
class BatchConfig:
    """A batch shape, the sources that fill it, and how often it is selected."""

    sources: Sequence[Source]
    patch_shape: tuple[int, int, int]
    batch_size: int = 2
    weight: float = 1.0


class PatchSampler:
    """Draws the batch of each training step. The same `seed` and step give the same batch."""

    def __init__(self, configs: Sequence[BatchConfig], spec: ModelSpec, seed: int = 0) -> None:
        self._configs, self._spec, self._seed = configs, spec, seed
        self._cases = list(dict.fromkeys(c for config in configs for s in config.sources for c in s.cases))
        self._sizes = np.array([case.codes.size for case in self._cases])
        limit = (_GPU_BUFFER_VOXELS if is_gpu_selected() else _CPU_BUFFER_VOXELS) // spec.in_channels
        self._capacity = int(min(self._sizes.sum(), max(limit, self._sizes.max())))
        self._renderers = {
            config.patch_shape: compile_function(
                partial(render_batch, spec=spec, patch_shape=config.patch_shape)
            )
            for config in configs
        }
        self._subset_index: int | None = None

    def draw_batch(self, step: int) -> tuple[Tensor, Tensors]:
        """Return images and targets, as `render_batch` does.

        For a patch classifier, each rendered patch is a region from which 32x32 patches are cut, and
        `classes` holds the integer labels of their centres.
        """
        self._load_subset(step // _STEPS_PER_SUBSET if self._capacity < self._sizes.sum() else 0)
        rng = np.random.default_rng([self._seed, step])
        config = _select_by_weight([c for c in self._configs if self._get_loaded_sources(c)], rng)
        rows = [self._draw_patch_parameters(config, rng) for _ in range(config.batch_size)]
        parameters = keras.tree.map_structure(_stack_values, *rows)
        _invert_deformation(parameters)
        tensors = keras.tree.map_structure(ops.convert_to_tensor, parameters)
        images, targets = self._renderers[config.patch_shape](self._buffer, tensors)
        if self._spec.architecture == "patch_cnn":
            labels = convert_to_integer_labels(ops.convert_to_numpy(targets["classes"]))
            return _cut_classifier_patches(ops.convert_to_numpy(images)[..., 0], labels, rng)
        return images, targets

    def _load_subset(self, subset_index: int) -> None:
        if subset_index == self._subset_index:
            return
        rng = np.random.default_rng([self._seed, subset_index, 1])
        image = np.zeros((self._capacity, self._spec.in_channels), np.float16)
        codes, start = np.zeros(self._capacity, np.uint8), 0
        self._starts: dict[Case, int] = {}
        for index in rng.permutation(len(self._cases)):
            case, stop = self._cases[index], start + self._sizes[index]
            if stop <= self._capacity:
                image[start:stop], codes[start:stop] = (
                    case.image.reshape(stop - start, -1),
                    case.codes.ravel(),
                )
                self._starts[case], start = start, stop
        noise = rng.standard_normal(_NOISE_LENGTH, np.float32)
        self._buffer = CaseBuffer(*map(ops.convert_to_tensor, (image, codes, noise)))
        self._subset_index = subset_index

    def _get_loaded_sources(self, config: BatchConfig) -> list[Source]:
        return [source for source in config.sources if any(case in self._starts for case in source.cases)]

    def _draw_patch_parameters(self, config: BatchConfig, rng: Generator) -> dict[str, Any]:
        source = _select_by_weight(self._get_loaded_sources(config), rng)
        case = _select_by_weight([case for case in source.cases if case in self._starts], rng)
        augmentation, preprocessing = source.augmentation, self._spec.preprocessing
        coarse_spacing_mm = rng.random() < source.coarse_fraction and preprocessing.coarse_spacing_mm
        spacing_mm = np.array(coarse_spacing_mm or preprocessing.spacing_mm, float)
        contrasts = [
            draw_contrast(augmentation, preprocessing.intensity, len(self._spec.classes), rng)
            | {"noise_start": rng.integers(_NOISE_LENGTH)}
            for _ in range(self._spec.in_channels)
        ]
        return {
            "start": self._starts[case],
            "strides": np.array(case.codes.strides),
            "spacing_mm": spacing_mm,
            "soft_labels": convert_to_soft_labels(case.legend.allowed_classes),
            "levels": case.legend.levels,
            "contrast": keras.tree.map_structure(_stack_values, *contrasts),
            **_draw_geometry(case, source, config.patch_shape, spacing_mm, rng),
            **draw_implants(augmentation, rng),
            **draw_axis_filters(augmentation, config.patch_shape, spacing_mm, rng),
        }


def _draw_geometry(
    case: Case, source: Source, patch_shape: tuple[int, ...], spacing_mm: Array, rng: Generator
) -> Parameters:
    """Return the map from patch coordinates (mm) to voxel indices, and the range of valid indices."""
    augmentation, points, size_mm = source.augmentation, case.focus_points, spacing_mm * patch_shape
    matrix = draw_pose(augmentation, rng) / case.spacing_mm[:, None]
    deformation = draw_deformation(augmentation, size_mm[1], rng)
    lower, upper = np.zeros(3), np.array(case.codes.shape) - 1.0
    is_focused = len(points) > 0 and rng.random() < source.focus_fraction
    centre = points[rng.integers(len(points))] if is_focused else rng.uniform(lower, upper)
    if is_focused and rng.random() < augmentation.narrow_stack:
        half_width = rng.choice([0, round(rng.uniform(4, 16) / case.spacing_mm[0])])
        middle = round(np.median(points[:, 0]) + rng.normal(0, 3 / case.spacing_mm[0]))
        lower[0], upper[0] = np.clip([middle - half_width, middle + half_width], 0, upper[0])
    elif is_focused and rng.random() < augmentation.small_field_of_view:
        before, after = rng.uniform((25, 40), (130, 70), (2, 2)) / case.spacing_mm[1:]
        lower[1:] = np.maximum(centre[1:] - before, 0).round()
        upper[1:] = np.minimum(centre[1:] + after, upper[1:]).round()
    is_thin = ((upper - lower) * case.spacing_mm < _THIN_STACK_MM) & (not augmentation.quarter_turns)
    # A rotation or deformation out of plane would move most of a thin stack out of the patch.
    matrix[(is_thin | is_thin[:, None]) & ~np.eye(3, dtype=bool)] = 0
    deformation["amplitudes"][:, is_thin] = 0
    extent = np.abs(matrix * size_mm).max(1)
    margin = np.minimum(0.45 * extent, 0.47 * (upper - lower))
    centre = (centre + rng.normal(0, 0.1, 3) * extent).clip(lower + margin, upper - margin)
    # Align a single slice with a plane of the patch, as inference does.
    centre += (lower == upper) * np.diag(matrix) * spacing_mm * (1 - np.mod(patch_shape, 2)) / 2
    instances = np.column_stack(
        [(case.centroids - centre) @ np.linalg.inv(matrix).T, case.legend.is_instance]
    )
    return {
        "matrix": matrix,
        "centre": centre,
        "lower": lower,
        "upper": upper,
        "instances": instances,
        **deformation,
    }


def _invert_deformation(parameters: Parameters) -> None:
    """Move the centroids in `instances` from deformed to patch coordinates, by fixed-point iteration."""
    deformed = np.moveaxis(parameters["instances"][:, :, None, None, :3], -1, 0)
    positions = deformed.copy()
    for _ in range(8):
        positions += 0.6 * (deformed - positions - compute_displacements(list(positions), parameters, np))
    deformed[:] = positions


def _cut_classifier_patches(regions: Array, labels: Array, rng: Generator) -> tuple[Array, Tensors]:
    """Sample pixels whose whole patch lies in its region. Bone is favoured, since most errors are there."""
    patches = sliding_window_view(regions, (PATCH_SIZE, PATCH_SIZE), axis=(1, 3))  # type: ignore[call-overload]
    inner = np.s_[:, PATCH_SIZE // 2 : 1 - PATCH_SIZE // 2, :, PATCH_SIZE // 2 : 1 - PATCH_SIZE // 2]
    labels = labels[inner]
    odds = ((labels != UNKNOWN) * (1 + (labels > 0) + 2 * (regions[inner] > 0.3))).ravel() + 1e-6
    selected = rng.choice(odds.size, max(odds.size // _PIXELS_PER_CLASSIFIED_PATCH, 1), p=odds / odds.sum())
    index = np.unravel_index(selected, labels.shape)
    return patches[index][..., None], {"classes": labels[index]}


def _stack_values(*values: Any) -> Array:
    stacked = np.stack(values)
    return stacked.astype(np.float32 if stacked.dtype.kind == "f" else np.int32, copy=False)


def _select_by_weight[T: (Case, Source, BatchConfig)](options: Sequence[T], rng: Generator) -> T:
    weights = np.array([option.weight for option in options], float)
    return options[int(rng.choice(len(options), p=weights / weights.sum()))]
