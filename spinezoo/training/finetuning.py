"""Fine-tuning in one call. Every refusal comes before Keras is imported."""

import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tqdm import tqdm

from spinezoo.core.errors import InputError
from spinezoo.core.files import PathLike, WriteError
from spinezoo.imaging.label_map import LabelValues
from spinezoo.io.numbering import Numbering
from spinezoo.models.spec import ModelSpec
from spinezoo.training.inspection import inspect_pairs
from spinezoo.training.label_scheme import LabelScheme, list_candidate_schemes, parse_label_scheme
from spinezoo.training.options import Task, TrainingOptions
from spinezoo.training.pairs import Images, Masks, Pair, find_pairs
from spinezoo.training.splits import Split, split_by_patient
from spinezoo.training.validation import compute_mean_dice, select_scheme
from spinezoo.weights.directory import check_model_output
from spinezoo.weights.source import resolve_model_source

if TYPE_CHECKING:
    from spinezoo.models.base import ZooModel

# It holds the checkpoint, and no images.
CHECKPOINT_DIRECTORY = ".spinezoo-training"


@dataclass(frozen=True)
class FinetuneReport:
    """What `finetune` did.

    Attributes:
        output: The model directory.
        dice_before: The starting model's Dice on the validation scans, averaged over scans and classes.
        dice_after: The same for the saved model.
        improved: False if training did not raise the Dice, in which case the starting weights were saved.
        task: "same" kept the classifiers, "new" replaced them, and "scratch" had no trained start.
        steps: The number of training steps.
        training: The names of the training scans.
        validation: The names of the validation scans.
        patients: The names of each patient's scans.
        class_dice_before: `dice_before` for each class. It is 0 for the new classes of `classes=`.
        class_dice_after: `dice_after` for each class. A class that no validation scan shows is absent.
        numbering: The numbering in which the masks were read, if any.
    """

    output: Path
    dice_before: float
    dice_after: float
    improved: bool
    task: Task
    steps: int
    training: tuple[str, ...]
    validation: tuple[str, ...]
    patients: tuple[tuple[str, ...], ...] = field(repr=False)
    class_dice_before: dict[str, float] = field(hash=False)
    class_dice_after: dict[str, float] = field(hash=False)
    numbering: Numbering | None


def finetune(
    weights: PathLike | ZooModel | None,
    images: Images,
    masks: Masks | None = None,
    *,
    output: PathLike,
    overwrite: bool = False,
    steps: int = 300,
    batch_size: int | None = None,
    label: LabelValues | None = None,
    classes: Mapping[str, LabelValues] | None = None,
    numbering: Numbering | None = None,
    patients: Sequence[str] | None = None,
    validation_share: float = 0.2,
    task: Literal["auto", "same", "new"] = "auto",
    freeze_encoder: bool = False,
    learning_rate: float | None = None,
    check: bool = True,
    seed: int = 0,
    progress: bool = False,
) -> FinetuneReport:
    """Train a model on your own scans and save it as a model directory. The same call resumes a stopped run.

    A mask with several values needs `label`, `classes` or `numbering`, unless its values are instances
    of the model's own structure or clearly follow one of the numberings.

    Args:
        weights: The model to start from, as `segment` accepts it, or None for a fresh DSMS-FCN.
        images: A directory or a list of scans. Without `masks`, a CSV file with the columns image, mask
            and, optionally, patient. For several input channels, a list of directories or of tuples.
        masks: A directory whose files pair with the scans by name, or a list.
        output: The model directory to write.
        overwrite: Replace a model that is already in `output`.
        steps: The number of batches to train on.
        batch_size: Patches in a batch; by default what suits the CPU or the GPU.
        label: The mask values that are foreground.
        classes: The mask values of each class, such as `{"bone": 1, "disc": range(201, 226)}`.
        numbering: "spider", "verse", "totalsegmentator" or "spinezoo": the convention by which mask
            values name vertebrae and discs. It trains an anatomy model's offset and level heads.
        patients: The patient of each scan. By default, paths and DICOM patient IDs decide.
        validation_share: The fraction of patients that are held out to measure Dice; at least one is.
        task: "same" keeps the classifiers, post-processing and measurements. "new" keeps only the main
            network. "auto" selects "same" if the starting model's masks already resemble yours.
        freeze_encoder: Train only the decoder and classifiers, which suits very few scans.
        learning_rate: The peak learning rate; by default it depends on the task.
        check: Refuse scans that are clearly not of the modality that the weights expect.
        seed: Fixes the split, the patches and any new weights.
        progress: Show the grouping by patient and the progress on standard error.

    Returns:
        The scores before and after training, and the split.

    Raises:
        InputError: A pair or an option cannot be used, or `output` holds a model and `overwrite` is false.
        WeightsError: `weights` cannot be found or loaded.
        WriteError: `output` cannot be written.

    Example:
        >>> finetune("ivd-mri", "images/", "masks/", output="my-model").dice_after  # doctest: +SKIP
    """
    options = TrainingOptions(task, steps, batch_size, learning_rate, freeze_encoder, check, seed, progress)
    output = Path(output).expanduser()
    check_model_output(output, overwrite)
    source = None if weights is None else resolve_model_source(weights, progress)
    spec = source.spec if source else ModelSpec()
    scheme = parse_label_scheme(spec, label, classes, numbering)
    pairs = find_pairs(images, masks, patients)
    _check_arguments(pairs, spec, scheme, task, validation_share)

    summaries = inspect_pairs(options.track_progress(pairs, "Checking"), spec, scheme.values, check)
    split = split_by_patient(summaries, validation_share, seed)
    candidates = list_candidate_schemes(scheme, summaries, spec)
    if task == "new":
        candidates = [c for c in candidates if not c.scheme.numbering] or candidates
    scheme = select_scheme(candidates, summaries, source, is_same_task=task == "same")
    _check_task(task, scheme, spec)
    if progress:
        tqdm.write(split.format_grouping(), sys.stderr)
    _create_checkpoint_directory(output)

    from spinezoo.training.session import run_session
    from spinezoo.zoo import save_model

    outcome = run_session(source, split, scheme, options, output / CHECKPOINT_DIRECTORY)
    report = FinetuneReport(
        output,
        dice_before=compute_mean_dice(outcome.dice_before),
        dice_after=compute_mean_dice(outcome.dice_after),
        improved=outcome.is_trained,
        task=outcome.task,
        steps=steps,
        training=tuple(summary.pair.name for summary in split.training),
        validation=tuple(summary.pair.name for summary in split.validation),
        patients=tuple(tuple(summary.pair.name for summary in group) for group in split.patients),
        class_dice_before=outcome.dice_before,
        class_dice_after=outcome.dice_after,
        numbering=scheme.numbering,
    )
    # Another process may have written a model meanwhile. The checkpoint then remains for a second call.
    check_model_output(output, overwrite)
    save_model(outcome.model, output, **_build_card(outcome.model, report, split, seed))
    shutil.rmtree(output / CHECKPOINT_DIRECTORY, ignore_errors=True)
    return report


