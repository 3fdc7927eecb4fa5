"""Keras, imported so that the caller's environment is unchanged. Import it from here."""

import os
import platform
import sys
from contextlib import nullcontext

from spinezoo.core.native_logs import SILENCE_VARIABLE, suppress_native_logs

__all__ = ["is_gpu_selected", "is_out_of_memory", "keras", "layers", "ops"]

_OUT_OF_MEMORY_TYPES = {"MemoryError", "OutOfMemoryError", "ResourceExhaustedError"}
# Allocation failures that the backends raise as generic errors.
_OUT_OF_MEMORY_MESSAGES = (
    "RESOURCE_EXHAUSTED",  # JAX
    "Dst tensor is not initialized",  # TensorFlow, in a copy to the GPU
    "No algorithm worked",  # TensorFlow, when cuDNN gets no workspace
    "DefaultCPUAllocator",  # PyTorch on a CPU
    "out of memory",  # PyTorch on MPS, and the CUDA runtime
    "_STATUS_ALLOC_FAILED",  # cuBLAS and cuDNN
)


def is_gpu_selected() -> bool:
    """Return whether Keras creates tensors on an accelerator, within any `keras.device` scope."""
    return "cpu" not in str(ops.zeros(1, "float32").device).lower()


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is an allocation failure of TensorFlow, PyTorch, JAX or NumPy."""
    type_names = {error_type.__name__ for error_type in type(error).__mro__}
    return bool(type_names & _OUT_OF_MEMORY_TYPES) or any(m in str(error) for m in _OUT_OF_MEMORY_MESSAGES)


def _enable_memory_growth(preloaded_modules: set[str]) -> None:
    """Stop TensorFlow and JAX from reserving most of the GPU, unless the caller imported them first."""
    if (backend := keras.backend.backend()) in preloaded_modules:
        return
    if backend == "tensorflow":
        config = sys.modules[backend].config
        for device in config.list_physical_devices("GPU"):
            config.experimental.set_memory_growth(device, True)
    elif backend == "jax":
        # JAX reads this variable when it initialises its devices.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        sys.modules[backend].devices()


_original_variables, _preloaded_modules = set(os.environ), {"tensorflow", "jax"} & sys.modules.keys()
# Without AVX-512, TensorFlow leaves oneDNN off, and the convolutions take twice as long.
if platform.machine() in ("x86_64", "AMD64"):
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
with suppress_native_logs() if os.environ.get(SILENCE_VARIABLE) == "1" else nullcontext():
    import keras
    from keras import layers, ops

    _enable_memory_growth(_preloaded_modules)

# TensorFlow sets several variables for its own start-up. One of them would disable HDF5 plug-ins in
# every program that the caller starts later.
for _name in set(os.environ) - _original_variables:
    del os.environ[_name]
