"""The split of a user's pairs into training and validation patients. It does not import Keras."""

from collections.abc import Sequence
from dataclasses import dataclass

from spinezoo.training.inspection import PairSummary
from spinezoo.training.patients import enumerate_keys, group_by_patient, select_validation_patients


@dataclass(frozen=True)
class Split:
    """Pairs grouped by patient, and the indices of the patients that are held out."""

    patients: Sequence[Sequence[PairSummary]]
    validation_indices: frozenset[int]

    @property
    def training(self) -> list[PairSummary]:
        return self._select_pairs(is_validation=False)

    @property
    def validation(self) -> list[PairSummary]:
        return self._select_pairs(is_validation=True)

    def format_grouping(self) -> str:
        """Return a line for each patient. Patients are numbered, so that no ID from a header is shown."""
        return "\n".join(
            f"Patient {index + 1} ({'validation' if index in self.validation_indices else 'training'}): "
            + ", ".join(summary.pair.short_name for summary in summaries)
            for index, summaries in enumerate(self.patients)
        )

    def _select_pairs(self, is_validation: bool) -> list[PairSummary]:
        return [
            summary
            for index, summaries in enumerate(self.patients)
            if (index in self.validation_indices) == is_validation
            for summary in summaries
        ]


def split_by_patient(summaries: Sequence[PairSummary], validation_share: float, seed: int) -> Split:
    """Hold out whole patients. Those that the user named take precedence over paths and DICOM IDs."""
    names = [summary.pair.patient for summary in summaries]
    indices = (
        enumerate_keys(names)
        if all(names)
        else group_by_patient([s.path for s in summaries], [s.dicom_key for s in summaries])
    )
    patients: list[list[PairSummary]] = [[] for _ in set(indices)]
    for index, summary in zip(indices, summaries, strict=True):
        patients[index].append(summary)
    return Split(patients, frozenset(select_validation_patients(len(patients), validation_share, seed)))
