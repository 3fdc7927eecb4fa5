import json
import tempfile

import numpy as np
import pytest
from click.testing import CliRunner

import spinezoo
from fake_hub import run_fake_hub
from scan_files import save_scan
from spinezoo.cli.app import main
from spinezoo.evaluation.metrics import compute_dice
from spinezoo.models.attribution import Attribution
from spinezoo.models.spec import ModelSpec
from spinezoo.training import session
from spinezoo.training.linear_probe import fit_logistic_regression
from spinezoo.weights.resolve import resolve_stored_model
from spinezoo.weights.upload import push_model
from training_data import (
    ANATOMY_SPEC,
    PREPROCESSING,
    make_box_scan,
    make_pretrained_model,
    make_spider_mask,
    relabel_anatomy,
)

SCANS = [make_box_scan(seed) for seed in range(2)]
DISC_MASKS = [relabel_anatomy(discs=1)] * 2
TINY_SPEC = ModelSpec(preprocessing=PREPROCESSING, widths=(8, 4), deep_supervision=False)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    card = {"licence": "CC-BY-SA-4.0", "training_data": [{"name": "VerSe", "credit": "Sekuboyina et al."}]}
    return spinezoo.save_model(make_pretrained_model(TINY_SPEC), tmp_path_factory.mktemp("start"), **card)


@pytest.fixture
def directories(tmp_path):
    for name in ("t1/p1", "t2/p1", "t1/p2", "t2/p2"):
        save_scan(make_box_scan(int(name[-1])), tmp_path / f"images/{name}_0000.nii.gz")
        save_scan(make_spider_mask(), tmp_path / f"masks/{name}.mha")
    return [str(tmp_path / "images"), str(tmp_path / "masks")]


@pytest.fixture
def rising_scores(monkeypatch):
    """Make every run count as an improvement, so that the trained weights are saved."""
    scores = iter(np.linspace(0.5, 1))
    monkeypatch.setattr(session, "score_model", lambda *_: {"foreground": float(next(scores))})


def list_changed_layers(before, after):
    return {
        layer.name
        for layer in before.layers
        if layer.weights
        and not np.array_equal(layer.get_weights()[0], after.get_layer(layer.name).get_weights()[0])
    }


def read_metadata(directory):
    return json.loads((directory / "spinezoo-model.json").read_text())


def test_three_classes_from_command_line_to_hub(start, directories, tmp_path):
    output, classes = tmp_path / "model", ["--class", "disc=201-225", "--class", "bone=1,2-25,canal=100"]
    options = ["-o", str(output), "--steps", "60", "--batch-size", "1", "--learning-rate", "0.01", *classes]
    run = CliRunner().invoke(main, ["finetune", str(start), *directories, *options])
    assert run.exit_code == 0, run.output
    assert "): t1/p1_0000.nii.gz, t2/p1_0000.nii.gz" in run.stderr
    assert "Task: new" in run.stdout and "canal" in run.stdout

    result = spinezoo.segment(make_box_scan(9), output)
    expected = relabel_anatomy(discs=1, vertebrae=2, canal=3).voxels
    assert result.class_names == ("background", "disc", "bone", "canal")
    assert min(compute_dice(result.class_labels == index, expected == index) for index in (1, 2, 3)) > 0.8
    metadata = read_metadata(output)
    assert [score["metric"] for score in metadata["scores"]] == [
        "Dice",
        "Dice, disc",
        "Dice, bone",
        "Dice, canal",
    ]
    assert (metadata["licence"], metadata["training_data"][0]["credit"]) == (
        "CC-BY-SA-4.0",
        "Sekuboyina et al.",
    )
    assert len(list(output.iterdir())) == 2
    (tmp_path / "hub").mkdir()
    with run_fake_hub(tmp_path / "hub"):
        url = push_model(resolve_stored_model(output), "clinic/spine").url
        np.testing.assert_array_equal(spinezoo.segment(result.scan, url).class_labels, result.class_labels)


@pytest.mark.usefixtures("rising_scores")
def test_spider_masks_train_both_heads_and_a_second_channel(tmp_path):
    model = make_pretrained_model(ANATOMY_SPEC, full_resolution_residuals=0)
    model.attribution = Attribution("base", "CC-BY-4.0", ({"name": "SPIDER"},))
    inputs = [(scan, scan.reoriented("SAL")) for scan in SCANS]
    report = spinezoo.finetune(
        model, inputs, [make_spider_mask()] * 2, output=tmp_path, steps=2, batch_size=1
    )
    tuned = spinezoo.load_model(tmp_path)
    assert (report.task, report.numbering, tuned.spec.in_channels) == ("same", "spider", 2)
    assert {"offset_head_scale0", "level_head_scale2", "classifier_full"} <= list_changed_layers(model, tuned)
    assert tuned.get_weights()[0][..., 1, :].any()
    assert (tuned.attribution.licence, tuned.attribution.training_data[0]["name"]) == ("CC-BY-4.0", "SPIDER")


@pytest.mark.usefixtures("rising_scores")
@pytest.mark.parametrize("name", ["spine-ct", "spine-ct-patch", "femur"])
def test_every_other_model_can_be_fine_tuned(name, tmp_path):
    spec = resolve_stored_model(name).metadata.spec
    model = make_pretrained_model(spec, widths=(2, 2, 2), patch_shape=(8, 16, 16), locator=None)
    view = {"spacing": (2, 2, 2), "field_of_view": (64, 16, 80), "centre": "L3"}
    phantom = spinezoo.make_phantom(spec.modality or "CT", **view)
    masks = [phantom.scan.with_voxels(phantom.labels > 0)] * 2
    options = {"steps": 2, "batch_size": 1, "task": "same", "freeze_encoder": True}
    spinezoo.finetune(model, [phantom.scan] * 2, masks, output=tmp_path, **options)
    tuned = spinezoo.load_model(tmp_path)
    changed = list_changed_layers(model, tuned)
    assert tuned.spec == model.spec
    assert {"dense2", "classifier"} <= changed or {"decoder0_1", "classifier_full"} <= changed
    assert not any(layer.startswith(("encoder", "conv")) for layer in changed)


