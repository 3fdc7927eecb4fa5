"""What `finetune` learns from five patients with its defaults, scored on five others, and how long it takes.

python benchmarks/finetune.py [--data ../shared/data] [three-classes] [wider-discs]

Exits with 1 unless each task takes at most 5 minutes, each of the three classes reaches Dice 0.80, the wider
discs gain 0.05, and the model gives the same result from its directory and through a local stand-in hub.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import ndimage

import spinezoo
from spinezoo.evaluation.metrics import compute_dice
from spinezoo.weights.resolve import resolve_stored_model
from spinezoo.weights.upload import push_model

sys.path += [str(Path(__file__).parents[1] / directory) for directory in ("recipes", "tests/support")]
import packed
from fake_hub import run_fake_hub

CLASSES = {"vertebra": 1, "canal": 2, "disc": 3}
PATIENT_COUNT = 5
DILATION_MM = 1.5
MAX_SECONDS, MIN_CLASS_DICE, MIN_GAIN = 300, 0.80, 0.05


def make_class_mask(case):
    regions = [
        packed.is_vertebra_code(case.codes),
        case.codes == packed.CANAL,
        packed.is_disc_code(case.codes),
    ]
    return case.scan.with_voxels(np.select(regions, list(CLASSES.values())).astype(np.uint8))


def make_wider_disc_mask(case):
    distances = ndimage.distance_transform_edt(~packed.is_disc_code(case.codes), case.spacing_mm)
    return case.scan.with_voxels(np.uint8(distances <= DILATION_MM))


def run_finetune(cases, make_mask, output, **options):
    """Fine-tune on the first five cases, and return the seconds that it took."""
    training = cases[:PATIENT_COUNT]
    scans, masks = [case.scan for case in training], [make_mask(case) for case in training]
    start, start_cpu = time.perf_counter(), time.process_time()
    report = spinezoo.finetune("ivd-mri", scans, masks, output=output, **options)
    seconds = time.perf_counter() - start
    print(f"Task {report.task}: {seconds:.0f} s, {time.process_time() - start_cpu:.0f} s of CPU time")
    return seconds


def benchmark_three_classes(cases, directory):
    seconds = run_finetune(cases, make_class_mask, directory / "model", classes=CLASSES)
    predictions = [
        spinezoo.segment(case.scan, directory / "model").class_labels for case in cases[PATIENT_COUNT:]
    ]
    references = [make_class_mask(case).voxels for case in cases[PATIENT_COUNT:]]
    scores = {
        name: np.mean(
            [compute_dice(a == value, b == value) for a, b in zip(predictions, references, strict=True)]
        )
        for name, value in CLASSES.items()
    }
    print("Dice:", ", ".join(f"{name} {dice:.3f}" for name, dice in scores.items()))

    (directory / "hub").mkdir()
    with run_fake_hub(directory / "hub"):
        url = push_model(resolve_stored_model(directory / "model"), "clinic/three-classes").url
        is_same = np.array_equal(spinezoo.segment(cases[-1].scan, url).class_labels, predictions[-1])
    print("Same result through the hub:", is_same)
    return seconds <= MAX_SECONDS and min(scores.values()) >= MIN_CLASS_DICE and is_same


def benchmark_wider_discs(cases, directory):
    seconds = run_finetune(cases, make_wider_disc_mask, directory)
    scores = []
    for weights in ("ivd-mri", directory):
        rows = []
        for case in cases[PATIENT_COUNT:]:
            spine, classes = spinezoo.segment_anatomy(case.scan, weights), make_class_mask(case).voxels
            pairs = (
                (spine.discs.mask, make_wider_disc_mask(case).voxels),
                (spine.get_mask("canal"), classes == 2),
            )
            rows.append(
                [*(compute_dice(*pair) for pair in pairs), np.mean(list(map(bool, spine.discs.levels)))]
            )
        scores.append(np.mean(rows, 0))
    for name, before, after in zip(("Wider discs, Dice", "Canal, Dice", "Discs named"), *scores, strict=True):
        print(f"{name}: {before:.3f} to {after:.3f}")
    return seconds <= MAX_SECONDS and scores[1][0] - scores[0][0] >= MIN_GAIN


def main():
    benchmarks = {"three-classes": benchmark_three_classes, "wider-discs": benchmark_wider_discs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", choices=list(benchmarks), help="By default, both.")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    args = parser.parse_args()
    paths = sorted(args.data.glob("packed/mri/train/spider-slabs-*.npz"))[: 2 * PATIENT_COUNT]
    if len(paths) < 2 * PATIENT_COUNT:
        parser.error(f"{args.data} has {len(paths)} SPIDER slabs, where {2 * PATIENT_COUNT} were expected.")
    cases, results = [packed.read_packed_case(path) for path in paths], []
    for name in args.tasks or benchmarks:
        with tempfile.TemporaryDirectory() as directory:
            results.append(benchmarks[name](cases, Path(directory)))
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
