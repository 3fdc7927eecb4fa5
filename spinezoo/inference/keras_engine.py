"""The inference engine for in-memory models and GPUs, on Keras's current backend and device."""

import threading
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from spinezoo.imaging.volume import Array
from spinezoo.inference.engine import Outputs
from spinezoo.models.backend import is_gpu_selected, is_out_of_memory, keras
from spinezoo.models.base import ZooModel

# Input voxels times first-scale width in one pass: about 1 GB on a CPU and 4 GB on a GPU.
_CPU_ACTIVATION_BUDGET, _GPU_ACTIVATION_BUDGET = 20_000_000, 80_000_000
_JAX_BATCH_MULTIPLE = 128


class KerasEngine:
    """Runs a folded copy of a Keras model in float32. Thread-safe."""

    def __init__(self, model: ZooModel) -> None:
        self.spec = model.spec
        self.batches_tiles = on_gpu = is_gpu_selected()
        budget = _GPU_ACTIVATION_BUDGET if on_gpu else _CPU_ACTIVATION_BUDGET
        self.max_tile_voxels = budget // self.spec.widths[0]
        # A TensorFlow trace holds only weak references to its variables.
        self._folded = model.fold("float32")
        self._predict = _compile_prediction(self._folded)
        self._lock = threading.Lock()

    def run_batch(self, batch: Array) -> Outputs:
        sample_count = len(batch)
        if keras.backend.backend() == "jax" and self.spec.architecture == "patch_cnn":
            # JAX compiles each batch size, and a patch scan has hundreds of different ones.
            batch = np.pad(batch, [(0, -sample_count % _JAX_BATCH_MULTIPLE), (0, 0), (0, 0), (0, 0)])
        try:
            # One pass already uses the whole device, so a concurrent one would only double the memory.
            with self._lock:
                output = self._predict(batch)
                outputs = output if isinstance(output, dict) else {"full": output}
                # A GPU computes asynchronously, so this copy can be the first call that fails.
                return {name: np.array(values)[:sample_count] for name, values in outputs.items()}
        except Exception as error:
            if is_out_of_memory(error):
                raise MemoryError(str(error)) from error
            raise

    def release_memory(self) -> None:
        """Do nothing: the backend's allocator owns the activation buffers."""


def _compile_prediction(model: ZooModel) -> Callable[[Array], Any]:
    if keras.backend.backend() != "tensorflow":
        model.jit_compile = keras.backend.backend() == "jax"
        return model.predict_on_batch  # type: ignore[no-any-return]
    # One trace with dynamic sizes serves every scan. Tracing it here avoids TensorFlow's warning about
    # retracing, which counts all the models of a class as one.
    tf = import_module("tensorflow")
    traced = tf.function(model.call, autograph=False).get_concrete_function(tf.TensorSpec(model.input_shape))
    return lambda batch: traced(tf.constant(batch, "float32"))
