"""Disc and canal labels, derived by rule from the vertebra labels of a CT."""

import numpy as np
from scipy import interpolate, ndimage

from packed import CANAL, DISC, NOT_AN_INSTANCE, POSSIBLE_CANAL, SACRUM
from spinezoo.core.levels import C1, C2, L5, LEVEL_COUNT
from spinezoo.imaging.volume import Array, compute_bounding_box

_MIN_FORAMEN_MM2 = 90
_CANAL_EXTENSION_MM = 22
_DOWN = np.array([0.0, 1, 0])


def add_discs_and_canal(codes: Array, spacing_mm: Array) -> Array:
    """Return `codes` with a disc between each pair of bodies, and a canal through the vertebral foramina."""
    codes = codes.copy()
    levels = [level for level in range(1, LEVEL_COUNT + 1) if np.count_nonzero(codes == level) > 50]
    bodies = {level: _extract_body(codes == level, spacing_mm) for level in levels if level >= C2}
    centres = {level: np.argwhere(body).mean(0) * spacing_mm for level, body in bodies.items()}
    if L5 in bodies and (codes == SACRUM).any():
        bodies[L5 + 1] = codes == SACRUM
    axes = {level: _compute_column_axis(level, centres) for level in levels}
    is_free = (codes == 0) | (codes == NOT_AN_INSTANCE)
    for level in bodies.keys() & {level - 1 for level in bodies}:
        axis = axes[level] + axes.get(level + 1, axes[level] + (0, 0, 0.7))
        disc = _fill_gap(bodies[level], bodies[level + 1], axis, spacing_mm, 10 + 0.4 * level)
        codes[disc & is_free] = DISC + level
    foramina = [_fit_foramen(codes == level, axes[level], spacing_mm) for level in levels]
    _draw_canal(codes, np.array([row for row in foramina if row is not None]), spacing_mm)
    return codes


def _extract_body(vertebra: Array, spacing_mm: Array) -> Array:
    """Return the largest component of an opening that cuts the pedicles, with its rim restored."""
    box = compute_bounding_box(vertebra, 1)
    depth = ndimage.distance_transform_edt(np.pad(vertebra[box], 1), spacing_mm)[1:-1, 1:-1, 1:-1]
    radius = 0.68 * depth.max()
    cores, _ = ndimage.label(depth > radius)
    core = cores == np.bincount(cores[cores > 0]).argmax()
    body = np.zeros_like(vertebra)
    body[box] = vertebra[box] & (ndimage.distance_transform_edt(~core, spacing_mm) < 1.55 * radius + 1.5)
    return body


def _compute_column_axis(level: int, centres: dict[int, Array]) -> Array:
    neighbours = [centres[n] for n in (level - 1, level, level + 1) if n in centres]
    step = neighbours[-1] - neighbours[0] if len(neighbours) > 1 else _DOWN
    return step / np.linalg.norm(step)


def _fill_gap(upper: Array, lower: Array, axis: Array, spacing_mm: Array, reach_mm: float) -> Array:
    """Return the voxels that have `upper` above them and `lower` below them, along `axis`."""
    box = compute_bounding_box(upper, np.ceil(2 * reach_mm / spacing_mm))
    axis = axis / np.linalg.norm(axis)

    def sweep_mask(mask: Array, direction: int) -> Array:
        steps = np.arange(0, reach_mm, spacing_mm.min() / 2)[:, None] * direction * axis / spacing_mm
        points = (np.argwhere(mask[box])[:, None] + np.unique(steps.round().astype(int), axis=0)).reshape(
            -1, 3
        )
        swept = np.zeros(mask[box].shape, bool)
        swept[tuple(points[((points >= 0) & (points < swept.shape)).all(1)].T)] = True
        return swept

    gap = sweep_mask(upper, 1) & sweep_mask(lower, -1) & ~sweep_mask(upper, -1) & ~sweep_mask(lower, 1)
    solid = (
        ndimage.gaussian_filter(np.float32(gap | upper[box] | lower[box]), (2, 0.5, 2) / spacing_mm) > 0.45
    )
    components, count = ndimage.label(
        solid & ndimage.binary_dilation(gap) & ~upper[box] & ~lower[box], np.ones((3, 3, 3))
    )
    disc = np.zeros_like(upper)
    if count:
        sizes = np.bincount(components[components > 0])
        disc[box] = (sizes > 0.1 * sizes.max())[components]
    return disc


def _fit_foramen(vertebra: Array, axis: Array, spacing_mm: Array) -> Array | None:
    """Return the centre and two radii (mm) of the largest hole in the vertebra, seen along `axis`."""
    right = np.array([1.0, 0, 0]) - axis[0] * axis
    right /= np.linalg.norm(right)
    frame = np.array([right, axis, np.cross(right, axis)])
    points = np.argwhere(vertebra) * spacing_mm @ frame.T
    pixel_mm, origin = 1.1 * spacing_mm.max(), points.min(0)
    pixels = tuple(((points - origin)[:, ::2] / pixel_mm).round().astype(int).T + 2)
    projection = np.zeros(np.max(pixels, 1) + 3, bool)
    projection[pixels] = True
    holes, _ = ndimage.label(ndimage.binary_fill_holes(ndimage.binary_closing(projection)) & ~projection)
    sizes = np.bincount(holes[holes > 0], minlength=1)
    if sizes.max() * pixel_mm**2 < _MIN_FORAMEN_MM2:
        return None
    hole = holes == sizes.argmax()
    hole_mm = (np.argwhere(hole) - 2) * pixel_mm + origin[::2]
    height = np.median(points[ndimage.binary_dilation(hole, iterations=2)[pixels], 1])
    across, back = hole_mm.mean(0)
    # A projection shows less than any one section does, by about half a pixel on each side.
    return np.r_[np.array([across, height, back]) @ frame, 2 * hole_mm.std(0) + 0.4 * pixel_mm]


def _draw_canal(codes: Array, foramina: Array, spacing_mm: Array) -> None:
    """Interpolate ellipses between the foramina. Far beyond the first and the last, the canal is unknown."""
    if len(foramina) < 2:
        codes[codes == 0] = POSSIBLE_CANAL
        return
    foramina = foramina[np.argsort(foramina[:, 1])]
    curve = interpolate.PchipInterpolator(foramina[:, 1], foramina)
    x, y = (np.arange(codes.shape[a]) * spacing_mm[a] for a in (0, 2))
    above_mm = 8 if (codes == C1).any() else _CANAL_EXTENSION_MM
    for row, plane in enumerate(np.moveaxis(codes, 1, 0)):
        z = np.clip(row * spacing_mm[1], foramina[0, 1], foramina[-1, 1])
        centre_x, _, centre_y, radius_x, radius_y = curve(z)
        slope_x, _, slope_y, _, _ = curve(z, 1)
        beyond_mm = row * spacing_mm[1] - z
        offsets = (x - centre_x - slope_x * beyond_mm)[:, None], y - centre_y - slope_y * beyond_mm
        is_free = (plane == 0) | (plane == NOT_AN_INSTANCE)
        if -above_mm <= beyond_mm <= _CANAL_EXTENSION_MM:
            radii = radius_x * np.hypot(1, slope_x), radius_y * np.hypot(1, slope_y)
            plane[is_free & (np.hypot(offsets[0] / radii[0], offsets[1] / radii[1]) < 1)] = CANAL
        elif -2.5 * above_mm < beyond_mm < 2.5 * _CANAL_EXTENSION_MM:
            plane[(plane == 0) & (np.hypot(*offsets) < 14 + 0.15 * abs(beyond_mm))] = POSSIBLE_CANAL
