import numpy as np
import pytest

import spinezoo
from spinezoo.models.losses import compile_with_adam, compile_with_muon
from spinezoo.training.loop import Schedule, train_model


def build_tiny_model(compile_model=compile_with_adam):
    model = spinezoo.dsms_fcn(widths=(2, 2), deep_supervision=False, seed=0)
    compile_model(model, 1e-2)
    return model


def draw_batch(step):
    images = np.random.default_rng(step).normal(size=(1, 4, 8, 8, 1)).astype("float32")
    return images, {"classes": (images[..., 0] > 0).astype("int32")}


def test_resumed_run_equals_uninterrupted_run(tmp_path, monkeypatch):
    monkeypatch.setattr("spinezoo.training.loop._CHECKPOINT_SECONDS", 0)
    uninterrupted, resumed, steps = build_tiny_model(), build_tiny_model(), []

    def interrupt_third_step(step):
        steps.append(step)
        if step == 3:
            raise KeyboardInterrupt

    schedule = Schedule(steps=6, fix_statistics_from=1)
    train_model(uninterrupted, draw_batch, schedule, tmp_path / "uninterrupted.npz")
    with pytest.raises(KeyboardInterrupt):
        train_model(resumed, draw_batch, schedule, tmp_path / "run.npz", on_step_end=interrupt_third_step)
    resumed.set_weights([np.ones_like(weight) for weight in resumed.get_weights()])
    train_model(resumed, draw_batch, schedule, tmp_path / "run.npz", on_step_end=interrupt_third_step)
    assert steps == [1, 2, 3, 4, 5, 6]
    for actual, expected in zip(resumed.get_weights(), uninterrupted.get_weights(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_truncated_checkpoint_restarts_run(tmp_path):
    model, checkpoint, steps = build_tiny_model(), tmp_path / "run.npz", []
    train_model(model, draw_batch, Schedule(steps=2, fix_statistics_from=1), checkpoint)
    checkpoint.write_bytes(checkpoint.read_bytes()[:1000])
    train_model(
        model, draw_batch, Schedule(steps=3, fix_statistics_from=1), checkpoint, on_step_end=steps.append
    )
    assert steps == [1, 2, 3]


def test_nan_loss_stops_training_without_checkpoint(tmp_path):
    def draw_nan_batch(step):
        images, targets = draw_batch(step)
        return images * np.nan, targets

    with pytest.raises(spinezoo.SpinezooError, match=r"(?i)nan"):
        train_model(build_tiny_model(), draw_nan_batch, Schedule(steps=3), tmp_path / "run.npz")
    assert not list(tmp_path.iterdir())


def test_muon_learns_threshold(tmp_path):
    model = build_tiny_model(compile_with_muon)
    schedule = Schedule(steps=150, learning_rates=(5e-2, 0), fix_statistics_from=1)
    train_model(model, draw_batch, schedule, tmp_path / "run.npz")
    images, targets = draw_batch(1000)
    assert np.mean(model.predict_on_batch(images)["full"].argmax(-1) == targets["classes"]) > 0.9