def test_disc_masks_on_familiar_scans_leave_levels_unchanged(tmp_path, monkeypatch):
    def perturb_trainable_weights(model, *_):
        for weight in model.trainable_weights:
            weight.assign(weight + 0.1)

    scores = iter([0.8, 0.8, 0.9])
    monkeypatch.setattr(session, "score_model", lambda *_: {"foreground": next(scores)})
    monkeypatch.setattr(session, "train_model", perturb_trainable_weights)
    model = make_pretrained_model(ANATOMY_SPEC)
    spinezoo.finetune(model, SCANS, DISC_MASKS, output=tmp_path)
    changed = list_changed_layers(model, spinezoo.load_model(tmp_path))
    assert {"decoder1_0", "decoder0_1", "classifier_full", "offset_head_scale0"} <= changed
    assert not any(name.startswith(("encoder", "level_head")) for name in changed)


def test_interrupted_run_leaves_no_images_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr("spinezoo.training.loop._CHECKPOINT_SECONDS", -1)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    train_model, steps_done, files = session.train_model, [], []

    def interrupt_second_step(step):
        steps_done.append(step)
        if step == 2:
            # A killed process would leave exactly the files that exist now.
            files.extend(
                path
                for path in tmp_path.rglob("*")
                if path.is_file() and "pyc" not in str(path) and path.suffix != ".py"
            )
            raise KeyboardInterrupt

    monkeypatch.setattr(session, "train_model", lambda *args: train_model(*args, interrupt_second_step))
    model = spinezoo.dsms_fcn(widths=(2, 2), deep_supervision=False, preprocessing=PREPROCESSING, seed=0)
    options = {"output": tmp_path / "model", "steps": 3, "batch_size": 1}
    with pytest.raises(KeyboardInterrupt):
        spinezoo.finetune(model, SCANS, DISC_MASKS, **options)
    (checkpoint,) = files
    with np.load(checkpoint) as arrays:
        assert max(array.size for array in arrays.values()) <= max(w.size for w in model.get_weights())

    report = spinezoo.finetune(model, SCANS, DISC_MASKS, **options)
    assert (steps_done, report.task, report.improved) == ([1, 2, 3], "scratch", True)
    assert not checkpoint.parent.exists()


def test_starting_weights_are_saved_without_improvement(start, tmp_path, monkeypatch):
    scores = iter([0.9, 0.8])
    monkeypatch.setattr(session, "score_model", lambda *_: {"foreground": next(scores)})
    monkeypatch.setattr(session, "train_model", lambda m, *_: m.set_weights([w + 1 for w in m.get_weights()]))
    report = spinezoo.finetune(spinezoo.load_model(start), SCANS, DISC_MASKS, output=tmp_path, task="same")
    assert (report.improved, report.dice_after) == (False, 0.9)
    assert not list_changed_layers(spinezoo.load_model(start), spinezoo.load_model(tmp_path))
    assert read_metadata(tmp_path)["licence"] == "CC-BY-SA-4.0"


def test_existing_model_is_replaced_only_with_overwrite(start, directories, tmp_path):
    output = spinezoo.save_model(make_pretrained_model(TINY_SPEC, widths=(2, 2)), tmp_path / "model")
    before = read_metadata(output)
    with pytest.raises(spinezoo.InputError, match="overwrite"):
        spinezoo.finetune(start, "missing-images", "missing-masks", output=output)
    arguments = [
        "finetune",
        str(start),
        *directories,
        "-o",
        str(output),
        "--steps",
        "0",
        "--label",
        "201-225",
    ]
    assert CliRunner().invoke(main, arguments).exit_code != 0
    assert read_metadata(output) == before
    assert "starting weights" in CliRunner().invoke(main, [*arguments, "--overwrite"]).stdout
    assert spinezoo.load_model(output).spec == TINY_SPEC


@pytest.mark.parametrize(
    ("mask", "options", "message"),
    [
        (relabel_anatomy(vertebrae=1, canal=2, discs=3), {}, "label=.*classes="),
        (relabel_anatomy(sacrum=1, canal=2), {}, "label=.*classes="),
        (make_spider_mask(), {"classes": {"a": 1, "b": 2}, "task": "same"}, "Omit task"),
        (make_spider_mask(), {"numbering": "spider"}, "needs an anatomy model"),
        (DISC_MASKS[0], {"batch_size": 0}, "batch_size=0"),
        (DISC_MASKS[0], {"patients": ["a", "a"]}, "one patient"),
    ],
)
def test_refusal_writes_nothing(start, tmp_path, mask, options, message):
    with pytest.raises(spinezoo.InputError, match=message):
        spinezoo.finetune(start, SCANS, [mask] * 2, output=tmp_path / "model", steps=0, **options)
    assert not list(tmp_path.iterdir())


def test_logistic_regression_recovers_class_probabilities():
    features = np.random.default_rng(0).normal(5, 2, (2000, 3))
    logits = features @ [[1, 0], [-1, 0], [0, 0.5]] + [2.5, 0]
    kernel, bias = fit_logistic_regression(features, np.exp(logits) / np.exp(logits).sum(1, keepdims=True))
    np.testing.assert_allclose(np.diff(features @ kernel + bias), np.diff(logits), atol=0.1)
