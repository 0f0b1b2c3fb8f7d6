import json

import numpy as np
import PIL.Image
import pytest

from psg_blip.data.records import load_split, record_id_map, record_photo
from psg_blip.formats.coco_masks import array_mask, run_length_mask
from tests.helpers import psg_blip, train
from tests.importing.samples import IDS, TABLE, boxes, coco, import_files, instances, triplets


def imported(root, content, table=TABLE, options=""):
    (root / "labels.json").write_text(json.dumps(content))
    (root / "table.csv").write_text(table)
    return import_files(root, root / "table.csv", root / "labels.json", *options.split())


def training_record(root):
    (record,) = load_split(root / "a.json", root, "train").records
    return record


def test_each_kind_of_mask_is_painted_with_the_smaller_on_top_and_trains(tmp_path):
    content = imported(tmp_path, instances(tmp_path))
    masks = record_id_map(training_record(tmp_path))
    for node, segment_id in enumerate([300, 301, 7]):
        assert np.array_equal(masks.dense(node), segment_id == IDS)
    record = content["data"][0]
    assert [segment["area"] for segment in record["segments_info"]] == [200, 100, 2100]
    assert boxes(record) == [[5, 5, 25, 15], [40, 20, 50, 30], [0, 0, 60, 40]]
    assert triplets(content, record) == [("mug", "on", "desk")]
    assert content["stuff_classes"] == ["desk"] and "masks_by" not in content

    flags = f"--annotations {tmp_path}/a.json --image-root {tmp_path}"
    train(tmp_path, tmp_path / "run", flags=flags)
    assert (tmp_path / "run/model_final.pth").is_file()


def test_a_mask_that_two_smaller_ones_cover_is_reported_and_crowds_stay(tmp_path, capsys):
    content = instances(tmp_path)
    for number, (left, right) in enumerate([(5, 15), (15, 25)], 900100203040):
        half = [left, 5, right, 5, right, 15, left, 15]
        content["annotations"].append(
            {"id": number, "image_id": 11, "category_id": 40, "segmentation": half, "iscrowd": 1}
        )
    result = imported(tmp_path, content, TABLE + "11,900100203041,beside,301\n")
    record = result["data"][0]
    assert "ids [300] of images/x.png (1 relations)" in capsys.readouterr().out
    assert [segment["iscrowd"] for segment in record["segments_info"]] == [0, 0, 1, 1]
    assert record["relations"] == [[3, 0, 0]]
    assert record_id_map(training_record(tmp_path)).dense(3)[5:15, 15:25].all()


def test_lists_of_runs_with_empty_runs_decode_as_by_brute_force():
    rng = np.random.default_rng(0)
    for _ in range(200):
        runs = np.diff([0, *sorted(rng.integers(0, 13, rng.integers(8))), 12])
        expected = np.repeat(np.arange(len(runs)) % 2, runs).reshape(4, 3).T
        assert run_length_mask(runs.tolist(), (3, 4)) == array_mask(expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"segmentation": [[1, 2, 3, 4, 5, 6, 7]]}, "not x, y pairs"),
        ({"segmentation": [[0, 0, 1e9, 0, 5, 5]]}, "far outside"),
        ({"segmentation": [[0, 0], [9, 0], [5, 5]]}, "a list of points"),
        ({"segmentation": {"size": [60, 40], "counts": [2400]}}, r"size is \[60, 40\]"),
        ({"segmentation": {"size": [40, 60], "counts": [9, 9]}}, "do not add up"),
        ({"segmentation": {"size": [40, 60], "counts": "0PP[2"}}, "do not add up"),
        ({"segmentation": []}, "neither a segmentation nor a bbox"),
        ({"category_id": 2}, "categories has no id 2"),
    ],
)
def test_a_bad_annotation_is_named(tmp_path, change, message):
    content = instances(tmp_path)
    content["annotations"][4] |= change
    place = r"labels.json, annotations\[4\] \(image_id 12\)"
    with pytest.raises(SystemExit, match=f"{place}: .*{message}"):
        imported(tmp_path, content)
    assert not (tmp_path / "a.json").exists()


@pytest.mark.parametrize("orientation", [3, 6, 7])
def test_masks_in_stored_pixels_are_painted_upright(tmp_path, orientation):
    options = "--masks-in stored" if orientation == 3 else ""
    imported(tmp_path, instances(tmp_path, orientation), options=options)
    record = training_record(tmp_path)
    assert np.array_equal(record_id_map(record).dense(0), record_photo(record)[..., 0] > 0)


def test_ids_may_be_text_and_a_missing_photo_or_table_is_an_error(tmp_path):
    content = instances(tmp_path)
    for annotation in content["annotations"]:
        annotation["id"] = f"a{annotation['id']}"
    table = TABLE.replace(",3", ",a3").replace(",7", ",a7")
    assert imported(tmp_path, content, table)["data"][1]["relations"] == [[1, 2, 0]]
    with pytest.raises(SystemExit, match="no relation in .*labels.json.* give a table"):
        import_files(tmp_path, tmp_path / "labels.json")
    (tmp_path / "images/y.png").rename(tmp_path / "images/z.png")
    with pytest.raises(SystemExit, match="y.png is not in .* --photos"):
        imported(tmp_path, content, table)


def test_photos_are_found_in_subfolders_and_by_the_name_of_their_upload(tmp_path, capsys):
    content = instances(tmp_path)
    content["images"][1]["file_name"] = "C:\\export\\café_1.png"
    (tmp_path / "images/day 2").mkdir()
    (tmp_path / "images/y.png").rename(tmp_path / "images/day 2/café #1.png")
    result = imported(tmp_path, content, TABLE.replace("y.png", "12"))
    assert result["data"][1]["file_name"] == "images/day 2/café #1.png"
    assert f"{tmp_path}/images/day 2" in capsys.readouterr().out


def test_a_class_that_is_left_out_becomes_void_in_a_copy_of_the_panoptic_png(tmp_path):
    table = "x.png,300,near,301,train\nx.png,300,on,7,train\ny.png,301,near,300,test\n"
    content = imported(
        tmp_path,
        coco(tmp_path, ["x.png", "y.png"]),
        table,
        f"--max-classes 1 --masks {tmp_path}/panoptic_all",
    )
    assert content["thing_classes"] == ["mug"] and content["stuff_classes"] == []
    assert content["predicate_classes"] == ["near"]
    pixels = record_id_map(training_record(tmp_path)).pixels
    assert np.array_equal(pixels, np.where(IDS == 7, 0, IDS))


def test_import_and_check_open_each_photo_and_png_once(tmp_path, monkeypatch):
    content = coco(tmp_path, ["x.png", "y.png"], orientation=6)
    (tmp_path / "panoptic_all.json").write_text(json.dumps(content))
    (tmp_path / "table.csv").write_text(TABLE)
    opened = []
    original = PIL.Image.open

    def counting_open(path, **options):
        opened.append(path)
        return original(path, **options)

    monkeypatch.setattr(PIL.Image, "open", counting_open)
    files = tmp_path / "panoptic_all.json", tmp_path / "table.csv"
    psg_blip("import", *files, "--image-root", tmp_path, "--output", tmp_path / "a.json")
    assert len(opened) == 4
    psg_blip("check", tmp_path / "a.json", "--image-root", tmp_path)
    assert len(opened) == 8
