import csv
import math
from dataclasses import astuple

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from click.testing import CliRunner

from spinezoo import Anatomy, InputError, Segmentation, Volume, evaluate
from spinezoo.cli.evaluate import command

SPACING = (4.0, 1.0, 2.0)
AFFINE = np.diag([*SPACING, 1.0])


def make_discs(*starts, values=(1, 2, 3)):
    """Return blocks four voxels high, stacked along the last axis."""
    labels = np.zeros((8, 12, 30), np.uint8)
    for start, value in zip(starts, values, strict=False):
        labels[2:6, 2:10, start : start + 4] = value
    return labels


def save_mask(path, labels, orientation="RAS", affine=AFFINE):
    volume = Volume(labels, affine).reoriented(orientation)
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(volume.voxels, volume.affine), path)
    return path


def test_input_types(tmp_path):
    prediction, reference = make_discs(3, 13), make_discs(2, 12)
    expected = evaluate(prediction, reference, spacing=SPACING)
    assert (expected.dice, expected.hausdorff) == (0.75, 2)

    result = Segmentation(prediction, Volume(np.zeros(prediction.shape), AFFINE), "disc")
    path = save_mask(tmp_path / "reference.nii.gz", reference)
    for predicted, true in [
        (result, path),
        (result, reference),
        (prediction > 0, str(path)),
        (save_mask(tmp_path / "turned.nii", prediction * 100.0, "PIL"), nib.load(path)),
        (result, sitk.ReadImage(path)),
    ]:
        assert astuple(evaluate(predicted, true).rows[0].metrics) == pytest.approx(
            astuple(expected.rows[0].metrics)
        )


def test_two_dimensional_arrays():
    assert evaluate(make_discs(3)[3], make_discs(2)[3], spacing=(1, 2)).hausdorff == 2


def test_label_selection():
    scores = evaluate(
        make_discs(2, 22), make_discs(12, 2), spacing=SPACING, prediction_labels=[1], reference_labels={2}
    )
    assert scores.dice == 1


