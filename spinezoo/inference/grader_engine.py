"""Runs the disc grader with NumPy, so that measuring does not import Keras."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import softmax

from spinezoo.core.files import PathLike
from spinezoo.imaging.volume import Array
from spinezoo.weights.arrays import read_layer_weights
from spinezoo.weights.resolve import resolve_stored_model

# The floor of the standard deviation in Keras's Normalization layer.
_EPSILON = 1e-7


@dataclass(frozen=True, eq=False)
class GraderEngine:
    """The weights of a `DiscGrader` by layer name. Calling it returns the class probabilities."""

    weights: dict[str, list[Array]]

    def __call__(self, features: Array, /) -> Array:
        mean, variance = self.weights["standardization"]
        x = (features - mean) / np.maximum(np.sqrt(variance), _EPSILON)
        kernel, bias = self.weights["hidden"]
        x = np.tanh(x @ kernel + bias)
        kernel, bias = self.weights["classifier"]
        return np.asarray(softmax(x @ kernel + bias, axis=-1))


def load_grader(weights: PathLike) -> GraderEngine:
    """Load the disc grader with this released name or model directory."""
    stored = resolve_stored_model(weights)
    spec = stored.metadata.spec
    feature_count, width, class_count = spec.in_channels, spec.widths[0], len(spec.classes)
    shapes: dict[str, list[tuple[int, ...]]] = {
        "standardization": [(feature_count,), (feature_count,)],
        "hidden": [(feature_count, width), (width,)],
        "classifier": [(width, class_count), (class_count,)],
    }
    return GraderEngine(read_layer_weights(stored.path, shapes))


def run_released_grader(features: Array, /) -> Array:
    """Apply the released grader. It is loaded on the first call, so that CT and T1 never load it."""
    return _load_released_grader()(features)


@cache
def _load_released_grader() -> GraderEngine:
    return load_grader("released:disc-grader")
