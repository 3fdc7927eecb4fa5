"""The optimizer that trains the released models."""

from typing import Any

from spinezoo.models.backend import keras, ops

_NEWTON_SCHULZ_COEFFICIENTS, _NEWTON_SCHULZ_STEPS = (3.4445, -4.7750, 2.0315), 5
_MOMENTUM, _KERNEL_WEIGHT_DECAY = 0.95, 0.08
# A narrower matrix is a classifier or a head.
_MIN_MATRIX_WIDTH = 32


@keras.saving.register_keras_serializable("spinezoo")
class KernelMuon(keras.optimizers.Adam):
    """Muon (Jordan et al., 2024) for hidden kernels, and Adam for all other variables.

    Its steps are scaled so that Adam's learning rates apply. `keras.optimizers.Muon` gives every
    convolution kernel to AdamW, so it does not help these networks.
    """

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        rank = len(variable.shape)
        if rank < 2 or (rank == 2 and min(variable.shape) < _MIN_MATRIX_WIDTH):
            super().update_step(gradient, variable, learning_rate)
            return
        momentum = self._momentums[self._get_variable_index(variable)]
        average = _MOMENTUM * momentum + (1 - _MOMENTUM) * gradient
        self.assign(momentum, average)
        matrix = ops.reshape(_MOMENTUM * average + (1 - _MOMENTUM) * gradient, (-1, variable.shape[-1]))
        update = ops.reshape(_orthogonalize_matrix(matrix), variable.shape) * (0.2 * max(matrix.shape) ** 0.5)
        self.assign_sub(variable, learning_rate * (update + _KERNEL_WEIGHT_DECAY * variable))


def _orthogonalize_matrix(matrix: Any) -> Any:
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    x = matrix / (ops.sqrt(ops.sum(matrix * matrix)) + 1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = ops.matmul(ops.transpose(x), x)
        x = a * x + ops.matmul(x, b * gram + c * ops.matmul(gram, gram))
    return x
