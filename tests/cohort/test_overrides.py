"""`overrides.csv`."""

import pytest

from cohort_fakes import make_numbered_volume
from scan_files import make_slices, save_slices
from spinezoo import InputError
from spinezoo.cohort.naming import NameResolver
from spinezoo.cohort.overrides import read_overrides
from spinezoo.cohort.schema import Override

RESOLVER = NameResolver([("007", "007"), ("site/Müller", "site/Müller.nii"), ("p3", "p3.nii")])
EXPECTED = {
    "007": Override(series="4.1"),
    "site/Müller": Override(lowest_level="L4-L5"),
    "p3": Override(exclude=True),
}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("scan,series,lowest_level,exclude\n007,4.1,,\nsite/Müller,,L4-L5,\np3,,,yes\n", "utf-8"),
        (
            "Scan;Series;Lowest level;Exclude\r\n7;4,1;;\r\n;;;\r\nsite\\Müller;;l4/5;\r\nP3;;;WAHR\r\n",
            "cp1252",
        ),
        (
            "Review\n\nexclude\tscan\tnote\tlowest-level\tseries\n0\t7\t\t\t4.1\n"
            "\tsite/Müller.nii\t?\tL4 \u2013 L5\tNA\nx\tp3",
            "utf-16",
        ),
        (
            "scan,series,lowest level,exclude\n007,4.1,,FALSE\nsite/Mu\u0308ller,,L4L5,\n"
            "p3,,,1.0\np3,,,TRUE\nx,,,",
            "utf-8-sig",
        ),
    ],
)
def test_spreadsheet_forms_are_equivalent(tmp_path, text, encoding):
    (tmp_path / "overrides.csv").write_bytes(text.encode(encoding))
    assert read_overrides(tmp_path, RESOLVER) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scan,exclude\np3,no\np33,yes", "Line 3 .* 'p33', which is not in this cohort. The closest is 'p3'"),
        ("scan,exclude\np3,maybe", "Line 2 .* exclude is 'maybe'"),
        ('scan,series\np3,"1,201"', "'1,201', which is ambiguous"),
        ("scan,series\np3,1\np3,2", "Line 3 .* an earlier row"),
        ("scan,series,exlude\np3,1,yes", "'exlude'. Rename it to 'exclude'"),
        ("scan,remove\np3,yes", "none of the columns"),
        ("p3,yes", "no header row"),
    ],
)
def test_invalid_file_is_refused(tmp_path, text, message):
    (tmp_path / "overrides.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_overrides(tmp_path, RESOLVER)


def test_overrides_change_only_their_scans(fake):
    fake.add_scans("a.nii", "b.nii", "c.nii")
    t1 = make_slices(make_numbered_volume(11), number=2, EchoTime=10, SeriesDescription="t1 sag")
    t2 = make_slices(make_numbered_volume(12), number=3, EchoTime=100, SeriesDescription="t2 sag")
    save_slices(t1 + t2, fake.input / "study")
    assert fake.run_cohort().scans[3].sequence == "T2"

    overrides = fake.output / "overrides.csv"
    overrides.write_text("scan,series,lowest_level,exclude\na,,L4-L5,\nb,,,yes\nstudy,2,,\n")
    cohort = fake.run_cohort()
    assert fake.segmented == [0, 11]
    assert [(scan.name, scan.skip_reason) for scan in cohort.skipped] == [("b", "Excluded in overrides.csv.")]
    rows = [row for row in fake.read_rows("measurements.csv") if row["label"] == "1"]
    assert [(row["scan"], row["level"], row["sequence"]) for row in rows] == [
        ("a", "L4-L5", ""),
        ("c", "L5-S1", ""),
        ("study", "L5-S1", "T1"),
    ]

    overrides.unlink()
    assert len(fake.run_cohort().scans) == 4
    assert fake.segmented == [0, 12]
