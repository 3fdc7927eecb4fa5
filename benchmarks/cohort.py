"""Time a cohort, with its measurements and report, against as many warm single calls.

python benchmarks/cohort.py [--scan lumbar.nii.gz] [--kind ivd] [--count 100]

The exit status is 1 if the cohort takes over 1.2 times as long, or its memory grows by over a tenth.
"""

import argparse
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil

import spinezoo
from spinezoo.io.writing import write_volume

MAX_TIME_RATIO = 1.2
MAX_MEMORY_GROWTH = 1.1
SAMPLE_INTERVAL_SECONDS = 0.05


@contextmanager
def sample_memory() -> Iterator[list[float]]:
    """Yield a list that receives the resident memory in MB at regular intervals."""
    samples, process, stop = [], psutil.Process(), threading.Event()

    def record_samples() -> None:
        while not stop.wait(SAMPLE_INTERVAL_SECONDS):
            samples.append(process.memory_info().rss / 1e6)

    thread = threading.Thread(target=record_samples)
    thread.start()
    try:
        yield samples
    finally:
        stop.set()
        thread.join()


def time_call[Result](title: str, function: Callable[[], Result]) -> tuple[Result, float]:
    """Print the wall-clock and CPU time of `function`, and return its result and the wall-clock seconds."""
    start, cpu_start = time.perf_counter(), time.process_time()
    result = function()
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    print(f"{title:30} {seconds:7.1f} s ({cpu_seconds:.1f} s of CPU)")
    return result, seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scan", type=Path, help="a lumbar MRI file to copy; by default, a phantom")
    parser.add_argument("--kind", choices=["ivd", "anatomy"], default="ivd")
    parser.add_argument("--count", type=int, default=100)
    options = parser.parse_args()
    segment = getattr(spinezoo, f"segment_{options.kind}")

    with tempfile.TemporaryDirectory() as temporary:
        input_directory, output_directory = Path(temporary, "scans"), Path(temporary, "output")
        if (scan := options.scan) is None:
            write_volume(spinezoo.make_phantom("MR").scan, scan := Path(temporary, "phantom.nii.gz"))
        input_directory.mkdir()
        paths = [shutil.copy(scan, input_directory / f"{n:04}_{scan.name}") for n in range(options.count)]
        for _ in range(2):
            segment(scan)

        def segment_each_scan() -> None:
            for path in paths:
                segment(path)

        def run_cohort() -> spinezoo.Cohort:
            return spinezoo.segment_cohort(options.kind, input_directory, output_directory)

        _, single_seconds = time_call("single calls, without outputs", segment_each_scan)
        with sample_memory() as samples:
            cohort, cohort_seconds = time_call("cohort, with all outputs", run_cohort)
        time_call("resumed, with nothing to do", run_cohort)
        output_mb = sum(path.stat().st_size for path in output_directory.rglob("*") if path.is_file()) / 1e6

    peaks = [quarter.max() for quarter in np.array_split(samples, 4)]
    ratio, growth = cohort_seconds / single_seconds, peaks[-1] / peaks[0]
    print(
        f"{cohort}; {ratio:.2f} times the single calls; {output_mb / options.count:.2f} MB of output a scan"
    )
    print(f"peak memory by quarter of the run: {', '.join(f'{peak:.0f}' for peak in peaks)} MB")
    return int(bool(cohort.failed) or ratio > MAX_TIME_RATIO or growth > MAX_MEMORY_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
