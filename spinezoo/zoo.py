"""The public functions that build, save and load Keras models."""

import os
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from spinezoo.core.errors import InputError, WeightsError
from spinezoo.core.files import PathLike, format_path
from spinezoo.imaging.preprocessing import Preprocessing
from spinezoo.imaging.resampling import compute_model_grid
from spinezoo.imaging.volume import Volume
from spinezoo.inference.prediction import Channel
from spinezoo.io.reading import read
from spinezoo.io.sources import ScanSource
from spinezoo.models.backend import keras
from spinezoo.models.base import ZooModel
from spinezoo.models.building import build_model
from spinezoo.models.class_names import BACKGROUND_CLASS, MAX_CLASS_COUNT, RING_CLASSES, validate_class_names
from spinezoo.models.dsms import DsmsFcn
from spinezoo.models.losses import PAPER_PENALTY, compile_as_paper, compile_with_adam
from spinezoo.models.spec import ModelSpec
from spinezoo.models.transfer import add_input_channels, copy_main_network, derive_spec
from spinezoo.weights.directory import write_model_directory
from spinezoo.weights.source import ModelSource, resolve_model_source

_PRETRAINED_LEARNING_RATE = 1e-4
_PATCH_CNN_LEARNING_RATE = 3e-4
_PATCH_CNN_CLASSES = {2: (BACKGROUND_CLASS, "vertebra"), 4: (BACKGROUND_CLASS, *RING_CLASSES, "vertebra")}


def dsms_fcn(
    weights: PathLike | ZooModel | None = None,
    *,
    num_classes: int | None = None,
    class_names: Sequence[str] | None = None,
    in_channels: int | None = None,
    widths: Sequence[int] | None = None,
    skips: bool | None = None,
    deep_supervision: bool | None = None,
    preprocessing: Preprocessing | None = None,
    transfer_from: PathLike | ZooModel | None = None,
    seed: int | None = None,
) -> ZooModel:
    """Return a compiled DSMS-FCN.

    Its input is (batch, left to right, head to foot, front to back, in_channels), of any size. Its softmax
    outputs `full`, `half` and `quarter` are each trained against the full-size integer mask.

    Args:
        weights: A model to load, compiled for fine-tuning at a low learning rate. Without it the network
            is fresh, and compiled with the paper's loss weights, penalty and SGD schedule.
        num_classes: The number of classes, including the background; 2 by default.
        class_names: The names of the classes in order. "background" may be omitted from the start.
        in_channels: The number of aligned images in the input. With `weights` or `transfer_from`, the
            pretrained kernels apply to the first, and those of the added channels start at zero.
        widths: The channels of each scale, from fine to coarse; (8, 24, 48, 96) by default.
        skips: Whether the network has skip connections. The paper's plain baseline has none.
        deep_supervision: Whether it has the outputs `half` and `quarter`. The plain baseline does not.
        preprocessing: The grid and intensity scaling; by default the paper's grid, for MRI.
        transfer_from: A model whose main network is copied, with its architecture, preprocessing,
            licence and credits. The classifiers are new.
        seed: Fixes the initial weights.

    Raises:
        InputError: An option is not valid.
        WeightsError: The model cannot be loaded, or does not match the options.

    Example:
        >>> model = dsms_fcn(class_names=["bone", "disc"], transfer_from="ivd-mri")  # doctest: +SKIP
    """
    options = {
        "widths": None if widths is None else tuple(widths),
        "skips": skips,
        "deep_supervision": deep_supervision,
        "preprocessing": preprocessing,
    }
    overrides: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    classes = _parse_classes(num_classes, class_names)
    if in_channels is not None and in_channels < 1:
        raise InputError(f"in_channels={in_channels} is not valid. Pass 1 or more.")
    if weights is not None:
        if transfer_from is not None:
            raise InputError(
                "Pass weights to load a whole model or transfer_from for its main network, not both."
            )
        source = resolve_model_source(weights)
        expected_classes = classes if class_names else None
        _check_options(
            source.spec, "dsms_fcn", num_classes=num_classes, class_names=expected_classes, **overrides
        )
        return _load_pretrained(source, in_channels)

    origin = None if transfer_from is None else resolve_model_source(transfer_from)
    spec = derive_spec(_inherit_spec(origin.spec) if origin else ModelSpec(), classes, classes[1:])
    spec = replace(spec, in_channels=in_channels or spec.in_channels, **overrides)
    if origin and origin.spec.preprocessing.intensity == spec.preprocessing.intensity == "hounsfield":
        spec = replace(spec, modality="CT")
    min_scale_count = 3 if spec.deep_supervision else 2
    if len(spec.widths) < min_scale_count or min(spec.widths) < 1:
        raise InputError(
            f"widths={widths} is not valid. Pass at least {min_scale_count} numbers of 1 or more."
        )
    model = DsmsFcn(spec, penalty=PAPER_PENALTY, seed=seed)
    if origin:
        copy_main_network(origin.load(), model)
    compile_as_paper(model)
    return model


