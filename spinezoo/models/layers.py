"""Keras layers that compute what the stock ones do, but avoid their slow and incorrect CPU kernels."""

from importlib import import_module
from typing import Any

from spinezoo.models.backend import keras, ops
from spinezoo.models.device import has_gpu

_TENSOR_CORE_CHANNELS = 8


def _find_longer_axis(inputs: Any) -> int:
    """Return the longer of the first two spatial axes."""
    return 1 if inputs.shape[1] > inputs.shape[2] else 2


def _concatenate_neighbouring_slices(inputs: Any) -> Any:
    """Return the channels of the previous, same and next slice of a TensorFlow tensor, with zero padding.

    The gradient of a split is a copy, whereas that of a strided slice costs as much as the convolution's.
    `keras.ops.split` needs a static number of slices.
    """
    split = import_module("tensorflow").split
    first, after_first = split(inputs, [1, -1], axis=1)
    before_last, _ = split(inputs, [-1, 1], axis=1)
    zeros = ops.zeros_like(first)
    previous, following = ops.concatenate([zeros, before_last], 1), ops.concatenate([after_first, zeros], 1)
    return ops.concatenate([previous, inputs, following], axis=-1)


@keras.saving.register_keras_serializable("spinezoo")
class VolumeConv(keras.layers.Conv3D):
    """A zero-padded 3x3x3 convolution that is fast and safe on thin volumes.

    With a thin first axis, the CPU's 3D kernels give wrong bfloat16 gradients. TensorFlow's are
    also several times slower than its 2D ones, so there the sum is done as one 2D convolution.
    """

    def convolution_op(self, inputs: Any, kernel: Any) -> Any:
        if has_gpu():
            if extra_count := -inputs.shape[-1] % _TENSOR_CORE_CHANNELS:
                inputs = ops.concatenate([inputs, *[ops.zeros_like(inputs[..., :1])] * extra_count], -1)
                kernel = ops.pad(kernel, [(0, 0)] * 3 + [(0, extra_count), (0, 0)])
            return ops.conv(inputs, kernel, padding="same", data_format="channels_last")
        if keras.backend.backend() != "tensorflow":
            axis = _find_longer_axis(inputs)
            swapped = ops.conv(
                ops.swapaxes(inputs, 1, axis),
                ops.swapaxes(kernel, 0, axis - 1),
                padding="same",
                data_format="channels_last",
            )
            return ops.swapaxes(swapped, 1, axis)
        batch, slices, rows, columns, channels = ops.shape(inputs)
        count = batch * slices
        planes = ops.reshape(_concatenate_neighbouring_slices(inputs), (count, rows, columns, 3 * channels))
        # oneDNN selects kernels that are 100 times slower for one plane, or planes smaller than the filter.
        padding = [
            (0, ops.maximum(minimum - size, 0)) for minimum, size in ((2, count), (3, rows), (3, columns))
        ]
        planes = ops.conv(
            ops.pad(planes, [*padding, (0, 0)]),
            ops.reshape(ops.transpose(kernel, (1, 2, 0, 3, 4)), (3, 3, 3 * channels, self.filters)),
            padding="same",
            data_format="channels_last",
        )
        planes = ops.slice(planes, (0, 0, 0, 0), (count, rows, columns, self.filters))
        return ops.reshape(planes, (batch, slices, rows, columns, self.filters))


@keras.saving.register_keras_serializable("spinezoo")
class Normalization(keras.layers.BatchNormalization):
    """Batch normalisation whose statistics can be fixed while its scale and offset still learn."""

    def __init__(self, *, fixed_statistics: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.fixed_statistics = fixed_statistics

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "fixed_statistics": self.fixed_statistics}

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        if not self.fixed_statistics:
            return super().call(inputs, training=training)
        # Two passes over the voxels, where the stock layer makes four in float32.
        scale = self.gamma * ops.rsqrt(self.moving_variance + self.epsilon)
        offset = self.beta - self.moving_mean * scale
        return inputs * ops.cast(scale, inputs.dtype) + ops.cast(offset, inputs.dtype)


@keras.saving.register_keras_serializable("spinezoo")
class Halve(keras.layers.Layer):
    """2x2x2 max pooling that keeps the last, odd plane of an axis."""

    def call(self, inputs: Any) -> Any:
        if keras.backend.backend() != "tensorflow":
            odd = [(0, size % 2) for size in inputs.shape[1:4]]
            # The inputs are never negative, so zero padding does not change a maximum.
            padded = ops.pad(inputs, [(0, 0), *odd, (0, 0)]) if any(n for _, n in odd) else inputs
            # XLA's gradient of a reduction is much faster than that of its pooling operation.
            batch, slices, rows, columns, channels = padded.shape
            blocks = ops.reshape(padded, (batch, slices // 2, 2, rows // 2, 2, columns // 2, 2, channels))
            return ops.max(blocks, (2, 4, 6))
        return ops.max_pool(inputs, 2, 2, padding="same", data_format="channels_last")

    def compute_output_shape(self, shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (shape[0], *(n and (n + 1) // 2 for n in shape[1:4]), shape[4])


@keras.saving.register_keras_serializable("spinezoo")
class DoubleLike(keras.layers.Layer):
    """Repeats each voxel 2x2x2 times, and trims the result to the size of a second input."""

    def call(self, inputs: Any, like: Any) -> Any:
        _, slices, rows, columns, _ = ops.shape(like)
        for axis in (3, 2, 1):
            shape = list(ops.shape(inputs))
            shape[axis] *= 2
            inputs = ops.reshape(ops.stack([inputs, inputs], axis=axis + 1), shape)
        return inputs[:, :slices, :rows, :columns]

    def compute_output_spec(self, inputs: Any, like: Any) -> Any:
        return keras.KerasTensor((*like.shape[:4], inputs.shape[4]), inputs.dtype)
