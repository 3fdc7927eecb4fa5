"""Detection of a label array whose axes are flipped against its scan's."""

import numpy as np

from spinezoo.core.errors import InputError
from spinezoo.imaging.resampling import FRONT_BACK_AXIS, HEAD_FOOT_AXIS, NETWORK_ORIENTATION
from spinezoo.imaging.volume import Array, Volume, compute_bounding_box

# A left-right flip changes no length or angle of a structure, and the image cannot reveal it.
_FLIPS = {
    "head-foot axis": (HEAD_FOOT_AXIS,),
    "front-back axis": (FRONT_BACK_AXIS,),
    "head-foot and front-back axes": (HEAD_FOOT_AXIS, FRONT_BACK_AXIS),
}
_MAX_POINT_COUNT = 4000
_MIN_POINT_COUNT = 200
_PROFILE_OFFSETS_MM = np.array([-4.5, -3, -1.5, 0, 1.5, 3, 4.5])
# A flip is reported when it explains this fraction of the variance, and this multiple of the given one.
_MIN_SCORE, _MIN_SCORE_RATIO = 0.06, 2.5


def check_axis_directions(labels: Volume, scan: Volume) -> None:
    """Raise `InputError` if a flipped copy of `labels` clearly matches the edges of `scan` better."""
    scores = compute_flip_scores(labels, scan)
    given = scores.pop("", 0.0)
    best = max(scores, key=scores.__getitem__, default=None)
    if best and scores[best] > max(_MIN_SCORE, _MIN_SCORE_RATIO * given):
        raise InputError(
            f"labels matches scan only when flipped along the {best}, so its file probably has another "
            "orientation. An array has no affine: pass spinezoo.read(path) itself, not its voxels."
        )


def compute_flip_scores(labels: Volume, scan: Volume) -> dict[str, float]:
    """Return, for no flip ("") and each flip, how consistent the image is across the mask's surface.

    The score is the fraction of the variance of the intensity profiles across the upper and lower
    surfaces that their mean profile explains. It is empty for a mask that is too small to judge.
    """
    labels, scan = labels.reoriented(NETWORK_ORIENTATION), scan.reoriented(NETWORK_ORIENTATION)
    box = compute_bounding_box(labels.voxels, 1)
    if box is None:
        return {}
    transitions = np.diff((labels.voxels[box] > 0).view(np.int8), axis=HEAD_FOOT_AXIS)
    points = np.nonzero(transitions)
    if len(points[0]) < _MIN_POINT_COUNT:
        return {}
    points = tuple(index[:: len(index) // _MAX_POINT_COUNT + 1] for index in points)
    slices, rows, columns = (index[:, None] + side.start for index, side in zip(points, box, strict=True))
    inward_steps = transitions[points][:, None] * (_PROFILE_OFFSETS_MM + 0.1) / scan.spacing[HEAD_FOOT_AXIS]
    rows = np.floor(rows + 1 + inward_steps).astype(int).clip(0, scan.shape[HEAD_FOOT_AXIS] - 1)
    return {
        name: _compute_explained_variance(np.flip(scan.voxels, axes)[slices, rows, columns])
        for name, axes in ({"": ()} | _FLIPS).items()
    }


def _compute_explained_variance(profiles: Array) -> float:
    profiles = profiles[np.isfinite(profiles).all(1)].astype(np.float64)
    profiles -= profiles.mean(1, keepdims=True)
    if not profiles.any():
        return 0.0
    return float(np.square(profiles.mean(0)).mean() / np.square(profiles).mean())
