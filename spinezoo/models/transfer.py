"""Starting one network from another."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from spinezoo.core.errors import WeightsError
from spinezoo.models.backend import keras
from spinezoo.models.base import ZooModel
from spinezoo.models.building import build_model
from spinezoo.models.spec import ModelSpec

_CLASSIFIER_PREFIX = "classifier"
_HEAD_PREFIXES = (_CLASSIFIER_PREFIX, "offset_head", "level_head")
_ENCODER_PREFIXES = ("encoder", "conv")


def derive_spec(spec: ModelSpec, classes: tuple[str, ...], foreground: tuple[str, ...]) -> ModelSpec:
    """Return `spec` for other classes: its main network and preprocessing, without heads or locator."""
    return replace(
        spec,
        classes=classes,
        foreground=foreground,
        structure="other",
        heads=False,
        locator=None,
        preprocessing=replace(spec.preprocessing, coarse_spacing_mm=None),
    )


def copy_main_network(source: ZooModel, target: ZooModel) -> None:
    """Copy the attribution and every layer but the classifiers and heads, which keep their values."""
    _copy_layers(source, target, _HEAD_PREFIXES)


def copy_network(source: ZooModel, target: ZooModel) -> None:
    """Copy the attribution and every layer."""
    _copy_layers(source, target, ())


def add_input_channels(model: ZooModel, in_channels: int) -> ZooModel:
    """Return a model with `in_channels` that ignores the added channels until it is trained."""
    if in_channels == model.spec.in_channels:
        return model
    widened = build_model(replace(model.spec, in_channels=in_channels))
    copy_network(model, widened)
    return widened


def has_trained_classifiers(model: ZooModel) -> bool:
    return _has_trained_offsets(layer for layer in model.layers if layer.name.startswith(_CLASSIFIER_PREFIX))


def has_trained_features(model: ZooModel) -> bool:
    return _has_trained_offsets(layer for layer in model.layers if not layer.name.startswith(_HEAD_PREFIXES))


def freeze_encoder(model: ZooModel) -> None:
    """Stop the layers that extract features from learning."""
    for layer in model.layers:
        if layer.name.startswith(_ENCODER_PREFIXES):
            layer.trainable = False


def freeze_level_path(model: ZooModel) -> None:
    """Freeze the level head and every layer before it. The decoder's two finest scales still learn."""
    for layer in keras.Model(model.input, model.output["level"]).layers:
        layer.trainable = False


def _has_trained_offsets(layers: Iterable[keras.Layer]) -> bool:
    """Biases and batch normalisation's offsets start at zero, and change with the first step."""
    return any(w.numpy().any() for layer in layers for w in layer.weights if w.name in ("bias", "beta"))


def _copy_layers(source: ZooModel, target: ZooModel, excluded_prefixes: tuple[str, ...]) -> None:
    values, target_values = (
        {
            layer.name: layer.get_weights()
            for layer in model.layers
            if layer.weights and not layer.name.startswith(excluded_prefixes)
        }
        for model in (source, target)
    )
    # The kernel of the first layer is zero for each input channel that the source lacks.
    first_weights = next(iter(values.values()))
    padding = [(0, 0)] * first_weights[0].ndim
    padding[-2] = (0, max(target.spec.in_channels - source.spec.in_channels, 0))
    first_weights[0] = np.pad(first_weights[0], padding)

    shapes, target_shapes = ({k: [a.shape for a in v] for k, v in d.items()} for d in (values, target_values))
    if shapes != target_shapes or source.spec.skips != target.spec.skips:
        raise WeightsError(
            f"Cannot transfer from {_describe_network(source.spec)} into {_describe_network(target.spec)}: "
            "the main networks differ. Omit widths and skips, and pass no fewer in_channels."
        )
    for name, arrays in values.items():
        target.get_layer(name).set_weights(arrays)
    target.attribution = source.attribution


def _describe_network(spec: ModelSpec) -> str:
    options = f" with widths={spec.widths}, skips={spec.skips} and in_channels={spec.in_channels}"
    return f"a {spec.architecture}{options if spec.architecture == 'dsms_fcn' else ''}"
