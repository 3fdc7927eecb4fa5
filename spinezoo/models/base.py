"""The base class of both networks: a Keras model that carries its own description."""

from typing import Any

from spinezoo.models.attribution import Attribution
from spinezoo.models.backend import keras
from spinezoo.models.layers import Normalization
from spinezoo.models.spec import ModelSpec


class ZooModel(keras.Model):
    """A functional model whose layers are rebuilt from its `spec`.

    Attributes:
        spec: The architecture, classes and preprocessing.
        attribution: The licence and credits of the stored weights from which the model derives.
    """

    spec: ModelSpec
    attribution: Attribution | None = None

    def fold(self, dtype: str = "float32") -> ZooModel:
        """Return a copy for inference only."""
        raise NotImplementedError

    def fix_statistics(self, fixed: bool = True) -> None:
        """Train with the stored batch statistics, which small batches would otherwise disturb."""
        for layer in self.layers:
            if isinstance(layer, Normalization):
                layer.fixed_statistics = fixed
        self.train_function = None

    def get_config(self) -> dict[str, Any]:
        """Return the constructor's arguments, and the layer state that affects further training."""
        return {
            "spec": self.spec.to_dict(),
            "dtype": next(layer for layer in self.layers if layer.weights).dtype_policy.name,
            "name": self.name,
            "trainable": self.trainable,
            "frozen_layers": [layer.name for layer in self.layers if not layer.trainable],
            "fixed_statistics": [
                layer.name for layer in self.layers if getattr(layer, "fixed_statistics", False)
            ],
            "attribution": self.attribution and self.attribution.to_dict(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> ZooModel:
        """Rebuild a model. A file of format version 1 has only the key `spec`."""
        options = {name: config[name] for name in ("dtype", "penalty") if name in config}
        model = cls(ModelSpec.from_dict(config["spec"]), **options)
        model.name, model.trainable = config.get("name", model.name), config.get("trainable", True)
        for layer in model.layers:
            layer.trainable = layer.name not in config.get("frozen_layers", ())
        for name in config.get("fixed_statistics", ()):
            model.get_layer(name).fixed_statistics = True
        if config.get("attribution"):
            model.attribution = Attribution.from_dict(config["attribution"])
        return model
