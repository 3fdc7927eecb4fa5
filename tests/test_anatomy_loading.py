from dataclasses import replace

import nibabel
import numpy as np
import pytest
import SimpleITK

from spinezoo import Flag, InputError, load_anatomy
from spinezoo.imaging.volume import compute_bounding_box
from spinezoo.io.numbering import map_label_values
from spinezoo.io.writing import to_sitk, write_volume
from stacked_spine import make_anatomy, make_spine_labels

SPIDER_VALUES = {24: 1, 23: 2, 22: 3, 61: 100, 124: 201, 123: 202, 122: 203}


@pytest.fixture(scope="module")
def anatomy():
    return make_anatomy()


def get_flag_codes(result):
    return [flag.code for flag in result.flags]


def write_slicer_file(path, volume, layers):
    """Write `layers`, each a {name: mask}, as Slicer does: cropped, and numbered from 1 in each layer."""
    box = compute_bounding_box(np.any([mask for layer in layers for mask in layer.values()], 0))
    voxels = np.zeros((len(layers), *volume.voxels[box].shape), np.uint8)
    fields, index = [], 0
    for layer_index, layer in enumerate(layers):
        for value, (name, mask) in enumerate(layer.items(), 1):
            voxels[layer_index][mask[box] > 0] = value
            segment = {"ID": f"Segment_{index}", "Name": name, "Layer": layer_index, "LabelValue": value}
            fields += [f"Segment{index}_{key}:={text}" for key, text in segment.items()]
            index += 1
    affine = np.diag([-1, -1, 1, 1]) @ volume.cropped(box).affine
    *directions, origin = (f"({','.join(map(str, column))})" for column in affine[:3].T.tolist())
    header = [
        *("NRRD0004", "type: unsigned char", "dimension: 4", "space: left-posterior-superior"),
        f"sizes: {' '.join(map(str, voxels.shape))}",
        f"space directions: none {' '.join(directions)}",
        *("kinds: list domain domain domain", "encoding: raw", f"space origin: {origin}", *fields),
    ]
    path.write_bytes("\n".join([*header, "", ""]).encode() + voxels.tobytes(order="F"))
    return path


@pytest.mark.parametrize("name", ["spine.nii.gz", "spine.seg.nrrd", "spine.mha"])
def test_saved_result_round_trip(anatomy, tmp_path, name):
    flags = (Flag("unusual_size", 'A "quoted" 5\u00b0\nmessage.', (123,)),)
    original = replace(anatomy, flags=flags, doubt=0.5, level_confidences={24: 0.97})
    original.save(tmp_path / name)
    write_volume(anatomy.scan, tmp_path / "scan.nii")
    loaded = load_anatomy(tmp_path / name, tmp_path / "scan.nii")
    np.testing.assert_array_equal(loaded.labels, original.labels, strict=True)
    assert (loaded.modality, loaded.flags, loaded.doubt) == ("MR", flags, 0.5)
    assert loaded.level_confidences == {24: 0.97}
    assert loaded.measurements() == original.measurements()
    assert loaded.plot(measurements=True).tobytes() == original.plot(measurements=True).tobytes()


def test_edit_discards_stored_flags(anatomy, tmp_path):
    replace(anatomy, flags=(Flag("unusual_size", "A.", (122,)),)).save(tmp_path / "spine.nii")
    image = nibabel.load(tmp_path / "spine.nii")
    edited = anatomy.labels * (anatomy.labels != 122)
    nibabel.save(nibabel.Nifti1Image(edited, image.affine, image.header), tmp_path / "edited.nii")
    loaded = load_anatomy(tmp_path / "edited.nii", anatomy.scan)
    assert (loaded.flags, loaded.discs.levels) == ((), ("L5-S1", "L4-L5"))


def test_arrays_images_and_other_axis_orders(anatomy):
    flipped = anatomy.label_volume.reoriented("PIL")
    for labels in (
        anatomy.labels.astype(np.float32),
        anatomy,
        anatomy.to_nibabel(),
        flipped,
        to_sitk(flipped),
    ):
        loaded = load_anatomy(labels, anatomy.scan)
        np.testing.assert_array_equal(loaded.labels, anatomy.labels, strict=True)
        assert loaded.flags == ()


def test_layered_cropped_slicer_file_is_read_by_name(anatomy, tmp_path):
    screw = np.zeros_like(anatomy.labels)
    screw[9:11, 35:45, 32:35] = 1
    assert (anatomy.labels[screw > 0] == 24).all()
    layers = [
        {f"{name} vertebra": anatomy.get_mask(name) for name in ("L5", "L3", "L4")},
        {name.replace("-", "/"): anatomy.get_mask(name) for name in ("L3-L4", "L4-L5", "L5-S1", "canal")},
        {"screw": screw, "Sacrum": anatomy.get_mask("sacrum")},
    ]
    loaded = load_anatomy(write_slicer_file(tmp_path / "a.seg.nrrd", anatomy.scan, layers), anatomy.scan)
    np.testing.assert_array_equal(loaded.labels, anatomy.labels)
    assert get_flag_codes(loaded) == ["ignored_labels"] and "screw" in loaded.flags[0].message


