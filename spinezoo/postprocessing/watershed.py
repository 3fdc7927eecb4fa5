"""Watershed separation of a spine mask into vertebrae, for models without heads."""

import numpy as np
from scipy import ndimage

from spinezoo.imaging.components import Component, extract_components_from_bottom, relabel_components
from spinezoo.imaging.volume import Array, Volume, compute_bounding_box
from spinezoo.postprocessing.arches import assign_arches_to_bodies
from spinezoo.postprocessing.column import MAX_COMPONENT_COUNT, extract_spinal_column
from spinezoo.postprocessing.probabilities import Probabilities

_SEED_SMOOTHING_VOXELS, _SEED_WINDOW_VOXELS, _SEED_TOLERANCE = 1.0, 5, 0.02
# Regions may merge if the mean probability of bone, excluding the border class, on their contact is higher.
_MIN_CONTACT_PROBABILITY = 0.3
# Added to the area of each contact, so that a contact of a few voxels has a low mean.
_EXTRA_FACES = 2
# Regions whose axial projections overlap by this area must be in contact over this fraction of it.
_STACKED_MM2, _MIN_STACKED_CONTACT_FRACTION = 120, 0.6


def separate_vertebrae(probabilities: Probabilities) -> Volume:
    """Return the vertebrae of one spinal column, labelled from the bottom.

    A watershed over-segments the mask, and its regions are merged in descending order of contact
    probability. Stacked regions with a small contact stay separate, so that a facet joint or an
    osteophyte does not merge two vertebrae.
    """
    foreground = probabilities.foreground
    column = extract_spinal_column(foreground, is_located=probabilities.spec.locator is not None)
    box = compute_bounding_box(column, 1)
    if box is None:
        return relabel_components([], foreground)
    border = probabilities.get_class("border")
    solid = foreground.voxels[box] - (0 if border is None else border[box])
    regions = np.zeros(foreground.shape, np.int32)
    regions[box] = _merge_regions(
        _split_by_watershed(column[box], solid), solid, foreground.spacing[::2].prod()
    )
    vertebrae = assign_arches_to_bodies(foreground.with_voxels(regions))
    return relabel_components(
        _drop_sacral_fragments(extract_components_from_bottom(vertebrae))[:MAX_COMPONENT_COUNT], foreground
    )


def _drop_sacral_fragments(components: list[Component]) -> list[Component]:
    """Drop the lowest components while they are complete and under 20% of the volume of the next two."""
    for index, component in enumerate(components):
        if component.touches_boundary[1].any() or component.volume_mm3 >= 0.2 * max(
            p.volume_mm3 for p in components[index : index + 3]
        ):
            return components[index:]
    return components


def _split_by_watershed(mask: Array, solid: Array) -> Array:
    from skimage.segmentation import watershed  # slow to import, and only CT needs it

    smooth = ndimage.gaussian_filter(solid, _SEED_SMOOTHING_VOXELS, mode="nearest", truncate=3)
    peaks = smooth > ndimage.maximum_filter(smooth, _SEED_WINDOW_VOXELS) - _SEED_TOLERANCE
    regions = watershed(-(solid + smooth), ndimage.label(mask & peaks)[0], mask=mask)
    unseeded, _ = ndimage.label(mask & (regions == 0))
    return np.where(unseeded > 0, unseeded + regions.max(), regions)


def _merge_regions(regions: Array, solid: Array, axial_pixel_mm2: float) -> Array:
    area, strength = _measure_contacts(regions, solid)
    footprints = np.zeros((len(area), *regions.shape[::2]), bool)
    x, z, y = np.nonzero(regions)
    footprints[regions[x, z, y], x, y] = True
    owner = np.arange(len(area))
    solidity = strength / (area + _EXTRA_FACES)
    while solidity[pair := np.unravel_index(solidity.argmax(), solidity.shape)] > _MIN_CONTACT_PROBABILITY:
        kept, absorbed = pair
        covered = np.count_nonzero(footprints[kept] & footprints[absorbed])
        if (
            covered * axial_pixel_mm2 > _STACKED_MM2
            and strength[pair] < _MIN_STACKED_CONTACT_FRACTION * covered
        ):
            solidity[kept, absorbed] = solidity[absorbed, kept] = 0
            continue
        owner[owner == absorbed] = kept
        footprints[kept] |= footprints[absorbed]
        for table in (area, strength):
            table[kept] += table[absorbed]
            table[:, kept] += table[:, absorbed]
            table[absorbed] = table[:, absorbed] = table[kept, kept] = 0
        solidity[absorbed] = solidity[:, absorbed] = 0
        solidity[kept] = solidity[:, kept] = strength[kept] / (area[kept] + _EXTRA_FACES)
    return np.asarray(owner[regions])


def _measure_contacts(regions: Array, solid: Array) -> tuple[Array, Array]:
    """Return, for each pair of regions, the number of common voxel faces and the sum of `solid` on them."""
    area, strength = np.zeros((2, regions.max() + 1, regions.max() + 1))
    for axis in range(3):
        labels, values = np.moveaxis(regions, axis, 0), np.moveaxis(solid, axis, 0)
        contact = (labels[1:] != labels[:-1]) & (labels[1:] > 0) & (labels[:-1] > 0)
        pair = (labels[1:][contact], labels[:-1][contact])
        np.add.at(area, pair, 1)
        np.add.at(strength, pair, np.minimum(values[1:][contact], values[:-1][contact]))
    return area + area.T, strength + strength.T
