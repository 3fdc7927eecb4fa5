import numpy as np
import pytest

from spinezoo.inference.grader_engine import load_grader
from spinezoo.models.building import build_model
from spinezoo.weights.resolve import resolve_stored_model


def test_numpy_engine_matches_keras_model():
    stored, engine = resolve_stored_model("released:disc-grader"), load_grader("released:disc-grader")
    mean, variance = engine.weights["standardization"]
    features = np.random.default_rng(0).normal(mean, np.sqrt(variance), (8, len(mean))).astype(np.float32)
    expected = build_model(stored.metadata.spec, stored.path).predict_on_batch(features)
    assert len(set(expected.argmax(1))) > 1
    assert engine(features) == pytest.approx(expected, abs=1e-4)
