"""Each kind of input gives the clean scan's mask, through the functions and the command line."""

import json
import os
import subprocess
import sys

import nibabel
import numpy as np
import pydicom
import pytest
from click.testing import CliRunner
from scipy.spatial.transform import Rotation

import spinezoo
from scan_files import (
    PATIENT_ID,
    PATIENT_NAME,
    assert_same_volume,
    compress_slice,
    make_enhanced_file,
    make_itk_image,
    make_mri_study,
    make_nifti_image,
    make_slices,
    rescale_slice,
    save_nifti_header,
    save_scan,
    save_slices,
    zip_directory,
)
from spinezoo import InputError, Volume, read
from spinezoo.cli.app import main
from spinezoo.evaluation.metrics import compute_dice

SEGMENT = {"ivd": spinezoo.segment_ivd, "spine": spinezoo.segment_spine}


@pytest.fixture(scope="module")
def scans():
    mri = spinezoo.make_phantom("MR", spacing=(4, 1.25, 1.25), field_of_view=(64, 160, 130)).scan
    ct = spinezoo.make_phantom("CT", spacing=(1.5, 1.5, 1.5), field_of_view=(96, 120, 130)).scan
    return {"ivd": Volume(mri.voxels, mri.affine), "spine": Volume(ct.voxels, ct.affine)}


@pytest.fixture(scope="module")
def clean_labels(scans):
    labels = {task: scan.with_voxels(SEGMENT[task](scan).labels) for task, scan in scans.items()}
    assert all(volume.voxels.max() >= 2 for volume in labels.values())
    return labels


def run_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def write_scaled(scan, directory):
    image = make_nifti_image(scan.with_voxels(scan.voxels * 2 + 8), nibabel.Nifti2Image, ">")
    image.header.set_slope_inter(0.5, -4)
    return save_scan(image, directory / "scan.nii")


def write_in_metres(scan, directory):
    image = make_nifti_image(Volume(scan.voxels[..., None], np.diag([1e-3, 1e-3, 1e-3, 1]) @ scan.affine))
    image.header.set_xyzt_units("meter")
    return save_scan(image, directory / "scan.nii")


def write_wrong_qform(scan, directory):
    image = make_nifti_image(scan)
    image.header.set_qform(np.eye(4), code=1)
    return save_scan(image, directory / "scan.nii")


def write_enhanced_jpeg(scan, directory):
    return save_slices(
        make_enhanced_file([compress_slice(d, directory) for d in make_slices(scan.reoriented("PIL"))]),
        directory / "study",
    )


def write_ct_series(scan, directory):
    datasets = [
        rescale_slice(d, 1, -1024 + k) for k, d in enumerate(make_slices(scan.reoriented("LPS"), "CT"))
    ]
    return save_slices([*datasets[::-1], datasets[3]], directory / "study", "a/IM{}")


SAME_VOXELS = {
    "flipped": (
        "ivd",
        lambda scan, directory: save_scan(scan.reoriented("ASL"), directory / "é 1.2" / "T2.NII.GZ"),
    ),
    "metaimage": ("ivd", lambda scan, directory: save_scan(scan.reoriented("SPL"), directory / "scan.mhd")),
    "nrrd": ("spine", lambda scan, directory: save_scan(scan.reoriented("LPS"), directory / "scan.nrrd")),
    "scaled": ("ivd", write_scaled),
    "metres": ("ivd", write_in_metres),
    "wrong qform": ("ivd", write_wrong_qform),
    "study": (
        "ivd",
        lambda scan, directory: zip_directory(
            save_slices(make_mri_study(scan, SeriesInstanceUID="1.9"), directory / "pacs")
        ),
    ),
    "enhanced jpeg": ("ivd", write_enhanced_jpeg),
    "ct series": ("spine", write_ct_series),
}


@pytest.mark.parametrize("kind", SAME_VOXELS)
def test_same_voxels_give_identical_mask(scans, clean_labels, tmp_path, kind):
    task, write = SAME_VOXELS[kind]
    source = write(scans[task], tmp_path)
    result = SEGMENT[task](source)
    assert_same_volume(Volume(result.labels, result.affine), clean_labels[task])
    assert ("qform_sform_mismatch" in [flag.code for flag in result.flags]) == (kind == "wrong qform")

    command_result = run_command(task, source, "-o", tmp_path / "out.nii")
    assert command_result.exit_code == 0, command_result.output
    saved = read(tmp_path / "out.nii")
    assert_same_volume(saved, clean_labels[task])
    assert (saved.voxels.dtype, saved.orientation) == (np.uint8, read(source).orientation)
    written = command_result.output + (tmp_path / "out.nii").read_text("latin-1") + repr(result)
    assert PATIENT_ID not in written and PATIENT_NAME not in written


def test_result_keeps_input_axis_order(scans, clean_labels):
    scan, labels = scans["ivd"], clean_labels["ivd"].voxels
    array = scan.voxels.copy()
    from_array = spinezoo.segment_ivd(array, spacing=scan.spacing, orientation="RIP")
    np.testing.assert_array_equal(array, scan.voxels)
    np.testing.assert_array_equal(from_array.labels, labels)
    np.testing.assert_array_equal(spinezoo.segment_ivd(make_nifti_image(scan)).labels, labels)
    np.testing.assert_array_equal(spinezoo.segment_ivd(make_itk_image(scan)).labels, labels.T)