def patch_cnn(
    weights: PathLike | ZooModel | None = None, *, num_classes: int | None = None, seed: int | None = None
) -> ZooModel:
    """Return a compiled patch classifier, from axial CT patches (batch, 32, 32, 1) to class probabilities.

    Args:
        weights: A model to load, compiled for fine-tuning at a low learning rate.
        num_classes: 4 (the default) for the redundant labels, or 2 for the paper's baseline.
        seed: Fixes the initial weights.

    Raises:
        InputError: `num_classes` is not valid.
        WeightsError: The model cannot be loaded, or does not match `num_classes`.
    """
    if weights is not None:
        source = resolve_model_source(weights)
        _check_options(source.spec, "patch_cnn", num_classes=num_classes)
        return _load_pretrained(source)
    if num_classes not in (None, *_PATCH_CNN_CLASSES):
        raise InputError(
            f"num_classes={num_classes} is not valid. Pass 4 for redundant labels, or 2 for none."
        )
    spec = ModelSpec(
        architecture="patch_cnn",
        classes=_PATCH_CNN_CLASSES[num_classes or 4],
        foreground=("vertebra",),
        structure="vertebra",
        modality="CT",
        preprocessing=Preprocessing((1.5, 2.0, 1.5), "hounsfield"),
        locator="spine-ct",
    )
    model = build_model(spec, seed=seed)
    compile_with_adam(model, _PATCH_CNN_LEARNING_RATE)
    return model


def save_model(model: ZooModel, directory: PathLike, **card: Any) -> Path:
    """Write a model directory, which `weights=` accepts. It replaces any model that is already there.

    The model keeps the licence and credits of the weights from which it derives.

    Args:
        model: A model from `dsms_fcn`, `patch_cnn` or `load_model`. Save one with a custom head with
            Keras, as `model.save("name.keras")`.
        directory: The directory, which is created if need be.
        **card: Fields of the model card, such as `summary` and `licence`. `training_data` is added to
            the inherited credits.

    Returns:
        The directory.

    Raises:
        InputError: `model` is not a spinezoo model.
        WeightsError: A card field is not valid.
        WriteError: The directory cannot be written.
    """
    if isinstance(model, str | os.PathLike):
        raise InputError("save_model takes the Keras model first and then the directory.")
    if isinstance(model, keras.Model) and not isinstance(model, ZooModel):
        raise InputError(
            "A model directory holds only spinezoo's own architectures. Save this model with "
            'model.save("name.keras"), and load it with spinezoo.load_model.'
        )
    source = resolve_model_source(model)
    if base := model.attribution:
        added = [dict(data_set) for data_set in card.get("training_data", ())]
        names = {data_set.get("name") for data_set in added}
        inherited = [dict(data_set) for data_set in base.training_data if data_set["name"] not in names]
        defaults = {"summary": f"Derived from {base.name}.", "licence": base.licence}
        card = defaults | card | {"training_data": inherited + added}
    write_model_directory(directory, source.spec, source.load().save_weights, **card)
    return Path(directory).expanduser()


