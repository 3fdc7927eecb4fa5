"""The cases of the speed benchmark. Importing this loads nothing heavy, so a first call is cold.

A function's parameters and a command's {fields} name inputs of speed_inputs.py. A function does
its untimed preparation and returns the call to time. Both run in an empty working directory.
"""

import os
import tempfile
from dataclasses import replace
from functools import partial

import spinezoo

COHORT_SCAN_COUNT = 100
# The arguments of `python`.
COMMANDS = {
    "import-keras": "-c 'import keras'",
    "import-spinezoo": "-c 'import spinezoo'",
    "cli-help": "-m spinezoo --help",
    "cli-demo": "-m spinezoo demo",
    "cli-ivd": "-m spinezoo ivd {mri} -o out.nii.gz",
    "cli-spine": "-m spinezoo spine {compressed_ct} -o out.nii.gz",
    "cli-anatomy": "-m spinezoo anatomy {mri} -o out.nii.gz",
    "cli-segment": "-m spinezoo segment {hip} --weights femur -o out.nii.gz",
    "cli-cohort": "-m spinezoo cohort ivd {small_cohort} -o out",
    "cli-series": "-m spinezoo series {dicom}",
    "cli-evaluate": "-m spinezoo evaluate {small_ct_prediction} {small_ct_labels}",
    "cli-finetune": "-m spinezoo finetune ivd-mri {images} {masks} --label 3 --steps 20 -o out",
    "cli-weights-list": "-m spinezoo weights list",
    "cli-weights-verify": "-m spinezoo weights verify",
    "cli-export": "-m spinezoo export ivd-mri -o out.onnx",
}
FUNCTIONS = {}


def register_case(function):
    FUNCTIONS[function.__name__.removeprefix("prepare_").replace("_", "-")] = function
    return function


def _prepare_array_call(path, **options):
    """Return a call of `segment_spine` on an array that is already in memory."""
    import nibabel
    import numpy as np

    image = nibabel.load(path, mmap=False)
    voxels = np.asarray(image.dataobj)
    return lambda: spinezoo.segment_spine(voxels, affine=image.affine, **options)


def _create_output_directory():
    return tempfile.mkdtemp(dir=".")


@register_case
def prepare_totalspineseg_tile():
    import peers

    return peers.prepare_tile_call(peers.build_totalspineseg(), (256, 256, 48))


@register_case
def prepare_nnunet_tile():
    import peers

    return peers.prepare_tile_call(peers.build_nnunet(), (128, 128, 128))


@register_case
def prepare_ivd(mri):
    return lambda: spinezoo.segment_ivd(mri)


@register_case
def prepare_ivd_keras(mri):
    os.environ["SPINEZOO_ENGINE"] = "keras"
    return prepare_ivd(mri)


@register_case
def prepare_anatomy(mri):
    return lambda: spinezoo.segment_anatomy(mri)


@register_case
def prepare_anatomy_ct(compressed_ct):
    return lambda: spinezoo.segment_anatomy(compressed_ct)


@register_case
def prepare_ivd_large(large_mri):
    return lambda: spinezoo.segment_ivd(large_mri)


@register_case
def prepare_ivd_slice(mri_slice):
    return lambda: spinezoo.segment_ivd(mri_slice)


@register_case
def prepare_ivd_paper_tiles(large_mri):
    return lambda: spinezoo.segment_ivd(large_mri, tile=(16, 256, 128))


@register_case
def prepare_spine(ct):
    return _prepare_array_call(ct)


@register_case
def prepare_spine_small(small_ct):
    return lambda: spinezoo.segment_spine(small_ct)


@register_case
def prepare_spine_small_keras(small_ct):
    os.environ["SPINEZOO_ENGINE"] = "keras"
    return prepare_spine_small(small_ct)


@register_case
def prepare_spine_file(compressed_ct):
    return lambda: spinezoo.segment_spine(compressed_ct)


@register_case
def prepare_spine_long(long_ct):
    return _prepare_array_call(long_ct)


