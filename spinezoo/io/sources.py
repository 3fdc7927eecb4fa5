"""The types that functions accept as a scan or as a label map."""

from typing import BinaryIO, Protocol, runtime_checkable

from nibabel.spatialimages import SpatialImage
from numpy.typing import ArrayLike

from spinezoo.core.files import PathLike
from spinezoo.imaging.volume import Volume


class SimpleItkImage(Protocol):
    """A `SimpleITK.Image`, described structurally so that annotations do not import SimpleITK."""

    def GetDirection(self) -> tuple[float, ...]: ...


class TensorImage(Protocol):
    """A TorchIO image or a MONAI `MetaTensor`: channels-first `data` and an index-to-world `affine`."""

    @property
    def data(self) -> object: ...

    @property
    def affine(self) -> object: ...


@runtime_checkable
class LabelledResult(Protocol):
    """A `Segmentation` or an `Anatomy`."""

    @property
    def label_volume(self) -> Volume: ...


type ScanSource = PathLike | BinaryIO | Volume | SpatialImage | SimpleItkImage | TensorImage | ArrayLike
type MaskSource = ScanSource | LabelledResult
