"""Relations on boxes. All but one test put a stand-in in SAM's place."""

import json

import numpy as np
import pytest

from psg_blip.data.records import load_split, record_id_map, record_photo
from psg_blip.formats.coco_masks import array_mask
from psg_blip.importing.box_masks import BoxMasks
from tests.helpers import psg_blip
from tests.importing.samples import (
    BOX_FILES,
    COMPANIONS,
    HORSE,
    MAN,
    boxes,
    import_files,
    triplets,
    write_box_files,
    write_photo,
)

BLANK = np.zeros((40, 60), np.uint8)
BOXES = [[10, 4, 30, 20], [6, 16, 48, 36]]


@pytest.fixture
def calls(monkeypatch):
    """Each call of a stand-in for SAM, which fills the boxes."""
    calls = []

    def fill(_, photo, prompts):
        calls.append(prompts)
        masks = np.zeros((len(prompts), *photo.shape[:2]), bool)
        for mask, (left, top, right, bottom) in zip(
            masks, np.rint(prompts).astype(int), strict=True
        ):
            mask[top:bottom, left:right] = True
        return list(map(array_mask, masks))

    monkeypatch.setattr(BoxMasks, "load", lambda _: None)
    monkeypatch.setattr(BoxMasks, "__call__", fill)
    return calls


def genome(root, objects, relations, image_ids=(1,)):
    """A `scene_graphs.json`. Each object is (name, box), and each relation (s, predicate, o)."""
    record = {
        "objects": [
            box | {"object_id": number, "names": [name]}
            for number, (name, box) in enumerate(objects)
        ],
        "relationships": [
            {"subject_id": s, "predicate": predicate, "object_id": o}
            for s, predicate, o in relations
        ],
    }
    records = [record | {"image_id": image_id} for image_id in image_ids]
    return write_box_files(root, scene_graphs=records) / "scene_graphs.json"


@pytest.mark.parametrize("name", BOX_FILES)
def test_each_format_gives_the_same_graph_and_says_that_a_model_made_its_masks(
    tmp_path, calls, capsys, name
):
    write_photo(tmp_path / "VG_100K/1.JPG", BLANK)
    content = import_files(tmp_path, write_box_files(tmp_path) / name)
    (record,) = content["data"]
    assert triplets(content, record) == [("man", "rides", "horse")]
    assert np.allclose(boxes(record), BOXES) and record["file_name"] == "VG_100K/1.JPG"
    assert [segment["area"] for segment in record["segments_info"]] == [320, 840 - 80]
    assert content["masks_by"] == record["masks_by"] == "facebook/sam2.1-hiera-tiny"
    assert capsys.readouterr().out.count("masks that a model made") == 2  # import and check


@pytest.mark.parametrize(
    ("name", "records", "relations", "first"),
    [
        ("visual_genome/relationships.json", 5, None, ("shade", "on", "street")),
        ("visual_genome/scene_graphs.json", 10, None, ("shade", "on", "street")),
        ("gqa/sceneGraphs.json", 4, None, None),
        ("vrd/annotations_sample.json", 6, 69, ("person", "next to", "person")),
        ("open_images/challenge-2019-validation-vrd.csv", None, None, ("Girl", "holds", None)),
    ],
)
def test_real_samples(shared, tmp_path, name, records, relations, first):
    path = shared / "data/boxes" / name
    options = "--image-root", path.parent, "--output", tmp_path / "a.json", "--boxes-only"
    psg_blip("import", path, *options)
    psg_blip("check", tmp_path / "a.json", "--image-root", path.parent)
    content = json.loads((tmp_path / "a.json").read_text())
    assert records in (None, len(content["data"]))
    assert relations in (None, sum(len(record["relations"]) for record in content["data"]))
    with_photo = [record for record in content["data"] if record["file_name"]]
    assert len(with_photo) == len(list(path.parent.glob("sample_photos/*")))
    if first:
        assert triplets(content, content["data"][0])[0][:2] == first[:2]


