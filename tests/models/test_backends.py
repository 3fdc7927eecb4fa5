"""Every installed Keras backend gives the masks of the default engine, and can train."""

import importlib.util
import os
import subprocess
import sys

import numpy as np
import pytest

import spinezoo
from spinezoo.evaluation.metrics import compute_dice


def compute_masks():
    mri = spinezoo.make_phantom(spacing=(4, 1, 1), field_of_view=(48, 160, 100)).scan
    ct = spinezoo.make_phantom("CT", spacing=(1.5, 1.5, 1.5), field_of_view=(90, 90, 110), centre="L3").scan
    return [
        spinezoo.segment_ivd(mri).mask,
        spinezoo.segment_spine(ct).mask,
        spinezoo.segment_spine(ct.cropped(np.s_[:, 26:34, :]), "spine-ct-patch").mask,
    ]


@pytest.fixture(scope="module")
def expected_masks():
    return compute_masks()


def assert_masks_agree(actual_masks, expected_masks):
    for actual, expected in zip(actual_masks, expected_masks, strict=True):
        assert expected.any()
        assert compute_dice(actual, expected) >= 0.995


def test_current_backend_agrees_with_default_engine(expected_masks, monkeypatch):
    monkeypatch.setenv("SPINEZOO_ENGINE", "keras")
    assert_masks_agree(compute_masks(), expected_masks)


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_other_backend_agrees_with_default_engine(backend, expected_masks, tmp_path):
    if not importlib.util.find_spec(backend):
        pytest.skip(f"{backend} is not installed")
    path = tmp_path / "masks.npz"
    variables = {**os.environ, "KERAS_BACKEND": backend, "SPINEZOO_ENGINE": "keras"}
    # XLA otherwise spends two seconds on compiling the random initializer of each kernel shape.
    variables["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    subprocess.run([sys.executable, __file__, path], env=variables, check=True)
    with np.load(path) as actual_masks:
        assert_masks_agree(actual_masks.values(), expected_masks)


if __name__ == "__main__":
    np.savez(sys.argv[1], *compute_masks())
    model, images = spinezoo.dsms_fcn("femur"), np.random.default_rng(0).random((1, 3, 9, 8, 1), np.float32)
    targets = dict.fromkeys(model.output, np.zeros((1, 3, 9, 8), np.int32))
    assert np.isfinite(model.train_on_batch(images, targets)).all()