def load_model(path: PathLike, *, custom_objects: dict[str, Any] | None = None) -> keras.Model:
    """Load a Keras model from a `.keras` file, or from anything that `weights=` accepts.

    A `.keras` file gives the model as it was saved, with its optimizer state and any custom head. It is
    loaded in Keras's safe mode, but describes its own layers, so load only files that you trust. Anything
    else gives a model that is compiled for fine-tuning, as `dsms_fcn(weights=path)` does.

    Args:
        path: A `.keras` file, a model directory, a released model's name or "hf://owner/repo@revision".
        custom_objects: Your own layers, losses and metrics by name, unless they are registered with Keras.

    Raises:
        WeightsError: The model cannot be found or loaded.

    Example:
        >>> model = load_model("my-model.keras")  # doctest: +SKIP
    """
    file = Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises for an unknown ~user)
    if file.suffix != ".keras" or file.is_dir():
        return _load_pretrained(resolve_model_source(path))
    if not zipfile.is_zipfile(file):
        raise WeightsError(f"{format_path(file)} is missing, truncated or not a Keras file. Check the path.")
    try:
        return keras.saving.load_model(file, custom_objects, safe_mode=True)
    except (OSError, ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
        reason = str(error).rpartition("Exception encountered:")[2].partition("Full object config")[0].strip()
        raise WeightsError(
            f"Keras cannot load {format_path(file)}: {reason:.400} "
            "If the model has layers or losses of your own, pass them as custom_objects."
        ) from error


def preprocess_scan(
    scan: ScanSource | Sequence[ScanSource],
    *,
    like: PathLike | ZooModel,
    spacing: Sequence[float] | None = None,
    orientation: str | None = None,
    affine: ArrayLike | None = None,
    series: str | int | None = None,
) -> Volume:
    """Return the volume that a model's network sees: reoriented, windowed and resampled to its grid.

    `segment` may then crop this volume to the spine, and standardises each tile if the model requires it.

    Args:
        scan: Anything that `read` accepts, or a tuple with one scan for each input channel.
        like: A model, or anything that `weights=` accepts.
        spacing: As for `read`.
        orientation: As for `read`.
        affine: As for `read`.
        series: As for `read`.

    Returns:
        float32 voxels with the axes left to right, head to foot and front to back, and their affine.
        With several input channels, they are a fourth axis.

    Example:
        >>> batch = preprocess_scan("t2.nii.gz", like=model).voxels[None, ..., None]  # doctest: +SKIP
    """
    spec = resolve_model_source(like).spec
    sources: Sequence[Any] = scan if isinstance(scan, list | tuple) else [scan]
    if len(sources) != spec.in_channels:
        raise InputError(
            f"The model has in_channels={spec.in_channels}, but {len(sources)} scans were passed."
        )
    options: dict[str, Any] = {
        "spacing": spacing,
        "orientation": orientation,
        "affine": affine,
        "series": series,
    }
    scans = [read(source, modality=spec.modality, **options) for source in sources]
    channels = [Channel(*spec.preprocessing.prepare_scan(volume)) for volume in scans]
    grid = compute_model_grid(channels[0].content, spec.preprocessing.spacing_mm)
    images = [channel.resample(grid) for channel in channels]
    return Volume(np.stack(images, -1) if len(images) > 1 else images[0], grid.affine)


def _parse_classes(num_classes: int | None, class_names: Sequence[str] | None) -> tuple[str, ...]:
    """Return the name of each output channel, from the background."""
    if num_classes is not None and not 2 <= num_classes <= MAX_CLASS_COUNT:
        raise InputError(f"num_classes={num_classes} includes the background. Pass 2 to {MAX_CLASS_COUNT}.")
    if class_names is None:
        if num_classes in (None, 2):
            return ModelSpec().classes
        return (BACKGROUND_CLASS, *(f"class {index}" for index in range(1, num_classes or 2)))
    names = (class_names,) if isinstance(class_names, str) else tuple(class_names)
    if len(names) != num_classes and [str(name).casefold() for name in names[:1]] != [BACKGROUND_CLASS]:
        names = (BACKGROUND_CLASS, *names)
    validate_class_names(names, "class_names")
    if num_classes not in (None, len(names)):
        raise InputError(f"num_classes={num_classes}, but class_names gives {list(names)}. Omit num_classes.")
    return names


def _inherit_spec(spec: ModelSpec) -> ModelSpec:
    """Return the spec of a fresh DSMS-FCN into which the main network of `spec` fits."""
    return replace(spec, architecture="dsms_fcn", modality=None, deep_supervision=len(spec.widths) > 2)


def _check_options(spec: ModelSpec, architecture: str, **options: object) -> None:
    """Refuse any of `options` that is set and differs from the stored model's."""
    if spec.architecture != architecture:
        raise WeightsError(f"These weights are for {spec.architecture}(), not {architecture}(). Call that.")
    derived = {"num_classes": len(spec.classes), "class_names": spec.classes}
    for name, value in options.items():
        stored = derived[name] if name in derived else getattr(spec, name)
        if value not in (None, stored):
            raise WeightsError(
                f"These weights have {name}={stored}, not {value}. Omit {name}, or start a new model with "
                "transfer_from= or spinezoo.finetune."
            )


def _load_pretrained(source: ModelSource, in_channels: int | None = None) -> ZooModel:
    model = add_input_channels(source.load(), in_channels or source.spec.in_channels)
    model.fix_statistics()
    compile_with_adam(model, _PRETRAINED_LEARNING_RATE)
    return model
