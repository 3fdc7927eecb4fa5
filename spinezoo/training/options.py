"""The validated training options of `finetune`. It does not import Keras."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Literal

from tqdm import tqdm

from spinezoo.core.errors import InputError

type Task = Literal["same", "new", "scratch"]


@dataclass(frozen=True)
class TrainingOptions:
    """See `finetune` for the meaning of each. Its `repr` has the options that affect the result."""

    task: Literal["auto", "same", "new"]
    steps: int
    batch_size: int | None
    learning_rate: float | None
    freeze_encoder: bool
    check: bool
    seed: int
    progress: bool = field(repr=False)

    def __post_init__(self) -> None:
        if self.task not in ("auto", "same", "new"):
            raise InputError(f'task={self.task!r} is not valid. Pass "auto", "same" or "new".')
        batch_size = 1 if self.batch_size is None else self.batch_size
        for name, value, minimum in (
            ("steps", self.steps, 0),
            ("seed", self.seed, 0),
            ("batch_size", batch_size, 1),
        ):
            if not isinstance(value, Integral) or value < minimum:
                raise InputError(f"{name}={value!r} is not valid. Pass an integer of {minimum} or more.")
        if self.learning_rate is not None and not 0 < self.learning_rate < math.inf:
            raise InputError(f"learning_rate={self.learning_rate} is not valid. Pass a number above 0.")

    def track_progress[T](self, items: Sequence[T], description: str) -> Iterable[T]:
        """Return `items`, wrapped in a progress bar if `progress` is set."""
        return tqdm(items, description) if self.progress else items