def test_renamed_segment_overrides_its_value(anatomy, tmp_path):
    anatomy.save(tmp_path / "a.seg.nrrd")
    image = SimpleITK.ReadImage(tmp_path / "a.seg.nrrd")
    image.SetMetaData("Segment0_Name", "L2")
    SimpleITK.WriteImage(image, tmp_path / "a.seg.nrrd")
    loaded = load_anatomy(tmp_path / "a.seg.nrrd", anatomy.scan)
    assert loaded.vertebrae.levels == ("L5", "L4", "L2")
    assert [(flag.code, flag.labels) for flag in loaded.flags] == [("level_conflict", (21, 122))]


def test_placeholder_segment_name_is_rejected(anatomy, tmp_path):
    layers = [{"L5": anatomy.get_mask("L5"), "Segment_2": anatomy.get_mask("L4")}]
    with pytest.raises(InputError, match=r"'Segment_2'.*Rename"):
        load_anatomy(write_slicer_file(tmp_path / "a.seg.nrrd", anatomy.scan, layers), anatomy.scan)


def test_spider_levels_are_flagged_as_assumed(anatomy):
    labels = map_label_values(anatomy.label_volume, SPIDER_VALUES)
    loaded = load_anatomy(labels, anatomy.scan)
    np.testing.assert_array_equal(loaded.labels, anatomy.labels * (anatomy.labels != 26))
    assert get_flag_codes(loaded) == ["assumed_levels"]
    assert load_anatomy(labels, anatomy.scan, lowest_level="L5").flags == ()


def test_disc_mask_has_no_levels_until_given(anatomy):
    loaded = load_anatomy(anatomy.discs.labels, anatomy.scan)
    assert (loaded.vertebrae, loaded.discs.levels) == (None, (None,) * 3)
    assert get_flag_codes(loaded) == ["unnamed_levels"]
    named = load_anatomy(anatomy.discs.labels, anatomy.scan, lowest_level="L4-L5")
    assert named.discs.levels == ("L4-L5", "L3-L4", "L2-L3")
    with pytest.raises(InputError, match="has no vertebrae"):
        load_anatomy(anatomy.discs.labels, anatomy.scan, lowest_level="L5")


@pytest.mark.parametrize("lowest_level", ["L6", "L6-S1"])
def test_lowest_level_renames_vertebrae_and_discs(anatomy, lowest_level):
    loaded = load_anatomy(anatomy, anatomy.scan, lowest_level=lowest_level)
    assert loaded.vertebrae.levels == ("L6", "L5", "L4")
    assert loaded.discs.levels == ("L6-S1", "L5-L6", "L4-L5")


def test_levels_above_gap_are_withheld():
    anatomy = make_anatomy(make_spine_labels(range(19, 25)))
    labels = map_label_values(anatomy.label_volume, {24: 1, 23: 2, 22: 3, 20: 4, 19: 5})
    loaded = load_anatomy(labels, anatomy.scan, lowest_level="L5")
    assert loaded.vertebrae.levels == ("L5", "L4", "L3", None, None)
    assert [(flag.code, flag.labels) for flag in loaded.flags] == [("gap_in_column", (151, 152))]


def test_explicit_numbering_overrides_recognition(anatomy):
    labels = map_label_values(anatomy.label_volume, {24: 1, 61: 77})
    with pytest.raises(InputError, match="not recognised"):
        load_anatomy(labels, anatomy.scan)
    loaded = load_anatomy(labels, anatomy.scan, numbering="vertebrae", lowest_level="L5")
    assert (loaded.label_names, get_flag_codes(loaded)) == ({24: "L5"}, ["ignored_labels"])


def test_canal_in_front_withholds_levels(anatomy):
    labels, scan = (item.with_voxels(item.voxels[:, ::-1]) for item in (anatomy.label_volume, anatomy.scan))
    loaded = load_anatomy(labels, scan)
    assert get_flag_codes(loaded) == ["wrong_orientation"]
    assert loaded.discs.levels == loaded.vertebrae.levels == (None,) * 3

    corrected = load_anatomy(labels, scan, orientation="RPS")
    assert (corrected.flags, corrected.label_names) == ((), anatomy.label_names)
    reloaded = load_anatomy(corrected.to_nibabel(), scan, orientation="RPS")
    np.testing.assert_array_equal(reloaded.labels, labels.voxels)


def test_empty_label_map(anatomy):
    assert get_flag_codes(load_anatomy(np.zeros_like(anatomy.labels), anatomy.scan)) == ["nothing_found"]


def test_invalid_arguments(anatomy):
    with pytest.raises(InputError, match="order of the arguments"):
        load_anatomy(anatomy.scan, anatomy.label_volume)
    with pytest.raises(InputError, match="another grid"):
        load_anatomy(anatomy.label_volume.cropped(np.s_[1:, :, :]), anatomy.scan)
    with pytest.raises(InputError, match="modality='PET'"):
        load_anatomy(anatomy, anatomy.scan, modality="PET")
