"""Building a Keras model from a spec and, optionally, a weights file."""

from pathlib import Path

from spinezoo.core.errors import WeightsError
from spinezoo.models.base import ZooModel
from spinezoo.models.dsms import DsmsFcn
from spinezoo.models.grader import DiscGrader
from spinezoo.models.patch_cnn import PatchCnn
from spinezoo.models.spec import ModelSpec

_BUILDERS = {"dsms_fcn": DsmsFcn, "patch_cnn": PatchCnn, "disc_grader": DiscGrader}


def build_model(
    spec: ModelSpec, weights_file: Path | None = None, seed: int | None = None, dtype: str | None = None
) -> ZooModel:
    """Return an uncompiled model. The layers are built in code; `weights_file` supplies only their values."""
    model = _BUILDERS[spec.architecture](spec, seed=seed, dtype=dtype)
    if weights_file:
        try:
            model.load_weights(weights_file)
        except (OSError, ValueError, KeyError) as error:
            raise WeightsError(
                f"{weights_file} does not hold the weights of the network that its metadata describes. "
                "Save the model again with spinezoo.save_model."
            ) from error
    return model
