import zipfile

import pytest

from psg_blip import PsgError
from psg_blip.formats import table
from psg_blip.formats.name_table import read_name_table
from psg_blip.formats.relation_table import read_relation_table
from tests.importing.samples import workbook

HEADINGS = ["Image", "Subject ID", "Predicate", "Object ID"]
ROWS = [[139, 900100203040, "next to", 2], ["a.jpg", 3, "on", 4]]
EXPECTED = [("139", "900100203040", "next to", "2", ""), ("a.jpg", "3", "on", "4", "")]


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        [["Relations, 2026"], [], HEADINGS, ROWS[0], [], [None, ""], ROWS[1]],
        [HEADINGS, ["139", "900100203040", " next  to ", 2.0], ["a.jpg", 3.0, "on", "4"]],
        [[], *([None, None, *row] for row in ROWS)],
        [row[::-1] for row in [HEADINGS, *ROWS]],
    ],
)
def test_workbooks_as_people_save_them(tmp_path, rows):
    objects = [["photo", "id", "class", "area"], ["a.jpg", 3, "mug", 400]]
    path = workbook(tmp_path / "a.XLSX", rows, Notes=[["Made by Kim"]], Empty=[], Objects=objects)
    assert [row[1:] for row in read_relation_table(path).rows] == EXPECTED


def test_a_wrong_stated_size_loses_no_row(tmp_path):
    clean = zipfile.ZipFile(workbook(tmp_path / "a.xlsx", [HEADINGS, *ROWS]))
    with zipfile.ZipFile(tmp_path / "b.xlsx", "w") as changed:
        for name in clean.namelist():
            changed.writestr(name, clean.read(name).replace(b'ref="A1:D3"', b'ref="A1:D2"'))
    assert [row.line for row in read_relation_table(tmp_path / "b.xlsx").rows] == [2, 3]


@pytest.mark.parametrize("other_sheet", [[HEADINGS, *ROWS], ROWS])
def test_two_sheets_of_relations_are_refused(tmp_path, other_sheet):
    path = workbook(tmp_path / "a.xlsx", [HEADINGS, *ROWS], More=other_sheet)
    with pytest.raises(PsgError, match="'More' and .*'Relations' both hold relations"):
        read_relation_table(path)


def test_other_files_and_huge_workbooks_are_refused(tmp_path, monkeypatch):
    for name, message in (("a.xls", "save it as .xlsx"), ("a.xlsx", "has a password")):
        (tmp_path / name).write_bytes(b"\xd0\xcf\x11\xe0")
        with pytest.raises(PsgError, match=message):
            read_relation_table(tmp_path / name)
    path = workbook(tmp_path / "b.xlsx", ROWS * 500)
    monkeypatch.setattr(table, "MAX_BYTES", 2 * path.stat().st_size)
    with pytest.raises(PsgError, match="more than the limit"):
        read_relation_table(path)


def test_tables_of_new_names(tmp_path):
    expected = {"guy": "man", "tree trunk": ""}
    rows = [["Our classes"], ["Old name", "New name"], ["Guy", "man"], [], ["tree  trunk"]]
    assert read_name_table(workbook(tmp_path / "a.xlsx", rows)) == expected
    swapped = [["to", None, "from"], ["man", None, "guy"], [None, None, "Tree trunk"]]
    assert read_name_table(workbook(tmp_path / "a.xlsx", swapped, Notes=[["a", "b"]])) == expected
    (tmp_path / "a.csv").write_bytes("\ufeffGuy;man\r\ntree trunk;\r\n".encode())
    assert read_name_table(tmp_path / "a.csv") == expected
    (tmp_path / "a.csv").write_text("guy,man\nGUY,boy\n")
    with pytest.raises(PsgError, match="line 2: an earlier row renames 'GUY' to 'man'"):
        read_name_table(tmp_path / "a.csv")
