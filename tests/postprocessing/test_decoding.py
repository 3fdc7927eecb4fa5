"""From the outputs of a model with heads to a label map, on synthetic outputs."""

import numpy as np
import pytest
from scipy import ndimage

from spinezoo.core.levels import CANAL, DISC_OFFSET, LEVEL_COUNT, SACRUM
from spinezoo.imaging.volume import Volume
from spinezoo.models.spec import ModelSpec
from spinezoo.postprocessing.decoding import decode_anatomy
from spinezoo.postprocessing.orientation import check_image_orientation, check_label_orientation
from spinezoo.postprocessing.probabilities import Probabilities

AFFINE = np.array([[2.0, 0, 0, 0], [0, 0, -2, 0], [0, -2, 0, 0], [0, 0, 0, 1]])
CLASSES = ("background", "disc", "vertebra", "canal", "sacrum")
SPEC = ModelSpec(classes=CLASSES, foreground=("disc",), structure="disc", heads=True)


def make_labels():
    """L2 to L5 with their discs. Each arch is detached from its body and touches the next arch."""
    labels = np.zeros((24, 100, 48), np.uint8)
    for index, level in enumerate(range(21, 25)):
        top = 4 + 17 * index
        labels[2:22, top : top + 12, 4:20] = labels[8:16, top + 4 : top + 21, 32:38] = level
        labels[2:22, top + 12 : top + 17, 4:20] = DISC_OFFSET + level
    labels[2:22, 72:96, 4:20], labels[8:16, 2:80, 22:29] = SACRUM, CANAL
    return labels


def make_outputs(labels, noise_mm=1.5):
    classes = np.select([labels > DISC_OFFSET, labels == CANAL, labels == SACRUM, labels > 0], [1, 3, 4, 2])
    positions_mm = np.stack(np.indices(labels.shape), -1) * 2.0
    centroids_mm = np.zeros((256, 3))
    values = np.unique(labels)
    centroids_mm[values] = np.multiply(ndimage.center_of_mass(np.ones(labels.shape), labels, values), 2)
    offsets_mm = (
        centroids_mm[labels] - positions_mm + np.random.default_rng(0).normal(0, noise_mm, positions_mm.shape)
    )
    coarse = ndimage.maximum_filter(np.isin(classes, (1, 2)) * (labels % DISC_OFFSET), 3)[2::4, 2::4, 2::4]
    levels = np.eye(LEVEL_COUNT + 1, dtype=np.float32)[coarse][..., 1:]
    return Probabilities(np.eye(5, dtype=np.float32)[classes], AFFINE, SPEC, offsets_mm, levels)


def test_decoding_recovers_label_map():
    labels = make_labels()
    decoded, scan = decode_anatomy(make_outputs(labels)), Volume(labels, AFFINE)
    np.testing.assert_array_equal(decoded.upsample_labels(scan, scan), labels)
    assert not decoded.flags
    assert min(decoded.level_confidences.values()) > 0.9


def test_stray_voxels_are_removed():
    labels = make_labels()
    outputs = make_outputs(labels)
    outputs.values[1, 90:92, 44:46], outputs.values[1, 2:4, 44:46] = np.eye(5)[[2, 3]]
    outputs.offsets_mm[1, 90:92, 44:46] = 0
    np.testing.assert_array_equal(decode_anatomy(outputs).labels.voxels, labels)


def test_sliver_with_scattered_votes_is_not_merged_into_its_neighbour():
    labels = make_labels()
    labels[2:22, 0, 32:38] = 20
    outputs = make_outputs(labels)
    sliver_mm = np.argwhere(labels == 20) * 2
    neighbour_mm = np.argwhere(labels == 21).mean(0) * 2
    shifts_mm = np.random.default_rng(0).uniform((0, -30, -25), (0, -16, 25), sliver_mm.shape)
    outputs.offsets_mm[labels == 20] = neighbour_mm + shifts_mm - sliver_mm
    decoded = decode_anatomy(outputs).labels.voxels
    assert (decoded[labels == 20] == 20).mean() > 0.8
    assert (decoded[labels == 21] == 21).all()


def test_withheld_names_count_from_bottom():
    decoded = decode_anatomy(make_outputs(make_labels()), withhold_names=True)
    assert decoded.labels.voxels[12, [60, 69, 43, 52], 10].tolist() == [151, 201, 152, 202]


@pytest.mark.parametrize(("fraction", "expected_rows"), [(0.25, 21), (0.75, 23)])
def test_upsampling_uses_partial_volume_fractions(fraction, expected_rows):
    labels = make_labels()
    outputs = make_outputs(labels)
    outputs.values[2:22, 72, 4:20] = [0, fraction, 0, 0, 1 - fraction]
    outputs.offsets_mm[2:22, 72, 4:20] = outputs.offsets_mm[2:22, 71, 4:20]
    affine = AFFINE @ np.array([[1, 0, 0, 0], [0, 0.25, 0, -0.375], [0, 0, 1, 0], [0, 0, 0, 1]])
    scan = Volume(np.zeros((24, 400, 48)), affine)
    decoded = decode_anatomy(outputs)
    whole = decoded.upsample_labels(scan, scan)
    assert np.count_nonzero(whole[12, :, 10] == 124) == expected_rows
    np.testing.assert_array_equal(
        decoded.upsample_labels(scan, scan, ["disc"]), whole * (whole > DISC_OFFSET)
    )


def test_reversed_levels_are_flagged_and_unnamed():
    decoded = decode_anatomy(make_outputs(make_labels()[:, ::-1]), lowest_level="L5")
    assert [flag.code for flag in decoded.flags] == ["wrong_orientation"]
    assert min(decoded.level_confidences) > 150


def test_empty_outputs():
    decoded = decode_anatomy(Probabilities.from_background(SPEC, AFFINE))
    assert not decoded.labels.voxels.any() and not decoded.flags


@pytest.mark.parametrize(("axes", "is_flagged"), [((), False), ((0,), False), ((1,), True), ((2,), True)])
def test_label_map_orientation(axes, is_flagged):
    assert bool(check_label_orientation(Volume(np.flip(make_labels(), axes), AFFINE))) == is_flagged


@pytest.mark.parametrize(
    ("inverted", "flipped", "is_flagged"),
    [(0.1, 0.05, False), (0.95, 0.95, True), (0.4, 0.1, True), (0.6, 0.5, False)],
)
def test_locator_orientation(inverted, flipped, is_flagged):
    spec = ModelSpec(
        classes=("background", "vertebra", "inverted spine"), foreground=("vertebra", "inverted spine")
    )

    def make_probabilities(fraction):
        return Probabilities(np.tile(np.float32([0, 1 - fraction, fraction]), (20, 20, 20, 1)), AFFINE, spec)

    flag = check_image_orientation(make_probabilities(inverted), lambda axis: make_probabilities(flipped))
    assert bool(flag and "orientation" in flag.code) == is_flagged
