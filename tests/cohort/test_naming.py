"""Names are unique, and never move to another scan."""

from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from cohort_fakes import save_numbered_scan, save_numbered_study
from spinezoo.cohort.discovery import FoundScan
from spinezoo.cohort.naming import NameResolver, assign_names


def get_names_by_number(cohort):
    return {round(100 * scan.doubt): scan.name for scan in cohort.scans}


def test_similar_names_never_share_mask(fake):
    fake.add_scans("a/t2.nii", "b/t2.nii", "a/t2.nii.gz", "b/T2.nii", "t2.nii")
    assert len({str(scan.mask).lower() for scan in fake.run_cohort().scans if scan.mask.exists()}) == 5
    assert sorted(scan.doubt for scan in fake.run_cohort().scans) == [0, 0.01, 0.02, 0.03, 0.04]


def test_flat_directory_names_do_not_depend_on_other_patients(fake, tmp_path):
    save_numbered_study(fake.input, 1, "m")
    first = get_names_by_number(fake.run_cohort())
    save_numbered_study(fake.input, 2, "a")
    second = get_names_by_number(fake.run_cohort())
    assert (second[1], fake.segmented) == (first[1], [2])
    fake.output = tmp_path / "new output"
    assert get_names_by_number(fake.run_cohort()) == second


def test_names_survive_new_neighbors(fake):
    save_numbered_study(fake.input / "flat", 1, "m")
    save_numbered_study(fake.input / "p2" / "series1", 2, EchoTime=100)
    save_numbered_scan(fake.input / "twin.nii.gz", 3)
    before = get_names_by_number(fake.run_cohort())
    assert before == {1: "flat", 2: "p2/series1", 3: "twin"}
    save_numbered_study(fake.input / "flat", 4, "a")
    save_numbered_study(fake.input / "p2" / "series2", 2, SeriesInstanceUID="1.9", SeriesNumber=9, EchoTime=9)
    save_numbered_scan(fake.input / "twin.nii", 5)
    after = get_names_by_number(fake.run_cohort())
    assert before.items() < after.items()
    assert len(set(after.values())) == 5


def test_other_patient_in_same_directory_gets_new_name(fake):
    save_numbered_study(fake.input / "export", 1)
    (first,) = fake.run_cohort().scans
    save_numbered_study(fake.input / "export", 2)
    (second,) = fake.run_cohort().scans
    assert first.name != second.name
    assert first.mask.exists()


@given(
    st.lists(st.sets(st.tuples(st.sampled_from(["a", "A", "a_", "a-k"]), st.sampled_from("kl")), min_size=1))
)
def test_assignments_are_unique_and_permanent(runs):
    known, names = {}, {}
    for studies in runs:
        scans = [FoundScan(source, source, (), study_key=key) for source, key in sorted(studies)]
        assignments = assign_names(scans, list(known.values()), Path())
        for study, entry in zip(sorted(studies), assignments, strict=True):
            assert names.setdefault(study, entry.name) == entry.name
            known[entry.name] = entry
        assert len({entry.file_stem.casefold() for entry in known.values()}) == len(names)


def test_resolver_accepts_other_spellings():
    resolver = NameResolver([("007", "007.nii"), ("site/P1", "site/P1.nii.gz"), ("01", None), ("1", None)])
    for cell, expected in {
        "7": ["007"],
        "7,00": ["007"],
        "site\\p1.nii.gz": ["site/P1"],
        "1": ["1"],
        "001": ["01", "1"],
        "p1": [],
    }.items():
        assert resolver.find_names(cell) == expected
