from dataclasses import dataclass, field

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spinezoo.inference.sliding_window import Tiling, predict_in_tiles, predict_volume
from spinezoo.models.spec import ModelSpec

shapes = st.tuples(*[st.integers(1, 20)] * 3)
tiles = st.tuples(*[st.integers(3, 12)] * 3)


@dataclass
class IdentityEngine:
    memory_voxels: int
    max_tile_voxels: int = 2_000_000
    batches_tiles: bool = False
    spec: ModelSpec = field(default_factory=ModelSpec)
    batch_voxels: list = field(default_factory=list)
    is_released: bool = False

    def release_memory(self):
        self.is_released = True

    def run_batch(self, batch):
        self.batch_voxels.append(batch.size)
        if batch.size > self.memory_voxels:
            raise MemoryError
        return {"full": batch}


def make_noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


@given(shapes, tiles, st.floats(0, 0.7), st.integers(1, 4), st.integers(1, 2))
def test_tiled_identity(shape, tile, overlap, batch_size, channel_count):
    image = make_noise(*shape, channel_count)

    def predict_identity(batch):
        assert batch.shape[1:] == (*tile, channel_count) and len(batch) <= batch_size
        return {"full": batch}

    outputs = predict_in_tiles(predict_identity, image, Tiling.from_shape(tile, overlap), batch_size)
    np.testing.assert_allclose(outputs["full"], image, atol=1e-5)


@given(shapes, tiles, st.floats(0, 0.7))
def test_quarter_resolution_output_is_aligned(shape, tile, overlap):
    coordinates = np.stack(np.indices(shape, np.float32), -1)
    tiling = Tiling.from_shape(tile, overlap)
    level = predict_in_tiles(lambda batch: {"level": batch[:, ::4, ::4, ::4]}, coordinates, tiling)["level"]
    assert np.abs(level - coordinates[::4, ::4, ::4]).max() < 3.001


@given(st.tuples(*[st.integers(1, 130)] * 3), st.integers(200_000, 1_000_000))
def test_default_tiling_respects_budget(shape, max_voxels):
    image = make_noise(*shape)
    outputs = predict_volume(IdentityEngine(max_voxels, max_voxels), image)
    assert np.abs(outputs["full"][..., 0] - image).max() < 1e-5


def test_image_within_budget_is_one_tile():
    assert Tiling.from_budget((33, 224, 221), 3_000_000, 8).tile == (40, 224, 224)


def test_explicit_tiling_averages_overlaps():
    values = iter([0.0, 1.0])
    outputs = predict_in_tiles(
        lambda batch: {"full": np.full_like(batch, next(values))},
        np.zeros((1, 1, 6), np.float32),
        Tiling.from_shape((1, 1, 4), 0.5),
    )
    assert outputs["full"].ravel().tolist() == [0, 0, 0.5, 0.5, 1, 1]


def test_out_of_memory_retry_does_not_persist():
    engine, image = IdentityEngine(memory_voxels=700_000), make_noise(64, 152, 152)
    assert np.abs(predict_volume(engine, image)["full"][..., 0] - image).max() < 1e-5
    engine.memory_voxels, engine.batch_voxels = image.size, []
    predict_volume(engine, image)
    assert engine.batch_voxels == [image.size]


def test_low_memory_halves_tiles_and_releases_buffers():
    engine = IdentityEngine(memory_voxels=10**7)
    predict_volume(engine, make_noise(64, 152, 152), low_memory=True)
    assert max(engine.batch_voxels) <= engine.max_tile_voxels / 2 and engine.is_released


def test_explicit_tile_out_of_memory():
    engine = IdentityEngine(memory_voxels=10)
    with pytest.raises(MemoryError, match=r"tile=\(8, 8, 8\)"):
        predict_volume(engine, make_noise(8, 8, 8), Tiling.from_shape((8, 8, 8), 0))
    assert len(engine.batch_voxels) == 1
