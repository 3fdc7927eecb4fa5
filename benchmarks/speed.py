"""Time every public function and subcommand beside two peers' networks, and check the targets.

    python benchmarks/speed.py                 every case
    python benchmarks/speed.py --targets       only those that the main targets need
    python benchmarks/speed.py ivd 'cli-*'     some cases; --list names them

Each case has a process of its own. For a function, cold is its first call, with the imports that
this triggers, and warm is the median of later ones. For a command, cold is the median time of the
whole process. Memory is that process's peak. Use a quiet machine, with Linux or macOS; peers.py
says how to install the peers. Exits with 1 if a case fails or a target is missed.
"""

import argparse
import inspect
import json
import operator
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path
from statistics import median
from string import Formatter
from typing import NamedTuple

from speed_cases import COHORT_SCAN_COUNT, COMMANDS, FUNCTIONS

# A case stops repeating once it has used this long.
REPEAT_SECONDS = 8
# TotalSpineSeg's plan covers the routine MRI in this many tiles, which all cost the same.
TOTALSPINESEG_TILES = 8
BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024
COMPARISONS = {">=": operator.ge, "<=": operator.le, "<": operator.lt}
# These warm up in their preparation, and are too long to repeat.
SINGLE_RUN_CASES = ("patch-every-pixel", "cohort")


class Result(NamedTuple):
    cold: float
    warm: float | None
    peak_gb: float
    mask: frozenset[int] = frozenset()


class Target(NamedTuple):
    title: str
    cases: tuple[str, ...]
    figure: Callable[..., float]
    sign: str
    limit: float


def compute_warm_ratio(first: Result, second: Result) -> float:
    return first.warm / second.warm


def compute_cold_ratio(first: Result, second: Result) -> float:
    return first.cold / second.cold


def compute_dice(first: Result, second: Result) -> float:
    return 2 * len(first.mask & second.mask) / max(len(first.mask) + len(second.mask), 1)


def compute_totalspineseg_ratio(tile: Result, ours: Result) -> float:
    return TOTALSPINESEG_TILES * compute_warm_ratio(tile, ours)


def compute_cohort_ratio(cohort: Result, single: Result) -> float:
    return compute_warm_ratio(cohort, single) / COHORT_SCAN_COUNT


def get_peak_gb(result: Result) -> float:
    return result.peak_gb


# The cases of these targets run in under five minutes on two cores.
MAIN_TARGETS = [
    Target("spinezoo ivd / import keras", ("cli-ivd", "import-keras"), compute_cold_ratio, "<=", 0.6),
    Target("spinezoo ivd, peak GB", ("cli-ivd",), get_peak_gb, "<", 0.7),
    Target(
        "TotalSpineSeg / segment_ivd", ("totalspineseg-tile", "ivd"), compute_totalspineseg_ratio, ">=", 300
    ),
    Target(
        "TotalSpineSeg / segment_anatomy",
        ("totalspineseg-tile", "anatomy"),
        compute_totalspineseg_ratio,
        ">=",
        250,
    ),
    Target(
        "one nnU-Net tile / segment_spine, 512x512x300", ("nnunet-tile", "spine"), compute_warm_ratio, ">=", 8
    ),
    Target("segment_spine, 512x512x1000, peak GB", ("spine-long",), get_peak_gb, "<", 2),
    Target(f"cohort / {COHORT_SCAN_COUNT} warm calls", ("cohort", "ivd"), compute_cohort_ratio, "<=", 1.2),
    Target("segment_ivd, Dice with Keras", ("ivd", "ivd-keras"), compute_dice, ">=", 0.995),
    Target("segment_spine, Dice with Keras", ("spine-small", "spine-small-keras"), compute_dice, ">=", 0.995),
]
TARGETS = [
    *MAIN_TARGETS,
    Target("segment_ivd, 39x305x305 / routine scan", ("ivd-large", "ivd"), compute_warm_ratio, "<=", 2.5),
    Target(
        "patch scan, every pixel / default",
        ("patch-every-pixel", "patch-slices"),
        compute_warm_ratio,
        ">=",
        30,
    ),
    Target(
        "patch scan, Dice with stride=1", ("patch-slices", "patch-slices-stride1"), compute_dice, ">=", 0.98
    ),
    Target(
        "import spinezoo / import keras", ("import-spinezoo", "import-keras"), compute_cold_ratio, "<", 0.1
    ),
    Target("spinezoo --help / import keras", ("cli-help", "import-keras"), compute_cold_ratio, "<", 0.1),
]
MASK_CASES = {name for target in TARGETS if target.figure is compute_dice for name in target.cases}


def time_calls(call: Callable[[], object], repeats: int) -> list[float]:
    """Return the seconds of each of up to `repeats` calls."""
    seconds: list[float] = []
    while len(seconds) < repeats and sum(seconds) < REPEAT_SECONDS:
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return seconds


def time_function(name: str, inputs: dict[str, str], repeats: int) -> dict[str, object]:
    """Runs in the case's own process."""
    call = FUNCTIONS[name](**inputs)
    (cold,) = time_calls(call, 1)
    figures = {"cold": cold, "warm": cold if name in SINGLE_RUN_CASES else median(time_calls(call, repeats))}
    if name in MASK_CASES:
        figures["mask"] = call().mask.ravel().nonzero()[0].tolist()
    return figures


