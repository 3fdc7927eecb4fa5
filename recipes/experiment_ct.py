"""Test whether redundant labels help the patch CNN. Prints a table of its paper's twelve metrics."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import keras
import numpy as np

import spinezoo
from common import create_parser
from packed import PackedCase, is_vertebra_code, read_packed_case
from spine_data import add_rings, make_case
from spinezoo.imaging.volume import Array, Volume
from spinezoo.training.loop import Schedule, train_model
from spinezoo.training.sampling import BatchConfig, PatchSampler, Source
from train import PATCH_AUGMENTATION, PATCH_RINGS_MM
from unet_baseline import build_unet, predict_unet_mask

HELD_OUT_CASES = ("verse-verse005", "verse-verse007")
SCORED_HEIGHT_MM = 50
CLASS_COUNTS = {"Patch CNN, 4 classes": 4, "Patch CNN, 2 classes": 2, "2D U-Net": 2, "Level set": None}
METRICS = (
    *("dice", "jaccard", "volumetric_similarity", "sensitivity", "specificity", "over_segmentation"),
    *("under_segmentation", "accuracy", "mcc", "msd", "hausdorff", "gce"),
)


def crop_middle_slices(volume: Volume) -> Volume:
    middle, half = volume.shape[1] // 2, round(SCORED_HEIGHT_MM / 2 / volume.spacing[1])
    return volume.cropped(np.s_[:, middle - half : middle + half, :])


def train_segmenter(method: str, cases: list[PackedCase], steps: int, seed: int) -> Callable[[Volume], Array]:
    if method == "Level set":
        return lambda scan: spinezoo.bootstrap_labels(scan).mask
    model = spinezoo.patch_cnn(num_classes=CLASS_COUNTS[method], seed=seed)
    # The scans are already cropped to a box around the spine, as the paper's were.
    model.spec = spec = replace(model.spec, locator=None)
    source = Source([make_case(case, spec, 1) for case in cases], 1, PATCH_AUGMENTATION, 0.97)
    config = BatchConfig([source], (64, 3, 64), 12)
    if method == "2D U-Net":
        keras.utils.set_random_seed(seed)
        model, spec = build_unet(), replace(spec, architecture="dsms_fcn")
        config = BatchConfig([source], (64, 1, 64), 8)
    with TemporaryDirectory() as directory:
        sampler, schedule = PatchSampler([config], spec, seed), Schedule(steps, learning_rates=(9e-4, 0))
        train_model(model, sampler.draw_batch, schedule, Path(directory, "checkpoint.npz"))
    if method == "2D U-Net":
        return lambda scan: predict_unet_mask(model, scan, spec.preprocessing)
    # Like the U-Net's, the mask is scored without post-processing.
    return lambda scan: spinezoo.segment(scan, model, probability=True).probability > 0.5


def score_segmenter(predict_mask: Callable[[Volume], Array], cases: list[PackedCase]) -> list[float]:
    scores = []
    for case in cases:
        scan = crop_middle_slices(case.scan)
        reference = crop_middle_slices(case.scan.with_voxels(np.uint8(is_vertebra_code(case.codes))))
        scores.append(spinezoo.evaluate(scan.with_voxels(np.uint8(predict_mask(scan))), reference))
    return [np.mean([getattr(score, name) for score in scores]) for name in METRICS]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()
    cases = [read_packed_case(path) for path in sorted(args.data.glob("packed/ct/train/verse-*.npz"))]
    held_out = [case for case in cases if case.name in HELD_OUT_CASES]
    training = [add_rings(case, PATCH_RINGS_MM) for case in cases if case not in held_out]

    for index, (method, class_count) in enumerate(CLASS_COUNTS.items()):
        runs = []
        for seed in range(args.seeds if class_count else 1):
            path = args.work / f"ct-{index}-{seed}-{args.steps}.json"
            if not path.exists():
                scores = score_segmenter(train_segmenter(method, training, args.steps, seed), held_out)
                path.write_text(json.dumps(scores))
            runs.append(json.loads(path.read_text()))
        cells = " | ".join(f"{value:.3f}" for value in np.mean(runs, 0))
        print(f"| {method} | {cells} | Dice of each seed: {[round(run[0], 3) for run in runs]}", flush=True)


if __name__ == "__main__":
    main()
