"""Builds OpenVINO models from inference graphs and from ONNX exports."""

import numpy as np

from spinezoo.core.errors import WeightsError
from spinezoo.imaging.volume import Array
from spinezoo.inference.openvino_runtime import openvino, opset
from spinezoo.models.graph import INPUT_NAME, Graph, LayerWeights, Node, compute_parameters, get_input_shape
from spinezoo.models.spec import ModelSpec
from spinezoo.weights.exported import (
    ONNX_METADATA_KEY,
    ONNX_TENSOR_NAMES,
    ExportedModel,
    get_description_path,
    parse_description,
    require_onnx_package,
)


def build_openvino_model(spec: ModelSpec, graph: Graph, weights: LayerWeights) -> openvino.Model:
    """Return a model from a channels-last batch of any size to the channels-first outputs of `graph`."""
    shape = get_input_shape(spec)
    rank = len(shape)
    parameters = compute_parameters(graph, weights, rank)
    image = opset.parameter([size or -1 for size in shape], np.float32)
    tensors = {INPUT_NAME: opset.transpose(image, [0, rank - 1, *range(1, rank - 1)]).output(0)}
    for node in graph.nodes:
        inputs = [tensors[name] for name in node.inputs]
        if node.name in parameters:
            result = _apply_kernel(inputs[0], *parameters[node.name])
        else:
            result = _translate_node(node, *inputs)
        tensors[node.name] = result.output(0)
    outputs = [tensors[name] for name in graph.outputs.values()]
    for name, output in zip(graph.outputs, outputs, strict=True):
        output.set_names({name})
    return openvino.Model(outputs, [image])


def read_onnx_model(exported: ExportedModel) -> openvino.Model:
    """Return the network of an ONNX export, with its channels-last outputs, including the heads'."""
    require_onnx_package()
    import onnx

    spec, path = exported.spec, exported.path
    try:
        network = onnx.load(path, load_external_data=False)
        embedded_text = {item.key: item.value for item in network.metadata_props}[ONNX_METADATA_KEY]
        network.graph.output.extend(
            tensor for tensor in network.graph.value_info if tensor.name in ONNX_TENSOR_NAMES.values()
        )
        model = openvino.Core().read_model(network.SerializeToString())
        for key in ONNX_TENSOR_NAMES if spec.heads else ["full"]:
            model.output(ONNX_TENSOR_NAMES[key]).set_names({key})
    except Exception as error:  # The errors of protobuf and OpenVINO have no common base class.
        raise WeightsError(
            f"{path} is damaged, or is not the network of its description. Export the model again."
        ) from error
    if parse_description(embedded_text.encode(), str(path)).spec != spec:
        raise WeightsError(
            f"{get_description_path(path)} describes a different model than {path}. Export the model again."
        )
    return model


def _apply_kernel(x: openvino.Output, kernel: Array, bias: Array) -> openvino.Node:
    ones, pads = [1] * (kernel.ndim - 2), [size // 2 for size in kernel.shape[2:]]
    # Without `opset.constant`, an operator converts an array through a Python list.
    if kernel.ndim == 2:
        product = opset.matmul(x, opset.constant(kernel), transpose_a=False, transpose_b=True)
    else:
        product = opset.convolution(x, opset.constant(kernel), ones, pads, pads, ones)
    return opset.add(product, opset.constant(bias.reshape(1, -1, *ones)))


def _translate_node(node: Node, x: openvino.Output, other: openvino.Output | None = None) -> openvino.Node:
    spatial_axes = list(range(2, _get_rank(x)))
    match node.operator:
        case "batch_norm":
            return x.get_node()
        case "relu":
            return opset.relu(x)
        case "softmax":
            return opset.softmax(x, axis=1)
        case "add":
            return opset.add(x, other)
        case "scale":
            return opset.multiply(x, np.float32(node.constant))
        case "flatten":
            return opset.reshape(opset.transpose(x, [0, *spatial_axes, 1]), [0, -1], special_zero=True)
        case "max_pool":
            zeros, ones, twos = ([value] * len(spatial_axes) for value in range(3))
            return opset.max_pool(x, twos, ones, zeros, ones, twos)
        case "upsample_like":
            # From n to 2n - 1 voxels, floor(i * n / (2n - 1)) equals floor(i / 2), so no crop is needed.
            size = opset.gather(opset.shape_of(other), spatial_axes, 0)
            return opset.interpolate(
                x,
                size,
                "nearest",
                "sizes",
                coordinate_transformation_mode="asymmetric",
                nearest_mode="floor",
                axes=spatial_axes,
            )
    raise ValueError(f"The operator {node.operator!r} of node {node.name!r} has no OpenVINO translation.")


def _get_rank(x: openvino.Output) -> int:
    return int(x.get_partial_shape().rank.get_length())
