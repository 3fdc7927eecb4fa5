"""The inference pipeline for one scan: read, check, locate, predict, post-process and upsample."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypedDict, Unpack

from numpy.typing import ArrayLike

from spinezoo.anatomy import Anatomy
from spinezoo.assembly import Prediction, build_anatomy, build_segmentation, is_anatomy_model, set_modality
from spinezoo.core.errors import InputError, WeightsError
from spinezoo.core.files import PathLike
from spinezoo.core.structures import STRUCTURES
from spinezoo.core.tasks import TASKS, TASKS_BY_MODALITY, Modality
from spinezoo.imaging.checks import check_scan, detect_modality
from spinezoo.imaging.volume import Volume
from spinezoo.inference.localization import locate_and_predict
from spinezoo.inference.options import InferenceOptions
from spinezoo.inference.prediction import Channel
from spinezoo.io.reading import read
from spinezoo.io.sources import ScanSource
from spinezoo.models.spec import ModelSpec
from spinezoo.postprocessing.counting import validate_lowest_level
from spinezoo.postprocessing.naming import find_level
from spinezoo.result import Segmentation
from spinezoo.weights.resolve import RELEASED_PREFIX
from spinezoo.weights.source import ModelSource, resolve_model_source

if TYPE_CHECKING:
    from spinezoo.models.base import ZooModel


class SegmentOptions(TypedDict, total=False):
    """The keyword arguments of `segment`."""

    spacing: Sequence[float] | None
    orientation: str | None
    affine: ArrayLike | None
    series: str | int | None
    check: bool
    probability: bool
    lowest_level: str | None
    tile: tuple[int, int, int] | None
    overlap: float | None
    stride: int | None
    progress: bool


def segment(
    source: ScanSource | Sequence[ScanSource],
    weights: PathLike | ZooModel,
    *,
    spacing: Sequence[float] | None = None,
    orientation: str | None = None,
    affine: ArrayLike | None = None,
    series: str | int | None = None,
    check: bool = True,
    probability: bool = False,
    lowest_level: str | None = None,
    tile: tuple[int, int, int] | None = None,
    overlap: float | None = None,
    stride: int | None = None,
    progress: bool = False,
) -> Segmentation:
    """Segment a scan with any model. The result is on the scan's own grid.

    Args:
        source: A file, a DICOM directory or archive, an image object or an array. For a model with
            several input channels, a list or tuple of aligned scans; the first defines the grid.
        weights: A released model's name, a model directory, "hf://owner/repo@revision", or a Keras
            model from `dsms_fcn` or `patch_cnn`.
        spacing: An array's millimetres per voxel along each axis.
        orientation: The direction in which each axis increases, such as "LIP". It overrides a header.
        affine: An index-to-RAS matrix, instead of `spacing` and `orientation`.
        series: The series of a DICOM study to use; by default the one that suits the model.
        check: Refuse a scan that is clearly not of the modality that the weights expect.
        probability: Also return the network's probabilities, which take four bytes a voxel.
        lowest_level: The name of label 1, such as "L4-L5". The other names are counted from it.
        tile: A fixed tile shape for sliding-window inference, in voxels of the model grid. By default
            the scan is run in as few tiles as memory allows.
        overlap: The overlap between tiles as a fraction of `tile`; 0.5 by default.
        stride: For a patch model, the initial step between classified pixels; 1 classifies them all.
        progress: Show progress on standard error.

    Raises:
        InputError: The scan or an option cannot be used.
        WeightsError: The model cannot be found or loaded.

    Example:
        >>> femur = segment("hip.nii.gz", weights="femur")  # doctest: +SKIP
    """
    model = resolve_model_source(weights, progress)
    spec, options = model.spec, InferenceOptions(tile, overlap, stride, progress)
    options.validate(spec)
    if not is_anatomy_model(spec):
        validate_lowest_level(lowest_level, spec.structure)
    elif lowest_level is not None:
        find_level(lowest_level, [spec.structure])
    scans = [
        read(
            item,
            spacing=spacing,
            orientation=orientation,
            affine=affine,
            series=series,
            modality=spec.modality,
        )
        for item in _list_channel_sources(source, spec)
    ]
    return build_segmentation(_predict(scans, model, options, check), lowest_level, probability)


def segment_ivd(
    source: ScanSource,
    weights: PathLike | ZooModel = RELEASED_PREFIX + TASKS["ivd"].weights,
    **options: Unpack[SegmentOptions],
) -> Segmentation:
    """Segment and name the intervertebral discs in a sagittal MRI. See `segment` for the arguments.

    Example:
        >>> segment_ivd("t2.nii.gz").save("discs.nii.gz")  # doctest: +SKIP
    """
    return segment(source, weights, **options)


def segment_spine(
    source: ScanSource,
    weights: PathLike | ZooModel = RELEASED_PREFIX + TASKS["spine"].weights,
    **options: Unpack[SegmentOptions],
) -> Segmentation:
    """Segment and name the vertebrae in a CT. See `segment` for the arguments.

    Example:
        >>> segment_spine("ct/").save("spine.nii.gz")  # doctest: +SKIP
    """
    return segment(source, weights, **options)


def segment_anatomy(
    source: ScanSource | Sequence[ScanSource],
    weights: PathLike | ZooModel | None = None,
    *,
    modality: Modality | None = None,
    spacing: Sequence[float] | None = None,
    orientation: str | None = None,
    affine: ArrayLike | None = None,
    series: str | int | None = None,
    check: bool = True,
    lowest_level: str | None = None,
    tile: tuple[int, int, int] | None = None,
    overlap: float | None = None,
    progress: bool = False,
) -> Anatomy:
    """Segment and name the vertebrae, discs and spinal canal in a CT or sagittal MRI, and a CT's sacrum.

    `source`, `spacing`, `orientation`, `affine`, `series`, `check`, `tile`, `overlap` and `progress`
    are as in `segment`.

    Args:
        weights: A model with offset and level heads; by default the released one for `modality`.
        modality: "CT" or "MR"; by default that of `weights`, the DICOM header or the intensities.
        lowest_level: The name of the lowest vertebra or the lowest disc, such as "L5" or "L4-L5". The
            other names are counted from it.

    Raises:
        InputError: The scan or an option cannot be used, or the modality cannot be detected.
        WeightsError: The model cannot be found or loaded, or has no heads.

    Example:
        >>> segment_anatomy("ct/").get_mask("L1")  # doctest: +SKIP
    """
    if modality is not None and modality not in TASKS_BY_MODALITY:
        raise InputError(f"modality={modality!r} is invalid. Expected 'CT', 'MR' or None.")
    if lowest_level is not None:
        find_level(lowest_level, ["vertebra", "disc"])
    model = None if weights is None else resolve_model_source(weights, progress)
    if model and not is_anatomy_model(model.spec):
        raise WeightsError(
            "segment_anatomy requires a model with offset and level heads, but weights has none. "
            "Use segment for this model."
        )
    if model and modality and model.spec.modality not in (None, modality):
        raise InputError(
            f"modality={modality!r}, but weights is a model for {model.spec.modality}. Omit one."
        )
    modality = modality or (model.spec.modality if model else None)
    scans = [
        read(item, spacing=spacing, orientation=orientation, affine=affine, series=series, modality=modality)
        for item in _list_channel_sources(source, model.spec if model else ModelSpec())
    ]
    modality = modality or detect_modality(scans[0])
    if modality is None:
        check_scan(scans[0], None)
        raise InputError(
            "The scan's modality cannot be detected. Expected an MRI, or a CT in Hounsfield units. "
            "Pass modality='MR' or modality='CT' (--modality)."
        )
    model = model or resolve_model_source(RELEASED_PREFIX + TASKS_BY_MODALITY[modality].weights, progress)
    options = InferenceOptions(tile, overlap, progress=progress)
    options.validate(model.spec)
    return build_anatomy(_predict(scans, model, options, check), lowest_level, modality)


def _list_channel_sources(source: ScanSource | Sequence[ScanSource], spec: ModelSpec) -> Sequence[ScanSource]:
    sources = source if isinstance(source, list | tuple) else [source]
    if len(sources) != spec.in_channels:
        raise InputError(
            f"The model has in_channels={spec.in_channels}, but source has {len(sources)} item(s). "
            "Pass one scan for each channel; for DICOM slices, pass their directory."
        )
    return sources  # type: ignore[return-value]


def _predict(scans: list[Volume], model: ModelSource, options: InferenceOptions, check: bool) -> Prediction:
    spec, scan = model.spec, scans[0]
    flags = [flag for item in scans for flag in item.provenance.flags]
    if check:
        sagittal = STRUCTURES[spec.structure].requires_sagittal
        flags += [flag for item in scans for flag in check_scan(item, spec.modality, sagittal=sagittal)]
        scan = set_modality(scan, spec.modality)
    channels = [Channel(*spec.preprocessing.prepare_scan(item)) for item in scans]
    outputs, orientation_flags = locate_and_predict(model, channels, options)
    return Prediction(scan, channels[0].content, outputs, tuple(dict.fromkeys([*flags, *orientation_flags])))
