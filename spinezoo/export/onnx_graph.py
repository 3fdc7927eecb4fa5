"""Translates an inference graph to ONNX.

Keras's own exporter traces the backend's operations, so its result depends on the backend and on a
converter's version. This translation uses only operators that every runtime has. Inside the graph,
channels come first.
"""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from spinezoo.imaging.volume import Array
from spinezoo.models.graph import INPUT_NAME, Graph, LayerWeights, Node, compute_parameters, get_input_shape
from spinezoo.models.spec import ModelSpec
from spinezoo.version import __version__
from spinezoo.weights.exported import ONNX_TENSOR_NAMES

# Old enough for most runtimes in use. The IR version is the one that was released with the opset.
_OPSET, _IR_VERSION = 17, 8
_DYNAMIC_AXES = ("batch", "left_right", "head_foot", "front_back")


class _GraphBuilder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add_node(self, operator: str, *inputs: str | Array, name: str = "", **attributes: Any) -> str:
        """Append an operator, and return the name of its result. An input is a name or a constant."""
        input_names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        name = name or f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, input_names, [name], name=name, **attributes))
        return name

    def move_channels_last(self, x: str, rank: int, name: str = "") -> str:
        return self.add_node("Transpose", x, name=name, perm=[0, *range(2, rank), 1])

    def _add_constant(self, values: Array) -> str:
        self.constants.append(numpy_helper.from_array(values, f"constant_{len(self.constants)}"))
        return self.constants[-1].name


def build_onnx_model(spec: ModelSpec, graph: Graph, weights: LayerWeights) -> onnx.ModelProto:
    """Return the network from `image` to `probabilities`. The heads' results are named inner tensors."""
    input_shape = [size or _DYNAMIC_AXES[axis] for axis, size in enumerate(get_input_shape(spec))]
    rank = len(input_shape)
    output_rank = 2 if spec.architecture == "patch_cnn" else rank
    parameters, builder = compute_parameters(graph, weights, rank), _GraphBuilder()
    tensors = {INPUT_NAME: builder.add_node("Transpose", INPUT_NAME, perm=[0, rank - 1, *range(1, rank - 1)])}
    for node in graph.nodes:
        inputs = [tensors[name] for name in node.inputs]
        if node.name in parameters:
            tensors[node.name] = _apply_kernel(builder, inputs[0], *parameters[node.name])
        else:
            tensors[node.name] = _translate_node(builder, node, rank, *inputs)
    for key, name in graph.outputs.items():
        builder.move_channels_last(tensors[name], output_rank, ONNX_TENSOR_NAMES[key])

    output_shape = [*input_shape[: output_rank - 1], len(spec.classes)]
    heads = [_declare_tensor(ONNX_TENSOR_NAMES[key], [None] * rank) for key in graph.outputs if key != "full"]
    model = helper.make_model(
        helper.make_graph(
            builder.nodes,
            spec.architecture,
            [_declare_tensor(INPUT_NAME, input_shape)],
            [_declare_tensor(ONNX_TENSOR_NAMES["full"], output_shape)],
            builder.constants,
            value_info=heads,
        ),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="spinezoo",
        producer_version=__version__,
    )
    onnx.checker.check_model(model)
    return model


def _declare_tensor(name: str, shape: list[Any]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)


def _apply_kernel(builder: _GraphBuilder, x: str, kernel: Array, bias: Array) -> str:
    if kernel.ndim == 2:
        return builder.add_node("Gemm", x, kernel, bias, transB=1)
    return builder.add_node("Conv", x, kernel, bias, pads=[size // 2 for size in kernel.shape[2:]] * 2)


def _translate_node(builder: _GraphBuilder, node: Node, rank: int, x: str, other: str = "") -> str:
    zeros, ones, twos = ([value] * (rank - 2) for value in range(3))
    match node.operator:
        case "batch_norm":
            return x
        case "relu":
            return builder.add_node("Relu", x)
        case "softmax":
            return builder.add_node("Softmax", x, axis=1)
        case "add":
            return builder.add_node("Add", x, other)
        case "scale":
            return builder.add_node("Mul", x, np.array(node.constant, np.float32))
        case "flatten":
            return builder.add_node("Flatten", builder.move_channels_last(x, rank))
        case "max_pool":
            # The padding at the end of an axis is reached only if its size is odd.
            return builder.add_node("MaxPool", x, kernel_shape=twos, strides=twos, pads=zeros + ones)
        case "upsample_like":
            options: dict[str, Any] = {
                "coordinate_transformation_mode": "asymmetric",
                "nearest_mode": "floor",
            }
            doubled = builder.add_node("Resize", x, "", np.array([1, 1, *twos], np.float32), **options)
            size, axes = builder.add_node("Shape", other, start=2), np.arange(2, rank, dtype=np.int64)
            return builder.add_node("Slice", doubled, np.array(zeros, np.int64), size, axes)
    raise ValueError(f"The operator {node.operator!r} of node {node.name!r} has no ONNX translation.")
