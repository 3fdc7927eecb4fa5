"""A network's outputs, accessed by class name."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from spinezoo.core.levels import LEVEL_COUNT
from spinezoo.imaging.volume import Array, Volume
from spinezoo.models.spec import ModelSpec


@dataclass(frozen=True, eq=False)
class Probabilities:
    """The outputs on the model grid, with axes (left-right, head-foot, front-back, channel).

    Attributes:
        values: The probability of each class of `spec.classes`.
        affine: Maps an index of `values` to RAS millimetres.
        offsets_mm: With heads, the vector from each voxel to the centroid of its instance.
        levels: With heads, the probability of C1 to L5, coarser than `values` by `LEVEL_STRIDE`.
    """

    values: Array = field(repr=False)
    affine: Array
    spec: ModelSpec
    offsets_mm: Array | None = field(default=None, repr=False)
    levels: Array | None = field(default=None, repr=False)

    @classmethod
    def from_background(cls, spec: ModelSpec, affine: Array) -> Probabilities:
        """Return outputs of one voxel that belongs to no foreground class."""
        values, offsets_mm, levels = (
            np.zeros((1, 1, 1, n), np.float32) for n in (len(spec.classes), 3, LEVEL_COUNT)
        )
        values[..., 0] = spec.classes[0] not in spec.foreground
        return cls(values, affine, spec, offsets_mm, levels)

    @cached_property
    def foreground(self) -> Volume:
        """The summed probability of `spec.foreground`."""
        return self.sum_classes(self.spec.foreground)

    def get_class(self, name: str) -> Array | None:
        """Return the probability of class `name`, or None if the model has no such class."""
        return self.values[..., self.spec.classes.index(name)] if name in self.spec.classes else None

    def sum_classes(self, names: Iterable[str]) -> Volume:
        """Return the summed probability of the classes `names`. An absent class contributes 0."""
        total = np.zeros(self.values.shape[:3], np.float32)
        for name in names:
            if (probability := self.get_class(name)) is not None:
                total += probability
        return Volume(total, self.affine)
