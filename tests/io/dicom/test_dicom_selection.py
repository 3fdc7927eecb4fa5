"""Series selection."""

import pytest
from click.testing import CliRunner
from pydicom import Dataset

from dicom_cases import SAGITTAL, SCAN, SIGNED, get_flag_codes
from scan_files import (
    PATIENT_ID,
    assert_same_volume,
    make_mri_study,
    make_noise_volume,
    make_slices,
    save_slices,
)
from spinezoo import InputError, read
from spinezoo.cli.app import main

# The segmentation tests leave in-memory databases to the garbage collector.
pytestmark = pytest.mark.filterwarnings("error", "ignore:unclosed database:ResourceWarning")


@pytest.mark.parametrize("tags", [{}, {"SeriesInstanceUID": "1.2.9", "SeriesNumber": 7}])
def test_sagittal_t2_is_selected(tmp_path, tags):
    save_slices(make_mri_study(SAGITTAL, **tags), tmp_path)
    for modality in ("MR", None):
        volume = read(tmp_path, modality=modality)
        assert_same_volume(volume, SAGITTAL)
        assert '"t2_tse_sag", MR sagittal' in volume.provenance.series
    assert "t1_tse_sag" in read(tmp_path, series="T1").provenance.series


def test_selection_by_echo_time(tmp_path):
    t1 = make_slices(make_noise_volume(seed=1).reoriented("PIR"), EchoTime=10)
    assert_same_volume(
        read(save_slices(t1 + make_slices(SAGITTAL.reoriented("PIR"), EchoTime=95), tmp_path)), SAGITTAL
    )


def test_tie_and_series_override(tmp_path):
    repeated = make_noise_volume(seed=1)
    repeat = make_slices(repeated.reoriented("PIR"), number=12, SeriesDescription="T2 again", EchoTime=110)
    save_slices(make_mri_study(SAGITTAL) + repeat, tmp_path)
    with pytest.raises(InputError, match=r'(?s)series=.*3: "t2_tse_sag".*12: "T2 again"'):
        read(tmp_path, modality="MR")
    for selector in (12, "12", "1.2.3.12", "t2 AGAIN", "again"):
        assert_same_volume(read(tmp_path, series=selector), repeated)
    with pytest.raises(InputError, match=r"(?s)no series '6'.*localizer"):
        read(tmp_path, series=6)


def test_thin_long_ct_is_selected(tmp_path):
    datasets = [
        *make_slices(SCAN, "CT", 1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])[:1],
        *make_slices(make_noise_volume((18, 16, 5), (1.5, 1.25, 8)), "CT", 2),
        *make_slices(SCAN, "CT", 3),
        *make_slices(make_noise_volume((18, 16, 5), (1.5, 1.25, 1)), "CT", 4),
        *make_slices(SCAN.reoriented("PIL"), "CT", 5, ImageType=["DERIVED", "SECONDARY"]),
        *make_slices(SIGNED, "MR", 6),
    ]
    assert_same_volume(read(save_slices(datasets, tmp_path), modality="CT"), SCAN)
    assert_same_volume(read(tmp_path, modality="MR"), SIGNED)


def test_several_patients_or_only_localizers(tmp_path):
    datasets = make_mri_study(SAGITTAL)
    with pytest.raises(InputError, match="only localisers"):
        read(save_slices(datasets[:1], tmp_path))
    with pytest.raises(InputError, match="several patients") as refusal:
        read(save_slices(datasets + make_slices(SCAN, number=9, PatientID="other"), tmp_path))
    assert PATIENT_ID not in str(refusal.value)


def test_series_command(tmp_path):
    result = CliRunner().invoke(
        main, ["series", str(save_slices(make_mri_study(SAGITTAL), tmp_path / "study"))]
    )
    lines = result.stdout.splitlines()
    assert lines[2] == '3: "t2_tse_sag", MR sagittal, 8x10x6, 4 mm apart, TE 100 ms'
    assert lines[5:] == ["", "ivd: series 3", "spine: no CT series", "anatomy: series 3"]
    assert CliRunner().invoke(main, ["series", str(tmp_path / "nothing")]).exit_code == 1


def read_alternatives(directory, expected_tags, *other_tags, modality="MR", **common_tags):
    """Assert that the series with `expected_tags` is selected, although it has the highest number."""
    plane = "PIR" if modality == "MR" else "LPS"
    expected, other = (make_noise_volume((3, 4, 4), (4, 4, 4), seed).reoriented(plane) for seed in (0, 1))
    datasets = make_slices(expected, modality, 99, **common_tags | expected_tags)
    for number, tags in enumerate(other_tags, 1):
        datasets += make_slices(other, modality, number, **common_tags | tags)
    volume = read(save_slices(datasets, directory), modality=modality)
    assert_same_volume(volume, expected)
    return volume


@pytest.mark.parametrize(
    "description",
    [
        *(
            "T2 SAG W/O",
            "T2 SAG H-F",
            "T2-W TSE SAG",
            "T2 SAG NON FS",
            "T2 no fat sat",
            "Sag T2 FRFSE",
            "T2_W",
        ),
        *("T2 SAG W/WO", "t2_sag_nofs", "T2 SAG w/o FS", "T2 sag F>H", "T2 non-fat-suppressed", "t2_sag_h_f"),
        *("T2 W SAG W CONTRAST", "SAG T2 FS OFF", "T2 sag ohne FS", "T2 SAG T11-S1", "T2 SAG T1-T12"),
    ],
)
def test_t2_description_is_not_fat_suppression(tmp_path, description):
    t1 = {"SeriesDescription": "T1 SAG", "EchoTime": 10}
    volume = read_alternatives(tmp_path, {"SeriesDescription": description, "EchoTime": 100}, t1)
    assert volume.provenance.sequence == "T2"


