"""The disc grader: a multilayer perceptron on the features of `analysis.disc_features`."""

import numpy as np

from spinezoo.models.backend import keras, layers
from spinezoo.models.base import ZooModel
from spinezoo.models.spec import ModelSpec


@keras.saving.register_keras_serializable("spinezoo")
class DiscGrader(ZooModel):
    """Maps feature vectors (batch, `spec.in_channels`) to the probability of each of `spec.classes`.

    The layer named "standardization" must be adapted to the training features before `fit`.
    `inference.grader_engine` computes the same function without Keras.
    """

    def __init__(self, spec: ModelSpec, *, seed: int | None = None, dtype: str | None = None) -> None:
        (width,) = spec.widths
        hidden_seed, classifier_seed = np.random.default_rng(seed).integers(2**31, size=2).tolist()
        features = keras.Input((spec.in_channels,), name="features", dtype="float32")
        x = layers.Normalization(name="standardization", dtype="float32")(features)
        for name, units, activation, layer_seed in (
            ("hidden", width, "tanh", hidden_seed),
            ("classifier", len(spec.classes), "softmax", classifier_seed),
        ):
            initializer = keras.initializers.GlorotUniform(layer_seed)
            x = layers.Dense(units, activation, kernel_initializer=initializer, name=name, dtype=dtype)(x)
        super().__init__(features, x, name="disc_grader")
        self.spec = spec
