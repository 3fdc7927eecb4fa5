"""Storage of inference graphs: the common topologies are bundled, and any other is traced once."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import platformdirs
from pydantic import TypeAdapter, ValidationError

from spinezoo.core.files import write_atomically
from spinezoo.models.graph import Graph, get_topology_key
from spinezoo.models.spec import ModelSpec
from spinezoo.version import __version__

BUNDLED_GRAPH_DIRECTORY = Path(__file__).with_name("graphs")
BUNDLED_TOPOLOGIES = (
    ModelSpec("patch_cnn"),
    *(
        ModelSpec(widths=(1,) * scale_count, full_resolution_residuals=residual_count, heads=heads)
        for scale_count in (3, 4, 5)
        for residual_count in (0, 1)
        for heads in (False, True)
    ),
)


def load_graph(spec: ModelSpec) -> Graph:
    """Return the graph for `spec`. Keras is imported only if it is neither bundled nor cached."""
    filename = get_graph_filename(spec)
    cache_path = platformdirs.user_cache_path("spinezoo", appauthor=False, version=__version__) / filename
    for path in (BUNDLED_GRAPH_DIRECTORY / filename, cache_path):
        with suppress(OSError, ValidationError):
            return TypeAdapter(Graph).validate_json(path.read_bytes())

    from spinezoo.models.tracing import trace_graph

    graph = trace_graph(spec)
    # With a read-only cache directory, the next process traces the graph again.
    with suppress(OSError):
        write_graph(graph, cache_path)
    return graph


def get_graph_filename(spec: ModelSpec) -> str:
    return f"{get_topology_key(spec)}.json"


def write_graph(graph: Graph, path: Path) -> None:
    """Write JSON with one node per line and without default values, so that diffs are readable."""
    nodes = ",\n".join(
        json.dumps({key: value for key, value in asdict(node).items() if value}) for node in graph.nodes
    )
    with write_atomically(path) as temporary:
        temporary.write_bytes(
            f'{{"outputs": {json.dumps(graph.outputs)}, "nodes": [\n{nodes}\n]}}\n'.encode()
        )
