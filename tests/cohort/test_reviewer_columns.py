"""Edits to the tables are never lost."""

import csv

from cohort_fakes import edit_mask, save_numbered_scan


def add_column(fake, name, heading, values, convert_cell=str, encoding="utf-8", delimiter=","):
    rows = fake.read_rows(name)
    with (fake.output / name).open("w", newline="", encoding=encoding) as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow([heading, *rows[0]])
        cells = [[value, *map(convert_cell, row.values())] for value, row in zip(values, rows, strict=True)]
        writer.writerows(reversed(cells))
    return (fake.output / name).read_bytes()


def test_added_columns_survive_spreadsheet_and_new_scans(fake):
    def format_as_german_spreadsheet(cell):
        return str(int(cell)) if cell.isdigit() else cell.replace(".", ",")

    fake.add_scans("007.nii", "=b.nii")
    fake.run_cohort()
    add_column(fake, "scans.csv", "Prüfer", ["Jörg; ok", "=1"], format_as_german_spreadsheet, "cp1252", ";")
    add_column(
        fake,
        "measurements.csv",
        "slip",
        ["-1,50", "", "03", "4"],
        format_as_german_spreadsheet,
        "utf-16",
        "\t",
    )
    save_numbered_scan(fake.input / "0.nii", 9)
    for backup_count in (2, 0):
        assert len(fake.run_cohort().backups) == backup_count
        assert [row["Prüfer"] for row in fake.read_rows()] == ["", "Jörg; ok", "'=1"]
        assert [row["slip"] for row in fake.read_rows("measurements.csv")] == ["", "", "-1,50", "", "03", "4"]


def test_added_cell_follows_renumbered_disc(fake):
    def remove_lowest_disc(voxels):
        voxels //= 2

    fake.add_scans("a.nii")
    mask = fake.run_cohort().scans[0].mask
    add_column(fake, "measurements.csv", "note", ["false positive", "herniated"])
    fake.run_cohort()
    edit_mask(mask, remove_lowest_disc)
    (backup,) = fake.run_cohort().backups
    assert [(row["label"], row["note"]) for row in fake.read_rows("measurements.csv")] == [("1", "herniated")]
    assert "false positive" in backup.read_text()


def test_edited_summaries_are_backed_up(fake):
    fake.add_scans("a.nii")
    fake.run_cohort()
    edits = {
        "scans.csv": (fake.output / "scans.csv").read_bytes().replace(b",ok,", b",rejected,"),
        "measurements.csv": b"PK\x03\x04\x00\x00 a workbook",
        "report.html": b"<p>Notes",
    }
    for name, content in edits.items():
        (fake.output / name).write_bytes(content)
    assert {path.read_bytes() for path in fake.run_cohort().backups} == set(edits.values())
