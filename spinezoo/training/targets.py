"""From a user's pairs to training cases in a model's own classes, and the batches drawn from them."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from spinezoo.imaging.volume import Array, Volume
from spinezoo.models.backend import is_gpu_selected
from spinezoo.models.class_names import RING_CLASSES
from spinezoo.models.spec import PATCH_SIZE, ModelSpec
from spinezoo.training.anatomy_targets import encode_numbered_mask, encode_structure_mask
from spinezoo.training.augmentation import Augmentation
from spinezoo.training.case_store import store_cases
from spinezoo.training.cases import Case, Legend, prepare_case
from spinezoo.training.label_scheme import LabelScheme, is_multi_class
from spinezoo.training.pairs import Pair
from spinezoo.training.redundant import compute_rings
from spinezoo.training.sampling import BatchConfig, Source
from spinezoo.training.validation import predict_anatomy, predict_segmentation
from spinezoo.weights.source import ModelSource

_PATCH_RING_THICKNESS_MM = (3.0, 4.5)
# The patch classifier's patches are cut from regions of this shape.
_PATCH_REGION_SHAPE, _PATCH_REGION_COUNT = (2 * PATCH_SIZE, 3, 2 * PATCH_SIZE), 4
_CPU_BATCH_VOXELS, _GPU_BATCH_VOXELS = 72_000, 1_500_000
# Without a level head, which needs a long view of the spine, a CPU learns faster from smaller patches.
_CPU_PATCH_SHAPE = (16, 80, 56)
_THIN_STACK_MM = 40


def prepare_cases(
    model: ModelSource, pairs: Iterable[Pair], scheme: LabelScheme, directory: Path | None = None
) -> list[Case]:
    """Return a case for each pair, memory-mapped from an anonymous file in `directory`."""
    return store_cases((_prepare_pair(model, pair, scheme) for pair in pairs), directory)


def make_batch_config(
    cases: Sequence[Case],
    spec: ModelSpec,
    augmentation: Augmentation | None = None,
    patch_shape: Sequence[int] | None = None,
    batch_size: int | None = None,
) -> BatchConfig:
    """Fill in the defaults: patches no larger than the median case, and a batch size for the device."""
    extent_mm = np.median([case.codes.shape * case.spacing_mm for case in cases], 0)
    if spec.architecture == "patch_cnn":
        shape, default_batch_size = _PATCH_REGION_SHAPE, _PATCH_REGION_COUNT
    else:
        x, z, y = map(int, patch_shape or _select_patch_shape(spec, extent_mm))
        batch_voxels = _GPU_BATCH_VOXELS if is_gpu_selected() else _CPU_BATCH_VOXELS
        shape, default_batch_size = (x, z, y), max(round(batch_voxels / (x * z * y)), 1)
    if augmentation is None:
        out_of_plane = 2 if extent_mm[0] < _THIN_STACK_MM else 8
        augmentation = Augmentation(
            (15, out_of_plane, out_of_plane), 1.12, intensity=0.5, thick_slices=(0, 0, 0), collapse=0
        )
    source = Source(cases, augmentation=augmentation, focus_fraction=0.8, coarse_fraction=0.15)
    return BatchConfig([source], shape, batch_size or default_batch_size)


def _select_patch_shape(spec: ModelSpec, extent_mm: Array) -> Array:
    shape = np.minimum(
        spec.patch_shape, np.maximum(np.round(extent_mm / spec.preprocessing.spacing_mm / 8), 1) * 8
    )
    keeps_shape = is_gpu_selected() or spec.heads or spec.preprocessing.standardize_patches
    return np.asarray(shape if keeps_shape else np.minimum(shape, _CPU_PATCH_SHAPE))


def _prepare_pair(model: ModelSource, pair: Pair, scheme: LabelScheme) -> Case:
    channels, mask = scheme.load_pair(pair, model.spec.modality)
    codes, legend = _encode_mask(model, channels, mask, scheme)
    return prepare_case(channels, mask.with_voxels(codes), legend, model.spec)


def _encode_mask(
    model: ModelSource, channels: Sequence[Volume], mask: Volume, scheme: LabelScheme
) -> tuple[Array, Legend]:
    """Return the uint8 codes of `mask`, as `scheme` loaded it, and their legend."""
    spec = model.spec
    legend = Legend.from_class_count(len(spec.classes))
    if scheme.classes:
        return mask.voxels, legend
    if spec.heads:
        prediction = predict_anatomy(model, channels)
        if scheme.numbering:
            return encode_numbered_mask(mask, prediction, spec, scheme.numbering == "totalsegmentator")
        return encode_structure_mask(mask, prediction, spec)
    inside = mask.voxels > 0
    if spec.classes[1:-1] == RING_CLASSES:
        return compute_rings(mask.with_voxels(inside), _PATCH_RING_THICKNESS_MM), legend
    if len(spec.classes) == 2 or is_multi_class(spec):
        return inside.view(np.uint8), legend
    return _merge_predicted_classes(inside, predict_segmentation(model, channels).class_labels, spec)


def _merge_predicted_classes(inside: Array, predicted: Array, spec: ModelSpec) -> tuple[Array, Legend]:
    """Keep the model's own classes where they agree with the mask, and use partial labels elsewhere.

    The model would otherwise forget the classes that name levels, separate vertebrae and find the canal.
    """
    class_count, foreground = len(spec.classes), spec.foreground_indices
    any_background, any_foreground = np.uint8(class_count), np.uint8(class_count + 1)
    legend = Legend.from_class_count(class_count)
    legend.is_focus[:] = False
    legend.is_focus[foreground] = True
    legend.define(any_background, [index for index in range(class_count) if index not in foreground])
    legend.define(any_foreground, foreground, is_focus=True)
    agrees = np.isin(predicted, foreground) == inside
    return np.where(agrees, predicted, np.where(inside, any_foreground, any_background)), legend
