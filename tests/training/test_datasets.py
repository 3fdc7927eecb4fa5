import numpy as np
import pytest

import spinezoo
from spinezoo.evaluation.metrics import compute_dice
from training_data import PREPROCESSING, make_box_scan, make_spider_mask, relabel_anatomy

SCANS = [make_box_scan(seed) for seed in range(2)]
TINY = {"widths": (8, 4), "deep_supervision": False, "preprocessing": PREPROCESSING, "seed": 0}


def test_fit_with_paper_defaults_at_paper_patch_shape():
    model = spinezoo.dsms_fcn(widths=(2, 2, 2, 2), seed=0)
    mask = relabel_anatomy(discs=range(1, 5))
    patches = spinezoo.patch_dataset(SCANS[0], mask, like=model, patch_shape=(16, 256, 128), steps=1)
    images, targets = patches[0]
    assert images.shape == (1, 16, 256, 128, 1)
    assert {name: y.shape for name, y in targets.items()} == dict.fromkeys(model.output, images.shape[:4])
    losses = model.fit(patches, epochs=2, verbose=0).history["loss"]
    assert losses[1] < losses[0]
    assert not np.array_equal(patches[0][0], images)


def test_patch_cnn_gets_redundant_labels():
    phantom = spinezoo.make_phantom("CT", spacing=(1.5, 2, 1.5), field_of_view=(100, 30, 120), centre="L3")
    mask = phantom.scan.with_voxels(phantom.labels > 0)
    images, labels = spinezoo.patch_dataset(phantom.scan, mask, like=spinezoo.patch_cnn(seed=0))[0]
    assert (images.shape[1:], set(labels)) == ((32, 32, 1), {0, 1, 2, 3})


def test_classes_follow_the_model_order():
    model = spinezoo.dsms_fcn(class_names=["canal", "disc"], **TINY)
    classes = {"disc": range(201, 226), "canal": 100}
    augmentation = spinezoo.Augmentation(intensity=0, thick_slices=(0, 0, 0))
    patches = spinezoo.patch_dataset(
        SCANS[0], make_spider_mask(), like=model, classes=classes, augmentation=augmentation
    )
    images, targets = patches[0]
    assert images[targets["full"] == 1].mean() > images[targets["full"] == 2].mean()
    with pytest.raises(spinezoo.InputError, match="the model's classes are"):
        spinezoo.patch_dataset(SCANS[0], make_spider_mask(), like=model, classes={"disc": 201})


def test_class_mask_is_not_merged_for_a_two_class_model():
    with pytest.raises(spinezoo.InputError, match=r"label=.*classes="):
        spinezoo.patch_dataset(SCANS[0], relabel_anatomy(sacrum=1, canal=2), like=spinezoo.dsms_fcn(**TINY))


def test_version_1_model_keeps_its_other_classes(v1_directory):
    phantom = spinezoo.make_phantom(spacing=(4, 1.25, 1.25), field_of_view=(16, 110, 90))
    model = spinezoo.dsms_fcn(v1_directory / "ivd-mri")
    patches = spinezoo.patch_dataset(phantom.scan, phantom.scan.with_voxels(phantom.labels), like=model)
    labels = {model.spec.classes[label] for label in np.unique(patches[0][1]["full"]) if label >= 0}
    assert labels >= {"disc", "vertebra", "canal"}


def test_plain_fit_of_four_classes_segments_to_them():
    model = spinezoo.dsms_fcn(num_classes=4, **TINY)
    mask = relabel_anatomy(vertebrae=1, canal=2, discs=3)
    model.fit(spinezoo.patch_dataset(SCANS[0], mask, like=model, batch_size=1, steps=150), verbose=0)
    result = spinezoo.segment(SCANS[1], model, probability=True)
    assert min(compute_dice(result.class_labels == index, mask.voxels == index) for index in (1, 2, 3)) > 0.6
    assert result.class_probabilities.shape == (*mask.shape, 4)
