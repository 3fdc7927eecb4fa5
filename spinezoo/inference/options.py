"""The options that control how a network is applied to a scan."""

from dataclasses import dataclass

import numpy as np

from spinezoo.core.errors import InputError
from spinezoo.inference.sliding_window import Tiling
from spinezoo.models.spec import ModelSpec

_STRIDES = (1, 2, 4, 8, 16)


@dataclass(frozen=True)
class InferenceOptions:
    """The arguments of `segment` with the same names."""

    tile: tuple[int, int, int] | None = None
    overlap: float | None = None
    stride: int | None = None
    progress: bool = False

    def validate(self, spec: ModelSpec) -> None:
        """Raise `InputError` if an option is invalid or does not apply to the model of `spec`."""
        for name in ("tile", "overlap") if spec.architecture == "patch_cnn" else ("stride",):
            if (value := getattr(self, name)) is not None:
                raise InputError(f"{name}={value} does not apply to a {spec.architecture} model. Omit it.")
        if self.tile is not None and not (
            np.shape(self.tile) == (3,) and np.asarray(self.tile).dtype.kind in "iu" and min(self.tile) > 0
        ):
            raise InputError(
                f"tile={self.tile} is invalid. Expected three positive integers, such as (16, 256, 128)."
            )
        if self.overlap is not None and self.tile is None:
            raise InputError(
                f"overlap={self.overlap} requires tile, but tile=None. Pass tile, for example (16, 256, 128)."
            )
        if self.overlap is not None and not 0 <= self.overlap < 1:
            raise InputError(f"overlap={self.overlap} is invalid. Expected a fraction from 0 to below 1.")
        if self.stride not in (None, *_STRIDES):
            raise InputError(f"stride={self.stride} is invalid. Expected one of {_STRIDES}.")

    def get_tiling(self, spec: ModelSpec) -> Tiling | None:
        """Return the fixed tiling that the options or `spec` require, or None for the fewest tiles."""
        tile = self.tile or (spec.patch_shape if spec.preprocessing.standardize_patches else None)
        return (
            None if tile is None else Tiling.from_shape(tile, 0.5 if self.overlap is None else self.overlap)
        )
