import numpy as np
import pytest

import spinezoo
from scan_files import make_slices, save_scan, save_slices
from spinezoo.models.spec import ModelSpec
from spinezoo.training.inspection import inspect_pairs
from spinezoo.training.pairs import find_pairs
from spinezoo.training.splits import split_by_patient
from training_data import make_box_scan, make_spider_mask, relabel_anatomy

SCAN, MASK = make_box_scan(), relabel_anatomy(discs=1)


def read_table(directory, text, encoding="utf-8"):
    (directory / "pairs.csv").write_text(text, encoding=encoding, newline="")
    return find_pairs(directory / "pairs.csv", None)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("image,mask,patient\na.nii,m/a.nii,7\nb.nii,m/b.nii,7\n", "utf-8"),
        ("Study;;\r\n Images ;Masks;Patient ID\r\na.nii ;m/a.nii;7\r\n;;\r\nb.nii;m/b.nii;007", "utf-8-sig"),
        ("subject\timage_path\tlabel\n7\ta.nii\tm\\a.nii\n7.0\t.\\b.nii\tm\\b.nii\n", "utf-16"),
        ("participant_id,scan,segmentation,note\n7,a.nii,m/a.nii,é\n7,b.nii,m/b.nii,\n", "cp1252"),
        ("image,mask,label,patient\na.nii,m/a.nii,hernia,7\nb.nii,m/b.nii,normal,7\n", "utf-8"),
    ],
)
def test_pair_table_variants(tmp_path, text, encoding):
    expected = [((tmp_path / name,), tmp_path / "m" / name, "7") for name in ("a.nii", "b.nii")]
    assert [
        (pair.images, pair.mask, pair.patient) for pair in read_table(tmp_path, text, encoding)
    ] == expected


def test_pair_table_with_decomposed_accents(tmp_path):
    (tmp_path / "\u00e9.nii").touch()
    first, second = read_table(
        tmp_path, "image,mask,patient\ne\u0301.nii,m.nii,e\u0301\nb.nii,m.nii,\u00e9\n"
    )
    assert first.images[0].exists() and first.patient == second.patient


def test_pair_table_with_two_channels(tmp_path):
    (pair,) = read_table(tmp_path, "image_2,image,mask\nt1.nii,t2.nii,m.nii\n")
    assert pair.images == (tmp_path / "t2.nii", tmp_path / "t1.nii")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,mask\na.nii,m.nii\nb.nii,\n", r"Line 3 .* no mask"),
        ("image,mask,subject\na.nii,m.nii,\n", r"Line 2 .* no patient"),
        ("image,mask\n", "lists no pairs"),
    ],
)
def test_incomplete_pair_table_is_refused(tmp_path, text, message):
    with pytest.raises(spinezoo.InputError, match=message):
        read_table(tmp_path, text)


def test_one_directory_for_each_channel(tmp_path):
    for name in ("t1/a.nii", "t1/b.nii", "t2/a.nii", "t2/b.nii", "masks/a.nii", "masks/b.nii"):
        save_scan(MASK if "masks" in name else SCAN, tmp_path / name)
    pairs = find_pairs([tmp_path / "t2", tmp_path / "t1"], tmp_path / "masks")
    assert (pairs[1].images, pairs[1].mask) == (
        (tmp_path / "t2/b.nii", tmp_path / "t1/b.nii"),
        tmp_path / "masks/b.nii",
    )


def test_nnunet_channels(tmp_path):
    for name in ("images/a_0000.nii", "images/a_0001.nii", "masks/a.nii"):
        save_scan(MASK if "masks" in name else SCAN, tmp_path / name)
    (pair,) = find_pairs(tmp_path / "images", tmp_path / "masks")
    assert [path.name for path in pair.images] == ["a_0000.nii", "a_0001.nii"]


