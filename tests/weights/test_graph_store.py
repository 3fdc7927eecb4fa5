import h5py
import platformdirs
import pytest

from spinezoo import WeightsError, list_weights
from spinezoo.models import tracing
from spinezoo.models.spec import ModelSpec
from spinezoo.weights.arrays import read_layer_weights
from spinezoo.weights.graph_store import (
    BUNDLED_GRAPH_DIRECTORY,
    BUNDLED_TOPOLOGIES,
    get_graph_filename,
    load_graph,
)

UNBUNDLED_SPEC = ModelSpec(widths=(2, 2), skips=False)


def test_bundled_graphs_match_keras_definitions():
    filenames = {path.name for path in BUNDLED_GRAPH_DIRECTORY.iterdir()}
    assert filenames == set(map(get_graph_filename, BUNDLED_TOPOLOGIES))
    for spec in BUNDLED_TOPOLOGIES:
        assert load_graph(spec) == tracing.trace_graph(spec), "run: python recipes/release.py graphs"


def test_released_models_have_bundled_graphs():
    specs = [model.spec for model in list_weights() if model.spec.architecture != "disc_grader"]
    assert specs
    assert all((BUNDLED_GRAPH_DIRECTORY / get_graph_filename(spec)).exists() for spec in specs)


def test_unbundled_graph_is_cached_and_damaged_cache_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *_, **__: tmp_path)
    (tmp_path / get_graph_filename(UNBUNDLED_SPEC)).write_text('{"nodes": [')
    graph = load_graph(UNBUNDLED_SPEC)
    monkeypatch.delattr(tracing, "trace_graph")
    assert load_graph(UNBUNDLED_SPEC) == graph


def test_unwritable_cache_is_not_an_error(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *_, **__: tmp_path / "file" / "cache")
    assert load_graph(UNBUNDLED_SPEC) == tracing.trace_graph(UNBUNDLED_SPEC)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("shape", "expected float"),
        ("link", "is a link"),
        ("external", "another file"),
        ("missing", "missing"),
    ],
)
def test_unexpected_array_is_refused(tmp_path, kind, message):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["values"] = [1.0, 2.0]
    with h5py.File(tmp_path / "model.h5", "w") as file:
        group = file.create_group("layers/dense/vars")
        group.attrs["name"] = "classifier"
        if kind == "shape":
            group["0"] = [1.0, 2.0, 3.0]
        elif kind == "link":
            group["0"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "values")
        elif kind == "external":
            group.create_dataset("0", (2,), "float32", external=str(tmp_path / "other.h5"))
    with pytest.raises(WeightsError, match=message):
        read_layer_weights(tmp_path / "model.h5", {"classifier": [(2,)]})
