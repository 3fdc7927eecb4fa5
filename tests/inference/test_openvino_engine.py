import json
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import spinezoo
from spinezoo.inference.keras_engine import KerasEngine
from spinezoo.inference.loading import load_engine
from spinezoo.inference.openvino_engine import OpenVinoEngine
from spinezoo.models.spec import ModelSpec
from spinezoo.weights.source import resolve_model_source
from stored_models import build_random_model

# Records and blocks every attempt to use the network, or to start a process that could.
AUDIT_HOOK = """
import os, sys
events = []
BLOCKED_EVENTS = ("socket.connect", "socket.get", "socket.send", "subprocess.", "os.fork", "os.posix_spawn")
def block_event(event, arguments):
    if event.startswith(BLOCKED_EVENTS):
        events.append(event)
        raise PermissionError(event)
sys.addaudithook(block_event)
"""


def run_script(script, home, *arguments):
    """Run Python with an empty home directory and without variables that disable telemetry."""
    variables = {k: v for k, v in os.environ.items() if k in ("PATH", "PYTHONPATH", "SYSTEMROOT")}
    variables |= dict.fromkeys(("HOME", "USERPROFILE", "LOCALAPPDATA"), str(home))
    command = [sys.executable, "-c", script, *map(str, arguments)]
    result = subprocess.run(command, env=variables, cwd=home, capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize(
    "spec",
    [
        ModelSpec(widths=(3, 4, 5, 6, 6), full_resolution_residuals=0, heads=True, in_channels=2),
        ModelSpec(widths=(9, 10, 11), classes=("a", "b", "c"), foreground=("b",)),
        ModelSpec("patch_cnn"),
    ],
)
def test_outputs_match_keras_for_any_input_size(tmp_path, spec):
    model, random = build_random_model(spec), np.random.default_rng(0)
    engine = load_engine(resolve_model_source(spinezoo.save_model(model, tmp_path)))
    assert isinstance(engine, OpenVinoEngine)
    shapes = [
        (1, 1, 1, 1),
        (2, 16, 16, 32),
        (1, 3, 257, 2),
        *((1, *s) for s in random.integers(1, 40, (4, 3))),
    ]
    reference = KerasEngine(model)
    for shape in [(1, 32, 32), (7, 32, 32)] if spec.architecture == "patch_cnn" else shapes:
        batch = random.normal(size=(*shape, spec.in_channels)).astype("float32")
        actual, expected = engine.run_batch(batch), reference.run_batch(batch)
        assert actual.keys() == expected.keys()
        for name, values in expected.items():
            np.testing.assert_allclose(actual[name], values, atol=1e-4 * np.abs(values).max(), strict=True)
    assert np.ptp(expected["full"][..., 0]) > 0.001


@pytest.mark.parametrize("architecture", ["dsms_fcn", "patch_cnn"])
def test_version_1_directory_gives_stored_output(v1_models, architecture):
    expected = json.loads((v1_models / "expected.json").read_text())[architecture]
    engine = load_engine(resolve_model_source(v1_models / architecture))
    actual = engine.run_batch(np.array(expected["input"], "float32"))["full"]
    np.testing.assert_allclose(actual, expected["output"], atol=1e-5)


def test_concurrent_calls_return_independent_arrays():
    engine, random = load_engine(resolve_model_source("femur")), np.random.default_rng(0)
    batches = [random.normal(size=(1, 8, 8 + index % 2, 8, 1)).astype("float32") for index in range(8)]
    expected = [engine.run_batch(batch)["full"].copy() for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        for outputs, values in zip(list(pool.map(engine.run_batch, batches)), expected, strict=True):
            np.testing.assert_allclose(outputs["full"], values, atol=1e-6)


def test_incomplete_pass_raises_memory_error_and_engine_recovers():
    engine, batch = load_engine(resolve_model_source("femur")), np.ones((1, 8, 8, 8, 1), "float32")
    expected = engine.run_batch(batch)["full"]
    engine._request = mock.Mock(**{"infer.return_value": {"full": np.empty((0, 2, 0, 0, 0), "float32")}})
    with pytest.raises(MemoryError):
        engine.run_batch(batch)
    np.testing.assert_allclose(engine.run_batch(batch)["full"], expected, atol=1e-6)


def test_segment_has_no_telemetry_side_effects_or_keras_import(tmp_path, v1_directory):
    script = """
        import numpy, spinezoo
        scan = spinezoo.make_phantom(spacing=(4, 1, 1), field_of_view=(48, 160, 100)).scan
        variables = dict(os.environ)
        assert spinezoo.segment_ivd(scan).mask.any()
        assert spinezoo.segment(scan, sys.argv[1]).mask.any()
        assert not events, events
        assert variables == os.environ, variables.items() ^ os.environ.items()
        unexpected = {"keras", "tensorflow", "openvino_telemetry", "openvino.tools.ovc"} & sys.modules.keys()
        assert not unexpected, unexpected
        assert numpy.float32(1e-40) * numpy.float32(0.5) > 0, "denormals are flushed"

        # The caller's own use of the converter works. Without this package, it sends nothing.
        sys.modules["openvino_telemetry"] = None
        import openvino
        from openvino import convert_model
        from openvino.tools import ovc
        assert convert_model is ovc.convert_model is openvino.tools.ovc.convert_model
        assert not hasattr(openvino, "missing")
    """
    result = run_script(AUDIT_HOOK + textwrap.dedent(script), tmp_path, v1_directory / "ivd-mri")
    assert (result.stdout, result.stderr) == ("", "")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(sys.platform != "linux", reason="requires fork and RLIMIT_AS")
def test_forked_child_runs_and_exits_and_allocation_failure_is_recoverable(tmp_path):
    script = """
        import gc, os, resource, signal, sys, numpy
        from spinezoo.inference import loading
        from spinezoo.weights.source import resolve_model_source
        source, batch = resolve_model_source("femur"), numpy.ones((1, 8, 8, 8, 1), "float32")
        engine = loading.load_engine(source)
        expected = engine.run_batch(batch)["full"]
        def check_output():
            assert numpy.allclose(loading.load_engine(source).run_batch(batch)["full"], expected)

        with engine._lock, loading._lock:
            if (pid := os.fork()) == 0:
                signal.alarm(120)
                check_output()
                del engine
                loading._build_engine.cache_clear()
                gc.collect()
                check_output()
                sys.exit()
        assert os.waitpid(pid, 0)[1] == 0

        large_batch = numpy.zeros((1, 400, 400, 400, 1), "float32")
        with open("/proc/self/statm") as file:
            used_bytes = int(file.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 10**9, -1))
        try:
            engine.run_batch(large_batch)
        except MemoryError:
            check_output()
            print("recovered")
    """
    assert run_script(textwrap.dedent(script), tmp_path).stdout == "recovered\n"
