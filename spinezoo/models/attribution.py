"""The licence and credits that a Keras model inherits from stored weights. It does not import Keras."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Attribution:
    """The part of a model card that every derived model must repeat.

    Attributes:
        name: The stored model from which the weights derive.
        licence: Its licence.
        training_data: Its data sets, each with the fields of `weights.metadata.TrainingData`.
    """

    name: str
    licence: str
    training_data: tuple[Mapping[str, str], ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Attribution:
        return cls(fields["name"], fields["licence"], tuple(fields["training_data"]))