def add_outliers(scan, *values):
    voxels = scan.voxels.astype(np.float32)
    indices = np.random.default_rng(0).choice(voxels.size, 12)
    voxels.flat[indices] = np.resize(values, 12)
    return scan.with_voxels(voxels)


def pad_scan(scan, value):
    affine = nibabel.affines.from_matvec(
        scan.affine[:3, :3], nibabel.affines.apply_affine(scan.affine, [-20] * 3)
    )
    return Volume(np.pad(scan.voxels, 20, constant_values=value), affine)


def pad_shifted_scan(scan):
    """Return `scan` from -1000 to 3096, with blank rows above and below it and zero columns beside it."""
    voxels = np.pad(
        scan.voxels / scan.voxels.max() * 4096 - 1000, [(20, 20), (20, 20), (0, 0)], constant_values=-1000
    )
    return pad_scan(scan, 0).with_voxels(np.pad(voxels, [(0, 0), (0, 0), (20, 20)]))


def transform_scan(scan, matrix):
    return Volume(scan.voxels, nibabel.affines.from_matvec(matrix) @ scan.affine)


SAME_ANATOMY = {
    "oblique": (
        "ivd",
        lambda scan: transform_scan(scan, Rotation.from_rotvec([0.15, -0.1, 0.1]).as_matrix()),
    ),
    "sheared": ("ivd", lambda scan: transform_scan(scan, np.eye(3) + 1e-3 * np.eye(3, k=1))),
    "not finite": ("ivd", lambda scan: add_outliers(scan, np.nan, np.inf, -np.inf)),
    "bright": ("ivd", lambda scan: add_outliers(scan, 1e7)),
    "zero border": ("ivd", lambda scan: pad_scan(scan, 0)),
    "zero border, shifted": ("ivd", pad_shifted_scan),
    "tiny values": ("ivd", lambda scan: scan.with_voxels(scan.voxels * 1e-9)),
    "shifted": ("ivd", lambda scan: scan.with_voxels(scan.voxels / scan.voxels.max() * 4096 - 1000)),
    "padding": ("spine", lambda scan: pad_scan(scan, -3024)),
    "metal": ("spine", lambda scan: add_outliers(scan, 30000)),
}


@pytest.mark.parametrize("kind", SAME_ANATOMY)
def test_same_anatomy_gives_same_mask(scans, clean_labels, tmp_path, kind):
    task, transform = SAME_ANATOMY[kind]
    command_result = run_command(
        task, save_scan(transform(scans[task]), tmp_path / "scan.nii"), "-o", tmp_path / "out.nii"
    )
    assert command_result.exit_code == 0, command_result.output
    saved, expected = nibabel.load(tmp_path / "out.nii"), clean_labels[task].voxels
    np.testing.assert_array_equal(saved.affine, nibabel.load(tmp_path / "scan.nii").affine)
    labels = np.asarray(saved.dataobj)
    if labels.shape != expected.shape:
        expected = np.pad(expected, 20)
    assert labels.max() == expected.max()
    assert compute_dice(labels > 0, expected > 0) >= 0.98


def test_one_sagittal_slice(scans, clean_labels):
    middle = (slice(8, 9), slice(None), slice(None))
    result = spinezoo.segment_ivd(scans["ivd"].cropped(middle))
    assert compute_dice(result.mask > 0, clean_labels["ivd"].voxels[middle] > 0) > 0.7


def test_noise_and_axial_slices_are_flagged(scans):
    scan = scans["ivd"]
    static = scan.with_voxels(np.random.default_rng(0).permuted(scan.voxels))
    axial = Volume(scan.voxels[:, ::4], scan.affine * [1, 4, 1, 1])
    axial = Volume(axial.voxels.repeat(4, axis=0), axial.affine / [4, 1, 1, 1])
    assert {"nothing_found", "uncertain"} & {flag.code for flag in spinezoo.segment_ivd(static).flags}
    assert "not_sagittal" in [flag.code for flag in spinezoo.segment_ivd(axial).flags]


def write_missing_slice(scan, directory):
    datasets = make_slices(scan.reoriented("PIR"))
    return save_slices(datasets[:5] + datasets[6:], directory / "study")


