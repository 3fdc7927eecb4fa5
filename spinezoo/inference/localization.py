"""The coarse pass that finds the bounding box to segment."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from spinezoo.core.flags import Flag
from spinezoo.imaging.resampling import Grid, compute_covering_box, compute_model_grid
from spinezoo.imaging.volume import Array, Box, Volume, compute_bounding_box
from spinezoo.inference.engine import InferenceEngine
from spinezoo.inference.loading import load_engine
from spinezoo.inference.options import InferenceOptions
from spinezoo.inference.prediction import Channel, predict_region
from spinezoo.inference.sliding_window import predict_volume
from spinezoo.models.spec import ModelSpec
from spinezoo.postprocessing.column import extract_spinal_column
from spinezoo.postprocessing.orientation import check_image_orientation
from spinezoo.postprocessing.probabilities import Probabilities
from spinezoo.weights.resolve import RELEASED_PREFIX
from spinezoo.weights.source import ModelSource, resolve_model_source

# Below this size, a model's own coarse pass would cost more than it saves.
_MIN_VOXELS_FOR_COARSE_PASS = 1_000_000
# Margins along (left-right, head-foot, front-back).
_MARGIN_WITH_HEADS_MM, _MARGIN_MM, _PATCH_MARGIN_MM = (8, 40, 9), (21, 45, 18), (6, 6, 6)
_MIN_COMPONENT_FRACTION = 0.1


def locate_and_predict(
    model: ModelSource, channels: Sequence[Channel], options: InferenceOptions
) -> tuple[Probabilities, list[Flag]]:
    """Return the outputs of `model` around the spine, and the locator's flag for a wrong orientation."""
    spec, content = model.spec, channels[0].content
    locator = resolve_locator(model, content)
    if locator is None:
        return predict_region(load_engine(model), channels, None, options), []
    locator_channels = channels
    if locator.spec.preprocessing.intensity != spec.preprocessing.intensity:
        locator_channels = [Channel(*locator.spec.preprocessing.prepare_scan(content))]
    coarse, flags = run_locator(load_engine(locator), locator_channels, options.progress)
    box = compute_spine_box(coarse, spec, content)
    if box is None:
        return Probabilities.from_background(spec, coarse.affine), flags
    return predict_region(load_engine(model), channels, box, options), flags


def resolve_locator(model: ModelSource, content: Volume) -> ModelSource | None:
    """Return the model that finds the bounding box for `model`, or None to segment all of `content`."""
    spec = model.spec
    if spec.locator:
        locator = resolve_model_source(RELEASED_PREFIX + spec.locator)
        return resolve_locator(locator, content) if locator.spec.locator else locator
    grid = compute_model_grid(content, spec.preprocessing.spacing_mm)
    is_slow = spec.architecture == "patch_cnn" or np.prod(grid.shape) > _MIN_VOXELS_FOR_COARSE_PASS
    return model if spec.preprocessing.coarse_spacing_mm and is_slow else None


def run_locator(
    locator: InferenceEngine, channels: Sequence[Channel], progress: bool = False
) -> tuple[Probabilities, list[Flag]]:
    """Return the whole scan's probabilities at the locator's coarsest spacing, and any orientation flag."""
    spec = locator.spec
    spacing_mm = spec.preprocessing.coarse_spacing_mm or spec.preprocessing.spacing_mm
    grid = compute_model_grid(channels[0].content, spacing_mm)
    image = np.stack([channel.resample(grid) for channel in channels[: spec.in_channels]], -1)

    def predict_flipped(*axes: int) -> Probabilities:
        outputs = predict_volume(
            locator, np.flip(image, axes), progress=progress, low_memory=channels[0].is_large
        )
        return Probabilities(outputs["full"], grid.affine, spec)

    coarse = predict_flipped()
    return coarse, list(filter(None, [check_image_orientation(coarse, predict_flipped)]))


def compute_spine_box(coarse: Probabilities, spec: ModelSpec, content: Volume) -> Box | None:
    """Return the box of the model grid of `spec` around the spine in `coarse`; None if there is none."""
    is_patch_model = spec.architecture == "patch_cnn"
    margin_mm = _MARGIN_WITH_HEADS_MM if spec.heads else _PATCH_MARGIN_MM if is_patch_model else _MARGIN_MM
    if coarse.spec.preprocessing.coarse_spacing_mm:
        mask = extract_spinal_column(coarse.foreground)
    else:
        # The patch CNN has no class for the sacrum, and would label it as a vertebra.
        names = [name for name in coarse.spec.foreground if not (is_patch_model and name == "sacrum")]
        mask = extract_main_components(coarse.sum_classes(names).voxels > 0.5)
    box = compute_bounding_box(mask, np.divide(margin_mm, coarse.foreground.spacing))
    if box is None:
        return None
    grid = compute_model_grid(content, spec.preprocessing.spacing_mm)
    return compute_covering_box(Grid(mask.shape, coarse.affine).cropped(box), grid)


def extract_main_components(mask: Array) -> Array:
    """Return `mask` without the clusters of voxels that are much smaller than the largest."""
    result = np.zeros_like(mask)
    if box := compute_bounding_box(mask):
        components = ndimage.label(ndimage.maximum_filter(mask[box], 3))[0] * mask[box]
        sizes = np.bincount(components[mask[box]])
        result[box] = (sizes >= _MIN_COMPONENT_FRACTION * sizes.max())[components]
    return result
