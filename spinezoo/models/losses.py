"""The losses of both networks and of the heads, and the ways in which a model is compiled."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from spinezoo.core.levels import LEVEL_COUNT
from spinezoo.models.backend import keras, ops
from spinezoo.models.base import ZooModel
from spinezoo.models.dsms import OFFSET_UNIT_MM, OUTPUT_WEIGHTS
from spinezoo.models.optimizers import KernelMuon
from spinezoo.models.partial_labels import LOWEST_LABEL, build_allowed_class_table, convert_to_soft_labels

PAPER_PENALTY = 0.005
HEAD_WEIGHTS = {"offset_mm": 3.0, "level": 0.4}
# The paper sums its loss over the voxels. Against their mean, its learning rate is too low and its
# penalty outweighs the data term. A fixed factor keeps both usable at every patch size.
_PAPER_LOSS_SCALE = 50.0
_CROSS_ENTROPY_SCALE = 3.0
_DICE_SMOOTHING_VOXELS = 10.0
_LEVEL_SMOOTHING = 0.02
_EPSILON = 1e-7


@keras.saving.register_keras_serializable("spinezoo")
class SegmentationLoss(keras.losses.Loss):
    """Cross-entropy plus soft Dice, against the integer or soft labels that `partial_labels` defines.

    For a label that allows several classes, the first term is minus the log of their summed probability.

    Args:
        num_classes: The number of output channels.
        stride: The factor by which the output is coarser than the labels.
        dice_groups: Sets of classes. Each adds a soft Dice term, over the voxels whose label
            decides whether they are in the set, and these terms are averaged.
        scale: A factor on the mean cross-entropy.
    """

    def __init__(
        self,
        num_classes: int,
        stride: int = 1,
        dice_groups: Sequence[Sequence[int]] = (),
        scale: float = 1.0,
        **options: Any,
    ) -> None:
        super().__init__(**{"name": "segmentation_loss", "dtype": "float32", **options})
        self.num_classes, self.stride, self.scale = num_classes, stride, scale
        self.dice_groups = [list(group) for group in dice_groups]
        self._soft_label_table = convert_to_soft_labels(build_allowed_class_table(num_classes))

    def call(self, y_true: Any, y_pred: Any) -> Any:
        labels = ops.reshape(self._downsample_labels(y_true, y_pred), (-1, self.num_classes + 1))
        *fractions, weight = ops.unstack(labels, axis=-1)
        probabilities = ops.unstack(ops.reshape(y_pred, (-1, self.num_classes)), axis=-1)
        pairs = list(zip(fractions, probabilities, strict=True))
        total = sum(fractions)
        is_exact = total < weight + 1e-3
        exact_term = sum(fraction * ops.log(probability + _EPSILON) for fraction, probability in pairs)
        likelihood = sum(fraction * probability for fraction, probability in pairs)
        partial_term = weight * ops.log((likelihood + _EPSILON) / (weight + _EPSILON))
        loss = -self.scale * ops.mean(ops.where(is_exact, exact_term, partial_term))

        for group, count in Counter(map(tuple, self.dice_groups)).items():
            inside, predicted = (sum(columns[c] for c in group) for columns in (fractions, probabilities))
            is_decided = is_exact | (inside < 1e-3) | (total - inside < 1e-3)
            known = weight * ops.cast(is_decided, "float32")
            target = ops.minimum(inside, known)
            # Squared terms put the optimum at the partial-volume fraction, which keeps sub-voxel edges.
            squares = ops.sum(known * predicted**2 + target**2 / ops.maximum(known, _EPSILON))
            dice = (2 * ops.sum(predicted * target) + _DICE_SMOOTHING_VOXELS) / (
                squares + _DICE_SMOOTHING_VOXELS
            )
            loss = loss + (1 - dice) * count / len(self.dice_groups)
        return loss

    def _downsample_labels(self, labels: Any, like: Any) -> Any:
        """Return soft labels on the grid of `like`."""
        if len(labels.shape) == len(like.shape) and labels.shape[-1] == self.num_classes + 1:
            if self.stride == 1:
                return labels
            batch, *sizes, columns = ops.shape(labels)
            padding = [(0, -size % self.stride) for size in sizes]
            blocks = [n for size in ops.shape(like)[1:4] for n in (size, self.stride)]
            padded = ops.pad(labels, [(0, 0), *padding, (0, 0)])
            return ops.mean(ops.reshape(padded, (batch, *blocks, columns)), (2, 4, 6))
        if self.stride > 1:
            labels = labels[:, :: self.stride, :: self.stride, :: self.stride]
        return ops.take(self._soft_label_table, ops.cast(labels, "int32") - LOWEST_LABEL, axis=0)

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("num_classes", "stride", "dice_groups", "scale")}
        return {**super().get_config(), **own}


@keras.saving.register_keras_serializable("spinezoo")
def compute_offset_loss(y_true: Any, y_pred: Any) -> Any:
    """Return the mean smooth L1 error. `y_true` holds the three offsets (mm) and then a weight."""
    errors = ops.abs(y_pred - y_true[..., :3])
    errors = ops.where(errors < 1, errors**2 / 2, errors - 0.5) / OFFSET_UNIT_MM
    weight = y_true[..., 3]
    return ops.sum(ops.mean(errors, -1) * weight) / ops.maximum(ops.sum(weight), 1)


@keras.saving.register_keras_serializable("spinezoo")
def compute_level_loss(y_true: Any, y_pred: Any) -> Any:
    """Return the mean cross-entropy, with label smoothing, where the level index `y_true` is not negative."""
    levels = ops.cast(y_true, "int32")[..., None]
    targets = ops.cast(levels == ops.arange(LEVEL_COUNT, dtype="int32"), "float32")
    weight = ops.sum(targets, -1, keepdims=True)
    targets = (1 - _LEVEL_SMOOTHING) * targets + weight * _LEVEL_SMOOTHING / LEVEL_COUNT
    return -ops.sum(targets * ops.log(y_pred + _EPSILON)) / ops.maximum(ops.sum(weight), 1)


def compile_as_paper(model: ZooModel) -> None:
    """Compile with cross-entropy, and SGD with momentum at a rate of 1e-3 that halves every 3,000 steps."""
    learning_rate = keras.optimizers.schedules.ExponentialDecay(1e-3, 3000, 0.5, staircase=True)
    _compile_model(model, keras.optimizers.SGD(learning_rate, momentum=0.9), [], _PAPER_LOSS_SCALE)


def compile_with_adam(model: ZooModel, learning_rate: float) -> None:
    """Compile with Adam, cross-entropy and, for a volume network, soft Dice."""
    _compile_with_dice(model, keras.optimizers.Adam(learning_rate, beta_2=0.99, global_clipnorm=3.0))


def compile_with_muon(model: ZooModel, learning_rate: float) -> None:
    """Compile as `compile_with_adam` does, but with Muon, which learns faster in a long run."""
    _compile_with_dice(model, KernelMuon(learning_rate, beta_2=0.98, global_clipnorm=3.0))


def _compile_with_dice(model: ZooModel, optimizer: keras.Optimizer) -> None:
    """Each class above 0 has one Dice term, and the foreground has one more."""
    groups = [model.spec.foreground_indices, *([index] for index in range(1, len(model.spec.classes)))]
    _compile_model(model, optimizer, groups, _CROSS_ENTROPY_SCALE)


def _compile_model(
    model: ZooModel, optimizer: keras.Optimizer, dice_groups: list[list[int]], scale: float
) -> None:
    class_count = len(model.spec.classes)
    loss: Any = SegmentationLoss(class_count)
    loss_weights = None
    if model.spec.architecture == "dsms_fcn":
        loss_weights = {name: weight for name, weight in OUTPUT_WEIGHTS.items() if name in model.output}
        loss = {
            name: SegmentationLoss(class_count, 2**index, dice_groups, scale)
            for index, name in enumerate(loss_weights)
        }
        if model.spec.heads:
            loss |= {"offset_mm": compute_offset_loss, "level": compute_level_loss}
            loss_weights |= HEAD_WEIGHTS
    # XLA is many times slower on a CPU, but JAX is slower still without it.
    model.compile(optimizer, loss, loss_weights, jit_compile=keras.backend.backend() == "jax")
