"""Train one released model, and save it as a model directory in --work. Running it again resumes."""

import argparse
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

import femur_data
import spine_data
from common import create_parser, map_in_parallel
from pseudo_labels import apply_pseudo_labels
from spinezoo.imaging.preprocessing import Preprocessing
from spinezoo.imaging.resampling import HEAD_FOOT_AXIS
from spinezoo.models.backend import is_gpu_selected
from spinezoo.models.base import ZooModel
from spinezoo.models.class_names import RING_CLASSES
from spinezoo.models.device import get_training_dtype
from spinezoo.models.dsms import DsmsFcn
from spinezoo.models.losses import compile_with_adam, compile_with_muon
from spinezoo.models.patch_cnn import PatchCnn
from spinezoo.models.spec import ModelSpec
from spinezoo.postprocessing.orientation import INVERTED_CLASS
from spinezoo.training.augmentation import Augmentation
from spinezoo.training.loop import Schedule, train_model
from spinezoo.training.sampling import BatchConfig, PatchSampler, Source
from spinezoo.weights.source import resolve_model_source
from spinezoo.zoo import save_model

MAIN_NETWORK = ModelSpec(widths=(8, 24, 48, 96, 96))
LOCATOR_WIDTHS = (8, 16, 32, 64)
MRI_CLASSES = ("background", "disc", "vertebra", "canal")
REDUNDANT_CLASSES = ("background", *RING_CLASSES, "vertebra")
MRI_AUGMENTATION = Augmentation(
    rotation_degrees=(26, 9, 9),
    zoom=1.3,
    thick_slices=(0.1, 0, 0),
    collapse=0.12,
    warp_mm=1.1,
    scoliosis=0.2,
    other_contrast=0.2,
    implants=0.08,
    narrow_stack=0.1,
    small_field_of_view=0.4,
)
MILD_AUGMENTATION = Augmentation((10, 3, 3), 1.1, intensity=0.5, thick_slices=(0, 0, 0), collapse=0)
THIN_SLICE_AUGMENTATION = replace(MRI_AUGMENTATION, thick_slices=(0.6, 0, 0))
CT_AUGMENTATION = Augmentation(
    rotation_degrees=(24, 22, 15),
    zoom=1.28,
    thick_slices=(0.05, 0.2, 0.02),
    collapse=0.2,
    warp_mm=1.1,
    scoliosis=0.3,
    other_contrast=0.2,
    implants=0.15,
    narrow_stack=0.02,
    small_field_of_view=0.3,
)
PATCH_AUGMENTATION = replace(
    CT_AUGMENTATION, intensity=0.7, implants=0.03, narrow_stack=0, small_field_of_view=0
)
PATCH_RINGS_MM = (3.0, 4.5)
MAX_SLICE_PATCH_ROWS = 16


class Recipe(NamedTuple):
    """How one released model is trained.

    Attributes:
        batch_shapes: (batch size, *patch shape) for a GPU; a CPU needs smaller ones.
        logit_shift: Added to the foreground after training, to remove its bias in volume on validation.
    """

    spec: ModelSpec
    make_sources: Callable[[ModelSpec, argparse.Namespace], list[Source]]
    batch_shapes: tuple[tuple[int, int, int, int], ...]
    learning_rate: float = 4e-3
    logit_shift: float = 0.0


def make_mri_sources(spec: ModelSpec, args: argparse.Namespace) -> list[Source]:
    packed_cases = spine_data.read_training_cases(args.data, "mri")
    if args.pseudo_labels:
        packed_cases = map_in_parallel(
            partial(apply_pseudo_labels, directory=args.pseudo_labels), packed_cases
        )
    cases = map_in_parallel(lambda case: spine_data.make_case(case, spec, case.weight), packed_cases)
    thick, thin = (
        [c for c, p in zip(cases, packed_cases, strict=True) if (p.spacing_mm[0] < 2.5) == is_thin]
        for is_thin in (False, True)
    )
    painted = spine_data.make_painted_cases(args.data, spec, args.seed)
    thick_weight = sum(case.weight for case in thick)
    return [
        Source(thick, 0.5 * thick_weight, MRI_AUGMENTATION, 0.92),
        Source(thick, 0.5 * thick_weight, MILD_AUGMENTATION, 0.92),
        Source(thin, 1.3 * sum(case.weight for case in thin), THIN_SLICE_AUGMENTATION, 0.92),
        Source(painted, 0.18 * sum(case.weight for case in cases), THIN_SLICE_AUGMENTATION, 0.95),
    ]


