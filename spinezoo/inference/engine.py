"""The protocol that every inference engine implements."""

from typing import Protocol

from spinezoo.imaging.volume import Array
from spinezoo.models.spec import ModelSpec

# By output name: "full" (class probabilities) and, for a model with heads, "offset_mm" and "level".
type Outputs = dict[str, Array]


class InferenceEngine(Protocol):
    """Runs one network on NumPy batches. Implementations are thread-safe and do no preprocessing."""

    @property
    def spec(self) -> ModelSpec:
        """The description of the network."""

    @property
    def max_tile_voxels(self) -> int:
        """The number of input voxels that one call of `run_batch` is expected to fit in memory."""

    @property
    def batches_tiles(self) -> bool:
        """Whether small tiles run faster in one batch than one at a time, as on a GPU."""

    def run_batch(self, batch: Array) -> Outputs:
        """Return the float32 outputs for a float32 `batch`. Both are channels-last.

        The caller may keep the returned arrays, so they must not be reused by a later call.

        Raises:
            MemoryError: The batch does not fit on the device. Engines translate their backend's
                out-of-memory errors, so that the caller can retry with smaller tiles.
        """

    def release_memory(self) -> None:
        """Free the buffers that are kept between calls. The next call of `run_batch` is slower."""