def make_input(name: str, data_directory: str, temporary_directory: str) -> str:
    """Runs in a process of its own: a child's peak memory starts from its parent's."""
    import speed_inputs

    return str(getattr(speed_inputs, f"make_{name}")(Path(data_directory), Path(temporary_directory)))


class Runner:
    def __init__(self, data_directory: Path, temporary_directory: Path, repeats: int) -> None:
        self.data_directory, self.temporary_directory, self.repeats = (
            data_directory.resolve(),
            temporary_directory,
            repeats,
        )
        self.inputs: dict[str, str] = {}

    def measure_case(self, name: str) -> Result:
        if name in FUNCTIONS:
            inputs = self.make_inputs(list(inspect.signature(FUNCTIONS[name]).parameters))
            figures, peak_gb = self.call_in_subprocess(time_function, name, inputs, self.repeats)
            return Result(figures["cold"], figures["warm"], peak_gb, frozenset(figures.get("mask", ())))
        inputs = self.make_inputs([field for _, field, *_ in Formatter().parse(COMMANDS[name]) if field])
        arguments = [argument.format(**inputs) for argument in shlex.split(COMMANDS[name])]
        peaks_gb: list[float] = []
        seconds = time_calls(lambda: peaks_gb.append(self.run_python(arguments)[1]), self.repeats)
        return Result(median(seconds), None, max(peaks_gb))

    def make_inputs(self, names: list[str]) -> dict[str, str]:
        for name in set(names) - set(self.inputs):
            self.inputs[name], _ = self.call_in_subprocess(
                make_input, name, str(self.data_directory), str(self.temporary_directory)
            )
        return {name: self.inputs[name] for name in names}

    def call_in_subprocess(self, function: Callable, *arguments: object) -> tuple:
        """Return the value of a function of this file, called in a new process, and its peak memory."""
        request = json.dumps([function.__name__, arguments])
        last_line, peak_gb = self.run_python([str(Path(__file__).resolve()), "--call", request])
        return json.loads(last_line), peak_gb

    def run_python(self, arguments: list[str]) -> tuple[str, float]:
        """Run Python in an empty directory; return the last line that it printed and its peak memory."""
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            directory = tempfile.mkdtemp(dir=self.temporary_directory)
            process = subprocess.Popen(
                [sys.executable, *arguments], cwd=directory, stdout=output, stderr=errors
            )
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            stream = errors if process.returncode else output
            stream.seek(0)
            last_line = stream.read().strip().rpartition("\n")[2]
        if process.returncode:
            raise ChildProcessError(f"status {process.returncode}: {last_line}")
        return last_line, usage.ru_maxrss * BYTES_PER_RSS_UNIT / 1e9


def measure_cases(names: list[str], runner: Runner) -> dict[str, Result]:
    print(f"{'case':24}{'cold (s)':>10}{'warm (s)':>10}{'peak (GB)':>11}")
    results = {}
    for name in names:
        print(f"{name:24}", end="", flush=True)
        try:
            results[name] = result = runner.measure_case(name)
        except ChildProcessError as error:
            print(f"FAILED with {error}", flush=True)
            continue
        warm = "-" if result.warm is None else f"{result.warm:.3f}"
        print(f"{result.cold:10.3f}{warm:>10}{result.peak_gb:11.2f}", flush=True)
    return results


def report_targets(results: dict[str, Result]) -> bool:
    """Print each target whose cases ran, and return whether all were met."""
    print()
    verdicts = []
    for title, cases, figure, sign, limit in TARGETS:
        if set(cases) <= set(results):
            value = figure(*(results[name] for name in cases))
            verdicts.append(COMPARISONS[sign](value, limit))
            print(f"{title:48}{value:9.3f}  {sign:2} {limit:<6}{'met' if verdicts[-1] else 'MISSED'}")
    return all(verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", help="names or patterns")
    parser.add_argument("--targets", action="store_true", help="run the cases that the main targets need")
    parser.add_argument("--list", action="store_true", help="only name the cases")
    parser.add_argument("--repeats", type=int, default=5, help="the most timed runs of a case")
    parser.add_argument("--data", type=Path, default=Path(__file__).resolve().parents[2] / "shared" / "data")
    parser.add_argument("--call", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.call:
        function, arguments = options.call
        print(json.dumps(globals()[function](*arguments)))
        return 0

    known = [*FUNCTIONS, *COMMANDS]
    if unknown := [pattern for pattern in options.cases if not any(fnmatch(name, pattern) for name in known)]:
        parser.error(f"no case matches {', '.join(unknown)}; see --list")
    patterns = options.cases + [name for target in MAIN_TARGETS for name in target.cases if options.targets]
    names = [name for name in known if any(fnmatch(name, pattern) for pattern in patterns or ["*"])]
    if options.list:
        print(*names, sep="\n")
        return 0
    with tempfile.TemporaryDirectory() as temporary_directory:
        results = measure_cases(
            names, Runner(options.data, Path(temporary_directory), max(options.repeats, 1))
        )
    return int(not report_targets(results) or len(results) < len(names))


if __name__ == "__main__":
    sys.exit(main())
