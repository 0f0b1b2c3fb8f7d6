"""Files as labelling tools and people write them, through import, check and train."""

import json
import re
from contextlib import suppress

import numpy as np
import PIL.Image
import pytest

from psg_blip.data.records import load_split, record_id_map, record_photo, true_graph
from psg_blip.formats.graphs.writer import encode_graph
from tests.helpers import psg_blip, train
from tests.importing.samples import IDS, TABLE, coco, import_files


def imported(root, files, table=TABLE, options=""):
    """What `import` writes. It must pass `check`."""
    for subset, content in files.items():
        (root / f"panoptic_{subset}.json").write_text(json.dumps(content))
    (root / "table.csv").write_text(table)
    inputs = [*(root / f"panoptic_{subset}.json" for subset in files), root / "table.csv"]
    return import_files(root, *inputs, *options.split())


@pytest.fixture
def pair(tmp_path):
    return coco(tmp_path, ["x.png", "y.png"])


@pytest.mark.parametrize(
    "table",
    [
        "y.png,301,on,7,Test\nx.png,300,on,7,Train\n",
        "y.png;301;on;7;ask Kim;testing\nx.png;300;on;7;;\n",
        TABLE.replace("split", "Subset"),
        TABLE.replace("split", "split,note").replace("train", 'train,"two\nlines, quoted"'),
    ],
)
def test_a_split_column_is_never_passed_over(pair, tmp_path, table):
    assert imported(tmp_path, {"all": pair}, table)["test_image_ids"] == ["12"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.replace("train", 'train,"not sure'), "line 2: a quotation mark"),
        (TABLE.replace("train", 'train,"a').replace("test", 'test,5"'), "line 2: a quotation mark"),
        (TABLE.replace("split", "set").replace("test", "val"), "line 3: the split is 'val'"),
        ("x.png,300,on,7,train,test\n", "two columns could be the split"),
        ("x.png,300,on,7\n" + TABLE, "line 2: .*no image 'image'"),
    ],
)
def test_no_row_or_split_is_lost_in_silence(pair, tmp_path, table, message):
    with pytest.raises(SystemExit, match=f"table.csv, .*{message}"):
        imported(tmp_path, {"all": pair}, table)


def test_whole_numbers_with_a_point_or_as_text(pair, tmp_path):
    pair["images"][0] |= {"height": 40.0, "width": "60"}
    pair["annotations"][0]["segments_info"][0] |= {"id": 300.0, "category_id": "40"}
    first, second = imported(tmp_path, {"all": pair}, TABLE.replace(",7,", ",7E+00,"))["data"]
    assert all(first[key] == second[key] for key in ("height", "width", "segments_info"))


def test_two_exports_that_each_count_from_one_in_folders_of_their_own(tmp_path):
    files = {
        subset: coco(tmp_path, [name], subset, first_id=1, photos=f"images/{subset}")
        for subset, name in (("train", "x.png"), ("val", "y.png"))
    }
    files["val"]["images"][0]["file_name"] = "D:\\exports\\y.png"
    files["val"]["categories"][0]["id"] = 1
    for segment in files["val"]["annotations"][0]["segments_info"][:2]:
        segment["category_id"] = 1
    content = imported(tmp_path, files)
    assert [r["file_name"] for r in content["data"]] == ["images/train/x.png", "images/val/y.png"]
    assert [s["category_id"] for s in content["data"][1]["segments_info"]] == [0, 0, 1]
    assert content["test_image_ids"] == [content["data"][1]["image_id"]]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda c: c["images"].append(c["images"][0] | {"file_name": "z.png"}), "has the id 11"),
        (lambda c: c["annotations"].append(c["annotations"][0]), "for the same image"),
        (
            lambda c: c["annotations"][0].pop("segments_info"),
            "missing required field `segments_info`",
        ),
        (lambda c: c["annotations"][1].update(file_name=5), r"annotations\[1\] \(image_id 12\)"),
        (lambda c: c["images"][1].update(height=41), "says 60×41"),
    ],
)
def test_a_bad_panoptic_file_is_refused_with_its_cause(pair, tmp_path, spoil, message):
    spoil(pair)
    with pytest.raises(SystemExit, match=f"panoptic_all.json.*{message}"):
        imported(tmp_path, {"all": pair})
    assert not (tmp_path / "a.json").exists()


@pytest.mark.parametrize(("options", "things"), [("", ["mug"]), ("--stuff mug", [])])
def test_a_class_that_repeats_is_never_silently_stuff(pair, tmp_path, capsys, options, things):
    pair["categories"][0]["isthing"] = 0
    assert imported(tmp_path, {"all": pair}, options=options)["thing_classes"] == things
    assert "repeat within images" in capsys.readouterr().out


