"""The training loop: learning-rate schedule, prefetching, checkpoints and resuming."""

import math
import time
import zipfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from spinezoo.core.errors import SpinezooError
from spinezoo.core.files import write_atomically
from spinezoo.models.base import ZooModel
from spinezoo.training.rendering import Tensor, Tensors

_CHECKPOINT_SECONDS = 30
_WARM_UP_STEPS = 60


@dataclass(frozen=True)
class Schedule:
    """A run that ends after `steps` or `minutes`, whichever comes first.

    Attributes:
        learning_rates: The learning rate falls linearly from the first to the second. None leaves
            it to the optimizer.
        fix_statistics_from: The fraction of the run after which the batch statistics stay fixed, so
            that the network finishes its training as it will be used.
    """

    steps: float = math.inf
    minutes: float = math.inf
    learning_rates: tuple[float, float] | None = (2e-3, 0.0)
    fix_statistics_from: float = 0.5

    def compute_progress(self, step: int, seconds: float) -> float:
        """Return the fraction of the run that is complete, from 0 to 1."""
        if not (self.steps and self.minutes):
            return 1.0
        return min(max(step / self.steps, seconds / 60 / self.minutes), 1.0)


@dataclass(frozen=True)
class Run:
    """The length of a run, including the part before it was resumed."""

    steps: int
    seconds: float


def map_targets_to_outputs(model: ZooModel, targets: Tensors) -> Any:
    """Return a sampler's `targets` in the structure of `model.output`. Each classifier gets `classes`."""
    if isinstance(model.output, dict):
        return {name: targets.get(name, targets["classes"]) for name in model.output}
    return targets["classes"]


def train_model(
    model: ZooModel,
    draw_batch: Callable[[int], tuple[Tensor, Tensors]],
    schedule: Schedule,
    checkpoint: Path,
    progress: bool = False,
    on_step_end: Callable[[int], None] | None = None,
) -> Run:
    """Train a compiled model on `draw_batch(step)`, resuming from `checkpoint` if it exists.

    The next batch is drawn in another thread during each step. `on_step_end` gets the number of steps done.
    """
    if not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    step, seconds = _restore_checkpoint(model, checkpoint) if checkpoint.exists() else (0, 0.0)
    start_time, checkpoint_seconds = time.monotonic() - seconds, seconds
    has_fixed_statistics, mean_loss = None, None
    with (
        ThreadPoolExecutor(1) as prefetcher,
        tqdm(
            desc="Training",
            initial=schedule.compute_progress(step, seconds),
            total=1,
            bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}",
            mininterval=2,
            disable=not progress,
        ) as bar,
    ):
        next_batch = prefetcher.submit(draw_batch, step)
        while (fraction := schedule.compute_progress(step, seconds)) < 1:
            if has_fixed_statistics != (fraction >= schedule.fix_statistics_from):
                has_fixed_statistics = fraction >= schedule.fix_statistics_from
                model.fix_statistics(has_fixed_statistics)
            if schedule.learning_rates:
                warm_up = min((step + 1) / min(_WARM_UP_STEPS, schedule.steps / 10), 1)
                model.optimizer.learning_rate = warm_up * float(
                    np.interp(fraction, (0, 1), schedule.learning_rates)
                )
            images, targets = next_batch.result()
            next_batch = prefetcher.submit(draw_batch, step + 1)
            loss = model.train_on_batch(images, map_targets_to_outputs(model, targets), return_dict=True)[
                "loss"
            ]
            if not math.isfinite(loss):
                raise SpinezooError(
                    f"The loss became {loss} at step {step + 1}, so training stopped and nothing "
                    "after the last checkpoint was kept. Lower the learning rate."
                )
            step, seconds = step + 1, time.monotonic() - start_time
            mean_loss = loss if mean_loss is None else 0.98 * mean_loss + 0.02 * loss
            bar.set_postfix_str(f"step {step}, loss {mean_loss:.3f}", refresh=False)
            bar.update(schedule.compute_progress(step, seconds) - bar.n)
            if seconds - checkpoint_seconds > _CHECKPOINT_SECONDS:
                _save_checkpoint(model, checkpoint, step, seconds)
                checkpoint_seconds = seconds
            if on_step_end:
                on_step_end(step)
    _save_checkpoint(model, checkpoint, step, seconds)
    return Run(step, seconds)


def _restore_checkpoint(model: ZooModel, checkpoint: Path) -> tuple[int, float]:
    """Load the model and its optimizer, and return the step and seconds. A damaged file restarts the run."""
    variables = _get_variables(model)
    try:
        with checkpoint.open("rb") as file, np.load(file) as stored:
            values = [stored[f"arr_{index}"] for index in range(len(variables))]
            position = int(stored["step"]), float(stored["seconds"])
    except zipfile.BadZipFile, EOFError, KeyError, ValueError:
        return 0, 0.0
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
    return position


def _get_variables(model: ZooModel) -> list[Any]:
    return [*model.weights, *model.optimizer.variables]


def _save_checkpoint(model: ZooModel, checkpoint: Path, step: int, seconds: float) -> None:
    arrays = [variable.numpy() for variable in _get_variables(model)]
    if not all(np.isfinite(array).all() for array in arrays):
        raise SpinezooError(f"The weights became NaN at step {step}. Lower the learning rate.")
    with write_atomically(checkpoint) as temporary:
        np.savez(temporary, *arrays, step=step, seconds=seconds)
