"""Test whether skips, deep supervision and transfer help the DSMS-FCN. Prints a table and plots curves."""

import itertools
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.figure import Figure

import spinezoo
from common import create_parser
from packed import IGNORE, PackedCase, is_disc_code, read_packed_case
from spine_data import make_case
from spinezoo.models.base import ZooModel
from spinezoo.models.losses import compile_with_adam
from spinezoo.models.spec import ModelSpec
from spinezoo.training.loop import Schedule, train_model
from spinezoo.training.sampling import BatchConfig, PatchSampler, Source

VARIANTS = {
    "Plain 3D FCN": {"skips": False, "deep_supervision": False},
    "+ skips": {"deep_supervision": False},
    "+ deep supervision": {},
    "+ transfer from femur": {"transfer_from": "femur"},
}
METRICS = ("dice", "jaccard", "precision", "recall", "assd")
CURVE_POINTS = 5
SLAB_AUGMENTATION = spinezoo.Augmentation((15, 2, 2), 1.12, intensity=0.3, thick_slices=(0, 0, 0), collapse=0)
# Discs are a twentieth of a patch. A short run would otherwise be spent on learning that.
PRIOR_BIAS = np.float32([1.5, -1.5])


def score_model(model: ZooModel, cases: list[PackedCase]) -> dict[str, float]:
    """Return each metric's mean over `cases`, in their labelled regions."""
    scores = []
    for case in cases:
        mask = spinezoo.segment(case.scan, model, check=False).mask * (case.codes != IGNORE)
        scores.append(spinezoo.evaluate(mask, is_disc_code(case.codes), spacing=case.spacing_mm.tolist()))
    return {name: float(np.mean([getattr(score, name) for score in scores])) for name in METRICS}


def run_variant(variant: str, seed: int, config: BatchConfig, held_out: list[PackedCase], steps: int) -> dict:
    # Every variant has the widths of the transfer source.
    femur = spinezoo.dsms_fcn("femur").spec
    options = {"widths": femur.widths, "preprocessing": spinezoo.Preprocessing(), **VARIANTS[variant]}
    model = spinezoo.dsms_fcn(seed=seed, **options)
    for name in model.output:
        model.get_layer(f"classifier_{name}").bias.assign(PRIOR_BIAS)
    compile_with_adam(model, 0.0)
    curve = []

    def record_dice(step: int) -> None:
        if step % (steps // CURVE_POINTS) == 0:
            curve.append([step, score_model(model, held_out)["dice"]])

    sampler = PatchSampler([config], model.spec, seed)
    schedule = Schedule(steps, learning_rates=(5e-3, 0), fix_statistics_from=1)
    with TemporaryDirectory() as directory:
        train_model(
            model, sampler.draw_batch, schedule, Path(directory, "checkpoint.npz"), on_step_end=record_dice
        )
    return {**score_model(model, held_out), "curve": curve}


def plot_curves(runs: dict[str, list[dict]], path: Path) -> None:
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.add_subplot(
        xlabel="Step", ylabel="Held-out Dice (mean and range over seeds)", ylim=(0, 0.9)
    )
    for variant, results in runs.items():
        steps, dices = np.array([result["curve"] for result in results]).transpose(2, 0, 1)
        axes.plot(steps[0], dices.mean(0), marker=".", label=variant)
        axes.fill_between(steps[0], dices.min(0), dices.max(0), alpha=0.15)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()
    slabs = [read_packed_case(path) for path in sorted(args.data.glob("packed/mri/train/spider-slabs-*.npz"))]
    spec, held_out = ModelSpec(classes=("background", "disc"), foreground=("disc",)), slabs[::5]
    cases = [make_case(slab, spec, 1) for slab in slabs if slab not in held_out]
    config = BatchConfig([Source(cases, augmentation=SLAB_AUGMENTATION)], (8, 64, 64), batch_size=3)

    runs: dict[str, list[dict]] = {variant: [] for variant in VARIANTS}
    for seed, (index, variant) in itertools.product(range(args.seeds), enumerate(VARIANTS)):
        stored = args.work / f"mri-{index}-{seed}-{args.steps}.json"
        if not stored.exists():
            stored.write_text(json.dumps(run_variant(variant, seed, config, held_out, args.steps)))
        runs[variant].append(json.loads(stored.read_text()))
    for variant, results in runs.items():
        values = np.array([[result[name] for name in METRICS] for result in results])
        cells = (
            f"{mean:.3f} ± {spread:.3f}"
            for mean, spread in zip(values.mean(0), values.std(0, ddof=1), strict=True)
        )
        print(f"| {variant} | {' | '.join(cells)} |")
    plot_curves(runs, args.work / "learning-curves.png")


if __name__ == "__main__":
    main()
