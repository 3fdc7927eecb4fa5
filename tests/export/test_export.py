import json
from dataclasses import astuple

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx.reference import ReferenceEvaluator

from release import bundle
from spinezoo import InputError, WeightsError, make_phantom, segment, segment_ivd
from spinezoo.cli.app import main
from spinezoo.export.exporter import export_onnx
from spinezoo.imaging.preprocessing import Preprocessing
from spinezoo.imaging.volume import Volume
from spinezoo.inference.loading import load_engine
from spinezoo.models.spec import ModelSpec
from spinezoo.weights.exported import get_description_path
from spinezoo.weights.manifest import get_released_metadata
from spinezoo.weights.source import resolve_model_source
from spinezoo.zoo import dsms_fcn, save_model
from stored_models import build_random_model, use_temporary_manifest

random = np.random.default_rng(0)


def assert_same_output(path, model, shapes):
    evaluator = ReferenceEvaluator(onnx.load(path))
    for shape in shapes:
        image = random.normal(size=shape).astype("float32")
        expected = model(image)
        expected = np.asarray(expected["full"] if isinstance(expected, dict) else expected)
        assert np.ptp(expected[..., 0]) > 0.005
        (actual,) = evaluator.run(None, {"image": image})
        np.testing.assert_allclose(actual, expected, atol=1e-4, strict=True)


def test_export_command_supports_any_input_size(tmp_path):
    original = build_random_model(
        ModelSpec(classes=("air", "a", "b"), foreground=("a", "b"), widths=(2, 3, 4))
    )
    with use_temporary_manifest(tmp_path):
        bundle(save_model(original, tmp_path / "model"), "tiny", licence="CC BY 4.0")
        result = CliRunner().invoke(main, ["export", "tiny", "-o", str(tmp_path / "tiny.onnx")])
        model = dsms_fcn("tiny")
    assert result.exit_code == 0, result.output
    for stored, exact in zip(model.get_weights(), original.get_weights(), strict=True):
        np.testing.assert_allclose(stored, exact, rtol=1e-3, atol=1e-7, strict=True)
    assert_same_output(tmp_path / "tiny.onnx", model, [(1, 4, 8, 4, 1), (2, 5, 7, 3, 1), (1, 1, 9, 2, 1)])
    description = json.loads((tmp_path / "tiny.onnx.json").read_bytes())
    assert description["output"]["foreground"] == [1, 2]
    assert description["input"]["spacing_mm"] == [2, 1.25, 1.25]
    assert description["model"]["licence"] == "CC BY 4.0"


def test_in_memory_patch_model(tmp_path):
    model = build_random_model(ModelSpec("patch_cnn", preprocessing=Preprocessing(intensity="hounsfield")))
    description = json.loads(export_onnx(model, tmp_path / "patch.onnx").read_bytes())
    assert_same_output(tmp_path / "patch.onnx", model, [(2, 32, 32, 1)])
    assert description["input"]["window"] == {"low": -1000, "high": 1500, "zero": 0, "unit": 500}


def test_described_scaling_matches_preprocessing(tmp_path):
    model = build_random_model(ModelSpec(widths=(2, 2), skips=False, deep_supervision=False))
    steps = json.loads(export_onnx(model, tmp_path / "plain.onnx").read_bytes())["input"]["steps"]
    assert_same_output(tmp_path / "plain.onnx", model, [(1, 4, 9, 6, 1)])
    assert "0.5th and 99.7th percentiles" in steps[1]
    voxels = random.gamma(2, 100, (8, 30, 30))
    low, high = np.percentile(voxels, [0.5, 99.7])
    clipped = voxels.clip(low, high)
    _, window = model.spec.preprocessing.prepare_scan(Volume(voxels, np.eye(4)))
    unit = clipped[clipped > clipped.mean()].mean() - low
    assert astuple(window) == pytest.approx((low, high, low, unit))


def test_other_suffix_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"\.onnx"):
        export_onnx("ivd-mri", tmp_path / "model.h5")


def test_in_memory_model_keeps_licence_and_credits(tmp_path):
    description = json.loads(export_onnx(dsms_fcn("femur"), tmp_path / "femur.onnx").read_bytes())
    released = get_released_metadata("femur")
    assert description["model"]["licence"] == released.licence != "unknown"
    assert description["model"]["training_data"] == [data.model_dump() for data in released.training_data]


@pytest.fixture
def exported_path(tmp_path):
    export_onnx("ivd-mri", tmp_path / "discs.onnx")
    return tmp_path / "discs.onnx"


def test_segment_accepts_exported_model(exported_path):
    scan = make_phantom(spacing=(4, 1, 1), field_of_view=(48, 160, 100)).scan
    expected, actual = segment_ivd(scan), segment(scan, exported_path)
    assert expected.labels.max() >= 3
    assert actual.levels == expected.levels
    assert np.mean(actual.labels != expected.labels) < 1e-5
    with pytest.raises(WeightsError, match="only inference"):
        dsms_fcn(exported_path)


def test_heads_are_extractable_inner_tensors(exported_path):
    model = onnx.load(exported_path)
    assert [output.name for output in model.graph.output] == ["probabilities"]
    heads = onnx.utils.Extractor(model).extract_model(["image"], ["offset_mm", "level"])
    onnx.checker.check_model(heads)
    assert [output.name for output in heads.graph.output] == ["offset_mm", "level"]


def edit_spacing(path):
    description = json.loads(path.read_bytes())
    description["spec"]["preprocessing"]["spacing_mm"] = [3, 3, 3]
    path.write_text(json.dumps(description))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: get_description_path(path).unlink(), r"\.onnx\.json cannot be read"),
        (lambda path: edit_spacing(get_description_path(path)), "describes a different model"),
        (lambda path: path.write_bytes(path.read_bytes()[:1000]), "is damaged"),
    ],
)
def test_damaged_export_is_refused(exported_path, damage, message):
    damage(exported_path)
    with pytest.raises(WeightsError, match=message):
        load_engine(resolve_model_source(exported_path))
