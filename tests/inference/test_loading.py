import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

from spinezoo import InputError, dsms_fcn
from spinezoo.inference import loading
from spinezoo.inference.keras_engine import KerasEngine
from spinezoo.models import backend
from spinezoo.weights.source import resolve_model_source


@pytest.fixture(scope="module")
def model():
    return dsms_fcn(widths=(2, 2, 2))


def test_engine_is_built_once_across_threads():
    with ThreadPoolExecutor(4) as pool:
        engines = list(pool.map(loading.load_engine, [resolve_model_source("femur") for _ in range(4)]))
    assert all(engine is engines[0] for engine in engines)


@pytest.mark.parametrize(
    ("has_driver", "is_selected", "expected"),
    [(False, False, "openvino"), (True, False, "openvino"), (True, True, "keras")],
)
def test_stored_model_follows_keras_device(monkeypatch, has_driver, is_selected, expected):
    monkeypatch.setattr(loading, "_has_cuda_driver", lambda: has_driver)
    monkeypatch.setattr(backend, "is_gpu_selected", lambda: is_selected)
    assert loading.select_engine(resolve_model_source("femur")) == expected


def test_in_memory_model_uses_keras(model):
    assert isinstance(loading.load_engine(resolve_model_source(model)), KerasEngine)


def test_environment_variable_selects_engine(monkeypatch):
    monkeypatch.setenv("SPINEZOO_ENGINE", "keras")
    assert loading.select_engine(resolve_model_source("femur")) == "keras"
    monkeypatch.setenv("SPINEZOO_ENGINE", "fastest")
    with pytest.raises(InputError, match="SPINEZOO_ENGINE='fastest'"):
        loading.select_engine(resolve_model_source("femur"))


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [
        (type("ResourceExhaustedError", (Exception,), {})("OOM when allocating tensor"), MemoryError),
        (Exception("Failed copying input tensor: Dst tensor is not initialized."), MemoryError),
        (Exception("No algorithm worked! Error messages: ..."), MemoryError),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 8"), MemoryError),
        (RuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 8 bytes."), MemoryError),
        (ValueError("Incompatible shapes"), ValueError),
    ],
)
def test_allocation_errors_become_memory_errors(model, error, expected_type):
    engine = loading.load_engine(resolve_model_source(model))
    with mock.patch.object(engine, "_predict", side_effect=error), pytest.raises(expected_type):
        engine.run_batch(np.zeros((1, 4, 4, 4, 1), "float32"))


@pytest.mark.skipif(backend.keras.backend.backend() != "tensorflow", reason="configures TensorFlow")
@pytest.mark.parametrize(("preloaded", "calls"), [(set(), [mock.call("GPU:0", True)]), ({"tensorflow"}, [])])
def test_memory_growth_is_enabled_unless_caller_imported_tensorflow(preloaded, calls):
    with mock.patch.object(sys.modules["tensorflow"], "config") as config:
        config.list_physical_devices.return_value = ["GPU:0"]
        backend._enable_memory_growth(preloaded)
    assert config.experimental.set_memory_growth.mock_calls == calls
