import keras
import numpy as np
import pytest
from keras import ops

import spinezoo
from spinezoo.inference.keras_engine import KerasEngine
from spinezoo.models.layers import VolumeConv
from spinezoo.models.losses import SegmentationLoss
from spinezoo.models.partial_labels import UNKNOWN
from spinezoo.models.transfer import copy_main_network
from training_data import ANATOMY_SPEC, make_pretrained_model

TINY = (2, 3, 4)
SEGMENTATION_MODELS = [entry for entry in spinezoo.list_weights() if entry.spec.architecture != "disc_grader"]


def make_noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


def test_output_scales_for_odd_input_size():
    outputs = spinezoo.dsms_fcn(num_classes=3, widths=TINY)(make_noise(1, 1, 13, 18, 1))
    shapes = {name: tuple(output.shape[1:]) for name, output in outputs.items()}
    assert shapes == {"full": (1, 13, 18, 3), "half": (1, 7, 9, 3), "quarter": (1, 4, 5, 3)}
    np.testing.assert_allclose(ops.convert_to_numpy(outputs["half"]).sum(-1), 1, atol=1e-5)


def test_defaults_match_paper():
    model = spinezoo.dsms_fcn(widths=TINY)
    assert model.get_compile_config()["loss_weights"] == {"full": 1.0, "half": 0.67, "quarter": 0.33}
    assert isinstance(model.optimizer, keras.optimizers.SGD)
    assert (model.optimizer.momentum, model.optimizer.weight_decay) == (0.9, None)
    for step, rate in ((2999, 1e-3), (3000, 5e-4), (9999, 1.25e-4)):
        model.optimizer.iterations.assign(step)
        assert float(model.optimizer.learning_rate) == pytest.approx(rate)
    squares = sum((weight**2).sum() for weight in model.get_weights() if weight.ndim > 1)
    assert float(sum(model.losses)) == pytest.approx(0.005 / 2 * squares, rel=1e-4)


def test_plain_baseline_has_no_skips_and_one_output():
    model = spinezoo.dsms_fcn(widths=TINY, skips=False, deep_supervision=False)
    assert list(model.output) == ["full"]
    assert not any(isinstance(layer, keras.layers.Add) for layer in model.layers)


@pytest.mark.parametrize("shape", [(2, 2, 5, 6), (1, 1, 5, 6), (1, 4, 1, 2)])
def test_volume_conv_matches_conv3d(shape):
    ours, stock, x = (
        VolumeConv(4, 3, padding="same"),
        keras.layers.Conv3D(4, 3, padding="same"),
        make_noise(*shape, 3),
    )
    ours.build(x.shape), stock.build(x.shape)
    stock.set_weights(ours.get_weights())
    np.testing.assert_allclose(*(ops.convert_to_numpy(layer(x)) for layer in (ours, stock)), atol=1e-5)


def test_loss_of_partial_labels():
    probabilities = np.tile(np.float32([0.5, 0.3, 0.2]), (1, 1, 1, 3, 1))
    loss = SegmentationLoss(3)(np.array([[[[1, UNKNOWN, ~0b10]]]]), probabilities)
    assert float(loss) == pytest.approx(-np.log([0.3, 1, 0.7]).mean(), abs=1e-5)


def test_soft_dice_ignores_unknown_voxels():
    labels, loss = np.array([[[[1, 0, UNKNOWN]]]]), SegmentationLoss(2, dice_groups=[[1]])
    for guess in (0, 1):
        assert float(loss(labels, np.eye(2, dtype="float32")[None, None, None, [1, 0, guess]])) < 1e-5


def test_patch_cnn_matches_paper():
    assert spinezoo.patch_cnn().count_params() == 6_354_820
    assert spinezoo.patch_cnn(num_classes=2).output_shape == (None, 2)