def _check_arguments(
    pairs: Sequence[Pair], spec: ModelSpec, scheme: LabelScheme, task: str, validation_share: float
) -> None:
    if not 0 < validation_share < 1:
        raise InputError(
            f"validation_share={validation_share} is not valid. Pass a fraction between 0 and 1."
        )
    channel_count = len(pairs[0].images)
    if channel_count < spec.in_channels or (channel_count > 1 and spec.architecture == "patch_cnn"):
        raise InputError(
            f"Each input has {channel_count} images, but this {spec.architecture} model takes "
            f"{spec.in_channels}. Pass that many aligned scans for each mask."
        )
    _check_task(task, scheme, spec)


def _check_task(task: str, scheme: LabelScheme, spec: ModelSpec) -> None:
    if task == "new" and scheme.numbering:
        raise InputError(
            f'task="new" discards the offset and level heads, which masks in the {scheme.numbering!r} '
            "numbering would train. Omit task, or select mask values with label= or classes=."
        )
    if task == "same" and not scheme.fits_classifiers(spec):
        raise InputError(
            f'task="same" keeps the classes {list(spec.classes[1:])}, but the masks give '
            f"{list(scheme.classes) if scheme.classes else 'one class'}. Omit task."
        )


def _create_checkpoint_directory(output: Path) -> None:
    try:
        (output / CHECKPOINT_DIRECTORY).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WriteError.at(output, error.strerror) from error


def _build_card(model: ZooModel, report: FinetuneReport, split: Split, seed: int) -> dict[str, Any]:
    """Return the fields of the model card, which may be shared and so names no file or patient."""
    card: dict[str, Any] = {"summary": "Trained with spinezoo.finetune."}
    if base := model.attribution:
        card["summary"] = (
            f"Fine-tuned from {base.name}." if report.improved else f"The weights of {base.name}."
        )
    if report.improved:
        card["training_data"] = [{"name": f"{len(report.training)} scans of the model's author"}]
        card["training"] = {"command": f"spinezoo finetune --steps {report.steps}", "seed": seed}
    scores = {"Dice": report.dice_after}
    if len(report.class_dice_after) > 1:
        scores |= {f"Dice, {name}": dice for name, dice in report.class_dice_after.items()}
    card["scores"] = [
        {
            "test_set": "held-out scans",
            "metric": metric,
            "value": value,
            "patients": len(split.validation_indices),
        }
        for metric, value in scores.items()
    ]
    return card
