"""The CPU inference engine, which imports neither Keras nor its backends."""

import ctypes
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from spinezoo.imaging.volume import Array
from spinezoo.inference.engine import Outputs
from spinezoo.inference.openvino_runtime import openvino
from spinezoo.models.spec import ModelSpec

# Input voxels times first-scale width in one pass. The activations then take about 700 MB.
_ACTIVATION_BUDGET = 32_000_000
# The last is the error of a thread whose stack cannot be allocated.
_OUT_OF_MEMORY_MESSAGES = ("Failed to allocate", "bad_alloc", "Resource temporarily unavailable")


class OpenVinoEngine:
    """Runs an OpenVINO model in float32 on the CPU. Thread-safe, and releases the GIL.

    Args:
        spec: The description of the network.
        model: Takes a channels-last batch. Each output has one name, which is its key in `Outputs`.
        channel_axis: The channel axis of the outputs of `model`. `run_batch` returns views that have
            it last, which saves a transposed copy.
    """

    batches_tiles = False

    def __init__(self, spec: ModelSpec, model: openvino.Model, channel_axis: int = 1) -> None:
        self.spec = spec
        self._channel_axis = channel_axis
        # Compilation keeps the order of the outputs, but may give them further names.
        self._output_names = [output.any_name for output in model.outputs]
        self.max_tile_voxels = _ACTIVATION_BUDGET // spec.widths[0]
        self._model = model
        self._request: openvino.InferRequest | None = self._compile_model()
        self._lock = threading.Lock()
        _live_engines.add(self)

    def run_batch(self, batch: Array) -> Outputs:
        # One pass already uses every core, so a concurrent one would only double the memory.
        with self._lock, _translate_allocation_errors():
            # A compiled model that has failed repeats the failure for inputs of any size, so it is
            # stored again only after a successful pass.
            request, self._request = self._request or self._compile_model(), None
            results = request.infer([np.ascontiguousarray(batch, np.float32)], share_inputs=True)
            arrays = (np.moveaxis(values, self._channel_axis, -1) for values in results.values())
            outputs = dict(zip(self._output_names, arrays, strict=True))
            _check_output_shapes(outputs, batch)
            self._request = request
        return outputs

    def release_memory(self) -> None:
        """Free the activation buffers. The next pass allocates them again, which takes a third longer."""
        with self._lock:
            self._request = None

    def _compile_model(self) -> openvino.InferRequest:
        with _translate_allocation_errors():
            compiled_model = openvino.Core().compile_model(self._model, "CPU", _get_compile_options())
            return compiled_model.create_infer_request()


@contextmanager
def _translate_allocation_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if any(message in str(error) for message in _OUT_OF_MEMORY_MESSAGES):
            raise MemoryError(str(error)) from error
        raise


def _check_output_shapes(outputs: Outputs, batch: Array) -> None:
    """After some allocation failures, OpenVINO raises nothing and returns empty or stale outputs."""
    shape = outputs["full"].shape[:-1]
    if shape != batch.shape[: len(shape)] or any(len(values) != len(batch) for values in outputs.values()):
        raise MemoryError(f"OpenVINO did not complete the pass over a batch of shape {batch.shape}.")


_live_engines: weakref.WeakSet[OpenVinoEngine] = weakref.WeakSet()


def _reset_engines_after_fork() -> None:
    """Make the inherited engines safe in a forked child, which has none of the parent's threads."""
    for engine in _live_engines:
        # A destructor would wait forever for those threads, so the extra reference prevents it.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine._request))
        engine._request = None
        engine._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_engines_after_fork)


def _get_compile_options() -> dict[str, str | int | bool]:
    options: dict[str, str | int | bool] = {
        # The default is bfloat16 or float16 on CPUs that have them, so masks would depend on the CPU.
        "INFERENCE_PRECISION_HINT": "f32",
        # Pinned threads of concurrent processes would compete for the same cores.
        "ENABLE_CPU_PINNING": False,
        # Each new input size adds 1.4 MB of generated kernels to this cache; this keeps a few sizes.
        "CPU_RUNTIME_CACHE_CAPACITY": 128,
    }
    # Schedulers such as Dask and Slurm scripts limit native thread pools through this variable.
    if (thread_count := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        options["INFERENCE_NUM_THREADS"] = int(thread_count)
    return options
