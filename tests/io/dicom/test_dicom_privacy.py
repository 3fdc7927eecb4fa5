"""Patient identifiers and paths stay out of results and errors."""

import traceback

import pytest
from click.testing import CliRunner

from dicom_cases import SCAN
from scan_files import PATIENT_ID, PATIENT_NAME, make_slices, save_slices, zip_directory
from spinezoo import InputError, read
from spinezoo.cli.app import main
from spinezoo.io.dicom.privacy import Redactor

# The segmentation tests leave in-memory databases to the garbage collector.
pytestmark = pytest.mark.filterwarnings("error", "ignore:unclosed database:ResourceWarning")


def assert_no_identifier(text):
    for identifier in ("quixote", "dulcinea", "40417"):
        assert identifier not in text.lower()


@pytest.mark.parametrize(
    ("name", "identifier", "text", "expected"),
    [
        ("Doe^Jane^Q", "", "JaneDoe_T2 Q", "[redacted][redacted]_T2 Q"),
        ("Müller^Zoë", "", "MUELLER muller ZOE T2", "[redacted] [redacted] [redacted] T2"),
        ("Li^Xu", "2", "localizer T2 LI 2", "localizer T2 [redacted] [redacted]"),
        ("O'Neil-Day", "", "oneil T2", "o[redacted] T2"),
        ("王^小明", "", "王小明 T2", "[redacted][redacted] T2"),
        ("", "MRN-0040417", "mrn0040417 40417", "[redacted] [redacted]"),
        ("", "AB-CD", "ab-cd T2", "[redacted] T2"),
        ("", "", "T2", "T2"),
    ],
)
def test_redact_text(name, identifier, text, expected):
    assert Redactor([name], [identifier]).redact_text(text) == expected


@pytest.mark.parametrize("keyword", ["SeriesDescription", "ProtocolName"])
def test_description_with_identifiers(tmp_path, keyword):
    description = f"T2 {PATIENT_NAME.upper()} {PATIENT_ID}"
    datasets = make_slices(SCAN, **{keyword: description})
    volume = read(save_slices(datasets, tmp_path), series=description)
    assert '"T2 [redacted]' in volume.provenance.series
    assert_no_identifier(repr(volume) + repr(volume.provenance.dicom))
    with pytest.raises(InputError, match="equally well") as error:
        read(save_slices(datasets + make_slices(SCAN, number=2, **{keyword: description}), tmp_path))
    assert_no_identifier(str(error.value) + CliRunner().invoke(main, ["series", str(tmp_path)]).output)


@pytest.mark.parametrize("fault", ["header", "pixels", "gap"])
@pytest.mark.parametrize("is_zipped", [False, True])
def test_errors_quote_no_paths(tmp_path, fault, is_zipped):
    directory = save_slices(make_slices(SCAN), tmp_path / "study", "ward7/dulcinea/QUIXOTE.{}.IMA")
    path = directory / "ward7/dulcinea/QUIXOTE.4.IMA"
    if fault == "gap":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[: 200 if fault == "header" else -50])
    slice_label = "archive member [45]" if is_zipped else r"\[redacted\]\.[34]\.IMA"
    with pytest.raises(InputError, match=slice_label) as error:
        read(zip_directory(directory) if is_zipped else directory)
    text = "".join(traceback.format_exception(error.value, limit=0))
    assert_no_identifier(text)
    assert "ward7" not in text and str(tmp_path) not in text


def test_patient_key(tmp_path):
    def read_patient_key(**tags):
        return read(save_slices(make_slices(SCAN, **tags)[:1], tmp_path)).provenance.patient_key

    key = read_patient_key()
    assert key == read_patient_key(StudyInstanceUID="1.9") != read_patient_key(PatientID="other")
    assert_no_identifier(key)
    assert read_patient_key(PatientID="ANONYMOUS", PatientName="") is None


def test_patients_with_one_placeholder_id_are_not_mixed(tmp_path):
    datasets = make_slices(SCAN, PatientID="0") + make_slices(
        SCAN, number=2, PatientID="0", PatientName="Roe"
    )
    with pytest.raises(InputError, match="several patients"):
        read(save_slices(datasets, tmp_path))
