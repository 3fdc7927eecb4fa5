"""Training patches for plain Keras `fit`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from spinezoo.core.errors import InputError
from spinezoo.imaging.label_map import LabelValues
from spinezoo.imaging.volume import Array
from spinezoo.io.numbering import Numbering
from spinezoo.models.backend import keras, ops
from spinezoo.models.base import ZooModel
from spinezoo.models.partial_labels import convert_to_integer_labels
from spinezoo.models.spec import ModelSpec
from spinezoo.training.augmentation import Augmentation
from spinezoo.training.inspection import inspect_pairs
from spinezoo.training.label_scheme import LabelScheme, list_candidate_schemes, parse_label_scheme
from spinezoo.training.loop import map_targets_to_outputs
from spinezoo.training.pairs import Images, Masks, find_pairs
from spinezoo.training.sampling import PatchSampler
from spinezoo.training.targets import make_batch_config, prepare_cases
from spinezoo.training.validation import select_scheme
from spinezoo.weights.source import resolve_model_source


class PatchDataset(keras.utils.PyDataset):
    """Batches of augmented patches with integer labels. Each epoch draws new ones."""

    def __init__(self, sampler: PatchSampler, like: ZooModel, steps: int) -> None:
        super().__init__()
        self._sampler, self._like, self._steps = sampler, like, steps
        self._epoch = 0

    def __len__(self) -> int:
        return self._steps

    def __getitem__(self, index: int) -> tuple[Array, Any]:
        batch = self._sampler.draw_batch(self._epoch * self._steps + range(self._steps)[index])
        images, targets = keras.tree.map_structure(ops.convert_to_numpy, batch)
        if targets["classes"].ndim == images.ndim:
            targets["classes"] = convert_to_integer_labels(targets["classes"])
        return images, map_targets_to_outputs(self._like, targets)

    def on_epoch_end(self) -> None:
        self._epoch += 1


def patch_dataset(
    images: Images,
    masks: Masks | None = None,
    *,
    like: ZooModel,
    label: LabelValues | None = None,
    classes: Mapping[str, LabelValues] | None = None,
    numbering: Numbering | None = None,
    patch_shape: Sequence[int] | None = None,
    batch_size: int | None = None,
    steps: int = 100,
    augmentation: Augmentation | None = None,
    seed: int = 0,
) -> PatchDataset:
    """Return patches for `like.fit`, preprocessed as `like` expects.

    The prepared scans are kept in an anonymous temporary file, so they need not fit in memory.

    Args:
        images: The scans, in any form that `finetune` accepts.
        masks: Their masks, likewise.
        like: The model to be trained.
        label: The mask values that are foreground. For a model with several classes, they become
            classes 1, 2, ... in ascending order; by default value `c` is class `c`.
        classes: The mask values of each of the model's classes, by name.
        numbering: For an anatomy model, the convention of the mask values; see `finetune`.
        patch_shape: Voxels left-right, head-foot and front-back. The paper's is (16, 256, 128).
        batch_size: Patches in a batch. For `patch_cnn`, regions, each of which gives about 16.
        steps: Batches in an epoch.
        augmentation: By default, mild changes of pose and contrast.
        seed: Fixes the patches.

    Raises:
        InputError: A pair or an option cannot be used.

    Example:
        >>> model.fit(patch_dataset("images/", "masks/", like=model), epochs=3)  # doctest: +SKIP
    """
    if patch_shape is not None and (np.shape(patch_shape) != (3,) or min(patch_shape) < 1):
        raise InputError(f"patch_shape={patch_shape} is not valid. Pass three sizes, such as (16, 256, 128).")
    if steps < 1 or (batch_size is not None and batch_size < 1):
        raise InputError(f"steps={steps} and batch_size={batch_size} must each be 1 or more.")
    source, pairs = resolve_model_source(like), find_pairs(images, masks)
    spec = source.spec
    if len(pairs[0].images) != spec.in_channels:
        raise InputError(
            f"The model has in_channels={spec.in_channels}, but each input has {len(pairs[0].images)} "
            "images. Pass a tuple of aligned scans for each mask, or change in_channels."
        )
    scheme = _order_classes(parse_label_scheme(spec, label, classes, numbering), spec)
    summaries = inspect_pairs(pairs, spec, scheme.values)
    candidates = list_candidate_schemes(scheme, summaries, spec)
    scheme = select_scheme(candidates, summaries, source)
    config = make_batch_config(
        prepare_cases(source, pairs, scheme), spec, augmentation, patch_shape, batch_size
    )
    return PatchDataset(PatchSampler([config], spec, seed), like, steps)


def _order_classes(scheme: LabelScheme, spec: ModelSpec) -> LabelScheme:
    """Return `scheme` with its classes in the order of the model's output."""
    if not scheme.classes:
        return scheme
    if spec.heads or set(scheme.classes) != set(spec.classes[1:]):
        raise InputError(
            f"classes names {list(scheme.classes)}, but the model's classes are {list(spec.classes[1:])}"
            f"{' with offset and level heads' * spec.heads}. "
            f"Build it with dsms_fcn(class_names={list(scheme.classes)}, transfer_from=...)."
        )
    return LabelScheme(classes={name: scheme.classes[name] for name in spec.classes[1:]})
