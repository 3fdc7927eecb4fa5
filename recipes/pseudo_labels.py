"""Write pseudo-labels from a model of an earlier round.

For `ivd-mri` they fill in the sparse cases outside their one labelled slice. For `femur` they label the
T1 hips. `train.py --pseudo-labels` reads them.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

import packed
import spinezoo
from common import create_parser
from femur_data import predict_femur_codes, read_unlabelled_hips
from packed import PackedCase
from spine_data import read_training_cases
from spinezoo.core import levels
from spinezoo.imaging.volume import Array

_SPARSE_CASE_WEIGHT = 0.32
_SAGITTAL_CROSS = ndimage.generate_binary_structure(2, 1)[None]


def predict_codes(case: PackedCase, weights: str) -> Array:
    """Return the model's labels as packed codes, with the lowest disc as L5-S1, as in SPIDER."""
    labels = spinezoo.segment_anatomy(
        case.scan, weights, modality="MR", check=False, lowest_level="L5-S1"
    ).labels
    table = np.zeros(256, np.uint8)
    table[levels.CANAL] = packed.CANAL
    vertebrae = np.arange(1, levels.L5 + 1)
    table[vertebrae], table[levels.DISC_OFFSET + vertebrae] = vertebrae, packed.DISC + vertebrae
    is_unusual = (table[labels] == 0) & (labels > 0)
    return np.where(is_unusual, np.uint8(packed.IGNORE), table[labels])


def matches_reference_discs(predicted: Array, reference: Array) -> bool:
    """Return whether each reference disc has Dice 0.6 or more with the predicted disc of its level."""
    is_labelled = reference != packed.IGNORE
    predicted, reference = predicted[is_labelled], reference[is_labelled]
    return all(
        2 * np.sum((predicted == code) & (reference == code))
        >= 0.6 * (np.sum(predicted == code) + np.sum(reference == code))
        for code in np.unique(reference[packed.is_disc_code(reference)])[1:]
    )


def merge_codes(predicted: Array, case: PackedCase) -> Array | None:
    """Return the reference with its open regions filled from `predicted`, or None if the two disagree."""
    reference = case.codes
    if not matches_reference_discs(predicted, reference):
        return None
    codes, is_disc = predicted.copy(), packed.is_disc_code(predicted)
    # Only the reference teaches where a disc ends, and SPIDER leaves the top of a scan unlabelled.
    rim = ndimage.binary_dilation(is_disc, _SAGITTAL_CROSS) & ~ndimage.binary_erosion(
        is_disc, _SAGITTAL_CROSS
    )
    codes[rim] = packed.IGNORE
    top = codes[:, : np.flatnonzero(is_disc.any((0, 2)))[0]]
    top[top == 0] = packed.IGNORE
    codes[(reference == packed.NOT_DISC) & (is_disc | rim)] = packed.NOT_DISC
    return np.where(packed.is_disc_code(reference), reference, codes)


def apply_pseudo_labels(case: PackedCase, directory: str) -> PackedCase:
    path = Path(directory, f"{case.name}.npz")
    if not path.exists():
        return case
    with np.load(path) as stored:
        return replace(case, codes=stored["codes"], weight=_SPARSE_CASE_WEIGHT)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("name", choices=("ivd-mri", "femur"))
    parser.add_argument("weights", help="the model that predicts the labels")
    args = parser.parse_args()
    if args.name == "femur":
        for case in read_unlabelled_hips(args.data):
            np.savez_compressed(args.work / f"{case.name}.npz", codes=predict_femur_codes(case, args.weights))
        return
    for case in read_training_cases(args.data, "mri"):
        if (case.codes == packed.NOT_DISC).any():
            codes = merge_codes(predict_codes(case, args.weights), case)
            print(case.name, "rejected" if codes is None else "accepted", flush=True)
            if codes is not None:
                np.savez_compressed(args.work / f"{case.name}.npz", codes=codes)


if __name__ == "__main__":
    main()
