"""One type for every value of `weights=`. Keras is imported only to load the Keras model."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from spinezoo.core.errors import WeightsError
from spinezoo.core.files import PathLike
from spinezoo.models.attribution import Attribution
from spinezoo.models.graph import Graph, LayerWeights
from spinezoo.models.spec import ModelSpec
from spinezoo.weights.exported import ExportedModel, read_exported_model
from spinezoo.weights.graph_store import load_graph
from spinezoo.weights.integrity import StoredModel
from spinezoo.weights.resolve import resolve_stored_model

if TYPE_CHECKING:
    from spinezoo.models.base import ZooModel


@dataclass(frozen=True)
class ModelSource:
    """A segmentation model. Two sources are equal if they hold the same network and values."""

    spec: ModelSpec
    digest: str
    origin: StoredModel | ExportedModel | ZooModel = field(compare=False)

    @property
    def name(self) -> str:
        """The name of the stored model, the ONNX file or the Keras model."""
        if isinstance(self.origin, StoredModel):
            return self.origin.metadata.name
        return self.origin.path.name if isinstance(self.origin, ExportedModel) else str(self.origin.name)

    @property
    def attribution(self) -> Attribution | None:
        """The licence and credits that a model derived from this one must repeat."""
        if not isinstance(self.origin, StoredModel):
            return getattr(self.origin, "attribution", None)
        metadata = self.origin.metadata
        credits = tuple(data_set.model_dump() for data_set in metadata.training_data)
        return Attribution(metadata.name, metadata.licence, credits)

    def load(self) -> ZooModel:
        """Return a new, uncompiled Keras model, without optimizer or penalty."""
        origin = self._get_trainable_origin()
        from spinezoo.models.building import build_model

        if isinstance(origin, StoredModel):
            model = build_model(self.spec, origin.path)
        else:
            model = build_model(self.spec)
            model.set_weights(origin.get_weights())
        model.attribution = self.attribution
        return model

    def load_graph(self) -> tuple[Graph, LayerWeights]:
        """Return the inference graph and the arrays of its layers."""
        origin, graph = self._get_trainable_origin(), load_graph(self.spec)
        shapes = graph.compute_weight_shapes(self.spec)
        if isinstance(origin, StoredModel):
            from spinezoo.weights.arrays import read_layer_weights

            return graph, read_layer_weights(origin.path, shapes)
        return graph, {name: origin.get_layer(name).get_weights() for name in shapes}

    def _get_trainable_origin(self) -> StoredModel | ZooModel:
        if isinstance(self.origin, ExportedModel):
            raise WeightsError(
                f"{self.origin.path} is an ONNX export, which supports only inference. Pass the model "
                "directory or the released name from which it was exported."
            )
        return self.origin


def resolve_model_source(weights: PathLike | ZooModel | ModelSource, progress: bool = False) -> ModelSource:
    """Identify the model that a `weights=` argument refers to, without importing Keras."""
    if isinstance(weights, ModelSource):
        return weights
    if isinstance(weights, str | os.PathLike):
        return _resolve_address(weights, progress)
    if not isinstance(getattr(weights, "spec", None), ModelSpec):
        raise WeightsError(
            f"weights is a {type(weights).__name__}, which does not carry its preprocessing. Give a name, a "
            'model directory, "hf://owner/repo@revision", or a model from dsms_fcn() or patch_cnn().'
        )
    values = b"".join(array.tobytes() for array in weights.get_weights())
    return ModelSource(weights.spec, hashlib.sha256(values).hexdigest(), weights)


def _resolve_address(weights: PathLike, progress: bool) -> ModelSource:
    path = Path(os.path.expanduser(weights))  # noqa: PTH111 (pathlib raises on an unknown ~user)
    if path.suffix.lower() == ".onnx" and not (str(weights).startswith("hf:") or path.is_dir()):
        exported = read_exported_model(path.absolute())
        return ModelSource(exported.spec, exported.sha256, exported)
    stored = resolve_stored_model(weights, progress=progress)
    if stored.metadata.spec.architecture == "disc_grader":
        raise WeightsError(
            f"{stored.metadata.name!r} grades discs, where a segmentation model was expected. "
            "The disc measurements of a T2 scan apply it automatically."
        )
    return ModelSource(stored.metadata.spec, stored.metadata.sha256, stored)