def test_a_covered_mask_goes_with_its_relations_and_the_rest_trains(pair, tmp_path, capsys):
    pair["annotations"][0]["segments_info"].insert(0, {"id": 9, "category_id": 40})
    table = "x.png,9,on,7\nx.png,300,on,7\n"
    content = imported(tmp_path, {"all": pair}, table, "--test-share 0")
    assert content["data"][0]["relations"] == [[0, 2, 0]] and content["test_image_ids"] == []
    assert "ids [9] of images/x.png (1 relations)" in capsys.readouterr().out
    train(
        tmp_path, tmp_path / "run", flags=f"--annotations {tmp_path}/a.json --image-root {tmp_path}"
    )
    assert (tmp_path / "run/model_final.pth").is_file()


@pytest.mark.parametrize("orientation", range(2, 9))
def test_masks_in_stored_pixels_are_turned_with_their_photo(tmp_path, orientation):
    files = {"all": coco(tmp_path, ["x.png", "y.png"], orientation=orientation)}
    if orientation < 5:  # the size cannot tell
        with pytest.raises(SystemExit, match="x.png has an EXIF tag .* --masks-in"):
            imported(tmp_path, files)
    imported(tmp_path, files, options="--masks-in stored" * (orientation < 5))
    (record,) = load_split(tmp_path / "a.json", tmp_path, "train").records
    masks = record_id_map(record)
    assert np.array_equal(masks.dense(0), record_photo(record)[..., 0] > 0)
    assert masks.run_lengths().boxes().tolist() == [a["bbox"] for a in record["annotations"]]


def test_a_grey_png_stops_training_at_once(pair, tmp_path):
    imported(tmp_path, {"all": pair})
    PIL.Image.fromarray(IDS.astype(np.uint8)).save(tmp_path / "panoptic_all/x.png")
    with pytest.raises(SystemExit, match="x.png has none of .* '11'. The PNG is grey"):
        train(
            tmp_path,
            tmp_path / "run",
            flags=f"--annotations {tmp_path}/a.json --image-root {tmp_path}",
        )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda c: c["data"][1]["annotations"].pop(), "'12'.*2 annotations for 3 segments"),
        (lambda c: c["data"][1].update(height="tall"), "'12'.*Expected `int`"),
        (
            lambda c: c["data"][1].update(segments_info=[{"id": 1, "category_id": 0}] * 1001),
            "'12'.*limit of 1000",
        ),
        (lambda c: c.update(stuff_classes=["Mug "]), "class 1 repeats the name of class 0"),
        (lambda c: c.update(stuff_classes=[" "]), "class 1 has a blank name"),
    ],
)
def test_check_names_the_record_and_the_cause(pair, tmp_path, capsys, spoil, message):
    content = imported(tmp_path, {"all": pair})
    spoil(content)
    (tmp_path / "a.json").write_text(json.dumps(content))
    with pytest.raises(SystemExit) as refusal:
        psg_blip("check", tmp_path / "a.json", "--image-root", tmp_path)
    assert re.search(message, capsys.readouterr().out + str(refusal.value))


def test_check_counts_images_with_more_triplets_than_queries(scenes, tmp_path, capsys):
    content = json.loads((scenes / "psg/psg.json").read_text())
    content["data"][0]["relations"] = [[s, o, 0] for s in range(11) for o in range(11)]
    (tmp_path / "a.json").write_text(json.dumps(content))
    with suppress(SystemExit):  # it has fewer segments than that
        psg_blip("check", tmp_path / "a.json", "--image-root", scenes / "coco")
    assert re.search(r"100 queries +1\n", capsys.readouterr().out)


def test_the_coco_export_has_the_ids_of_the_imported_file(pair, tmp_path):
    imported(tmp_path, {"all": pair})
    split = load_split(tmp_path / "a.json", tmp_path, "test")
    graph = true_graph(split.records[0], split.vocabulary)
    (tmp_path / "a.jsonl").write_bytes(encode_graph(graph, "12", "images/y.png"))
    options = "--format", "coco", "--annotations", tmp_path / "a.json", "--output", tmp_path / "out"
    psg_blip("export", tmp_path / "a.jsonl", *options)
    (annotation,) = json.loads((tmp_path / "out/panoptic.json").read_text())["annotations"]
    assert annotation["image_id"] == 12
    assert [segment["category_id"] for segment in annotation["segments_info"]] == [40, 40, 3]
