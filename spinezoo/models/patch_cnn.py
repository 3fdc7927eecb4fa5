"""The patch classifier of Vania, Mureja and Lee."""

from typing import Any

import numpy as np

from spinezoo.models.backend import keras, layers
from spinezoo.models.base import ZooModel
from spinezoo.models.spec import PATCH_SIZE, ModelSpec


@keras.saving.register_keras_serializable("spinezoo")
class PatchCnn(ZooModel):
    """Maps axial patches (batch, left-right, front-back, 1) to the class of the pixel at (16, 16)."""

    def __init__(self, spec: ModelSpec, *, seed: int | None = None, dtype: str | None = None) -> None:
        seeds = iter(np.random.default_rng(seed).integers(2**31, size=7).tolist())

        def make_layer_options(name: str, activation: str = "relu") -> dict[str, Any]:
            initializer = keras.initializers.GlorotUniform(next(seeds))
            return {"name": name, "activation": activation, "kernel_initializer": initializer, "dtype": dtype}

        image_options = {"data_format": "channels_last"}
        patch = x = keras.Input((PATCH_SIZE, PATCH_SIZE, 1), name="patch", dtype="float32")
        for index, maps in enumerate((32, 64), 1):
            x = layers.Conv2D(maps, 5, padding="same", **image_options, **make_layer_options(f"conv{index}"))(
                x
            )
            x = layers.MaxPooling2D(2, name=f"pool{index}", dtype=dtype, **image_options)(x)
        x = layers.Flatten(name="flatten", dtype=dtype, **image_options)(x)
        for index, units in enumerate((1024, 2048), 1):
            x = layers.Dense(units, **make_layer_options(f"dense{index}"))(x)
            x = layers.Dropout(0.5, seed=next(seeds), name=f"dropout{index}", dtype=dtype)(x)
        classifier = layers.Dense(
            len(spec.classes), **{**make_layer_options("classifier", "softmax"), "dtype": "float32"}
        )
        super().__init__(patch, classifier(x), name="patch_cnn")
        self.spec = spec

    def fold(self, dtype: str = "float32") -> PatchCnn:
        """Return a copy for inference; this network has no batch normalisation to fold."""
        copy = PatchCnn(self.spec, dtype=dtype)
        copy.set_weights(self.get_weights())
        return copy
