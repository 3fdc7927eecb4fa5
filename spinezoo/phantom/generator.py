"""A synthetic lumbar spine whose true geometry is known."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from spinezoo.core.errors import InputError
from spinezoo.core.levels import CANAL, DISC_OFFSET, L5, SACRUM
from spinezoo.imaging.resampling import Grid
from spinezoo.imaging.volume import Array, Provenance, Volume
from spinezoo.phantom.canvas import Canvas
from spinezoo.phantom.painting import paint_anatomy
from spinezoo.phantom.skeleton import DISC_LEVELS, VERTEBRA_LEVELS, Skeleton, SpineOptions, make_skeleton
from spinezoo.phantom.solids import Disc, Vertebra
from spinezoo.phantom.truth import TrueAnatomy, TrueShape, compute_true_anatomy, compute_true_shape

_STRUCTURES = {"MR": "disc", "CT": "vertebra"}
_SPACING_MM = {"MR": (2.4, 0.7, 0.7), "CT": (1.25, 1.5, 1.25)}
_FIELD_OF_VIEW_MM = {"MR": (72.0, 300.0, 180.0), "CT": (120.0, 300.0, 180.0)}
_NOISE = {"MR": 14.0, "CT": 15.0}
_AXES = np.array([[1.0, 0, 0], [0, 0, -1], [0, -1, 0]])  # RIP
_MAX_SAMPLE_STEP_MM = 2.5
_CENTRE_BEHIND_DISC_MM = 25.0


@dataclass(frozen=True, eq=False)
class Phantom:
    """A synthetic scan and its ground truth.

    Attributes:
        scan: The image, with axes left to right, head to foot and front to back ("RIP").
        labels: uint8 on the same grid: the discs (MR) or vertebrae (CT), 1 = the lowest in view.
        structure: "disc" or "vertebra".
        anatomy_labels: uint8 on the same grid: all structures, with the values of `Anatomy.labels`.
    """

    scan: Volume
    labels: Array = field(repr=False)
    structure: str
    anatomy_labels: Array = field(repr=False)
    _solids: tuple[Disc | Vertebra, ...] = field(repr=False)
    _skeleton: Skeleton = field(repr=False)
    _to_patient: Array = field(repr=False)

    @property
    def levels(self) -> tuple[str, ...]:
        """The name of each label in turn, such as "L5-S1" or "L5"."""
        return tuple(solid.level for solid in self._solids)

    @cached_property
    def truth(self) -> tuple[TrueShape, ...]:
        """The true geometry of each label in turn."""
        solids = enumerate(self._solids, 1)
        return tuple(compute_true_shape(label, solid, self._to_patient) for label, solid in solids)

    @cached_property
    def anatomy_truth(self) -> TrueAnatomy:
        """The true heights, slips, canal sizes and curves of the whole spine, in view or not."""
        return compute_true_anatomy(self._skeleton, self._to_patient)


def make_phantom(
    modality: str = "MR",
    *,
    spacing: Sequence[float] | None = None,
    field_of_view: Sequence[float] | None = None,
    centre: str = "L3-L4",
    tilt: Sequence[float] = (0, 0, 0),
    seed: int = 0,
    highest_level: str = "T9",
    fractures: Mapping[str, float] | None = None,
    slips: Mapping[str, float] | None = None,
    canal_scales: Mapping[str, float] | None = None,
    scoliosis_degrees: float = 0.0,
    lordosis_scale: float = 1.0,
) -> Phantom:
    """Generate a lumbar spine: a sagittal T2 MRI, or a CT in Hounsfield units.

        phantom = make_phantom(spacing=(4.4, 0.7, 0.7), tilt=(10, 0, 0))
        discs = segment_ivd(phantom.scan)

    Args:
        modality: "MR" or "CT".
        spacing: Millimetres between voxels: left-right, head-foot, front-back.
        field_of_view: Millimetres along the same axes. The default shows seven discs and the sacrum.
        centre: The disc or vertebra in the middle of the view, such as "L4-L5" or "L2".
        tilt: Degrees by which the patient is rotated in the scanner: leaning back, turning to the
            left, bending to the right.
        seed: Determines the patient's sizes and angles, the textures and the noise.
        highest_level: The highest vertebra, from "L1" to "T4".
        fractures: The approximate fraction of anterior height that each wedge fracture removes, up to
            0.6, such as {"L1": 0.3}.
        slips: Millimetres by which the vertebra above a disc is displaced forwards, from -15 to 15,
            such as {"L4-L5": 5}.
        canal_scales: The factor on the canal's diameters at a disc, from 0.3 to 1.2.
        scoliosis_degrees: The Cobb angle from L1 to L4, from -45 to 45; positive is convex to the left.
        lordosis_scale: The factor on the wedge angle of every disc, from 0 to 1.3.

    Raises:
        InputError: An argument is out of range or names an unknown level.
    """
    if modality not in _SPACING_MM:
        raise InputError(f"modality is {modality!r}, but 'MR' or 'CT' was expected.")
    steps = _parse_triple("spacing", _SPACING_MM[modality] if spacing is None else spacing, above=0)
    extent = _FIELD_OF_VIEW_MM[modality] if field_of_view is None else field_of_view
    shape = np.maximum(np.round(_parse_triple("field_of_view", extent, above=0) / steps), 1).astype(int)
    options = SpineOptions(
        highest_level, fractures or {}, slips or {}, canal_scales or {}, scoliosis_degrees, lordosis_scale
    )
    _validate_options(options)
    random = np.random.default_rng(seed)
    skeleton = make_skeleton(random, options)
    to_patient = _compute_patient_affine(skeleton, centre, _parse_triple("tilt", tilt, above=-np.inf))

    # A thick slice is the mean of thin ones. Their count is odd, so one lies at its centre.
    samples = 2 * np.ceil((steps / _MAX_SAMPLE_STEP_MM - 1) / 2).astype(int) + 1
    fine_affine = np.linalg.inv(to_patient) @ _make_centred_affine(shape * samples, steps / samples)
    canvas = Canvas(Grid(tuple(shape * samples), fine_affine), modality, random)
    central_samples = tuple(slice(count // 2, None, count) for count in samples)
    label_maps = {name: labels[central_samples] for name, labels in paint_anatomy(canvas, skeleton).items()}
    image = canvas.image.reshape(np.column_stack([shape, samples]).ravel()).mean((1, 3, 5))
    voxels = _simulate_acquisition(image, modality, steps[2], random)
    scan = Volume(voxels, _make_centred_affine(shape, steps), Provenance(modality))

    structure = _STRUCTURES[modality]
    instances = label_maps[structure]
    in_view = np.unique(instances[instances > 0])
    lookup_table = np.zeros(256, np.uint8)
    lookup_table[in_view] = np.arange(1, len(in_view) + 1)
    solids = {"disc": skeleton.discs, "vertebra": skeleton.vertebrae}[structure]
    visible_solids = tuple(solids[label - 1] for label in in_view)
    anatomy_labels = _merge_label_maps(label_maps)
    return Phantom(
        scan, lookup_table[instances], structure, anatomy_labels, visible_solids, skeleton, to_patient
    )


def _parse_triple(name: str, values: Sequence[float], above: float) -> Array:
    numbers = np.asarray(values, float)
    if numbers.shape != (3,) or not (np.isfinite(numbers) & (numbers > above)).all():
        kind = "positive" if above == 0 else "finite"
        raise InputError(
            f"{name} is {values!r}, but three {kind} numbers are needed: left-right, head-foot, front-back."
        )
    return numbers


def _validate_options(options: SpineOptions) -> None:
    _validate_level("highest_level", options.highest_level, VERTEBRA_LEVELS[VERTEBRA_LEVELS.index("L1") :])
    count = VERTEBRA_LEVELS.index(options.highest_level) + 1
    for name, levels, low, high in (
        ("fractures", VERTEBRA_LEVELS[:count], 0, 0.6),
        ("slips", DISC_LEVELS[:count], -15, 15),
        ("canal_scales", DISC_LEVELS[:count], 0.3, 1.2),
    ):
        for level, value in getattr(options, name).items():
            _validate_level(f"A key of {name}", level, levels)
            _validate_range(f"{name}[{level!r}]", value, low, high)
    _validate_range("scoliosis_degrees", options.scoliosis_degrees, -45, 45)
    _validate_range("lordosis_scale", options.lordosis_scale, 0, 1.3)


def _validate_level(name: str, level: str, levels: Collection[str]) -> None:
    if level not in levels:
        raise InputError(f"{name} is {level!r}, but one of {', '.join(levels)} was expected.")


def _validate_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise InputError(f"{name} is {value!r}, but a number from {low} to {high} was expected.")


def _compute_patient_affine(skeleton: Skeleton, centre: str, tilt: Array) -> Array:
    """Return the affine from the skeleton to the scanner, whose origin is the middle of the view."""
    centres = {disc.level: disc.frame[:3, 3] for disc in skeleton.discs}
    centres |= {v.level: (v.below.frame[:3, 3] + v.above.frame[:3, 3]) / 2 for v in skeleton.vertebrae}
    _validate_level("centre", centre, centres)
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xzy", tilt, degrees=True).as_matrix()
    affine[:3, 3] = [0, _CENTRE_BEHIND_DISC_MM, 0] - affine[:3, :3] @ centres[centre]
    return affine


def _make_centred_affine(shape: Array, steps: Array) -> Array:
    affine = np.eye(4)
    affine[:3, :3] = _AXES * steps
    affine[:3, 3] = -affine[:3, :3] @ (shape - 1) / 2
    return affine


def _merge_label_maps(label_maps: Mapping[str, Array]) -> Array:
    """Return the anatomy label map. Where solids overlap, the one that was painted last wins."""
    merged = np.zeros_like(label_maps["disc"])
    for name, lowest_value in (
        ("canal", CANAL),
        ("sacrum", SACRUM),
        ("vertebra", L5),
        ("disc", DISC_OFFSET + L5),
    ):
        inside = label_maps[name] > 0
        merged[inside] = lowest_value + 1 - label_maps[name][inside]
    return merged


def _simulate_acquisition(image: Array, modality: str, step_mm: float, random: np.random.Generator) -> Array:
    """Add the scanner's noise and, for MRI, the bias field of a coil that lies under the back."""
    noise = random.standard_normal(image.shape, np.float32) * _NOISE[modality]
    if modality == "CT":
        return np.asarray(np.rint(image + noise), np.int16)
    behind_centre = (np.arange(image.shape[2], dtype=np.float32) - image.shape[2] / 2) * float(step_mm)
    bias_field = 1 + 0.55 * np.tanh(behind_centre / 90)
    return np.asarray(np.rint(np.hypot(image * bias_field + noise, _NOISE[modality])), np.int16)
