"""Assignment of detached arches and fragments to their vertebral bodies, for models without heads."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from spinezoo.imaging.components import Component, extract_components_from_bottom
from spinezoo.imaging.volume import Array, Volume, expand_box
from spinezoo.postprocessing.column import compute_min_volume_scale

_MIN_VERTEBRA_MM3, _MIN_SLIVER_MM3 = 1000, 300
_MIN_FRONT_MM, _RECESS_MM, _MAX_DISC_HEIGHT_MM = 4, 10, 18
# A cervical arch is level with its body. The arch lies lower in proportion to any longer step.
_NECK_STEP_MM, _DROP_PER_STEP = 14, 0.5
_MAX_DISTANCE_MM = 9
_MAX_LEVEL_OFFSET = 0.7
# A body whose region extends this far behind an arch's centroid already has an arch.
_OWN_ARCH_MM = 8


class Body(NamedTuple):
    """A region that contains a vertebral body. Points and directions are (head-foot, front-back)."""

    label: int
    front_mm: Array
    down: Array
    step_mm: float
    depth_mm: float

    def compute_offsets(self, points_mm: Array) -> tuple[Array, Array]:
        """Return the distances of `points_mm` below and behind the centre of the anterior wall."""
        offsets = points_mm - self.front_mm
        return offsets @ self.down, offsets @ (self.down[::-1] * (-1, 1))

    def compute_level_offset(self, component: Component) -> float:
        """Return the distance in levels from `component` to the expected position of this body's arch."""
        below, _ = self.compute_offsets(component.position_mm[1:])
        return float(abs(below - _DROP_PER_STEP * max(self.step_mm - _NECK_STEP_MM, 0)) / self.step_mm)


def assign_arches_to_bodies(regions: Volume) -> Volume:
    """Return `regions` with each arch and fragment relabelled as the vertebral body that it belongs to."""
    components = sorted(extract_components_from_bottom(regions), key=lambda component: -component.volume_mm3)
    bodies = _find_bodies(regions, components)
    owner = np.zeros(regions.voxels.max() + 1, np.int32)
    for body in bodies:
        owner[body.label] = body.label
    out_of_view = _extrapolate_bodies(bodies, first_label=len(owner))
    # Pedicle defects and thick cervical slices disconnect an arch from its body, so match by position.
    for component in components:
        if bodies and not owner[component.label]:
            at_edge = component.touches_boundary[1].any() and component.volume_mm3 > _MIN_SLIVER_MM3
            body = min(
                bodies + out_of_view if at_edge else bodies,
                key=lambda body: body.compute_level_offset(component),
            )
            _, behind_mm = body.compute_offsets(component.position_mm[1:])
            if (
                body.compute_level_offset(component) < _MAX_LEVEL_OFFSET
                and body.depth_mm < behind_mm + _OWN_ARCH_MM
            ):
                owner[component.label] = body.label
    for component in components:
        owner[component.label] = owner[component.label] or _find_nearest_owner(component, regions, owner)
    return regions.with_voxels(owner[regions.voxels])


def _find_bodies(regions: Volume, components: list[Component]) -> list[Body]:
    """Return the regions that form the anterior wall of the column."""
    sagittal_projection = regions.voxels.any(0)
    rows = np.flatnonzero(sagittal_projection.any(1))
    columns = sagittal_projection[rows].argmax(1)
    # In the row of a disc the most anterior voxel belongs to an arch; the opening removes those.
    wall = ndimage.grey_opening(columns, round(_MAX_DISC_HEIGHT_MM / regions.spacing[1]))
    in_front = regions.voxels[:, rows, columns].max(0) * ((columns - wall) * regions.spacing[2] < _RECESS_MM)
    wall_mm = np.column_stack([rows, columns]) * regions.spacing[1:]
    selected = [
        component
        for component in components
        if (in_front == component.label).sum() * regions.spacing[1] >= _MIN_FRONT_MM
        and _is_large_enough(component, components, compute_min_volume_scale(regions))
    ]
    selected.sort(key=lambda component: np.median(rows[in_front == component.label]))
    fronts = np.array([np.median(wall_mm[in_front == component.label], 0) for component in selected])
    steps = np.diff(fronts, axis=0) if len(selected) > 1 else np.array([[30.0, 0]])
    bodies = []
    for index, (component, front) in enumerate(zip(selected, fronts, strict=True)):
        step = np.median(steps[max(index - 2, 0) : index + 2], 0)
        length = max(float(np.linalg.norm(step)), 1)
        body = Body(component.label, front, step / length, length, 0)
        points = np.argwhere(component.mask.any(0)) + [side.start for side in component.box[1:]]
        bodies.append(body._replace(depth_mm=body.compute_offsets(points * regions.spacing[1:])[1].max()))
    return bodies


def _extrapolate_bodies(bodies: list[Body], first_label: int) -> list[Body]:
    """Return the expected bodies above and below the column, of which only processes may be in view."""
    return [
        end._replace(label=label, front_mm=end.front_mm + sign * end.step_mm * end.down, depth_mm=-np.inf)
        for label, (end, sign) in enumerate(zip(bodies[:1] + bodies[-1:], (-1, 1), strict=False), first_label)
    ]


def _is_large_enough(component: Component, components: list[Component], volume_scale: float) -> bool:
    neighbour_mm3 = max(
        p.volume_mm3 for p in components if abs(p.position_mm[1] - component.position_mm[1]) < 25
    )
    min_volume_mm3, min_fraction = (
        (_MIN_SLIVER_MM3, 0.05) if component.touches_boundary[1].any() else (_MIN_VERTEBRA_MM3, 0.12)
    )
    return component.volume_mm3 >= max(min_volume_mm3 * volume_scale, min_fraction * neighbour_mm3)


def _find_nearest_owner(component: Component, regions: Volume, owner: Array) -> int:
    box = expand_box(component.box, np.ceil(_MAX_DISTANCE_MM / regions.spacing), regions.shape)
    nearby_owners = owner[regions.voxels[box]]
    distance = ndimage.distance_transform_edt(regions.voxels[box] != component.label, regions.spacing)
    near = (nearby_owners > 0) & (distance < _MAX_DISTANCE_MM)
    if not near.any():
        return (
            component.label
            if component.volume_mm3
            > (_MIN_SLIVER_MM3 if component.touches_boundary[1].any() else _MIN_VERTEBRA_MM3)
            else 0
        )
    return int(np.bincount(nearby_owners[near], distance[near] ** -3).argmax())
