"""What release c70c998 stored must open in every later release."""

import json

import numpy as np
import pytest

import spinezoo
from spinezoo.models.backend import keras


def assert_expected_output(model, v1_models, architecture):
    expected = json.loads((v1_models / "expected.json").read_text())[architecture]
    output = model.predict(np.array(expected["input"], "float32"), verbose=0)
    output = output["full"] if architecture == "dsms_fcn" else output
    np.testing.assert_allclose(output, expected["output"], atol=1e-5)


@pytest.mark.parametrize("architecture", ["dsms_fcn", "patch_cnn"])
def test_model_directory_gives_stored_output(v1_models, architecture):
    model = getattr(spinezoo, architecture)(weights=v1_models / architecture)
    assert_expected_output(model, v1_models, architecture)


def test_keras_file_gives_stored_output_and_optimizer_state(v1_models):
    assert spinezoo.dsms_fcn  # Registers the model classes with Keras.
    model = keras.saving.load_model(v1_models / "dsms_fcn.keras")
    assert_expected_output(model, v1_models, "dsms_fcn")
    assert int(model.optimizer.iterations.numpy()) == 5


@pytest.mark.parametrize(("name", "modality"), [("ivd-mri", "MR"), ("spine-ct", "CT")])
def test_trained_model_directory_segments_and_names_phantom(v1_directory, name, modality):
    phantom = spinezoo.make_phantom(modality, field_of_view=(72, 220, 130), seed=1)
    result = spinezoo.segment(phantom.scan, v1_directory / name)
    assert spinezoo.evaluate(result, phantom.scan.with_voxels(phantom.labels)).dice > 0.8
    assert result.labels.max() >= 4


@pytest.mark.parametrize("kind", ["ivd", "spine"])
def test_cohort_output_keeps_masks_and_columns(v1_cohorts, kind):
    output = v1_cohorts / f"{kind}-output"
    masks = {path.read_bytes() for path in output.rglob("*.nii.gz")}
    headers = {path.name: path.read_text().splitlines()[0].split(",") for path in output.glob("*.csv")}

    cohort = spinezoo.segment_cohort(kind, v1_cohorts / f"{kind}-input", output)

    assert [scan.name for scan in cohort.scans] == ["p1", "p2"]
    assert not cohort.failed
    assert len(masks) == 2
    assert masks <= {path.read_bytes() for path in output.rglob("*.nii.gz")}
    for name, columns in headers.items():
        assert set(columns) <= set((output / name).read_text().splitlines()[0].split(","))
