"""What differs between Keras's backends and devices."""

from collections.abc import Callable
from importlib import import_module

from spinezoo.models.backend import is_gpu_selected, keras


def has_gpu() -> bool:
    """Return whether the current backend has a GPU. Unlike `is_gpu_selected`, it works inside a trace."""
    backend = import_module(keras.backend.backend())
    if backend.__name__ == "tensorflow":
        return bool(backend.config.get_visible_devices("GPU"))
    if backend.__name__ == "torch":
        return bool(keras.ops.zeros(()).is_cuda)
    return bool(backend.default_backend() == "gpu")


def get_training_dtype() -> str:
    """Return the dtype policy for training: mixed precision on a GPU, and float32 on a CPU."""
    return "mixed_bfloat16" if is_gpu_selected() else "float32"


def compile_function[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Return `function`, which maps tensors to tensors with `keras.ops`, traced as one graph."""
    backend = import_module(keras.backend.backend())
    if backend.__name__ == "tensorflow":
        return backend.function(function, autograph=False)  # type: ignore[no-any-return]
    return backend.jit(function) if backend.__name__ == "jax" else function
