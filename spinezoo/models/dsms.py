"""The deeply supervised multi-scale FCN of Zeng and Zheng (2017)."""

from typing import Any, Literal

import numpy as np

from spinezoo.core.errors import InputError
from spinezoo.core.levels import LEVEL_COUNT
from spinezoo.models.backend import keras, layers, ops
from spinezoo.models.base import ZooModel
from spinezoo.models.layers import DoubleLike, Halve, Normalization, VolumeConv
from spinezoo.models.spec import ModelSpec

# The paper's loss weight for each output, from fine to coarse.
OUTPUT_WEIGHTS = {"full": 1.0, "half": 0.67, "quarter": 0.33}
CLASSIFIER_SIGMA = 0.01
# The offset head predicts multiples of this length, so that its weights are of ordinary size.
OFFSET_UNIT_MM = 20.0
# The coarsest scale costs least, so it gets the depth that widens the receptive field.
_BOTTOM_RESIDUALS = 3


@keras.saving.register_keras_serializable("spinezoo")
class DsmsFcn(ZooModel):
    """Maps (batch, left-right, head-foot, front-back, in_channels) of any size to class probabilities.

    With `spec.heads` there are two more outputs. `offset_mm` is the vector from each voxel to the
    centroid of its vertebra or disc. `level`, at quarter resolution, is the probability of C1 to L5;
    a disc has the level of the vertebra above it.

    Args:
        spec: The widths, classes and options.
        penalty: The paper's lambda: lambda / 2 times each kernel's squared norm is added to the loss.
        seed: Fixes the initial weights.
        folded: Build the inference form, which has no deep supervision, and biases instead of
            batch normalisation. `fold` sets its weights.
        dtype: A Keras dtype policy; by default the global one.
    """

    def __init__(
        self,
        spec: ModelSpec,
        *,
        penalty: float = 0.0,
        seed: int | None = None,
        folded: bool = False,
        dtype: str | None = None,
    ) -> None:
        seeds = np.random.default_rng(seed)

        def make_kernel_options(
            initializer: Any = keras.initializers.HeNormal, **options: float
        ) -> dict[str, Any]:
            return {
                # An initialiser without a seed would draw one from the caller's `random`.
                "kernel_initializer": "zeros"
                if folded
                else initializer(seed=int(seeds.integers(2**31)), **options),
                "kernel_regularizer": keras.regularizers.L2(penalty / 2) if penalty else None,
                "dtype": dtype,
            }

        def apply_unit(x: Any, width: int, name: str, pointwise: bool = False) -> Any:
            options = {"name": name, "use_bias": folded, **make_kernel_options()}
            if pointwise:
                x = layers.Dense(width, **options)(x)
            else:
                x = VolumeConv(width, 3, padding="same", data_format="channels_last", **options)(x)
            if not folded:
                x = Normalization(momentum=0.95, name=f"{name}_norm", dtype=dtype)(x)
            return layers.ReLU(name=f"{name}_relu", dtype=dtype)(x)

        def add_skip(source: Any, x: Any, name: str) -> Any:
            return layers.Add(name=name, dtype=dtype)([source, x]) if spec.skips else x

        def apply_residual(x: Any, name: str) -> Any:
            return add_skip(x, apply_unit(x, x.shape[-1], name), f"{name}_short_skip")

        def apply_head(name: str, width: int, scales: range) -> Any:
            """Sum a linear map of each scale's features, on the grid of the finest."""
            layer_name = f"{name}_scale{scales[0]}"
            options = make_kernel_options(keras.initializers.RandomNormal, stddev=CLASSIFIER_SIGMA)
            x = layers.Dense(width, name=layer_name, **options)(features[scales[0]])
            if not scales[1:]:
                return x
            coarser = DoubleLike(name=f"{layer_name}_up", dtype=dtype)(apply_head(name, width, scales[1:]), x)
            return layers.Add(name=f"{layer_name}_sum", dtype=dtype)([x, coarser])

        image = x = keras.Input((None, None, None, spec.in_channels), name="image", dtype="float32")
        bottom = len(spec.widths) - 1
        features: list[Any] = []
        for scale, width in enumerate(spec.widths):
            if scale:
                x = Halve(name=f"encoder{scale}_pool", dtype=dtype)(x)
            x = apply_unit(x, width, f"encoder{scale}_0")
            for index in range({0: spec.full_resolution_residuals, bottom: _BOTTOM_RESIDUALS}.get(scale, 1)):
                x = apply_residual(x, f"encoder{scale}_{index + 1}")
            features.append(x)
        for scale in reversed(range(bottom)):
            x = apply_unit(x, spec.widths[scale], f"decoder{scale}_0", pointwise=True)
            x = DoubleLike(name=f"decoder{scale}_up", dtype=dtype)(x, features[scale])
            x = add_skip(features[scale], x, f"decoder{scale}_long_skip")
            features[scale] = x = apply_residual(x, f"decoder{scale}_1")

        names = list(OUTPUT_WEIGHTS) if spec.deep_supervision and not folded else ["full"]
        outputs = {}
        for name, x in zip(names, features, strict=False):
            options = make_kernel_options(keras.initializers.RandomNormal, stddev=CLASSIFIER_SIGMA)
            logits = layers.Dense(len(spec.classes), name=f"classifier_{name}", **options)(x)
            outputs[name] = layers.Softmax(name=name, dtype="float32")(logits)
        if spec.heads:
            offsets = apply_head("offset_head", 3, range(2))
            outputs["offset_mm"] = layers.Rescaling(OFFSET_UNIT_MM, name="offset_mm", dtype="float32")(
                offsets
            )
            logits = apply_head("level_head", LEVEL_COUNT, range(2, bottom + 1))
            outputs["level"] = layers.Softmax(name="level", dtype="float32")(logits)
        super().__init__(image, outputs, name="dsms_fcn")
        self.spec, self._penalty = spec, penalty

    def get_features(self, scale: Literal["full", "half", "quarter", "bottleneck"]) -> keras.KerasTensor:
        """Return the symbolic features on which to build a custom head.

        Args:
            scale: "full", "half" or "quarter" for the input of that classifier, whose channels are the
                first three of `spec.widths`; or "bottleneck" for the output of the coarsest scale.

        Raises:
            InputError: The network has no such scale.
        """
        bottom = len(self.spec.widths) - 1
        indices = {name: index for index, name in enumerate(OUTPUT_WEIGHTS) if index <= bottom}
        indices["bottleneck"] = bottom
        if scale not in indices:
            raise InputError(f"scale={scale!r} is not valid. Pass one of {', '.join(indices)}.")
        index = indices[scale]
        unit = f"encoder{bottom}_{_BOTTOM_RESIDUALS}" if index == bottom else f"decoder{index}_1"
        return self.get_layer(f"{unit}_short_skip" if self.spec.skips else f"{unit}_relu").output

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "penalty": self._penalty}

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Any:
        """Return Keras's loss. A head that has no entry in `y` is given targets of zero weight."""
        if self.spec.heads and isinstance(y, dict):
            unlabelled = {
                "offset_mm": ops.pad(ops.zeros_like(y_pred["offset_mm"]), [(0, 0)] * 4 + [(0, 1)]),
                "level": ops.zeros_like(y_pred["level"][..., 0]) - 1,
            }
            y = unlabelled | y
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def fold(self, dtype: str = "float32") -> DsmsFcn:
        """Return a faster copy for inference, with batch normalisation folded into the kernels."""
        folded = DsmsFcn(self.spec, folded=True, dtype=dtype)
        for layer in folded.layers:
            if not layer.weights:
                continue
            weights = self.get_layer(layer.name).get_weights()
            if len(weights) == 1:
                norm = self.get_layer(f"{layer.name}_norm")
                gamma, beta, mean, variance = norm.get_weights()
                scale = gamma / np.sqrt(variance + norm.epsilon)
                weights = [weights[0] * scale, beta - mean * scale]
            layer.set_weights(weights)
        return folded
