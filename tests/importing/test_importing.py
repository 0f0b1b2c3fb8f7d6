import json

import pytest

from psg_blip.formats.relation_table import RelationRow, read_relation_table, whole_numbers
from tests.helpers import psg_blip

CLEAN = "image,subject,predicate,object\n139,3226956,next to,6979964\n139,6979964,on,3103374\n"


@pytest.fixture(scope="module")
def panoptic_files(coco200, tmp_path_factory):
    """COCO's own file, and a copy that has only image 139."""
    whole = coco200[1] / "annotations/panoptic_val2017.json"
    content = json.loads(whole.read_text())
    content["annotations"] = [entry for entry in content["annotations"] if entry["image_id"] == 139]
    short = tmp_path_factory.mktemp("short") / whole.name
    short.write_text(json.dumps(content))
    return whole, short


@pytest.fixture
def imported(coco200, panoptic_files, tmp_path):
    def run(table, *options, panoptic=panoptic_files[1]):
        (tmp_path / "table.csv").write_bytes(table.encode() if isinstance(table, str) else table)
        output = tmp_path / "out.json"
        output.unlink(missing_ok=True)
        files = panoptic, tmp_path / "table.csv"
        psg_blip("import", *files, "--image-root", coco200[1], "--output", output, *options)
        return json.loads(output.read_text())

    return run


def test_cocos_own_file_and_a_table_give_openpsgs_records(
    imported, coco200, panoptic_files, tmp_path
):
    theirs = json.loads(coco200[0].read_text())
    wanted = {
        record["file_name"]: record
        for record in theirs["data"]
        if record["file_name"].startswith("val")
    }
    rows = []
    for name, record in wanted.items():
        ids = [segment["id"] for segment in record["segments_info"]]
        for s, o, p in record["relations"]:
            rows.append(f"{name[8:]},{ids[s]},{theirs['predicate_classes'][p]},{ids[o]}")
    ours = imported("\n".join(rows), panoptic=panoptic_files[0])
    assert (ours["thing_classes"], ours["stuff_classes"]) == (
        theirs["thing_classes"],
        theirs["stuff_classes"],
    )
    assert len(ours["data"]) == 100 and len(ours["test_image_ids"]) == 18
    for record in ours["data"]:
        expected = wanted[record["file_name"]]
        assert all(
            record[key] == expected[key]
            for key in ("pan_seg_file_name", "segments_info", "annotations")
        )
        named = [(s, o, ours["predicate_classes"][p]) for s, o, p in record["relations"]]
        assert named == [
            (s, o, theirs["predicate_classes"][p]) for s, o, p in expected["relations"]
        ]
    psg_blip("check", tmp_path / "out.json", "--image-root", coco200[1])


@pytest.mark.parametrize(
    "table",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("3103374", "3,103374E+06"),
        CLEAN.replace(",", "\t").upper(),
        "sep=,\nMy relations,,,\n,,,\n" + CLEAN.replace("\n1", "\n\n1") + ",,,\n",
        CLEAN + CLEAN.split("\n")[0],
        CLEAN.split("\n", 1)[1].replace(",", " , "),
        CLEAN.replace("139,", "000000000139.JPG,")
        .replace("3226956", '"3,226,956"')
        .replace("74\n", "74.0\n"),
        "note,Object segment ID,Predicate,Subject ID,Image id\n"
        "x,6979964,Next  to,3226956,139\n,3103374,on,6979964,139",
    ],
)
def test_tables_as_spreadsheets_save_them(imported, table):
    clean = imported(CLEAN)
    assert clean["data"][0]["relations"] == [[0, 1, 0], [1, 2, 1]] and imported(table) == clean


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CLEAN.replace("3103374", "5"), "line 3: image 139 has no segment id 5"),
        (CLEAN.replace("3103374", "3.1E+06"), "line 3: .* not a whole number"),
        (CLEAN.replace("139,3", "7,3"), "line 2: the labels have no image '7'"),
        (CLEAN.replace(",on,", ",,"), "line 3: the predicate is empty"),
        (
            CLEAN.replace("image,subject,predicate,object", "a,b,c,d"),
            "line 1: .* are not the headings",
        ),
        (CLEAN.replace("object", "object,image_id"), "two columns could be the image"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        ("", "no row of headings"),
    ],
)
def test_a_bad_table_is_named_and_nothing_is_written(imported, tmp_path, table, message):
    with pytest.raises(SystemExit, match=f"table.csv.*{message}"):
        imported(table)
    assert not (tmp_path / "out.json").exists()


def test_a_split_column(imported):
    table = CLEAN.replace("object", "object,split").replace("64\n", "64,Test\n")
    assert imported(table, "--scoring-only")["test_image_ids"] == ["139"]
    with pytest.raises(SystemExit, match="the train split has no image"):
        imported(table)
    with pytest.raises(SystemExit, match="line 3: image '139' is in both splits"):
        imported(table.replace("74\n", "74,train\n"))


def test_numbers_and_quoted_cells(tmp_path):
    assert [whole_numbers(text) for text in ("1.000", "1 234,00", "007", "1.5", "-1")] == [
        {1, 1000},
        {1234},
        {7},
        set(),
        set(),
    ]
    (tmp_path / "a.csv").write_text('a.jpg;1;"on, or; over";2\n')
    assert read_relation_table(tmp_path / "a.csv").rows == [
        RelationRow(1, "a.jpg", "1", "on, or; over", "2")
    ]
