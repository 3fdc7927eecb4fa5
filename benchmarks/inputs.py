"""Measure the time and memory of invalid and large inputs, and memory growth over calls. Needs Linux.

python benchmarks/inputs.py [refusals] [scaling] [stages] [calls] [--slices 1000] [--calls 1000]

Exits with 1 if a refusal takes over 2 s or 500 MB, if time or memory grows faster than the count of
voxels, if a 512x512x1000 CT takes over 2 GB, or if memory grows by over 5% along the calls.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import spinezoo
from spinezoo.imaging.checks import check_scan
from spinezoo.imaging.resampling import compute_model_grid, resample_volume
from spinezoo.io.writing import write_volume

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))

MAX_REFUSAL_SECONDS, MAX_REFUSAL_MB = 2, 500
MAX_CT_MB = 2000
MAX_MEMORY_GROWTH = 1.05
FACTORS = (1, 3, 10)


def run_in_subprocess(function, *arguments):
    """Run in another process: a child's peak memory starts from its parent's, so this one stays small."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure_command(task, scan):
    """Return the seconds, peak MB, exit status and message of the command line."""
    arguments = [sys.executable, "-m", "spinezoo", task, scan, "-o", scan.parent / "out.nii.gz"]
    start = time.perf_counter()
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        message = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6, status, message


def write_invalid_scans(directory, slice_count):
    """Write invalid scans, and return each by a substring of its expected error message."""
    from scan_files import make_mri_study, make_noise_volume, make_slices, save_nifti_header, save_slices

    headers = {
        "too large": {"dim": [3, *[4000] * 7]},
        "impossible size": {"xyzt_units": 1},
        "orientation=": {"sform_code": 0},
        "several volumes": {"dim": [4, 512, 512, 500, 40, 1, 1, 1]},
        "RGB": {"datatype": 128},
    }
    invalid_scans = {
        cause: save_nifti_header(directory / f"{n}.nii", **fields)
        for n, (cause, fields) in enumerate(headers.items())
    }
    invalid_scans["the limit is"] = directory / "huge.nrrd"
    invalid_scans["the limit is"].write_text(
        "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 4000 4000 4000\nencoding: raw\n\n"
    )
    stack = make_slices(make_noise_volume((64, 64, slice_count), (1, 1, 1)), "CT")
    invalid_scans["missing a slice"] = save_slices(stack[:3] + stack[4:], directory / "gap")
    invalid_scans["suit equally"] = save_slices(
        make_mri_study(make_noise_volume()) + make_mri_study(make_noise_volume(), StudyInstanceUID="1.9"),
        directory / "tie",
    )
    invalid_scans["GiB in"] = directory / "huge.zip"
    with zipfile.ZipFile(invalid_scans["GiB in"], "w") as archive:
        archive.writestr("slice.dcm", b"0")
        archive.infolist()[0].file_size = 2**36
    return invalid_scans


def measure_refusals(directory, options):
    passed = True
    for cause, scan in run_in_subprocess(write_invalid_scans, directory, options.slices).items():
        seconds, megabytes, status, message = measure_command("ivd", scan)
        refused = status != 0 and cause in message
        print(f"{cause:18} {seconds:5.2f} s {megabytes:5.0f} MB {'' if refused else message}")
        passed &= refused and seconds < MAX_REFUSAL_SECONDS and megabytes < MAX_REFUSAL_MB
    return passed


