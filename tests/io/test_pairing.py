import pytest

from spinezoo import InputError
from spinezoo.io.pairing import find_channel_files, pair_directories


def pair_files(root, files, first="a", second="b", **options):
    for name in files.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    pairs = pair_directories(root / first, root / second, **options)
    return [" ".join(path.relative_to(root).as_posix() for path in pair) for pair in pairs]


@pytest.mark.parametrize(
    "pair",
    [
        "a/x.nii b/x.nii",
        "a/x_0000.nii.gz b/x.nii.gz",
        "a/x_0000.nii.gz b/x_0000.nii.gz",
        "a/x_0000_0000.nii.gz b/x_0000.nii.gz",
        "a/x.1.MHA b/x.1.nrrd",
        "a/x_image.nii.gz b/x_label.nii.gz",
        "a/x.hdr b/x.seg.nrrd",
        "a/sub-1/sub-1_dir-ax_ct.nii.gz b/sub-1/sub-1_dir-ax_seg-vert_msk.nii.gz",
        "a/sub-1_T2w.nii.gz b/sub-1_T2w_label-spine_dseg.nii.gz",
        "a/site/x.mhd b/site/x_seg.nii",
    ],
)
def test_matching_names(tmp_path, pair):
    assert pair_files(tmp_path, f"{pair} a/x.raw a/._x.nii b/dataset.json b/.tmp/y.nii") == [pair]


def test_shared_directory(tmp_path):
    files = "a/x_image.nii a/x_label.nii a/y.nii a/y_mask.nii"
    assert pair_files(tmp_path, files, second="a") == ["a/x_image.nii a/x_label.nii", "a/y.nii a/y_mask.nii"]
    with pytest.raises(InputError, match=r"z_image\.nii"):
        pair_files(tmp_path, "a/z_image.nii", second="a")


def test_nested_mask_directory(tmp_path):
    assert pair_files(tmp_path, "a/x.nii a/masks/x.nii", second="a/masks") == ["a/x.nii a/masks/x.nii"]


def test_both_masks(tmp_path):
    files = "a/x_image.nii a/x_seg.nii b/x_image.nii b/x_label.nii"
    assert pair_files(tmp_path, files, both_masks=True) == ["a/x_seg.nii b/x_label.nii"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("a/x.nii a/y.nii b/x.nii", r"No partner .*y\.nii"),
        ("a/x.nii b/x.nii b/y.nii", r"No partner .*y\.nii"),
        ("a/x_0000.nii a/x_0001.nii b/x.nii", r"No partner .*x_0001\.nii"),
        ("a/x.nii a/x.mha b/x.nii", "both name the case 'x'"),
        ("a/x.nii a/x_0000.nii b/x.nii", "both name the case 'x'"),
        ("a/notes.txt b/x.nii", "holds no NIfTI"),
        ("a/x.mnc b/x.nii", "a MINC file"),
        ("a/sub-1_T1w.nii a/sub-1_T2w.nii b/sub-1_dseg.nii", "both name the case"),
        ("b/x.nii", "not a directory"),
    ],
)
def test_unpaired_files(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        pair_files(tmp_path, files)


def test_missing_label_beside_image(tmp_path):
    files = "a/049.nii a/050.nii b/049_image.nii b/049_label.nii b/050_image.nii"
    with pytest.raises(InputError, match=r"No mask .*050_image") as error:
        pair_files(tmp_path, files, both_masks=True)
    assert str(tmp_path) not in str(error.value)


def test_multichannel_case(tmp_path):
    assert pair_files(tmp_path, "a/x_0000.nii a/x_0001.nii b/x.nii", multichannel=True) == [
        "a/x_0000.nii b/x.nii"
    ]
    assert [path.name for path in find_channel_files(tmp_path / "a/x_0000.nii")] == [
        "x_0000.nii",
        "x_0001.nii",
    ]