def test_sam_outlines_a_disc_from_its_box(tmp_path):
    rows, columns = np.mgrid[:200, :300]
    disc = (rows - 80) ** 2 + (columns - 190) ** 2 < 50**2
    write_photo(tmp_path / "2.jpg", np.where(disc, 230, 40).astype(np.uint8))
    box = {"x": 140, "y": 30, "w": 100, "h": 100}
    import_files(tmp_path, genome(tmp_path, [("ball", box)], [(0, "is", 0)], image_ids=[2]))
    (record,) = load_split(tmp_path / "a.json", tmp_path, "train").records
    mask = record_id_map(record).dense(0)
    assert (mask & disc).sum() / (mask | disc).sum() > 0.93  # the box itself has 0.79


def test_records_with_no_photo_are_kept_and_are_not_the_test_split(tmp_path, calls, capsys):
    path = genome(tmp_path, [("man", MAN), ("horse", HORSE)], [(0, "on", 1)], range(1, 10))
    for image_id in (1, 2):
        write_photo(tmp_path / f"{image_id}.jpg", BLANK)
    content = import_files(tmp_path, path)
    assert "7 of the 9 records" in capsys.readouterr().out
    assert content["test_image_ids"] in (["1"], ["2"])
    record = content["data"][-1]
    assert record["file_name"] == record["pan_seg_file_name"] == "" and "masks_by" not in record
    assert boxes(record) == BOXES and (record["width"], record["height"]) == (48, 36)


def test_repeated_boxes_become_one_node_unless_they_are_related(tmp_path):
    moved = MAN | {"x": 12}
    objects = [("man", MAN), ("guy", moved), ("horse", HORSE), ("horse", HORSE), ("hat", MAN)]
    relations = [(0, "on", 2), (1, "ON", 2), (1, "wears", 4), (2, "behind", 3)]
    (tmp_path / "names.csv").write_text("from,to\nguy,man\n")
    path = genome(tmp_path, objects, relations)
    content = import_files(tmp_path, path, "--class-map", tmp_path / "names.csv")
    assert content["thing_classes"] == ["hat", "horse", "man"]
    assert content["data"][0]["relations"] == [[0, 1, 1], [0, 3, 2], [1, 2, 0]]
    assert boxes(content["data"][0])[0] == BOXES[0]


def test_names_are_renamed_and_then_cut_to_the_commonest(tmp_path, capsys):
    names = ["man", "man", "man", "dog", "dog", "cat", ""]
    objects = [(name, MAN | {"x": 8 * index, "w": 8}) for index, name in enumerate(names)]
    relations = [(0, "by", 1), (1, "near", 3), (0, "on", 3), (0, "of", 4), (1, "of", 4)]
    relations += [(0, "pets", 5), (1, "pets", 5), (2, "pets", 5), (0, "near", 6)]
    (tmp_path / "names.csv").write_text("by,near\nof,\nunder,below\n")
    options = "--predicate-map", tmp_path / "names.csv", "--max-classes", 2, "--max-predicates", 1
    content = import_files(
        tmp_path, genome(tmp_path, objects, relations), *options, "--stuff", "Dog"
    )
    assert (content["thing_classes"], content["stuff_classes"]) == (["man"], ["dog"])
    expected = [("man", "near", "man"), ("man", "near", "dog")]
    assert triplets(content, content["data"][0]) == expected
    output = capsys.readouterr().out
    assert "names.csv: under" in output and "1 objects and 3 relations are left out" in output


def test_boxes_are_cut_at_the_edges(tmp_path, capsys):
    objects = [("a", MAN | {"x": 50}), ("b", MAN | {"w": 0}), ("c", MAN | {"y": 90})]
    content = import_files(tmp_path, genome(tmp_path, objects, [(0, "on", 1), (0, "on", 2)]))
    assert boxes(content["data"][0]) == [[50, 4, 60, 20], [10, 4, 11, 20]]
    assert "1 boxes lie outside their photos" in capsys.readouterr().out