def make_ct_sources(spec: ModelSpec, args: argparse.Namespace) -> list[Source]:
    def prepare_ct_case(case: spine_data.PackedCase) -> spine_data.Case:
        if "disc" in spec.classes:
            case = spine_data.add_derived_labels(case)
        if "inner ring" in spec.classes:
            case = spine_data.add_rings(case, (1.6, 3.0) if spec.heads else PATCH_RINGS_MM)
        # Cases of 3 mm teach the levels, but their edges are too coarse to sample as often.
        weight = case.weight * (1 if case.spacing_mm.min() < 2.4 else 0.5 if spec.heads else 0.1)
        return spine_data.make_case(case, spec, case.locator_weight if is_locator(spec) else weight)

    cases = map_in_parallel(prepare_ct_case, spine_data.read_training_cases(args.data, "ct"))
    return [Source([case for case in cases if case.weight], 1, CT_AUGMENTATION, 0.92)]


def is_locator(spec: ModelSpec) -> bool:
    return INVERTED_CLASS in spec.classes


def make_locator_sources(spec: ModelSpec, args: argparse.Namespace) -> list[Source]:
    sources = []
    for source in (make_ct_sources if spec.modality == "CT" else make_mri_sources)(spec, args):
        source = replace(source, focus_fraction=0.6)
        inverted = spine_data.make_inverted_cases(source.cases, spec)
        sources += [source, replace(source, cases=inverted, weight=0.8 * source.weight)]
    return sources


def make_patch_sources(spec: ModelSpec, args: argparse.Namespace) -> list[Source]:
    return [
        replace(s, augmentation=PATCH_AUGMENTATION, focus_fraction=0.98) for s in make_ct_sources(spec, args)
    ]


def make_femur_sources(spec: ModelSpec, args: argparse.Namespace) -> list[Source]:
    ct, painted = femur_data.make_ct_and_painted_cases(args.data, spec, args.seed)
    in_volume = Augmentation((25, 30, 25), 1.25, thick_slices=(0.1, 0.3, 0.25), collapse=0, warp_mm=1.5)
    in_mri = replace(in_volume, other_contrast=0.25, small_field_of_view=0.3)
    in_slice = Augmentation((0, 35, 0), intensity=0.4, thick_slices=(0, 0, 0), collapse=0)
    return [
        Source(ct, 1.5, replace(in_volume, intensity=0.5, small_field_of_view=0.3), 0.5),
        Source(painted, 4, in_mri, 0.6),
        Source(femur_data.make_mri_cases(args.data, spec, args.pseudo_labels), 2, in_mri),
        Source(femur_data.make_slice_cases(args.data, spec), 40, in_slice, 0.85),
    ]


RECIPES = {
    "ivd-mri": Recipe(
        replace(
            MAIN_NETWORK,
            classes=MRI_CLASSES,
            foreground=("disc",),
            structure="disc",
            modality="MR",
            heads=True,
            locator="ivd-mri-locator",
            patch_shape=(16, 128, 80),
        ),
        make_mri_sources,
        ((8, 32, 208, 112), (8, 48, 144, 96)),
        logit_shift=-0.25,
    ),
    "spine-ct": Recipe(
        replace(
            MAIN_NETWORK,
            classes=(*REDUNDANT_CLASSES, "sacrum", "disc", "canal"),
            foreground=("vertebra",),
            structure="vertebra",
            modality="CT",
            preprocessing=Preprocessing((1.5, 1.5, 1.5), "hounsfield"),
            heads=True,
            locator="spine-ct-locator",
            patch_shape=(48, 64, 64),
        ),
        make_ct_sources,
        ((5, 80, 176, 96),),
        logit_shift=0.3,
    ),
    "ivd-mri-locator": Recipe(
        ModelSpec(
            classes=(*MRI_CLASSES, INVERTED_CLASS),
            foreground=(*MRI_CLASSES[1:], INVERTED_CLASS),
            modality="MR",
            preprocessing=Preprocessing((4.0, 3.0, 3.0)),
            widths=LOCATOR_WIDTHS,
            patch_shape=(16, 64, 64),
        ),
        make_locator_sources,
        ((12, 24, 88, 80),),
    ),
    "spine-ct-locator": Recipe(
        ModelSpec(
            classes=("background", "vertebra", "sacrum", INVERTED_CLASS),
            foreground=("vertebra", "sacrum", INVERTED_CLASS),
            modality="CT",
            preprocessing=Preprocessing((5.0, 5.0, 5.0), "hounsfield"),
            widths=LOCATOR_WIDTHS,
            patch_shape=(48, 32, 48),
        ),
        make_locator_sources,
        ((10, 64, 56, 56),),
    ),
    "spine-ct-patch": Recipe(
        ModelSpec(
            architecture="patch_cnn",
            classes=REDUNDANT_CLASSES,
            foreground=("vertebra",),
            structure="vertebra",
            modality="CT",
            preprocessing=Preprocessing((1.5, 1.5, 1.5), "hounsfield"),
            locator="spine-ct-locator",
        ),
        make_patch_sources,
        ((16, 96, 8, 96),),
        1e-3,
    ),
    "femur": Recipe(
        replace(
            MAIN_NETWORK,
            classes=("background", "femur"),
            foreground=("femur",),
            preprocessing=Preprocessing((3.0, 3.0, 3.0)),
            patch_shape=(48, 48, 48),
        ),
        make_femur_sources,
        ((6, 80, 80, 64), (24, 64, 16, 80)),
    ),
}


