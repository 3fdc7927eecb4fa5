import csv
import json
import os
import re
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import nibabel
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import spinezoo
from spinezoo import pipeline
from spinezoo.cli.app import main
from spinezoo.io.writing import write_volume
from stacked_spine import make_anatomy, make_segmentation


def invoke_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def run_process(*arguments, cwd=None):
    """Return the exit status, standard output, lines of standard error and imported modules."""
    command = [sys.executable, "-X", "importtime", "-m", "spinezoo", *arguments]
    # Importing TensorFlow in another test sets its log level for this process's children.
    env = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    process = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=env)
    imported = set(re.findall(r"^import time:.*\| +([\w.]+)", process.stderr, re.MULTILINE))
    # Keras's own lines are suppressed together with TensorFlow's start-up log.
    if "spinezoo.models.backend" in process.stderr:
        imported.add("keras")
    messages = [line for line in process.stderr.splitlines() if not line.startswith("import time:")]
    return process.returncode, process.stdout, messages, imported


def split_cells(line):
    return re.split(r"  +", line.strip())


@pytest.fixture(scope="module")
def anatomy():
    return make_anatomy(flags=(spinezoo.Flag("some_code", "Review it.", (123,)),))


@pytest.fixture
def scan(anatomy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_volume(anatomy.scan, "t2.nii")
    return "t2.nii"


@pytest.fixture
def calls(anatomy, monkeypatch):
    """The arguments of each call to the pipeline, which returns `anatomy` without running a network."""
    calls = []

    def stub_pipeline(name, result):
        def record_call(source, **options):
            calls.append({"source": source, **options})
            return result

        monkeypatch.setattr(pipeline, name, record_call)

    stub_pipeline("segment", anatomy.discs)
    stub_pipeline("segment_anatomy", anatomy)
    return calls


def test_help_lists_commands_without_slow_imports():
    status, output, messages, imported = run_process("--help")
    assert (status, messages) == (0, [])
    assert "click" in imported
    assert not imported & {"numpy", "keras", "pydantic", "huggingface_hub", "tabulate"}
    assert set(re.findall(r"^  ([a-z]+) ", output, re.MULTILINE)) == {
        *("demo", "anatomy", "ivd", "spine", "segment", "measure", "cohort"),
        *("series", "evaluate", "finetune", "weights", "export"),
    }


def test_version():
    assert invoke_cli("--version").stdout == f"spinezoo {spinezoo.__version__}\n"


def test_demo(tmp_path):
    status, output, messages, imported = run_process("demo", cwd=tmp_path)
    assert (status, len(messages)) == (0, 1), messages
    assert "synthetic: it shows no patient" in output and "keras" not in imported
    drawn_count, found_count = map(int, re.search(r"Drew (\d+) discs and found (\d+)", output).groups())
    directory = tmp_path / "spinezoo-demo"
    assert drawn_count == found_count == np.max(nibabel.load(directory / "synthetic-discs.nii.gz").dataobj)
    spine = spinezoo.load_anatomy(directory / "synthetic-anatomy.nii.gz", directory / "synthetic-mri.nii.gz")
    assert {"L1", "L5", "L5-S1", "canal"} <= set(spine.label_names.values())
    with Image.open(directory / "synthetic-anatomy.png") as overlay:
        assert overlay.tobytes() == spine.plot().tobytes()


def test_ivd_writes_library_result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    phantom = spinezoo.make_phantom(spacing=(4, 1.25, 1.25), field_of_view=(64, 160, 130))
    write_volume(phantom.scan, "t2.nii")
    # y.mhd and y.nhdr both have y.raw as their default data file.
    result = invoke_cli(*["ivd", "t2.nii", "-o", "out/d.nii.gz", "-o", "y.mhd"], "--probability", "y.nhdr")
    expected = spinezoo.segment_ivd("t2.nii", probability=True)
    assert result.exit_code == 0 and expected.labels.any()
    volumes = {"out/d.nii.gz": expected.labels, "y.mhd": expected.labels, "y.nhdr": expected.probability}
    for path, voxels in volumes.items():
        np.testing.assert_array_equal(spinezoo.read(path).voxels, voxels)


def test_nifti_run_imports_no_unused_library(scan):
    status, _, messages, imported = run_process("ivd", scan, "-o", "d.nii")
    assert (status, messages) == (0, [])
    assert "nibabel" in imported
    assert not imported & {"keras", "pydicom.dataset", "SimpleITK", "PIL", "huggingface_hub"}


def test_segmentation_table(scan, anatomy, calls):
    header, *rows, flag, written = invoke_cli("ivd", scan, "-o", "d.nii").stdout.splitlines()
    assert split_cells(header) == ["label", "level", "volume (mL)", "height (mm)", "in view"]
    assert [split_cells(row)[:2] for row in rows] == [["3", "L3-L4"], ["2", "L4-L5"], ["1", "L5-S1"]]
    expected_ml = anatomy.get_mask("L5-S1").sum() * anatomy.scan.voxel_mm3 / 1000
    assert float(split_cells(rows[-1])[2]) == round(expected_ml, 1)
    assert (flag, written) == ("Check [some_code]: Review it. (L4-L5)", "Wrote d.nii")


def test_multiclass_outputs(scan, monkeypatch):
    classes = np.repeat(np.array([0, 1, 2, 2], np.uint8), 25).reshape(4, 5, 5)
    probabilities = np.eye(3, dtype=np.float32)[classes]
    fields = {"_class_labels": classes, "_class_probabilities": probabilities, "is_multiclass": True}
    result = make_segmentation(classes > 0, (2, 2, 5), class_names=("background", "bone", "a/b"), **fields)
    monkeypatch.setattr(pipeline, "segment", lambda source, probability, **_: probability and result)
    output = invoke_cli("segment", scan, "--weights", "m", "-o", "c.nii", "--class-probabilities", "p").stdout
    assert list(map(split_cells, output.splitlines()[1:3])) == [["1", "bone", "0.5"], ["2", "a/b", "1.0"]]
    np.testing.assert_array_equal(nibabel.load("c.nii").dataobj, classes)
    np.testing.assert_array_equal(nibabel.load("p/a-b.nii.gz").dataobj, classes == 2)


def test_anatomy_table_needs_no_output(scan, calls, tmp_path):
    lines = invoke_cli("anatomy", scan).stdout.splitlines()
    assert lines[0].endswith("3 vertebrae, 3 discs, sacrum, canal")
    rows = {cells[0]: cells[1:] for cells in map(split_cells, lines) if re.match(r"L\d", cells[0])}
    assert list(rows) == ["L3", "L4", "L5", "L3-L4", "L4-L5", "L5-S1"]
    assert (rows["L4-L5"][0], float(rows["L4-L5"][1])) == ("123", pytest.approx(9, abs=0.5))
    assert [path.name for path in tmp_path.iterdir()] == [scan]


@pytest.mark.filterwarnings("ignore:Setting the shape on a NumPy array:DeprecationWarning")
def test_measure_reproduces_anatomy_outputs(scan, anatomy, calls):
    def list_options(prefix):
        outputs = ["-o", f"{prefix}.csv", "-o", f"{prefix}.json"]
        return [*outputs, "--plot", f"{prefix}.png", "--plot-measurements", f"{prefix}-lines.png"]

    first = invoke_cli("anatomy", scan, "-o", "spine.nii.gz", "--surfaces", "stl", *list_options("a"))
    second = invoke_cli("measure", "spine.nii.gz", scan, *list_options("b"))
    assert (first.exit_code, second.exit_code, len(calls)) == (0, 0, 1)
    assert first.stdout.splitlines()[:-1] == second.stdout.splitlines()[:-1]
    for suffix in (".csv", ".json", ".png", "-lines.png"):
        assert Path(f"a{suffix}").read_bytes() == Path(f"b{suffix}").read_bytes()
    assert Path("spine.labels.txt").is_file() and Path("stl/L4-L5.stl").is_file()

    rows = list(csv.DictReader(Path("a.csv").read_text("utf-8-sig").splitlines()))
    assert [row["structure"] for row in rows] == [*["vertebra"] * 3, *["disc"] * 3, "alignment"]
    assert (rows[4]["level"], rows[4]["flags"]) == ("L4-L5", "some_code")
    expected = [asdict(record) for record in anatomy.measurements().discs]
    assert json.loads(Path("a.json").read_text())["discs"] == json.loads(json.dumps(expected))


def test_options_reach_pipeline(scan, calls):
    shared = "--series 4 --lowest-level L4-L5 --no-check --spacing 4 1 0.5 --orientation LIP --weights mine"
    shared += " --tile 8 32 16 --overlap 0.25 --progress"
    invoke_cli("segment", scan, scan, "-o", "d.nii", "--stride", 2, *shared.split())
    invoke_cli("anatomy", scan, "--modality", "ct", *shared.split())
    invoke_cli("ivd", scan, "-o", "d.nii")
    invoke_cli("spine", scan, "-o", "d.nii")
    expected = {
        **{"weights": "mine", "series": "4", "lowest_level": "L4-L5", "check": False, "progress": True},
        **{"spacing": (4, 1, 0.5), "orientation": "LIP", "tile": (8, 32, 16), "overlap": 0.25},
    }
    assert calls[0] == expected | {"source": (scan, scan), "stride": 2, "probability": False}
    assert calls[1] == expected | {"source": scan, "modality": "CT"}
    assert [{name: value for name, value in call.items() if value} for call in calls[2:]] == [
        {"source": scan, "weights": "ivd-mri", "check": True},
        {"source": scan, "weights": "spine-ct", "check": True},
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ivd absent.nii -o d.nii", "does not exist"),
        ("ivd t2.nii -o t2.nii", "overwrite the input"),
        ("ivd t2.nii -o d.nii --probability t2.nii", "overwrite the input"),
        ("ivd t2.nii -o .", "is a directory"),
        ("ivd t2.nii -o t2.nii/d.nii", "not a writable directory"),
        ("ivd t2.nii -o d.txt", ".nii.gz"),
        ("ivd t2.nii -o d.csv", ".nii.gz"),
        ("ivd t2.nii -o d.dcm", "DICOM"),
        ("ivd t2.nii -o d.nii --plot d.gif", ".png"),
        ("ivd t2.nii -o d.nii --probability ./D.nii", "two outputs"),
        ("ivd t2.nii -o d.stl --surfaces d.stl", "two outputs"),
        ("anatomy t2.nii --plot a.png --plot-measurements a.png", "two outputs"),
        ("anatomy t2.nii --surfaces t2.nii/stl", "not a writable directory"),
        ("measure edited.nii t2.nii -o edited.nii", "overwrite the input labels"),
        ("demo -o t2.nii/demo", "not a writable directory"),
    ],
)
def test_invalid_path_is_rejected_before_work(scan, calls, tmp_path, arguments, message):
    Path("edited.nii").write_bytes(b"labels")
    result = invoke_cli(*arguments.split())
    assert (result.exit_code, result.stdout, calls) == (1, "", [])
    assert message in result.stderr and result.stderr.count("\n") == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["edited.nii", scan]


def test_out_of_memory_is_one_message(scan, monkeypatch):
    monkeypatch.setattr(pipeline, "segment", lambda *_, **__: np.empty(1 << 60, np.uint8))
    result = invoke_cli("ivd", scan, "-o", "d.nii")
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert result.stderr.startswith("Error: Out of memory (Unable to allocate")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("anatomy cut.nii", "cut.nii"),
        ("ivd t2.nii -o d.nii --weights ivd_mri", "Did you mean 'ivd-mri'"),
        ("export ivd-mri -o t2.nii/model.onnx", "Cannot write"),
    ],
)
def test_error_is_one_line_without_backend_import(scan, tmp_path, arguments, message):
    (tmp_path / "cut.nii").write_bytes((tmp_path / scan).read_bytes()[:1000])
    status, output, messages, imported = run_process(*arguments.split())
    assert (status, output, len(messages)) == (1, "", 1), messages
    assert message in messages[0]
    assert not imported & {"keras", "tensorflow"}
