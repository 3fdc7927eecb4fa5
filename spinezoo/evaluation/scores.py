"""The result of `evaluate`: rows of metrics, their summary, and both as tables."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
from tabulate import tabulate

from spinezoo.core.files import PathLike
from spinezoo.evaluation.metrics import METRIC_NAMES, Metrics
from spinezoo.io.tables import write_csv

_HEADLINE_METRICS = ("dice", "assd", "hd95")


@dataclass(frozen=True)
class Score:
    """One row of an evaluation: a whole mask, a class, or one disc or vertebra.

    Attributes:
        case: The reference's file name, or "" if it has none.
        metrics: None if the status is "false" or "absent".
        status: "found", "missed" or "false" for an instance; "absent" if the selected labels are in
            neither mask; otherwise None.
        reference_label: The value of an instance in the reference.
        predicted_label: The value of an instance in the prediction.
        class_name: The class, if classes are scored.
    """

    case: str
    metrics: Metrics | None
    status: Literal["found", "missed", "false", "absent"] | None = None
    reference_label: int | None = None
    predicted_label: int | None = None
    class_name: str | None = None


@dataclass(frozen=True, repr=False)
class Evaluation(Metrics):
    """The mean of each metric over `rows`, which for one pair of masks is its value.

    The distance to an empty mask is infinite, and so is a mean that includes it. Instance distances
    are averaged over the instances that were found, and are infinite if a case has none.

    Attributes:
        rows: A score for each pair of masks, class or instance.
        std: The sample standard deviation of each metric; 0 for a single value.
        finite_mean: The mean of each metric over its finite values alone.
        count: The number of finite values of each metric.
        per_instance: Whether the rows are instances.
    """

    rows: tuple[Score, ...]
    std: Metrics
    finite_mean: Metrics
    count: dict[str, int] = field(hash=False)
    per_instance: bool

    @classmethod
    def from_rows(cls, rows: Sequence[Score], *, per_instance: bool) -> Evaluation:
        """Return the summary of `rows`."""
        detected = {(row.case, row.class_name) for row in rows if row.status == "found"}
        mean, std, finite_mean, count = {}, {}, {}, {}
        for name in METRIC_NAMES:
            values = [(getattr(row.metrics, name), row) for row in rows if row.metrics]
            finite = [value for value, _ in values if math.isfinite(value)]
            is_infinite = any(
                math.isinf(v) and (row.case, row.class_name) not in detected for v, row in values
            )
            finite_mean[name] = float(np.mean(finite or math.nan))
            mean[name] = math.inf if is_infinite else finite_mean[name]
            std[name] = float(np.std(finite, ddof=1)) if len(finite) > 1 else 0.0
            if is_infinite and len(values) > 1:
                std[name] = math.inf
            count[name] = len(finite)
        return cls(
            **mean,
            rows=tuple(rows),
            std=Metrics(**std),
            finite_mean=Metrics(**finite_mean),
            count=count,
            per_instance=per_instance,
        )

    @cached_property
    def classes(self) -> dict[str, Evaluation]:
        """The evaluation of each class, by name; empty unless classes are scored."""
        names = dict.fromkeys(row.class_name for row in self.rows if row.class_name)
        return {
            name: self.from_rows(
                [row for row in self.rows if row.class_name == name], per_instance=self.per_instance
            )
            for name in names
        }

    @property
    def found(self) -> int:
        """The number of reference instances that a predicted instance matches."""
        return self._count_rows("found")

    @property
    def missed(self) -> int:
        """The number of reference instances without a match."""
        return self._count_rows("missed")

    @property
    def false(self) -> int:
        """The number of predicted instances without a match."""
        return self._count_rows("false")

    @property
    def detection_rate(self) -> float | None:
        """The fraction of reference instances found; None if there are none, or for whole masks."""
        return self.found / (self.found + self.missed) if self.found + self.missed else None

    def to_csv(self, path: PathLike) -> None:
        """Write every row, a `mean` row for each class, and then rows named `mean`, `std` and `count`."""
        key_columns = self._list_key_columns()
        rows = [
            {name: getattr(row, name) for name in key_columns} | (asdict(row.metrics) if row.metrics else {})
            for row in self.rows
        ]
        rows += [{"case": "mean", "class_name": name, **e._get_means()} for name, e in self.classes.items()]
        counts = self.count | ({"detection_rate": self.found + self.missed} if self.per_instance else {})
        rows += [
            {"case": "mean", **self._get_means()},
            {"case": "std", **asdict(self.std)},
            {"case": "count", **counts},
        ]
        write_csv(path, [*key_columns, *self._get_means()], rows)

    def __repr__(self) -> str:
        headline = ", ".join(f"{name}={getattr(self, name):.4f}" for name in _HEADLINE_METRICS)
        instances = f", found={self.found}, missed={self.missed}" if self.per_instance else ""
        return f"Evaluation({headline}{instances}, rows={len(self.rows)})"

    def __str__(self) -> str:
        if len(self.rows) == 1 and not (self.per_instance or self.classes):
            return _format_table([], [[name, getattr(self, name)] for name in METRIC_NAMES])
        key_columns = self._list_key_columns()
        rows = [
            [*(getattr(row, name) or None for name in key_columns), *_get_headline(row.metrics)]
            for row in self.rows
        ]
        sections = [_format_table([*key_columns, *_HEADLINE_METRICS], rows)]
        if 0 < len(self.classes) < len(self.rows):
            class_rows = [[name, *_get_headline(scores)] for name, scores in self.classes.items()]
            sections.append(_format_table(["class_name", *_HEADLINE_METRICS], class_rows))
        summary = [
            [name, getattr(self, name), getattr(self.std, name), self.count[name]] for name in METRIC_NAMES
        ]
        sections.append(_format_table(["metric", "mean", "std", "count"], summary))
        if math.isinf(self.assd):
            sections.append(
                "The mean distances are infinite, because a mask is empty or a case has no match. "
                f"The {self.count['assd']} finite rows have a mean assd of {self.finite_mean.assd:.4f}."
            )
        elif self.missed:
            sections.append("Distances are means over the instances found; missed ones are not averaged.")
        if self.per_instance:
            rate = "" if self.detection_rate is None else f" (detection rate {self.detection_rate:.1%})"
            sections.append(f"Found {self.found} of {self.found + self.missed}{rate}; {self.false} false.")
        return "\n\n".join(sections)

    def _count_rows(self, status: str) -> int:
        return sum(row.status == status for row in self.rows)

    def _get_means(self) -> dict[str, float | None]:
        means = {name: getattr(self, name) for name in METRIC_NAMES}
        return means | ({"detection_rate": self.detection_rate} if self.per_instance else {})

    def _list_key_columns(self) -> list[str]:
        return [
            "case",
            *(["class_name"] if self.classes else []),
            *(["status"] if self.per_instance or self._count_rows("absent") else []),
            *(["reference_label", "predicted_label"] if self.per_instance else []),
        ]


def _get_headline(metrics: Metrics | None) -> list[float | None]:
    return [getattr(metrics, name, None) for name in _HEADLINE_METRICS]


def _format_table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    # The first column holds names, which may look like numbers.
    return tabulate(
        rows, headers, "plain", floatfmt=".4f", missingval="-", disable_numparse=[0] if rows else True
    )
