"""Train a DSMS-FCN by the scheme of Zeng and Zheng (2017), on your own scans and disc masks."""

import argparse
from dataclasses import replace
from pathlib import Path

import keras

import spinezoo

PATCH_SHAPE = (16, 256, 128)
STEPS_PER_EPOCH = 100
# Four quarter turns, each mirrored or not, and nothing else.
EIGHT_VARIANTS = spinezoo.Augmentation(
    rotation_degrees=(0, 0, 0), zoom=1, quarter_turns=True, intensity=0, thick_slices=(0, 0, 0), collapse=0
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images")
    parser.add_argument("masks")
    parser.add_argument(
        "--work", type=Path, required=True, help="for the checkpoint, and the model directory `paper`"
    )
    parser.add_argument("--label", type=int, nargs="+", help="the mask values of discs")
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    preprocessing = spinezoo.Preprocessing((2.0, 1.25, 1.25), standardize_patches=True)
    model = spinezoo.dsms_fcn(transfer_from="femur", preprocessing=preprocessing, seed=args.seed)
    model.spec = replace(model.spec, patch_shape=PATCH_SHAPE, structure="disc", modality="MR")
    patches = spinezoo.patch_dataset(
        args.images,
        args.masks,
        like=model,
        label=args.label,
        patch_shape=PATCH_SHAPE,
        batch_size=2,
        steps=STEPS_PER_EPOCH,
        augmentation=EIGHT_VARIANTS,
        seed=args.seed,
    )
    backup = keras.callbacks.BackupAndRestore(str(args.work / "checkpoint"))
    model.fit(patches, epochs=max(args.steps // STEPS_PER_EPOCH, 1), callbacks=[backup])
    spinezoo.save_model(model, args.work / "paper")


if __name__ == "__main__":
    main()
