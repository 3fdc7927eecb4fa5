"""Connected-component post-processing for models without heads, in the networks' orientation."""

import numpy as np
from scipy import ndimage

from spinezoo.imaging.components import Component, extract_components_from_bottom, relabel_components
from spinezoo.imaging.volume import Array, Volume
from spinezoo.postprocessing.probabilities import Probabilities

MAX_COMPONENT_COUNT = 255
_MIN_DISC_MM2 = 25
_MIN_DISC_CONFIDENCE = 0.68
# The distance between the centroids of consecutive discs. The maximum allows for two missed discs.
_DISC_STEP_MM = (11, 115)
# A steep L5-S1 turns the chain by 50 degrees.
_MAX_TURN_DEGREES = 65
_MIN_COLUMN_MM3 = 6000
_MIN_COLUMN_CONFIDENCE = 0.8
_END_LENGTH_MM = 30


def separate_discs(probabilities: Probabilities) -> Volume:
    """Return the discs of one spinal column, labelled from the bottom."""
    foreground = probabilities.foreground
    # A collapsed disc may be several components at the same height.
    groups = _label_components(foreground, radius_mm=(2, 0, 2.5))
    bone = probabilities.get_class("vertebra")
    candidates = [
        component
        for component in extract_components_from_bottom(groups)
        if component.sagittal_area_mm2 >= _MIN_DISC_MM2
        and component.compute_mean(foreground.voxels) >= _MIN_DISC_CONFIDENCE
        and (bone is None or _is_between_vertebrae(component, bone))
    ]
    return relabel_components(_drop_sacral_remnant(_find_best_chain(candidates)), foreground)


def separate_components(probabilities: Probabilities) -> Volume:
    """Return the connected components, labelled from the bottom, that have 2% of the largest volume."""
    components = extract_components_from_bottom(
        _label_components(probabilities.foreground, radius_mm=(0, 0, 0))
    )
    kept = sorted(components, key=lambda component: -component.volume_mm3)[:MAX_COMPONENT_COUNT]
    kept = [component for component in kept if component.volume_mm3 >= 0.02 * kept[0].volume_mm3]
    return relabel_components(
        [component for component in components if component in kept], probabilities.foreground
    )


def extract_spinal_column(foreground: Volume, is_located: bool = False) -> Array:
    """Return the mask of the largest group of vertebrae, and of the groups that are in line with it.

    A group needs a high mean probability, unless `is_located`: a locator has then found a spine here.
    """
    column = np.zeros(foreground.shape, bool)
    components = sorted(
        extract_components_from_bottom(_label_components(foreground, radius_mm=(3, 6, 6))),
        key=lambda component: -component.volume_mm3,
    )
    for component in components:
        if component.volume_mm3 < _MIN_COLUMN_MM3 * compute_min_volume_scale(foreground):
            break
        is_confident = is_located or component.compute_mean(foreground.voxels) > _MIN_COLUMN_CONFIDENCE
        if is_confident and (
            not column.any() or _continues_column(component, np.argwhere(column) * foreground.spacing)
        ):
            column[component.box] |= component.mask
    return column


def compute_min_volume_scale(volume: Volume) -> float:
    """Return the factor on minimum volumes, which is below 1 if `volume` is thinner than a vertebra."""
    return float(min((volume.spacing * volume.shape).min() / 20, 1))


def _continues_column(component: Component, column_mm: Array) -> bool:
    """Compare with the nearest end of the column, because a long column's centroid may be far off."""
    distance = np.abs(column_mm[:, 1] - component.position_mm[1])
    nearest = column_mm[distance <= distance.min() + _END_LENGTH_MM].mean(0)
    across, along, forward = np.abs(component.position_mm - nearest)
    return bool(across < 20 + 0.2 * along and forward < 45 + 0.3 * along)


def _label_components(foreground: Volume, radius_mm: tuple[float, float, float]) -> Volume:
    """Label the connected components, merging those within twice `radius_mm` of each other."""
    mask = foreground.voxels > 0.5
    dilated = ndimage.maximum_filter(mask, 2 * np.round(radius_mm / foreground.spacing).astype(int) + 1)
    return foreground.with_voxels(ndimage.label(dilated)[0] * mask)


def _is_between_vertebrae(disc: Component, bone: Array) -> bool:
    """Return whether the vertebra within 8 voxels above and below has half the volume of `disc`."""
    x, z, y = disc.box
    return bool((bone[x, max(z.start - 8, 0) : z.stop + 8, y] > 0.5).sum() >= 0.5 * disc.mask.sum())


def _find_best_chain(components: list[Component]) -> list[Component]:
    """Return the chain, from the bottom, with the most disc volume and only plausible steps."""
    chains: list[tuple[float, list[Component]]] = []
    for component in components:
        below = [chain for chain in chains if _can_follow(chain[1], component)]
        score, chain = max(below, key=lambda chain: chain[0], default=(0.0, []))
        chains.append((score + np.sqrt(component.volume_mm3), [*chain, component]))
    return max(chains, key=lambda chain: chain[0], default=(0.0, []))[1]


def _can_follow(chain: list[Component], component: Component) -> bool:
    step = component.position_mm - chain[-1].position_mm
    length, up = float(np.linalg.norm(step)), -step[1]
    if not (
        _DISC_STEP_MM[0] <= length <= _DISC_STEP_MM[1] and abs(step[0]) < 0.7 * up and abs(step[2]) < 1.9 * up
    ):
        return False
    if len(chain) == 1:
        return True
    previous = chain[-1].position_mm - chain[-2].position_mm
    return bool(step @ previous / (length * np.linalg.norm(previous)) > np.cos(np.radians(_MAX_TURN_DEGREES)))


def _drop_sacral_remnant(chain: list[Component]) -> list[Component]:
    """The remnant between S1 and S2 is much smaller than the discs above it."""
    while len(chain) > 2 and not chain[0].touches_boundary[1].any():
        if chain[0].sagittal_area_mm2 >= 0.3 * np.median(
            [component.sagittal_area_mm2 for component in chain[1:4]]
        ):
            break
        chain = chain[1:]
    return chain
