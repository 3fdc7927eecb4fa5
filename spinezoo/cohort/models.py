"""The models of a cohort, in a form that any worker can resolve."""

import os
from dataclasses import dataclass
from pathlib import Path

from spinezoo.cohort.kinds import CohortKind
from spinezoo.cohort.schema import Settings
from spinezoo.core.errors import WeightsError
from spinezoo.core.files import PathLike
from spinezoo.core.tasks import Modality
from spinezoo.weights.resolve import RELEASED_PREFIX
from spinezoo.weights.source import resolve_model_source


@dataclass(frozen=True)
class CohortModel:
    """A model, and the settings that the tables record for it.

    Attributes:
        weights: A `weights=` argument that does not depend on the working directory.
    """

    name: str
    weights: str | Path
    settings: Settings

    def verify_settings(self) -> None:
        """Raise `WeightsError` unless this process has the version and weights of `settings`."""
        expected = self.settings
        found = Settings.from_model(resolve_model_source(self.weights), expected.check)
        if found != expected:
            raise WeightsError(
                f"The run began with spinezoo {expected.version} and weights {expected.weights_sha256[:12]}, "
                f"but this process has spinezoo {found.version} and weights {found.weights_sha256[:12]}, or "
                "other model settings. Give every worker the same version and model, and run again."
            )


def resolve_models(
    kind: CohortKind, weights: PathLike | None, check: bool, progress: bool
) -> dict[Modality, CohortModel]:
    """Return the model of each modality. Given `weights`, an anatomy cohort has only that model's."""
    if not isinstance(weights, str | os.PathLike | None):
        raise WeightsError(
            f"weights is a {type(weights).__name__}, where a released name, a model directory or "
            "hf://owner/repo@revision was expected. Store a Keras model with spinezoo.save_model."
        )
    models = {}
    for modality, default_weights in kind.default_weights.items():
        address = RELEASED_PREFIX + default_weights if weights is None else weights
        source = resolve_model_source(address, progress)
        spec = source.spec
        if not (spec.heads if kind.is_anatomy else spec.structure in kind.tables):
            found = "has no offset and level heads" if kind.is_anatomy else f"segments {spec.structure!r}"
            raise WeightsError(
                f"The {kind.name} cohort measures {' and '.join(map(repr, kind.tables))}, but the model "
                f"{source.name!r} {found}. Use {default_weights!r} or a model fine-tuned from it."
            )
        if not kind.is_anatomy or spec.modality in (None, modality):
            path = Path(address).expanduser()
            portable = path.resolve() if path.exists() else str(address)
            models[modality] = CohortModel(source.name, portable, Settings.from_model(source, check))
    return models
