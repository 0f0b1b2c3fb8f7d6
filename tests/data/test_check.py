import json
import re
import shutil

import cv2
import numpy as np
import pytest

from psg_blip import PsgError
from psg_blip.data.inspect_photo import inspect_photo
from psg_blip.data.photos import read_photo
from tests.helpers import psg_blip
from tests.importing.samples import write_photo


def test_each_fault_is_named_and_oddities_are_counted(scenes, tmp_path, capsys):
    root = shutil.copytree(scenes, tmp_path / "copy")
    command = ("check", root / "psg/psg.json", "--image-root", root / "coco")
    content = json.loads((root / "psg/psg.json").read_text())
    for record in content["data"]:
        record["relations"] = [[0, 1, 0]]
    content["data"][0]["relations"] = [[0, 1, 0], [0, 1, 0], [0, 1, 2], [3, 3, 2]]
    content["data"].append(content["data"][1] | {"image_id": "again"})
    (root / "psg/psg.json").write_text(json.dumps(content))
    psg_blip(*command)
    counts = dict(
        re.findall(r"^([a-z][a-z ,-]*?) +(\d+(?: +\d+)?)$", capsys.readouterr().out, re.M)
    )
    assert counts[content["predicate_classes"][0]].split() == ["10", "5"]
    for oddity in (
        "repeated triplets",
        "pairs with several predicates",
        "self-relations",
        "photos under two ids",
    ):
        assert counts[oddity] == "1"

    content["data"][4]["relations"] = [[0, 77, 9]]
    content["data"][5]["image_id"] = "train4"
    (root / "psg/psg.json").write_text(json.dumps(content | {"test_image_ids": []}))
    (root / "coco/images/train0.png").unlink()
    cv2.imwrite(root / "coco/panoptic/train2.png", np.zeros((128, 128, 3), np.uint8))
    cv2.imwrite(root / "coco/panoptic/train3.png", np.zeros((64, 128, 3), np.uint8))
    with pytest.raises(SystemExit, match="would spoil a run"):
        psg_blip(*command)
    expected = (
        "'train4'.*segment 77",
        "predicate 9",
        r"data\[5\].*same image_id",
        "'train0'.*no such file",
        "'train2'.*none of the segment ids",
        "'train3'.*128×64",
        "14 records, 6 errors",
    )
    assert all(map(re.search, expected, capsys.readouterr().out.splitlines()[-7:]))


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_one_look_at_a_photo_agrees_with_reading_it(tmp_path, suffix, orientation):
    path = tmp_path / f"a.{suffix}"
    write_photo(path, np.random.randint(0, 255, (41, 67), np.uint8), orientation)
    photo = inspect_photo(path)
    assert photo.size == read_photo(path).shape[:2] and photo.orientation == orientation
    assert np.array_equal(inspect_photo(path, keep_pixels=True).pixels, read_photo(path))

    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(PsgError, match="cut short"):
        inspect_photo(path)


@pytest.mark.parametrize("name", ["coco200", "vrd"])
def test_real_data_passes(shared, name, capsys):
    psg_blip(
        "check", shared / f"data/{name}/psg/psg.json", "--image-root", shared / f"data/{name}/coco"
    )
    assert capsys.readouterr().out.endswith(" 0 errors\n")