REFUSED = {
    "orientation=": ("ivd", lambda scan, directory: save_nifti_header(directory / "scan.nii", sform_code=0)),
    "impossible size": (
        "ivd",
        lambda scan, directory: save_nifti_header(directory / "scan.nii", xyzt_units=1),
    ),
    "too large": (
        "spine",
        lambda scan, directory: save_nifti_header(directory / "scan.nii", dim=[3, *[4000] * 7]),
    ),
    "several volumes": (
        "ivd",
        lambda scan, directory: save_nifti_header(directory / "scan.nii", dim=[4, *[9] * 7]),
    ),
    "truncated": ("ivd", lambda scan, directory: save_nifti_header(directory / "scan.nii")),
    "constant": (
        "ivd",
        lambda scan, directory: save_scan(scan.with_voxels(scan.voxels * 0), directory / "scan.nii"),
    ),
    "offset by": (
        "spine",
        lambda scan, directory: save_scan(scan.with_voxels(scan.voxels + 1024), directory / "scan.nii"),
    ),
    "identity affine": (
        "ivd",
        lambda scan, directory: save_scan(Volume(scan.voxels, np.eye(4)), directory / "scan.nii"),
    ),
    "MRI by its DICOM": (
        "spine",
        lambda scan, directory: save_slices(make_slices(scan), directory / "study"),
    ),
    "gap of 8 mm": ("ivd", write_missing_slice),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_invalid_scan_is_refused_before_inference(scans, tmp_path, monkeypatch, cause):
    monkeypatch.delattr("spinezoo.pipeline.locate_and_predict")
    task, write = REFUSED[cause]
    source = write(scans[task], tmp_path)
    with pytest.raises(InputError, match=cause):
        SEGMENT[task](source)
    command_result = run_command(task, source, "-o", tmp_path / "out.nii")
    assert command_result.exit_code == 1 and cause in command_result.stderr and not command_result.stdout
    assert not (tmp_path / "out.nii").exists()


def test_options_override_refusals(scans, clean_labels, tmp_path):
    image = nibabel.Nifti1Image(scans["ivd"].voxels, None)
    image.header.set_zooms(scans["ivd"].spacing)
    run_command(
        "ivd", save_scan(image, tmp_path / "bare.nii"), "--orientation", "RIP", "-o", tmp_path / "a.nii"
    )
    np.testing.assert_array_equal(read(tmp_path / "a.nii").voxels, clean_labels["ivd"].voxels)

    sagittal = scans["ivd"].reoriented("PIR")
    mislabelled = save_slices(
        make_slices(sagittal, "CT", 1) + make_slices(sagittal, "CT", 2), tmp_path / "study"
    )
    run_command(
        "ivd", mislabelled, "--series", 2, "--no-check", "-o", tmp_path / "b.nii", "-o", tmp_path / "b.dcm"
    )
    assert_same_volume(read(tmp_path / "b.nii"), clean_labels["ivd"])
    assert pydicom.dcmread(tmp_path / "b.dcm").pixel_array.sum() == np.count_nonzero(
        clean_labels["ivd"].voxels
    )


def test_output_equal_to_input(scans, tmp_path):
    path = save_scan(scans["ivd"], tmp_path / "scan.nii")
    assert "overwrite the input" in run_command("ivd", path, "-o", path).stderr
    with pytest.raises(InputError, match="overwrite the input"):
        spinezoo.segment_ivd(path).save(path)
    assert_same_volume(read(path), scans["ivd"])


DAEMON_SCRIPT = """
import json, logging, multiprocessing, os, pickle, random, sys
from concurrent.futures import ThreadPoolExecutor
import numpy as np

def get_process_state():
    return {
        "environment": dict(os.environ),
        "directory": os.getcwd(),
        "random": pickle.dumps((random.getstate(), np.random.get_state())),
        "numpy": np.geterr(),
        "logging": (logging.root.level, list(logging.root.handlers)),
        "keras": "keras" in sys.modules,
    }

def run_in_daemon():
    report = {"events": []}
    before = get_process_state()
    import spinezoo
    watched = ("socket.connect", "socket.getaddrinfo", "subprocess.Popen", "os.fork", "os.posix_spawn")
    def block_event(event, _):
        if event in watched:
            report["events"].append(event)
            raise OSError(event)
    sys.addaudithook(block_event)
    with open("printed.txt", "w") as sys.stdout, ThreadPoolExecutor(2) as pool:
        sys.stderr = sys.stdout
        for number, result in enumerate(pool.map(spinezoo.segment_ivd, ["scan.nii", "study"] * 2)):
            result.save(f"out{number}.nii")
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    report["changed"] = [name for name, value in get_process_state().items() if value != before[name]]
    print(json.dumps(report))

process = multiprocessing.get_context("fork").Process(target=run_in_daemon, daemon=True)
process.start()
process.join()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_segment_has_no_side_effects_in_daemon_threads(scans, clean_labels, tmp_path):
    save_scan(scans["ivd"], tmp_path / "scan.nii")
    save_slices(make_slices(scans["ivd"].reoriented("PIR")), tmp_path / "study")
    # Below a file, even root can create nothing.
    environment = os.environ | {"HOME": str(tmp_path / "scan.nii" / "home")}
    process = subprocess.run(
        [sys.executable, "-c", DAEMON_SCRIPT], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert process.stdout, process.stderr + (tmp_path / "printed.txt").read_text()
    assert json.loads(process.stdout) == {"events": [], "changed": []}
    assert (tmp_path / "printed.txt").read_text() == ""
    for number in range(4):
        assert_same_volume(read(tmp_path / f"out{number}.nii"), clean_labels["ivd"])