def test_a_stopped_import_goes_on_and_never_takes_a_stale_mask(tmp_path, calls, monkeypatch):
    objects = [("man", MAN), ("horse", HORSE)]
    path = genome(tmp_path, objects, [(0, "on", 1)], range(1, 5))
    for image_id in range(1, 5):
        write_photo(tmp_path / f"{image_id}.jpg", BLANK)
    fill = BoxMasks.__call__

    def stop_at_third(*arguments):
        if len(calls) == 2:
            raise KeyboardInterrupt
        return fill(*arguments)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(BoxMasks, "__call__", stop_at_third)
        import_files(tmp_path, path)
    assert not (tmp_path / "a.json").exists()
    resumed = import_files(tmp_path, path)
    assert len(calls) == 4

    for png in (tmp_path / "a_masks").iterdir():
        png.write_bytes(png.read_bytes()[:40])
    assert import_files(tmp_path, path) == resumed and len(calls) == 8
    write_photo(tmp_path / "2.jpg", BLANK + 99)
    import_files(tmp_path, path)
    assert len(calls) == 9
    objects[0] = ("man", MAN | {"x": 11})
    import_files(tmp_path, genome(tmp_path, objects, [(0, "on", 1)], [3]))
    assert len(calls) == 10


def test_vrds_wrong_suffix_and_its_photo_in_stored_pixels(tmp_path, calls):
    relations = BOX_FILES["annotations.json"]["1.jpg"]
    write_box_files(tmp_path, annotations={"1.png": relations, "2.jpg": relations})
    stored = BLANK.copy()
    stored[4:20, 10:30] = 255
    write_photo(tmp_path / "images/1.jpg", stored, orientation=6)
    write_photo(tmp_path / "images/2.jpg", stored)
    import_files(tmp_path, tmp_path / "annotations.json", "--test-share", 0)
    for record in load_split(tmp_path / "a.json", tmp_path, "train").records:
        assert np.array_equal(record_id_map(record).dense(0), record_photo(record)[..., 0] > 128)

    write_photo(tmp_path / "images/2.jpg", BLANK[:10, :15])
    with pytest.raises(SystemExit, match="2.jpg, which is 15×10; was the photo resized"):
        import_files(tmp_path, tmp_path / "annotations.json")


def test_a_whole_folder_may_be_given_and_a_file_may_be_the_test_split(tmp_path):
    relations = BOX_FILES["annotations.json"]["1.jpg"]
    write_box_files(tmp_path, test={"2.jpg": relations})
    names = [*COMPANIONS, "annotations.json", "relationships.json", "vrd.csv"]
    files = [tmp_path / name for name in names]
    content = import_files(tmp_path, *files, "--test-labels", tmp_path / "test.json")
    assert content["test_image_ids"] == ["2.jpg"] and len(content["data"]) == 4


def test_unknown_files_and_doubtful_photos_are_refused(tmp_path, scenes):
    write_box_files(tmp_path, other=[{"a": 1}])
    with pytest.raises(SystemExit, match="other.json is not in one of these formats: COCO"):
        import_files(tmp_path, tmp_path / "other.json")
    with pytest.raises(SystemExit, match="OpenPSG's format already"):
        import_files(tmp_path, scenes / "psg/psg.json")
    with pytest.raises(SystemExit, match="--masks has no effect"):
        import_files(tmp_path, tmp_path / "vrd.csv", "--masks", tmp_path)
    (tmp_path / "objects.json").unlink()
    with pytest.raises(SystemExit, match="needs a file named objects.json"):
        import_files(tmp_path, tmp_path / "annotations.json")
    for folder in ("a", "b"):
        write_photo(tmp_path / folder / "1.jpg", BLANK)
    with pytest.raises(SystemExit, match="1.jpg could be .*a/1.jpg or .*b/1.jpg"):
        import_files(tmp_path, tmp_path / "sceneGraphs.json")