@pytest.mark.parametrize("entry", SEGMENTATION_MODELS, ids=lambda entry: entry.name)
def test_released_model_round_trip_and_folding(entry, tmp_path):
    model = spinezoo.load_model(entry.name)
    assert model.compiled and not model.losses
    spinezoo.save_model(model, tmp_path)
    again = spinezoo.load_model(tmp_path)
    assert again.spec == entry.spec
    x = make_noise(1, *(size or 9 for size in model.input_shape[1:]))
    expected = model(x)
    expected = expected["full"] if isinstance(expected, dict) else expected
    np.testing.assert_allclose(
        KerasEngine(again).run_batch(x)["full"], ops.convert_to_numpy(expected), atol=1e-3
    )


def test_keras_file_keeps_preprocessing(tmp_path):
    model = spinezoo.dsms_fcn(widths=TINY, preprocessing=spinezoo.Preprocessing((3, 3, 3), "hounsfield"))
    model.optimizer.build(model.trainable_variables)
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert loaded.spec == model.spec
    np.testing.assert_array_equal(loaded.get_weights()[0], model.get_weights()[0])


def test_transfer_copies_main_network_and_initializes_classifiers():
    femur, model = spinezoo.dsms_fcn("femur"), spinezoo.dsms_fcn(num_classes=3, transfer_from="femur", seed=0)
    fresh = []
    for layer in model.layers:
        if layer.name.startswith("classifier"):
            fresh.extend(layer.get_weights()[0].ravel())
        elif layer.weights:
            np.testing.assert_equal(layer.get_weights(), femur.get_layer(layer.name).get_weights())
    assert np.std(fresh) == pytest.approx(0.01, rel=0.2)


def test_femur_transfers_into_main_network_of_ivd_mri():
    femur, model = spinezoo.load_model("femur"), spinezoo.load_model("ivd-mri")
    assert femur.spec.widths == model.spec.widths
    assert femur.spec.full_resolution_residuals == model.spec.full_resolution_residuals
    copy_main_network(femur, model)
    for name in ("encoder0_0", "encoder4_3", "decoder0_1"):
        np.testing.assert_equal(model.get_layer(name).get_weights(), femur.get_layer(name).get_weights())


@pytest.mark.parametrize(
    "options",
    [
        {"transfer_from": "femur", "widths": TINY},
        {"transfer_from": "femur", "skips": False},
        {"weights": "ivd-mri", "num_classes": 2},
        {"weights": "spine-ct-patch"},
    ],
)
def test_option_mismatch_is_refused(options):
    with pytest.raises(spinezoo.WeightsError):
        spinezoo.dsms_fcn(**options)


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="only TensorFlow traces")
def test_new_input_size_is_not_retraced(monkeypatch):
    network = KerasEngine(spinezoo.dsms_fcn(widths=TINY))
    monkeypatch.setattr(
        keras.layers.ReLU, "call", lambda *_: pytest.fail("The model's Python code ran again.")
    )
    for size in (8, 12, 20):
        assert network.run_batch(make_noise(1, 4, size, size, 1))["full"].shape == (1, 4, size, size, 2)


@pytest.mark.parametrize("compiles_heads", [True, False])
def test_fit_without_head_targets(compiles_heads):
    model = spinezoo.dsms_fcn(make_pretrained_model(ANATOMY_SPEC, widths=(2, 2, 2), deep_supervision=False))
    if not compiles_heads:
        model.compile("sgd", {"full": "sparse_categorical_crossentropy"})
    model.run_eagerly = True
    kernels = [model.get_layer(name).get_weights()[0] for name in ("classifier_full", "level_head_scale2")]
    model.train_on_batch(make_noise(1, 4, 4, 4, 1), {"full": np.ones((1, 4, 4, 4), "int32")})
    assert not np.array_equal(model.get_layer("classifier_full").get_weights()[0], kernels[0])
    np.testing.assert_array_equal(model.get_layer("level_head_scale2").get_weights()[0], kernels[1])