@pytest.mark.parametrize(
    "tags",
    [
        *(
            {"SeriesDescription": description}
            for description in (
                "T2FS",
                "SagT2fs",
                "t2_fatsat",
                "T2 FS W/O",
                "SagSTIR",
                "T2W_SPAIR",
                "ORIG T2",
            )
        ),
        *({"SeriesDescription": f"t2_tse_sag_{suffix}"} for suffix in ("W", "F", "opp", "ND")),
        *({"SeriesDescription": f"{prefix}: T2 FLEX"} for prefix in ("WATER", "FAT", "OutPhase")),
        *({"ImageType": ["ORIGINAL", "PRIMARY", term]} for term in ("OP", "OUT_PHASE", "W", "R", "P", "ND")),
        {"SpectrallySelectedSuppression": "FAT"},
        {"ScanOptions": ["SAT1", "FS"]},
        {"InversionTime": 160},
    ],
    ids=str,
)
def test_plain_t2_is_preferred(tmp_path, tags):
    read_alternatives(tmp_path, {}, tags, SeriesDescription="T2 sag", EchoTime=100)


@pytest.mark.parametrize(
    ("expected", "others"), [("IP", ["W", "F", "OP"]), ("IN_PHASE", ["OUT_PHASE", "FAT"]), ("W", ["F", "OP"])]
)
def test_dixon_components_under_one_uid(tmp_path, expected, others):
    tags = [{"ImageType": ["DERIVED", "PRIMARY", term, term]} for term in (expected, *others)]
    volume = read_alternatives(tmp_path, *tags, EchoTime=100, SeriesNumber=1, SeriesInstanceUID="1.9")
    assert ("water" if expected == "W" else "in-phase") in volume.provenance.series
    assert get_flag_codes(volume) == []


def test_private_attributes_of_ge_and_philips(tmp_path):
    real, suppressed = (make_slices(SIGNED, number=number) for number in (1, 2))
    for dataset in real:
        dataset.private_block(0x0043, "GEMS_PARM_01", create=True).add_new(0x2F, "SS", 2)
    for dataset in suppressed:
        item = Dataset()
        item.SpectrallySelectedSuppression = "FAT"
        dataset.add_new(0x20050014, "LO", "Philips MR Imaging DD 005")
        dataset.add_new(0x2005140F, "SQ", [item])
    assert_same_volume(read(save_slices(real + suppressed + make_slices(SCAN, number=3), tmp_path)), SCAN)


@pytest.mark.parametrize(
    ("soft", "sharp"),
    [
        ("B30f", "B70f"),
        ("STANDARD", "BONEPLUS"),
        ("B", "YB"),
        ("FC08", "FC30"),
        (["Br40d", "3"], ["Br60d", "3"]),
    ],
)
def test_soft_ct_kernel_is_preferred(tmp_path, soft, sharp):
    volume = read_alternatives(
        tmp_path, {"ConvolutionKernel": soft}, {"ConvolutionKernel": sharp}, modality="CT"
    )
    assert f"kernel {soft[0]}" in volume.provenance.series


def test_lowest_number_among_equivalent_kernels(tmp_path):
    expected = {"ConvolutionKernel": "B31f", "SeriesNumber": 2}
    read_alternatives(tmp_path, expected, {"ConvolutionKernel": "B20f", "SeriesNumber": 10}, modality="CT")


@pytest.mark.parametrize("rescale_type", ["MGML", "100ug/cm3", "Z_EFF"])
def test_ct_in_other_units_is_not_selected(tmp_path, rescale_type):
    thin = make_noise_volume((18, 16, 20), (1.5, 1.25, 2))
    datasets = make_slices(thin, "CT", 1, RescaleType=rescale_type)
    with pytest.raises(InputError, match=f'RescaleType is "{rescale_type}"'):
        read(save_slices(datasets, tmp_path))
    assert_same_volume(read(save_slices(datasets + make_slices(SCAN, "CT", 2), tmp_path)), SCAN)
    assert_same_volume(read(tmp_path, series=1), thin)


def test_selection_without_modality(tmp_path):
    datasets = make_slices(SCAN, "CT", 1) + make_slices(SIGNED, "MR", 2)
    assert read(save_slices(datasets, tmp_path)).provenance.modality == "CT"
    datasets += make_slices(SAGITTAL.reoriented("PIR"), "MR", 3)
    with pytest.raises(InputError, match=r"(?s)modality=.*3: MR sagittal.*1: CT axial"):
        read(save_slices(datasets, tmp_path))


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({}, None),
        ({"EchoTime": 10, "RepetitionTime": 500}, "T1"),
        ({"EchoTime": 25, "RepetitionTime": 2500, "InversionTime": 900}, "T1"),
        ({"EchoTime": 25, "RepetitionTime": 2500}, "other"),
        ({"EchoTime": 70, "InversionTime": 160}, "other"),
        ({"EchoTime": 100, "SeriesDescription": "T2 FS"}, "T2"),
        ({"SeriesDescription": "eT1W_TSE"}, "T1"),
        ({"SeriesDescription": "SagT2"}, "T2"),
        ({"SeriesDescription": "T2 SAG T1-T12"}, "T2"),
        ({"SeriesDescription": "T2* GRE"}, "other"),
        ({"Modality": "CT", "SeriesDescription": "T1-T12"}, None),
    ],
)
def test_sequence_from_header(tmp_path, tags, expected):
    assert read(save_slices(make_slices(SCAN, **tags)[:2], tmp_path)).provenance.sequence == expected
