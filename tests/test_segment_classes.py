"""Models with several classes or input channels, with a stand-in for the network."""

from dataclasses import dataclass

import numpy as np
import pytest

import spinezoo
from spinezoo.models.spec import ModelSpec

CLASSES = ("background", "first", "second")
SPEC = ModelSpec(
    classes=CLASSES, foreground=CLASSES[1:], in_channels=2, preprocessing=spinezoo.Preprocessing((2, 2, 2))
)


@dataclass
class ThresholdModel:
    """Both a model and its engine. Class n is wherever channel n is bright."""

    spec: ModelSpec = SPEC
    max_tile_voxels: int = 10**6
    batches_tiles: bool = False

    def get_weights(self):
        return []

    def run_batch(self, batch):
        is_bright = batch > 0.5
        return {"full": np.concatenate([~is_bright.any(-1, keepdims=True), is_bright], -1, dtype=np.float32)}


def make_scan(box):
    voxels = np.random.default_rng(0).uniform(1, 10, (24, 24, 24))
    voxels[box] = 1000
    return spinezoo.Volume(voxels, np.diag([2.0, 2, 2, 1]))


@pytest.fixture(autouse=True)
def use_model_as_engine(monkeypatch):
    monkeypatch.setattr("spinezoo.inference.localization.load_engine", lambda source: source.origin)


def test_channels_are_aligned_and_classes_kept():
    expected = np.zeros((24, 24, 24), np.uint8)
    expected[2:12, 2:20, 2:20], expected[16:20, 4:8, 10:14] = 1, 2
    first, second = make_scan(expected == 1), make_scan(expected == 2)
    second = second.with_voxels(second.voxels / 50).reoriented("PIL")
    result = spinezoo.segment((first, second), ThresholdModel(), probability=True)
    assert result.class_names == CLASSES
    np.testing.assert_array_equal(result.class_labels, expected)
    np.testing.assert_allclose(result.class_probabilities, np.eye(3)[expected], atol=1e-5)


def test_wrong_channel_count():
    with pytest.raises(spinezoo.InputError, match="in_channels=2"):
        spinezoo.segment(make_scan(np.s_[2:12]), ThresholdModel())
