"""The records that hold the measurements of one structure. docs/measurements.md defines each value."""

from dataclasses import dataclass, field

from spinezoo.core.structures import STRUCTURES

type Point = tuple[float, float, float]


@dataclass(frozen=True)
class Measurements:
    """The measurements of any structure. A value that the scan cannot support is None.

    Attributes:
        label: Its value in the label map.
        level: Its anatomical name, where that is certain.
        centroid_mm: The centroid of its voxels in view, in RAS millimetres.
        volume_mm3: Its volume, if it is wholly in view.
        visible_volume_mm3: The volume of its voxels in view.
        truncated: Whether the field of view cuts it.
        flags: The codes of the flags that concern this record.
    """

    label: int
    level: str | None
    centroid_mm: Point
    volume_mm3: float | None
    visible_volume_mm3: float
    truncated: bool
    flags: tuple[str, ...] = field(default=(), kw_only=True)


@dataclass(frozen=True)
class DiscMeasurements(Measurements):
    """A disc's measurements. Lengths follow its own axes, and heights come from its midline.

    Attributes:
        height_mm: The mean of the anterior, middle and posterior heights.
        anterior_height_mm: The mean height of the anterior third.
        middle_height_mm: The mean height of the middle third.
        posterior_height_mm: The mean height of the posterior third.
        depth_mm: The extent from front to back.
        width_mm: The extent from side to side.
        wedge_degrees: The angle between the end plates; positive when the front is higher.
        relative_signal: Its mean signal as a fraction of that of the spinal fluid. None on T1.
        canal_diameter_mm: The mid-sagittal diameter of the canal at its level.
        canal_area_mm2: The cross-sectional area of the canal at its level.
        slip_mm: The translation of the vertebra above on the one below; positive is anterior.
        pfirrmann_grade: The predicted Pfirrmann grade, 1 to 5. Lumbar discs on T2 only.
        pfirrmann_probability: The grader's probability of that grade.
    """

    height_mm: float | None = None
    anterior_height_mm: float | None = None
    middle_height_mm: float | None = None
    posterior_height_mm: float | None = None
    depth_mm: float | None = None
    width_mm: float | None = None
    wedge_degrees: float | None = None
    relative_signal: float | None = None
    canal_diameter_mm: float | None = None
    canal_area_mm2: float | None = None
    slip_mm: float | None = None
    pfirrmann_grade: int | None = None
    pfirrmann_probability: float | None = None


@dataclass(frozen=True)
class VertebraMeasurements(Measurements):
    """A vertebra's measurements. Heights are those of its body, in the body's mid-sagittal plane.

    Attributes:
        core_hu: The mean of the core of its body, away from the cortex, in Hounsfield units.
            None in MRI, and where the core holds metal or cement.
        core_median_hu: The median of the same voxels.
        core_sd_hu: The standard deviation of the same voxels.
        anterior_height_mm: The distance between the end plates at the anterior wall.
        middle_height_mm: The same, midway between the walls.
        posterior_height_mm: The same, at the posterior wall.
        height_loss_fraction: The loss of anterior or middle height against its own posterior height.
        neighbor_height_loss_fraction: The largest loss of a height against the adjacent vertebrae.
        genant_grade: 0 (none), 1 (mild), 2 (moderate) or 3 (severe), from the height loss.
        body_centroid_mm: The centroid of the body without the arch, in RAS millimetres.
        axial_slice_index: The index, along the scan's head-foot array axis, of the slice through
            `body_centroid_mm`.
    """

    core_hu: float | None = None
    core_median_hu: float | None = None
    core_sd_hu: float | None = None
    anterior_height_mm: float | None = None
    middle_height_mm: float | None = None
    posterior_height_mm: float | None = None
    height_loss_fraction: float | None = None
    neighbor_height_loss_fraction: float | None = None
    genant_grade: int | None = None
    body_centroid_mm: Point | None = None
    axial_slice_index: int | None = None


_TYPES_BY_NAME = {cls.__name__: cls for cls in (Measurements, DiscMeasurements, VertebraMeasurements)}
RECORD_TYPES: dict[str, type[Measurements]] = {
    name: _TYPES_BY_NAME[structure.record_type] for name, structure in STRUCTURES.items()
}
