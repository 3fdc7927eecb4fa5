"""Selects, builds and caches the inference engine for a model."""

import ctypes
import os
import sys
import threading
from functools import lru_cache
from importlib.util import find_spec
from typing import Literal

from spinezoo.core.errors import InputError
from spinezoo.inference.engine import InferenceEngine
from spinezoo.weights.exported import ExportedModel
from spinezoo.weights.integrity import StoredModel
from spinezoo.weights.source import ModelSource

ENGINE_VARIABLE = "SPINEZOO_ENGINE"

type EngineName = Literal["keras", "openvino"]

_lock = threading.Lock()


def load_engine(source: ModelSource) -> InferenceEngine:
    """Return the engine that runs `source`. Cached and thread-safe."""
    with _lock:
        return _build_engine(source, select_engine(source))


def select_engine(source: ModelSource) -> EngineName:
    """Return "keras" for an in-memory model or a GPU, and "openvino" otherwise.

    The environment variable `SPINEZOO_ENGINE` overrides the choice, except for an ONNX file.
    """
    if isinstance(source.origin, ExportedModel):
        return "openvino"
    match os.environ.get(ENGINE_VARIABLE) or "auto":
        case "keras":
            return "keras"
        case "openvino":
            return "openvino"
        case "auto":
            return "openvino" if isinstance(source.origin, StoredModel) and not _uses_gpu() else "keras"
        case name:
            raise InputError(
                f"{ENGINE_VARIABLE}={name!r} is not an engine. Set it to auto, keras or openvino."
            )


# The engines are imported on demand, so that an input error is reported without waiting for one.
@lru_cache(maxsize=6)
def _build_engine(source: ModelSource, name: EngineName) -> InferenceEngine:
    if name == "keras":
        from spinezoo.inference.keras_engine import KerasEngine

        return KerasEngine(source.load())

    from spinezoo.inference.openvino_engine import OpenVinoEngine
    from spinezoo.inference.openvino_graph import build_openvino_model, read_onnx_model

    if isinstance(source.origin, ExportedModel):
        return OpenVinoEngine(source.spec, read_onnx_model(source.origin), channel_axis=-1)
    return OpenVinoEngine(source.spec, build_openvino_model(source.spec, *source.load_graph()))


def _uses_gpu() -> bool:
    """Return whether Keras computes on a CUDA device. It is imported only if that is possible."""
    # The `nvidia` package holds the CUDA libraries that the `gpu` extra installs.
    if not (_has_cuda_driver() and ("keras" in sys.modules or find_spec("nvidia"))):
        return False
    from spinezoo.models.backend import is_gpu_selected

    return is_gpu_selected()


def _has_cuda_driver() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def _reset_lock() -> None:
    """Replace the lock in a forked child, where the thread that holds it does not exist."""
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_lock)