def write_scan(directory, task, slice_count):
    """Write a 512x512 phantom. More MRI slices are thinner; more CT slices make a longer scan."""
    from scan_files import make_slices, save_scan, save_slices

    if task == "ivd":
        scan = spinezoo.make_phantom("MR", spacing=(4.4, 1.1, 1.1), field_of_view=(66, 282, 282)).scan
        voxels = scan.voxels[np.arange(slice_count) * 15 // slice_count].repeat(2, 1).repeat(2, 2)
        return save_scan(
            spinezoo.Volume(voxels, scan.affine * [15 / slice_count, 0.5, 0.5, 1]), directory / "t2.nii.gz"
        )
    scan = spinezoo.make_phantom(
        "CT", spacing=(1.6, 1.6, 1.6), field_of_view=(410, 160, 410)
    ).scan.reoriented("LPS")
    voxels = scan.voxels[..., np.arange(slice_count) // 2 % scan.shape[2]].repeat(2, 0).repeat(2, 1)
    volume = spinezoo.Volume(voxels, scan.affine * [0.5, 0.5, 0.5, 1])
    return save_slices(make_slices(volume, "CT"), directory / f"ct-{slice_count}")


def measure_scaling(directory, options):
    passed = True
    for task, base_count in (("ivd", 15), ("spine", options.slices // FACTORS[-1])):
        costs = []
        for factor in FACTORS:
            seconds, megabytes, status, message = measure_command(
                task, run_in_subprocess(write_scan, directory, task, base_count * factor)
            )
            print(f"{task:6} 512x512x{base_count * factor:<5} {seconds:6.1f} s {megabytes:5.0f} MB {message}")
            costs.append(np.array([seconds, megabytes]))
            passed &= status == 0 and megabytes < MAX_CT_MB and (costs[-1] <= factor * costs[0]).all()
    return passed


def measure_cpu_time(stage, function, *arguments, **keywords):
    start = time.process_time()
    result = function(*arguments, **keywords)
    print(f"  {stage:24} {1000 * (time.process_time() - start):6.0f} ms")
    return result


def time_stages(directory, task, slice_count):
    """Print the CPU time of each stage outside the network, for a .nii.gz file."""
    path = directory / f"{task}-stages.nii.gz"
    write_volume(spinezoo.read(write_scan(directory, task, slice_count)), path)
    print(f"{task} 512x512x{slice_count}")
    is_ct = task == "spine"
    preprocessing = (
        spinezoo.Preprocessing((1.5, 1.5, 1.5), "hounsfield") if is_ct else spinezoo.Preprocessing()
    )
    scan = measure_cpu_time("read", spinezoo.read, path)
    measure_cpu_time("check", check_scan, scan, "CT" if is_ct else "MR")
    content, window = measure_cpu_time("crop and window", preprocessing.prepare_scan, scan)
    coarse_grid = compute_model_grid(content, (4, 4, 4))
    measure_cpu_time("resample to 4 mm", resample_volume, content, coarse_grid, convert=window)
    grid = compute_model_grid(content, preprocessing.spacing_mm)
    left, front = (max(grid.shape[axis] // 2 - 48, 0) for axis in (0, 2))
    spine_grid = grid.cropped(np.s_[left : left + 96, :, front : front + 96])
    measure_cpu_time("resample the spine's box", resample_volume, content, spine_grid, convert=window)
    mask = scan.with_voxels((window(scan.voxels[::2, ::2]) > 1).view(np.uint8).repeat(2, 0).repeat(2, 1))
    measure_cpu_time(
        "write a mask",
        write_volume,
        mask.with_voxels(np.asfortranarray(mask.voxels)),
        directory / "mask.nii.gz",
    )


def measure_stages(directory, _):
    run_in_subprocess(time_stages, directory, "ivd", 15)
    run_in_subprocess(time_stages, directory, "spine", 300)
    return True


def record_memory(count):
    scan = spinezoo.make_phantom("MR", spacing=(4, 1.5, 1.5), field_of_view=(60, 150, 120)).scan
    random, process, megabytes = np.random.default_rng(0), psutil.Process(), []
    for _ in range(count):
        spinezoo.segment_ivd(
            scan.cropped(tuple(slice(random.integers(size // 2), None) for size in scan.shape))
        )
        megabytes.append(process.memory_info().rss / 1e6)
    return megabytes


def measure_calls(_, options):
    fifths = [
        np.median(chunk) for chunk in np.array_split(run_in_subprocess(record_memory, options.calls), 5)
    ]
    print(f"Memory in each fifth of {options.calls} calls:", *(f"{median:.0f}" for median in fifths), "MB")
    return fifths[-1] <= MAX_MEMORY_GROWTH * fifths[1]


def main():
    benchmarks = {
        "refusals": measure_refusals,
        "scaling": measure_scaling,
        "stages": measure_stages,
        "calls": measure_calls,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmarks", nargs="*", default=list(benchmarks))
    parser.add_argument("--slices", type=int, default=1000, help="of the largest CT")
    parser.add_argument("--calls", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        failed = [name for name in options.benchmarks if not benchmarks[name](Path(directory), options)]
    sys.exit(f"Over the limits: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
