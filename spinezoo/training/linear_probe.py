"""Fitting new classifiers to a pretrained network's features, before the whole network is trained.

With random classifiers, the first gradients are noise that distorts the features. A logistic regression takes
seconds, and lets a short run start from all that the features already encode.
"""

from collections.abc import Callable

import numpy as np
from scipy import optimize, special

from spinezoo.imaging.volume import Array
from spinezoo.models.backend import keras, ops
from spinezoo.models.base import ZooModel
from spinezoo.models.dsms import OUTPUT_WEIGHTS
from spinezoo.training.rendering import Tensor, Tensors

_BATCH_COUNT = 8
_VOXELS_PER_BATCH = 5000
_PENALTY = 1e-4
_MAX_ITERATIONS = 150


def fit_classifiers(model: ZooModel, draw_batch: Callable[[int], tuple[Tensor, Tensors]], seed: int) -> None:
    """Set the classifiers of a DSMS-FCN from the first few batches of `draw_batch`."""
    classifiers = [model.get_layer(f"classifier_{name}") for name in OUTPUT_WEIGHTS if name in model.output]
    extractor = keras.Model(model.input, {layer.name: layer.input for layer in classifiers})
    rng = np.random.default_rng(seed)
    samples: list[list[tuple[Array, Array]]] = [[] for _ in classifiers]
    for step in range(_BATCH_COUNT):
        images, targets = draw_batch(step)
        outputs, labels = extractor(images), ops.convert_to_numpy(targets["classes"])
        for scale, layer in enumerate(classifiers):
            features = ops.convert_to_numpy(ops.cast(outputs[layer.name], "float32"))
            samples[scale].append(_sample_voxels(features, labels, 2**scale, rng))
    for layer, sample in zip(classifiers, samples, strict=True):
        layer.set_weights(fit_logistic_regression(*map(np.concatenate, zip(*sample, strict=True))))


def fit_logistic_regression(features: Array, fractions: Array) -> list[Array]:
    """Return the kernel and bias that minimise the cross-entropy against class `fractions`."""
    mean, scale = features.mean(0), features.std(0) + 0.1 * features.std() + 1e-6
    inputs = np.column_stack([(features - mean) / scale, np.ones(len(features))])
    weights, shape = fractions.sum(1, keepdims=True), (inputs.shape[1], fractions.shape[1])

    def compute_loss_and_gradient(vector: Array) -> tuple[float, Array]:
        log_probabilities = special.log_softmax(inputs @ vector.reshape(shape), axis=1)
        loss = -np.sum(fractions * log_probabilities) / len(inputs) + _PENALTY * (vector @ vector) / 2
        gradient = inputs.T @ (weights * np.exp(log_probabilities) - fractions) / len(inputs)
        return loss, gradient.ravel() + _PENALTY * vector

    solution = optimize.minimize(
        compute_loss_and_gradient,
        np.zeros(np.prod(shape)),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": _MAX_ITERATIONS},
    ).x.reshape(shape)
    kernel = solution[:-1] / scale[:, None]
    return [kernel, solution[-1] - mean @ kernel]


def _sample_voxels(
    features: Array, labels: Array, stride: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return random rows of `features`, and the class fractions at their centres in the finer `labels`."""
    count = _VOXELS_PER_BATCH // stride
    batch, *position = (rng.integers(size, size=count) for size in features.shape[:4])
    centres = [
        np.minimum(index * stride + stride // 2, size - 1)
        for index, size in zip(position, labels.shape[1:4], strict=True)
    ]
    return features[batch, *position], labels[batch, *centres, :-1]
