"""Derives inference graphs from the Keras definitions of the networks."""

from dataclasses import replace

from spinezoo.models.backend import keras, layers
from spinezoo.models.building import build_model
from spinezoo.models.graph import INPUT_NAME, Graph, Node, Operator, get_symbolic_sizes
from spinezoo.models.layers import DoubleLike, Halve
from spinezoo.models.spec import ModelSpec

# The traced model has these sizes. No network has them as constants, so each identifies its symbol.
_MARKER_CLASS_COUNT, _MARKER_IN_CHANNELS, _FIRST_MARKER_WIDTH = 9, 10, 11


def trace_graph(spec: ModelSpec) -> Graph:
    """Return the inference graph of every model that has the topology of `spec`."""
    marker_spec = replace(
        spec,
        classes=tuple(map(str, range(_MARKER_CLASS_COUNT))),
        foreground=("1",),
        in_channels=_MARKER_IN_CHANNELS,
        widths=tuple(range(_FIRST_MARKER_WIDTH, _FIRST_MARKER_WIDTH + len(spec.widths))),
        deep_supervision=False,
    )
    symbols = {size: symbol for symbol, size in get_symbolic_sizes(marker_spec).items()}
    model = build_model(marker_spec, seed=0)
    nodes: list[Node] = []
    node_names = {model.input.name: INPUT_NAME}
    for layer in model.layers:
        if isinstance(layer, layers.InputLayer):
            continue
        inputs = tuple(node_names[tensor.name] for tensor in keras.tree.flatten(layer.input))
        if isinstance(layer, layers.Dropout):
            node_names[layer.output.name] = inputs[0]
            continue
        operator, constant = _get_operator(layer)
        shapes = tuple(tuple(symbols.get(size, size) for size in weight.shape) for weight in layer.weights)
        nodes.append(Node(layer.name, operator, inputs, shapes, constant))
        activation = getattr(layer, "activation", keras.activations.linear).__name__
        if activation != "linear":
            nodes.append(Node(f"{layer.name}_{activation}", activation, (layer.name,)))
        node_names[layer.output.name] = nodes[-1].name
    outputs = model.output if isinstance(model.output, dict) else {"full": model.output}
    return Graph(tuple(nodes), {name: node_names[tensor.name] for name, tensor in outputs.items()})


def _get_operator(layer: layers.Layer) -> tuple[Operator, float]:
    """Return the `operator` and `constant` of the node for `layer`."""
    match layer:
        case layers.Conv2D() | layers.Conv3D():
            return "conv", 0.0
        case layers.Dense():
            return "dense" if layer.output.ndim == 2 else "conv", 0.0
        case layers.BatchNormalization():
            return "batch_norm", layer.epsilon
        case layers.Rescaling(offset=0):
            return "scale", layer.scale
        case layers.ReLU():
            return "relu", 0.0
        case layers.Softmax():
            return "softmax", 0.0
        case layers.Add():
            return "add", 0.0
        case layers.Flatten():
            return "flatten", 0.0
        case Halve() | layers.MaxPooling2D(pool_size=(2, 2), strides=(2, 2)):
            return "max_pool", 0.0
        case DoubleLike():
            return "upsample_like", 0.0
    raise TypeError(
        f"The layer {layer.name} ({type(layer).__name__}) has no operator; add one to {__name__}."
    )
