import copy
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import spinezoo
from spinezoo.models import layers
from spinezoo.models.attribution import Attribution
from spinezoo.models.backend import keras, ops
from spinezoo.models.transfer import freeze_encoder
from training_data import ANATOMY_SPEC, make_box_scan, make_pretrained_model

TINY = {"widths": (2, 3, 4), "seed": 0}
IMAGE = np.random.default_rng(0).normal(size=(1, 4, 8, 6, 2)).astype("float32")
ATTRIBUTION = Attribution("base", "CC-BY-SA-4.0", ({"name": "VerSe", "credit": "Sekuboyina et al."},))


@pytest.fixture(scope="module")
def source():
    hounsfield = spinezoo.Preprocessing((1.5, 1.5, 1.5), "hounsfield")
    model = make_pretrained_model(ANATOMY_SPEC, preprocessing=hounsfield, full_resolution_residuals=0)
    model.attribution = ATTRIBUTION
    return model


def test_transfer_inherits_architecture_and_preprocessing(source):
    spec = spinezoo.dsms_fcn(transfer_from=source).spec
    assert (spec.preprocessing, spec.modality) == (source.spec.preprocessing, "CT")
    assert (spec.widths, spec.full_resolution_residuals, spec.heads) == (source.spec.widths, 0, False)


def test_transfer_from_released_ct_model_gets_hounsfield_window():
    assert spinezoo.dsms_fcn(transfer_from="spine-ct").spec.preprocessing.intensity == "hounsfield"


def test_licence_and_credits_survive_transfer_and_saving(source, tmp_path):
    loaded = spinezoo.load_model(spinezoo.save_model(source, tmp_path / "first"))
    spinezoo.save_model(spinezoo.dsms_fcn(transfer_from=loaded), tmp_path, training_data=[{"name": "Ours"}])
    metadata = json.loads((tmp_path / "spinezoo-model.json").read_text())
    assert metadata["licence"] == "CC-BY-SA-4.0"
    assert [(row["name"], row["credit"]) for row in metadata["training_data"]] == [
        ("VerSe", "Sekuboyina et al."),
        ("Ours", ""),
    ]


def test_added_channel_does_not_change_output(source):
    widened = spinezoo.dsms_fcn(source, in_channels=2)
    actual, expected = (ops.convert_to_numpy(y["full"]) for y in (widened(IMAGE), source(IMAGE[..., :1])))
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"class_names": ["bone", "disc"]},
        {"class_names": ["background", "bone", "disc"]},
        {"class_names": ["bone", "disc"], "num_classes": 3},
    ],
)
def test_class_names(options):
    spec = spinezoo.dsms_fcn(**TINY, **options).spec
    assert (spec.classes, spec.foreground) == (("background", "bone", "disc"), ("bone", "disc"))


@pytest.mark.parametrize(
    "options",
    [
        {"class_names": ["a", "a"]},
        {"class_names": ["a"], "num_classes": 4},
        {"in_channels": 0},
        {"num_classes": 1},
    ],
)
def test_invalid_options_are_refused(options):
    with pytest.raises(spinezoo.InputError, match=next(iter(options))):
        spinezoo.dsms_fcn(**options)


def reload_keras_file(model, directory):
    model.save(directory / "model.keras")
    return spinezoo.load_model(directory / "model.keras")


@pytest.mark.parametrize(
    "duplicate",
    [reload_keras_file, lambda m, _: copy.deepcopy(m), lambda m, _: pickle.loads(pickle.dumps(m))],
)
def test_copy_keeps_training_state(source, duplicate, tmp_path):
    model = spinezoo.dsms_fcn(transfer_from=source, seed=0)
    model.fix_statistics()
    freeze_encoder(model)
    model.optimizer.build(model.trainable_variables)
    restored = duplicate(model, tmp_path)
    assert (restored.spec, restored.attribution) == (model.spec, ATTRIBUTION)
    assert [layer.trainable for layer in restored.layers] == [layer.trainable for layer in model.layers]
    assert float(sum(restored.losses)) == pytest.approx(float(sum(model.losses))) != 0
    actual, expected = (
        ops.convert_to_numpy(m(IMAGE[..., :1], training=True)["full"]) for m in (restored, model)
    )
    np.testing.assert_array_equal(actual, expected)


def test_every_layer_class_is_registered():
    classes = [
        item for item in vars(layers).values() if isinstance(item, type) and issubclass(item, keras.Layer)
    ]
    assert classes and all(keras.saving.get_registered_name(item).startswith("spinezoo>") for item in classes)


@pytest.mark.parametrize(
    ("scale", "shape"), [("full", (4, 8, 6, 2)), ("half", (2, 4, 3, 3)), ("bottleneck", (1, 2, 2, 4))]
)
def test_feature_shapes(scale, shape):
    model = spinezoo.dsms_fcn(**TINY)
    assert tuple(keras.Model(model.input, model.get_features(scale))(IMAGE[..., :1]).shape[1:]) == shape


def test_unloadable_keras_file_is_refused(tmp_path):
    (tmp_path / "model.keras").write_bytes(b"PK")
    with pytest.raises(spinezoo.WeightsError, match="truncated"):
        spinezoo.load_model(tmp_path / "model.keras")


def test_preprocess_scan_gives_the_network_input():
    model, scan = make_pretrained_model(ANATOMY_SPEC, heads=False, structure="other"), make_box_scan()
    volume = spinezoo.preprocess_scan(scan.with_voxels(scan.voxels * 7 + 100).reoriented("SAL"), like=model)
    np.testing.assert_allclose(volume.affine, scan.affine, atol=1e-6)
    expected = spinezoo.segment(scan, model, probability=True).class_probabilities
    actual = ops.convert_to_numpy(model(volume.voxels[None, ..., None])["full"])[0]
    np.testing.assert_allclose(actual, expected, atol=2e-3)


@pytest.mark.parametrize("backend", ["tensorflow", "torch", "jax"])
def test_custom_head_and_two_channels_reload_in_new_process(backend, tmp_path):
    if backend != "tensorflow":
        pytest.importorskip(backend)
    script = Path(__file__).parent / "support" / "reload_models.py"
    for action in ("train", "reload"):
        command = [sys.executable, script, action, tmp_path]
        run = subprocess.run(
            command, env=os.environ | {"KERAS_BACKEND": backend}, capture_output=True, text=True
        )
        assert run.returncode == 0, run.stderr
