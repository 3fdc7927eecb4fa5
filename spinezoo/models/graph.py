"""A network's inference graph as plain data, from which engines and exporters work without Keras.

A graph holds no parameter values, and names the dimensions that depend on the spec. One graph
therefore serves every model of a topology, whatever its widths, classes and input channels.
`spinezoo.models.tracing` derives graphs from the Keras definitions.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from spinezoo.imaging.volume import Array
from spinezoo.models.spec import PATCH_SIZE, ModelSpec

INPUT_NAME = "image"

type Operator = Literal[
    "conv", "dense", "batch_norm", "relu", "softmax", "add", "scale", "flatten", "max_pool", "upsample_like"
]
# Each layer's arrays in Keras's order and layout, by layer name.
type LayerWeights = Mapping[str, Sequence[Array]]


@dataclass(frozen=True)
class Node:
    """One operation.

    Attributes:
        name: The name of the node's result, which is the Keras layer's name if it has weights.
        operator: "conv" is zero-padded to the input's size. "max_pool" has size and stride 2 and
            keeps a last, odd plane. "upsample_like" repeats each voxel twice along each axis and
            crops to the size of its second input. "flatten" orders values channels-last.
        inputs: The names of earlier nodes, or `INPUT_NAME`.
        weight_shapes: The shape of each array; a string is a key of `get_symbolic_sizes`.
        constant: The epsilon of "batch_norm", or the factor of "scale".
    """

    name: str
    operator: Operator
    inputs: tuple[str, ...]
    weight_shapes: tuple[tuple[int | str, ...], ...] = ()
    constant: float = 0.0


@dataclass(frozen=True)
class Graph:
    """The nodes in topological order, and the node that gives each output."""

    nodes: tuple[Node, ...]
    outputs: dict[str, str]

    def compute_weight_shapes(self, spec: ModelSpec) -> dict[str, list[tuple[int, ...]]]:
        """Return the shapes of each weighted layer's arrays in the model that `spec` describes."""
        sizes = get_symbolic_sizes(spec)
        return {
            node.name: [
                tuple(sizes[size] if isinstance(size, str) else size for size in shape)
                for shape in node.weight_shapes
            ]
            for node in self.nodes
            if node.weight_shapes
        }


def get_topology_key(spec: ModelSpec) -> str:
    """Return a name that is equal for two specs if and only if they have the same graph."""
    if spec.architecture == "patch_cnn":
        return spec.architecture
    return (
        f"{spec.architecture}-scales{len(spec.widths)}-residuals{spec.full_resolution_residuals}"
        f"-skips{spec.skips:d}-heads{spec.heads:d}"
    )


def get_symbolic_sizes(spec: ModelSpec) -> dict[str, int]:
    widths = {f"width{scale}": width for scale, width in enumerate(spec.widths)}
    return {"classes": len(spec.classes), "in_channels": spec.in_channels, **widths}


def get_input_shape(spec: ModelSpec) -> tuple[int | None, ...]:
    """Return the channels-last shape of a batch, with None for each axis of any size."""
    if spec.architecture == "patch_cnn":
        return (None, PATCH_SIZE, PATCH_SIZE, 1)
    return (None, None, None, None, spec.in_channels)


def compute_parameters(graph: Graph, weights: LayerWeights, rank: int) -> dict[str, tuple[Array, Array]]:
    """Return the float32 kernel and bias of each "conv" and "dense" node, by node name.

    Each "batch_norm" is folded into the node before it, so consumers treat it as the identity.
    Kernels have the layout (outputs, inputs, *spatial) for tensors of `rank` axes.
    """
    normalizations = {node.inputs[0]: node for node in graph.nodes if node.operator == "batch_norm"}
    parameters = {}
    for node in graph.nodes:
        if node.operator not in ("conv", "dense"):
            continue
        kernel, *biases = (np.asarray(array, np.float32) for array in weights[node.name])
        bias = biases[0] if biases else np.zeros(kernel.shape[-1], np.float32)
        if normalization := normalizations.get(node.name):
            gamma, beta, mean, variance = (np.asarray(a, np.float32) for a in weights[normalization.name])
            scale: Array = gamma / np.sqrt(variance + normalization.constant)
            kernel, bias = kernel * scale, beta + (bias - mean) * scale
        if node.operator == "conv":
            # A Keras dense layer that is applied to a volume has no spatial axes in its kernel.
            kernel = kernel.reshape((1,) * (rank - kernel.ndim) + kernel.shape)
        parameters[node.name] = np.ascontiguousarray(np.moveaxis(kernel, (-1, -2), (0, 1))), bias
    return parameters