def initialize_model(spec: ModelSpec, initial_weights: str | None, seed: int) -> ZooModel:
    """Return a fresh model, with the weights of each layer and class that `initial_weights` also has."""
    source = resolve_model_source(initial_weights).load() if initial_weights else None
    source_layers = {layer.name: layer for layer in source.layers} if source else {}
    model = (PatchCnn if spec.architecture == "patch_cnn" else DsmsFcn)(
        spec, seed=seed, dtype=get_training_dtype()
    )
    for layer in model.layers:
        weights = source_layers.get(layer.name, layer).get_weights()
        if layer.name.startswith("classifier"):
            known = source.spec.classes if source else ()
            # A new class starts as a less probable background.
            columns = [known.index(name) if name in known else 0 for name in spec.classes]
            is_new = ~np.isin(spec.classes, (*known, "background"))
            weights = [weights[0][:, columns], weights[1][columns] - 3 * is_new]
        layer.set_weights(weights)
    return model


def shift_foreground_logit(model: ZooModel, shift: float) -> None:
    bias = model.get_layer("classifier_full").bias
    bias.assign(bias.numpy() + shift * np.isin(model.spec.classes, model.spec.foreground))


def select_sources(sources: list[Source], patch_shape: list[int]) -> list[Source]:
    """Return `sources`, without those of single axial slices if most of a patch would be their padding."""
    if patch_shape[HEAD_FOOT_AXIS] <= MAX_SLICE_PATCH_ROWS:
        return sources
    return [source for source in sources if source.cases[0].codes.shape[HEAD_FOOT_AXIS] > 1]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("name", choices=RECIPES)
    parser.add_argument("--minutes", type=float, required=True, help="the training time")
    parser.add_argument("--initial-weights", help="a model to continue from; by default a fresh one")
    parser.add_argument("--pseudo-labels", help="the directory that pseudo_labels.py wrote")
    parser.add_argument("--learning-rate", type=float)
    parser.add_argument(
        "--batch-shape", type=int, nargs=4, action="append", help="batch size and patch shape"
    )
    parser.add_argument("--fix-statistics-from", type=float, help="a fraction of the run")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    recipe = RECIPES[args.name]

    preparation = ThreadPoolExecutor(1).submit(recipe.make_sources, recipe.spec, args)
    model = initialize_model(recipe.spec, args.initial_weights, args.seed)
    spec = model.spec
    learning_rate = args.learning_rate or recipe.learning_rate
    # Orthogonalizing the patch CNN's dense kernels would cost many times its training step.
    (compile_with_adam if spec.architecture == "patch_cnn" else compile_with_muon)(model, learning_rate)

    sources = preparation.result()
    configs = [
        BatchConfig(select_sources(sources, shape), tuple(shape), size)
        for size, *shape in args.batch_shape or recipe.batch_shapes
    ]
    fix_statistics_from = args.fix_statistics_from
    if fix_statistics_from is None:
        # The patch CNN has no batch normalization, so it would be compiled again for nothing.
        fix_statistics_from = 1 if spec.architecture == "patch_cnn" else 0.75 if is_gpu_selected() else 0.4
    schedule = Schedule(
        minutes=args.minutes, learning_rates=(learning_rate, 0), fix_statistics_from=fix_statistics_from
    )
    sampler = PatchSampler(configs, spec, args.seed)
    run = train_model(model, sampler.draw_batch, schedule, args.work / f"{args.name}.npz", progress=True)
    if recipe.logit_shift:
        shift_foreground_logit(model, recipe.logit_shift)
    save_model(model, args.work / args.name)
    print(f"{args.name}: {run.steps} steps in {run.seconds / 60:.1f} minutes")


if __name__ == "__main__":
    main()