@pytest.mark.parametrize(
    ("prediction", "options", "message"),
    [
        (make_discs(2), {}, r"spacing=\(1.0, 1.0, 1.0\)"),
        (make_discs(2), {"spacing": (1, 1)}, "spacing is"),
        (make_discs(2), {"spacing": (1, 0, 1)}, "spacing is"),
        (make_discs(2).T, {"spacing": SPACING}, "has shape"),
        (make_discs(2) * 0.7, {"spacing": SPACING}, "threshold a probability map"),
        (make_discs(2) - np.int16(1000), {"spacing": SPACING}, "negative numbers"),
        (Volume(make_discs(2), AFFINE), {"spacing": (1, 1, 1)}, "contradicts"),
        (make_discs(2), {"spacing": SPACING, "tolerance_mm": -1}, "tolerance"),
    ],
)
def test_invalid_input(prediction, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(prediction, make_discs(2), **options)


def test_grid_mismatch(tmp_path):
    with pytest.raises(InputError, match=r"moved\.nii is on another grid"):
        evaluate(
            save_mask(tmp_path / "moved.nii", make_discs(2), affine=np.eye(4)),
            save_mask(tmp_path / "r.nii", make_discs(2)),
        )


def test_empty_masks(tmp_path):
    empty = save_mask(tmp_path / "empty.nii", make_discs())
    assert (evaluate(empty, empty).dice, evaluate(empty, empty).assd) == (1, 0)
    assert (evaluate(empty, make_discs(2)).dice, evaluate(empty, make_discs(2)).assd) == (0, math.inf)
    no_reference = evaluate(make_discs(2), empty, per_instance=True)
    assert (no_reference.detection_rate, no_reference.false) == (None, 1)
    assert "Found 0 of 0; 1 false" in str(no_reference)


@pytest.mark.parametrize("values", [(1, 2, 3), (255, 255, 255)])
def test_instance_statuses(values):
    prediction, reference = make_discs(2, 11, 25, values=values), make_discs(2, 10, 18, values=values)
    scores = evaluate(prediction, reference, spacing=SPACING, per_instance=True)
    assert [(row.status, row.reference_label, row.predicted_label) for row in scores.rows] == [
        ("found", 1, 1),
        ("found", 2, 2),
        ("missed", 3, None),
        ("false", None, 3),
    ]
    assert (scores.found, scores.missed, scores.false, scores.detection_rate) == (2, 1, 1, 2 / 3)
    assert scores.dice == pytest.approx((1 + 0.75 + 0) / 3)
    assert (scores.hausdorff, scores.count["hausdorff"]) == (1, 2)
    assert "not averaged" in str(scores)


@pytest.fixture
def directories(tmp_path):
    for name, start in [("=1+1", 2), ("é", 4)]:
        save_mask(tmp_path / "predictions" / f"{name}_0000.nii", make_discs(start))
        save_mask(tmp_path / "references" / f"{name}_label.nii.gz", make_discs(2, 12))
    return str(tmp_path / "predictions"), str(tmp_path / "references")


def test_directory_summary(directories, capsys):
    scores = evaluate(*directories, reference_labels=[1])
    assert [row.metrics.dice for row in scores.rows] == [1, 0.5]
    assert (scores.dice, scores.std.dice) == pytest.approx((0.75, math.sqrt(0.125)))
    assert capsys.readouterr() == ("", "")


def test_command_table_and_csv(directories, tmp_path):
    output = tmp_path / "scores.csv"
    run = CliRunner().invoke(
        command, [*directories, "--per-instance", "--reference-labels", "1-2,9", "-o", output]
    )
    assert "Found 2 of 4 (detection rate 50.0%); 0 false." in run.stdout
    rows = list(csv.DictReader(output.read_text("utf-8").splitlines()))
    cases = ["'=1+1_label.nii.gz"] * 2 + ["é_label.nii.gz"] * 2
    assert [row["case"] for row in rows] == [*cases, "mean", "std", "count"]
    assert [row["dice"] for row in rows[:5]] == ["1.0", "0.0", "0.5", "0.0", "0.375"]
    assert (rows[1]["assd"], rows[4]["detection_rate"]) == ("inf", "0.5")


def test_command_single_pair(tmp_path):
    paths = [str(save_mask(tmp_path / f"{start}.nii", make_discs(start))) for start in (2, 3)]
    printed = dict(line.split() for line in CliRunner().invoke(command, paths).stdout.splitlines())
    assert (len(printed), printed["dice"], printed["hd95"]) == (16, "0.7500", "2.0000")


@pytest.mark.parametrize(
    "option", [["--reference-labels", "3-1"], ["--prediction-labels", "L5"], ["-o", "a.nii"]]
)
def test_command_invalid_options(directories, option):
    run = CliRunner().invoke(command, [*directories, *option])
    assert run.exit_code == 2
    assert option[1] in run.stderr


def test_image_in_place_of_missing_label(tmp_path):
    save_mask(tmp_path / "predictions" / "050.nii", make_discs(2))
    image = np.random.default_rng(0).integers(0, 200, (8, 12, 30)).astype(np.uint8)
    save_mask(tmp_path / "references" / "050_image.nii", image)
    with pytest.raises(InputError, match=r"050_image\.nii looks like a scan"):
        evaluate(tmp_path / "predictions", tmp_path / "references")


def test_same_directory_twice(directories):
    with pytest.raises(InputError, match="same file"):
        evaluate(directories[1], directories[1] + "/../references")


@pytest.mark.parametrize(
    "options", [{"prediction_labels": [7], "reference_labels": [7]}, {"classes": {"canal": 7}}]
)
def test_labels_absent_from_both_masks(options):
    with pytest.raises(InputError, match="both masks are empty"):
        evaluate(make_discs(2, values=[5]), make_discs(3), spacing=SPACING, **options)


def test_labels_absent_from_one_case(tmp_path):
    for name, prediction, reference in [("a", [2, 14], [2, 12]), ("b", [2], [2])]:
        save_mask(tmp_path / "predictions" / f"{name}.nii", make_discs(*prediction))
        save_mask(tmp_path / "references" / f"{name}.nii", make_discs(*reference))
    scores = evaluate(
        tmp_path / "predictions", tmp_path / "references", prediction_labels=2, reference_labels=2
    )
    assert (scores.dice, [row.status for row in scores.rows]) == (0.5, [None, "absent"])


@pytest.mark.parametrize("labels", ["3", b"3", ["3"], [], 0, [1.5], True])
def test_invalid_label_option(labels):
    with pytest.raises(InputError, match=r"reference_labels=.* is not valid"):
        evaluate(make_discs(2), make_discs(2), spacing=SPACING, reference_labels=labels)


def test_label_range_from_zero():
    assert evaluate(make_discs(2), make_discs(2, 12), spacing=SPACING, reference_labels=range(2)).dice == 1


@pytest.mark.parametrize("per_instance", [False, True])
def test_empty_prediction_in_mean_distance(tmp_path, per_instance):
    for name, prediction in [("a", make_discs(3)), ("b", make_discs())]:
        save_mask(tmp_path / "predictions" / f"{name}.nii", prediction)
        save_mask(tmp_path / "references" / f"{name}.nii", make_discs(2))
    scores = evaluate(tmp_path / "predictions", tmp_path / "references", per_instance=per_instance)
    assert (scores.hausdorff, scores.finite_mean.hausdorff, scores.count["hausdorff"]) == (math.inf, 2, 1)
    assert "infinite" in str(scores)


def test_spacing_replaces_identity_affine(tmp_path):
    paths = [save_mask(tmp_path / f"{start}.nii", make_discs(start), affine=np.eye(4)) for start in (2, 3)]
    assert evaluate(*paths, spacing=SPACING).hausdorff == 2


def get_class_dice(scores):
    return {name: class_scores.dice for name, class_scores in scores.classes.items()}


def test_anatomy_scores_by_class():
    anatomy = Anatomy(make_discs(2, 10, 18, values=(24, 123, 23)), Volume(make_discs(), AFFINE), "MR")
    scores = evaluate(anatomy, make_discs(2, 11, 20, values=(24, 123, 23)))
    assert (get_class_dice(scores), scores.dice) == ({"L4": 0.5, "L5": 1, "L4-L5": 0.75}, 0.75)

    reference = make_discs(2, 11, 20, values=(1, 201, 2))
    scores = evaluate(anatomy, reference, classes={"vertebra": range(1, 26), "disc": 201, "L5": 1})
    assert get_class_dice(scores) == {"vertebra": 0.75, "disc": 0.75, "L5": 1}
    instances = evaluate(anatomy, reference, classes={"vertebra": range(1, 26)}, per_instance=True)
    assert instances.classes["vertebra"].found == 2
    with pytest.raises(InputError, match="classes has 'bone'"):
        evaluate(anatomy, reference, classes={"bone": 1})


def test_multiclass_result_with_swapped_classes():
    result = Segmentation(
        make_discs(2, 12),
        Volume(make_discs(), AFFINE),
        "other",
        class_names=("background", "bone", "disc"),
        is_multiclass=True,
        _class_labels=make_discs(12, 2),
    )
    assert get_class_dice(evaluate(result, make_discs(2, 12))) == {"bone": 0, "disc": 0}
    assert evaluate(result, make_discs(2, 12), classes={"disc": 1, "bone": 2}).dice == 1


def test_command_classes(tmp_path):
    paths = [
        str(save_mask(tmp_path / "prediction.nii", make_discs(2, 13))),
        str(save_mask(tmp_path / "reference.nii", make_discs(2, 12, values=(1, 201)))),
    ]
    arguments = [*paths, "--class", "bone=1,disc=201-225", "-o", tmp_path / "scores.csv"]
    assert "prediction_classes={'bone': 1, 'disc': 2}" in str(
        CliRunner().invoke(command, arguments).exception
    )
    CliRunner().invoke(command, [*arguments, "--prediction-class", "bone=1", "--prediction-class", "disc=2"])
    rows = csv.DictReader((tmp_path / "scores.csv").read_text("utf-8").splitlines())
    means = {row["class_name"]: row["dice"] for row in rows if row["case"] == "mean"}
    assert means == {"bone": "1.0", "disc": "0.75", "": "0.875"}
