"""The description from which a model is rebuilt and run. It does not import Keras."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from pydantic import TypeAdapter

from spinezoo.core.structures import StructureName
from spinezoo.core.tasks import Modality
from spinezoo.imaging.preprocessing import Preprocessing

DEFAULT_WIDTHS = (8, 24, 48, 96)
PATCH_SIZE = 32
# The classes whose voxels point at the centroid of their instance and predict its level.
INSTANCE_CLASSES = ("vertebra", "disc")
# The level head's output is coarser than the input by this factor.
LEVEL_STRIDE = 4


@dataclass(frozen=True)
class ModelSpec:
    """A model's architecture, classes and preprocessing, as plain data.

    Attributes:
        architecture: Which builder makes the network.
        classes: The name of each output channel.
        foreground: The classes that together make the mask.
        structure: What the mask is, which selects the post-processing and the measurements.
        modality: The modality that the weights expect, or None for any.
        locator: The released model that finds the bounding box to segment. If that model has a
            locator itself, the latter is used.
        patch_shape: The default shape of training patches.
        widths, skips, deep_supervision: Options of the DSMS-FCN.
        full_resolution_residuals: The number of residual units in the encoder's first scale.
        heads: Whether the network has the offset and level heads.
        in_channels: The number of aligned images in the input.
    """

    architecture: Literal["dsms_fcn", "patch_cnn", "disc_grader"] = "dsms_fcn"
    classes: tuple[str, ...] = ("background", "foreground")
    foreground: tuple[str, ...] = ("foreground",)
    structure: StructureName = "other"
    modality: Modality | None = None
    preprocessing: Preprocessing = Preprocessing()
    locator: Literal["spine-ct", "spine-ct-locator", "ivd-mri-locator"] | None = None
    patch_shape: tuple[int, int, int] = (16, 96, 64)
    widths: tuple[int, ...] = DEFAULT_WIDTHS
    skips: bool = True
    deep_supervision: bool = True
    full_resolution_residuals: Literal[0, 1] = 1
    heads: bool = False
    in_channels: int = 1

    @property
    def foreground_indices(self) -> list[int]:
        return [self.classes.index(name) for name in self.foreground]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> ModelSpec:
        """Return the validated spec that `to_dict` described."""
        return TypeAdapter(cls).validate_python(fields, extra="forbid")