@register_case
def prepare_patch(ct):
    return _prepare_array_call(ct, weights="spine-ct-patch")


@register_case
def prepare_patch_slices(ct_slices):
    return _prepare_array_call(ct_slices, weights="spine-ct-patch")


@register_case
def prepare_patch_slices_stride1(ct_slices):
    return _prepare_array_call(ct_slices, weights="spine-ct-patch", stride=1)


@register_case
def prepare_patch_every_pixel(ct_slices):
    """Every pixel of the same slices on the network's grid, with no bounding box around the spine."""
    model = spinezoo.patch_cnn("spine-ct-patch")
    model.spec = replace(model.spec, locator=None)
    _prepare_array_call(ct_slices, weights=model, stride=16)()
    return _prepare_array_call(ct_slices, weights=model, stride=1)


@register_case
def prepare_femur(hip):
    return lambda: spinezoo.segment(hip, "femur")


@register_case
def prepare_cohort(mri, large_cohort):
    """Masks, measurements and report, with the engine already loaded."""
    spinezoo.segment_ivd(mri)

    def run_cohort():
        cohort = spinezoo.segment_cohort("ivd", large_cohort, _create_output_directory())
        assert len(cohort.ranked) == COHORT_SCAN_COUNT and not cohort.failed

    return run_cohort


@register_case
def prepare_read_mri(mri):
    return lambda: spinezoo.read(mri)


@register_case
def prepare_read_ct(compressed_ct):
    return lambda: spinezoo.read(compressed_ct)


@register_case
def prepare_read_dicom(dicom):
    return lambda: spinezoo.read(dicom)


@register_case
def prepare_measure_discs(mri):
    return spinezoo.segment_ivd(mri).measurements


@register_case
def prepare_measure_vertebrae(ct):
    return spinezoo.segment_spine(ct).measurements


@register_case
def prepare_plot_discs(mri):
    return partial(spinezoo.segment_ivd(mri).plot, "out.png")


@register_case
def prepare_plot_vertebrae(ct):
    return partial(spinezoo.segment_spine(ct).plot, "out.png")


@register_case
def prepare_save_discs(mri):
    return partial(spinezoo.segment_ivd(mri).save, "out.nii.gz")


@register_case
def prepare_save_vertebrae(ct):
    return partial(spinezoo.segment_spine(ct).save, "out.nii.gz")


@register_case
def prepare_evaluate(small_ct, small_ct_labels):
    prediction = spinezoo.segment_spine(small_ct).to_nibabel()
    return lambda: spinezoo.evaluate(prediction, small_ct_labels)


@register_case
def prepare_redundant_labels(small_ct_labels):
    labels = spinezoo.read(small_ct_labels)
    return lambda: spinezoo.redundant_labels(labels.voxels, labels.spacing)


@register_case
def prepare_bootstrap_labels(ct_slices):
    return lambda: spinezoo.bootstrap_labels(ct_slices)


@register_case
def prepare_make_phantom():
    return lambda: spinezoo.make_phantom()


@register_case
def prepare_list_weights():
    return lambda: spinezoo.list_weights()


@register_case
def prepare_dsms_fcn():
    return lambda: spinezoo.dsms_fcn("ivd-mri")


@register_case
def prepare_patch_cnn():
    return lambda: spinezoo.patch_cnn("spine-ct-patch")


@register_case
def prepare_save_model():
    return partial(spinezoo.save_model, spinezoo.dsms_fcn("ivd-mri"), "out")


@register_case
def prepare_patch_dataset(images, masks):
    """Up to its first batch."""
    model = spinezoo.dsms_fcn("ivd-mri")
    return lambda: spinezoo.patch_dataset(images, masks, like=model, label=3)[0]


@register_case
def prepare_finetune(images, masks):
    return lambda: spinezoo.finetune(
        "ivd-mri", images, masks, output=_create_output_directory(), label=3, steps=20
    )


@register_case
def prepare_export():
    return lambda: spinezoo.export_onnx("ivd-mri", "out.onnx")