def test_verse_release_layout(tmp_path):
    for name in ("sub-verse004/sub-verse004", "sub-gl003/sub-gl003_dir-ax"):
        save_scan(SCAN, tmp_path / f"rawdata/{name}_ct.nii.gz")
        save_scan(MASK, tmp_path / f"derivatives/{name}_seg-vert_msk.nii.gz")
    pairs = find_pairs(tmp_path / "rawdata", tmp_path / "derivatives")
    assert [pair.mask.parent.name for pair in pairs] == [pair.images[0].parent.name for pair in pairs]
    assert len(pairs) == 2


def test_totalsegmentator_release_layout(tmp_path):
    for subject, value in (("s0001", 1), ("s0002", 0)):
        save_scan(SCAN, tmp_path / subject / "ct.nii.gz")
        masks = {"vertebrae_L5": [value, 0, 0, 0], "vertebrae_L2": [0, 0, 0, value], "liver": 1}
        for name, values in masks.items():
            save_scan(relabel_anatomy(vertebrae=values), tmp_path / subject / f"segmentations/{name}.nii.gz")
    spine, no_spine = inspect_pairs(find_pairs(tmp_path, None), ModelSpec())
    assert (spine.values, spine.pair.patient, no_spine.values) == ((27, 30), "s0001", ())


def test_reordered_0_255_mask():
    (pair,) = find_pairs(SCAN, relabel_anatomy(discs=255).reoriented("SAL"))
    np.testing.assert_array_equal(pair.load(None)[1].voxels, MASK.voxels * 255)


def test_all_unusable_pairs_are_listed():
    shifted = spinezoo.Volume(MASK.voxels, MASK.affine + np.eye(4, k=3) * 20)
    pairs = find_pairs([SCAN] * 3, [relabel_anatomy(), MASK, shifted])
    with pytest.raises(spinezoo.InputError, match=r"(?s)2 of.*scan 1: .* is empty.*scan 3: .* another grid"):
        inspect_pairs(pairs, ModelSpec())


def test_swapped_scan_and_mask_are_refused():
    scan = SCAN.with_voxels(SCAN.voxels.clip(0).astype(np.uint16))
    with pytest.raises(spinezoo.InputError, match="looks like a scan"):
        inspect_pairs(find_pairs(MASK, scan), ModelSpec())


def test_absent_label_is_refused():
    with pytest.raises(spinezoo.InputError, match=r"holds only \[1, 2, 3, 4, 100, 201"):
        inspect_pairs(find_pairs(SCAN, make_spider_mask()), ModelSpec(), [9])


def test_unaligned_channel_is_refused():
    distant = spinezoo.Volume(SCAN.voxels, SCAN.affine + np.eye(4, k=3) * 500)
    with pytest.raises(spinezoo.InputError, match="Image 2 covers 0% of image 1"):
        inspect_pairs(find_pairs([(SCAN, distant)], [MASK]), ModelSpec())


def test_split_follows_dicom_patient_ids_and_hides_them(tmp_path):
    scan = SCAN.with_voxels(SCAN.voxels.astype(np.int16))
    for name, patient_id in zip("abcd", ("X123", "Y456", "Y456", "X123"), strict=True):
        save_slices(make_slices(scan.reoriented("PIR"), PatientID=patient_id), tmp_path / name)
    summaries = inspect_pairs(find_pairs(sorted(tmp_path.iterdir()), [MASK] * 4), ModelSpec())
    split = split_by_patient(summaries, 0.2, seed=0)
    assert {"".join(s.path.name for s in group) for group in (split.training, split.validation)} == {
        "ad",
        "bc",
    }
    assert "): b, c" in split.format_grouping()
    assert "Y456" not in split.format_grouping()


def test_named_patients_take_precedence(tmp_path):
    paths = [tmp_path / name for name in ("p1_t1.nii", "p1_t2.nii", "p2_t1.nii")]
    for path in paths:
        save_scan(SCAN, path)
    summaries = inspect_pairs(find_pairs(paths, [MASK] * 3, ["a", "b", "a"]), ModelSpec())
    assert [len(group) for group in split_by_patient(summaries, 0.2, seed=0).patients] == [2, 1]
    assert split_by_patient(summaries, 0.2, seed=0).patients[1][0].path == paths[1]
