"""CSV files as spreadsheets save and open them."""

import csv
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spinezoo import InputError
from spinezoo.io.tables import read_csv, write_csv

REQUIRED, OPTIONAL = {"image": ["image_path"], "mask": ["label"]}, {"patient": ["subject"]}
TABLE = "image,mask\nMüller.nii,a.nii\n"


def read_table(directory, text, encoding="utf-8"):
    (directory / "pairs.csv").write_bytes(text.encode(encoding))
    return read_csv(directory / "pairs.csv", REQUIRED, OPTIONAL)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (TABLE, "utf-8-sig"),
        (TABLE.replace(",", ";").replace("\n", "\r\n"), "cp1252"),
        (TABLE.replace(",", "\t"), "utf-16"),
        (TABLE.replace("\n", "\r"), "utf-8"),
        ("sep=;\nMy study;\n;\n" + TABLE.replace(",", ";") + ";\n\n", "utf-8"),
        (' Label , Image Path \na.nii , "Müller.nii",\n', "utf-8"),
    ],
)
def test_spreadsheet_dialects(tmp_path, text, encoding):
    assert [row.cells for row in read_table(tmp_path, text, encoding)] == [
        {"image": "Müller.nii", "mask": "a.nii"}
    ]


def test_other_columns(tmp_path):
    (row,) = read_table(tmp_path, "image,label,mask,,label\n\na,stenosis,b,c\n")
    assert (row.line_number, row.cells) == (3, {"image": "a", "mask": "b"})
    assert row.other_cells == {"label": "stenosis", "column 4": "c", "label (2)": ""}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.nii,b.nii\n", "no header row"),
        ("image,mask,mask\n", "two mask columns"),
        ("image,mask\nSmith, J.nii,a.nii\n", "Line 2 .* 3 cells"),
        ('image,mask\n"a.nii,a_mask.nii\nb.nii,b_mask.nii\n', "quote"),
        ("PK\3\4\0\0\0", "not a text file"),
    ],
)
def test_invalid_tables(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_table(tmp_path, text)


@given(text=st.text("=+-@;,\t\n\"' a", max_size=8).map(lambda text: f"{text};=1+1".strip()))
def test_no_cell_is_a_formula_with_any_delimiter(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "formulas.csv"
    write_csv(path, ["image", "mask", "=heading"], [{"image": "a", "mask": text, "=heading": 1}])
    for delimiter in ",;\t":
        with path.open(newline="") as file:
            cells = [cell for row in csv.reader(file, delimiter=delimiter) for cell in row]
        assert not any(re.match(r"\s*[=+\-@]", cell) for cell in cells)
    assert read_csv(path, REQUIRED)[0].cells["mask"] == text
