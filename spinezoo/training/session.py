"""The part of `finetune` that needs Keras: building, training and scoring the model."""

import hashlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from spinezoo.models import transfer
from spinezoo.models.base import ZooModel
from spinezoo.models.building import build_model
from spinezoo.models.class_names import BACKGROUND_CLASS, RING_CLASSES
from spinezoo.models.device import get_training_dtype
from spinezoo.models.losses import compile_with_adam, compile_with_muon
from spinezoo.models.spec import ModelSpec
from spinezoo.training.label_scheme import LabelScheme
from spinezoo.training.linear_probe import fit_classifiers
from spinezoo.training.loop import Schedule, train_model
from spinezoo.training.options import Task, TrainingOptions
from spinezoo.training.sampling import PatchSampler
from spinezoo.training.splits import Split
from spinezoo.training.targets import make_batch_config, prepare_cases
from spinezoo.training.validation import FOREGROUND_NAME, SAMPLE_SCAN_COUNT, compute_mean_dice, score_model
from spinezoo.weights.source import ModelSource, resolve_model_source

_LEARNING_RATES = {"same": 4e-4, "new": 1e-3, "scratch": 4e-3}
# The patch classifier has no normalisation layers, and diverges at those rates.
_PATCH_CNN_RATE_FACTOR = 0.15
_MIN_SAME_TASK_DICE = 0.4
# From this Dice, the starting model's features suit the scans, and only the masks' convention is new.
_MIN_SAME_DOMAIN_DICE = 0.7
# Muon learns more in each step than Adam, but disturbs pretrained weights more than a short run repairs.
_MIN_LONG_RUN_STEPS = 2000
# The fraction of a run from scratch after which the batch statistics are fixed. Other runs fix them at once.
_SCRATCH_STATISTICS_FRACTION = 0.7


@dataclass(frozen=True)
class Outcome:
    """The model to save, which is the starting one unless `is_trained`, and each class's validation Dice."""

    model: ZooModel
    task: Task
    is_trained: bool
    dice_before: dict[str, float]
    dice_after: dict[str, float]


def run_session(
    source: ModelSource | None, split: Split, scheme: LabelScheme, options: TrainingOptions, directory: Path
) -> Outcome:
    """Train from `source`, or from scratch if it is None, with the checkpoint in `directory`."""
    source = source or resolve_model_source(build_model(ModelSpec(), seed=options.seed))
    start = transfer.add_input_channels(source.load(), len(split.training[0].pair.images))
    sample = [summary.pair for summary in split.training if summary.values][:SAMPLE_SCAN_COUNT]
    compute_sample_dice = cache(lambda: compute_mean_dice(score_model(source, sample, scheme)))
    task = _select_task(start, scheme, options, compute_sample_dice)
    # The starting weights are an alternative only if they predict the classes that were asked for.
    keeps_classes = scheme.fits_classifiers(source.spec) or not scheme.classes
    validation = [summary.pair for summary in split.validation]
    before = (
        score_model(source, options.track_progress(validation, "Scoring"), scheme)
        if keeps_classes
        else dict.fromkeys(scheme.classes or (), 0.0)
    )
    if keeps_classes and not options.steps:
        return Outcome(start, task, False, before, before)

    model = _build_training_model(start, task, scheme, options)
    # Without levels in the masks, a short run on familiar scans could only make the level head worse.
    if (
        model.spec.heads
        and task == "same"
        and not scheme.numbering
        and model.spec.in_channels == source.spec.in_channels
        and options.steps < _MIN_LONG_RUN_STEPS
        and compute_sample_dice() >= _MIN_SAME_DOMAIN_DICE
    ):
        transfer.freeze_level_path(model)
    checkpoint = directory / f"{_compute_run_digest(source, split, scheme, options)}.npz"
    _train_on_pairs(model, task, split, scheme, options, checkpoint)
    after = score_model(resolve_model_source(model), options.track_progress(validation, "Scoring"), scheme)
    if compute_mean_dice(after) > compute_mean_dice(before) or not (
        keeps_classes and transfer.has_trained_classifiers(start)
    ):
        return Outcome(model, task, True, before, after)
    return Outcome(start, task, False, before, before)


def _select_task(
    start: ZooModel, scheme: LabelScheme, options: TrainingOptions, compute_sample_dice: Callable[[], float]
) -> Task:
    if not transfer.has_trained_features(start):
        return "scratch"
    if scheme.numbering:
        return "same"
    if options.task == "new" or not (
        scheme.fits_classifiers(start.spec) and transfer.has_trained_classifiers(start)
    ):
        return "new"
    return "same" if options.task == "same" or compute_sample_dice() >= _MIN_SAME_TASK_DICE else "new"


def _build_training_model(
    start: ZooModel, task: Task, scheme: LabelScheme, options: TrainingOptions
) -> ZooModel:
    spec = start.spec if options.check else replace(start.spec, modality=None)
    has_new_classifiers = task == "new" or not scheme.fits_classifiers(spec)
    # A model whose classifiers were never trained already describes the user's task.
    if has_new_classifiers and (transfer.has_trained_classifiers(start) or not scheme.fits_classifiers(spec)):
        foreground = tuple(scheme.classes or [FOREGROUND_NAME])
        rings = RING_CLASSES if spec.architecture == "patch_cnn" and not scheme.classes else ()
        spec = transfer.derive_spec(spec, (BACKGROUND_CLASS, *rings, *foreground), foreground)
    model = build_model(spec, seed=options.seed, dtype=get_training_dtype())
    (transfer.copy_main_network if has_new_classifiers else transfer.copy_network)(start, model)
    if options.freeze_encoder:
        transfer.freeze_encoder(model)
    return model


def _train_on_pairs(
    model: ZooModel, task: Task, split: Split, scheme: LabelScheme, options: TrainingOptions, checkpoint: Path
) -> None:
    # Release 0.1 kept the prepared scans here, and left them behind when it was interrupted.
    shutil.rmtree(checkpoint.with_name("cases"), ignore_errors=True)
    pairs = options.track_progress([summary.pair for summary in split.training], "Preparing")
    cases = prepare_cases(resolve_model_source(model), pairs, scheme, checkpoint.parent)
    config = make_batch_config(cases, model.spec, batch_size=options.batch_size)
    sampler = PatchSampler([config], model.spec, options.seed)
    is_patch_cnn = model.spec.architecture == "patch_cnn"
    if task == "new" and not is_patch_cnn:
        fit_classifiers(model, sampler.draw_batch, options.seed)

    rate = options.learning_rate or _LEARNING_RATES[task] * (_PATCH_CNN_RATE_FACTOR if is_patch_cnn else 1)
    uses_muon = not is_patch_cnn and (task == "scratch" or options.steps >= _MIN_LONG_RUN_STEPS)
    (compile_with_muon if uses_muon else compile_with_adam)(model, rate)
    schedule = Schedule(
        options.steps,
        learning_rates=(rate, 0),
        fix_statistics_from=_SCRATCH_STATISTICS_FRACTION if task == "scratch" else 0,
    )
    train_model(model, sampler.draw_batch, schedule, checkpoint, options.progress)


def _compute_run_digest(
    source: ModelSource, split: Split, scheme: LabelScheme, options: TrainingOptions
) -> str:
    """Return the checkpoint's name, so that only a run with the same inputs resumes from it."""
    inputs = (source.spec, source.digest, scheme, options, [summary.digest for summary in split.training])
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
