import json

import numpy as np
import pytest
import torch
from detectron2.config import get_cfg
from detectron2.data import (
    DatasetCatalog,
    MetadataCatalog,
    build_detection_test_loader,
    build_detection_train_loader,
)
from detectron2.utils.visualizer import Visualizer

from psg_blip import PsgError, register_psg
from psg_blip.data.catalog import cut_validation
from psg_blip.data.records import load_split, record_id_map, record_photo
from tests.helpers import python

IMPORT = """
import sys
from detectron2.data import DatasetCatalog, MetadataCatalog
def others():
    items = MetadataCatalog.items()
    return {name: str(metadata) for name, metadata in items if not name.startswith("psg_")}
before = others()
names = set(DatasetCatalog)
import psg_blip
assert others() == before and set(DatasetCatalog) - names == {"psg_train", "psg_test"}
assert "transformers" not in sys.modules
try:
    predicates = MetadataCatalog.get("psg_test").predicate_classes
    print(len(predicates), len(DatasetCatalog.get("psg_test")))
except psg_blip.PsgError as error:
    print(error)
"""


def test_importing_needs_no_data_and_changes_no_other_dataset(scenes, tmp_path):
    assert python("-c", IMPORT, DETECTRON2_DATASETS=scenes).stdout == "8 5\n"
    result = python("-c", IMPORT, DETECTRON2_DATASETS=tmp_path)
    assert f"no annotation file at {tmp_path}/psg/psg.json" in result.stdout
    assert "Traceback" not in result.stderr


def test_detectron2s_own_loaders_mapper_and_visualizer(coco200):
    for split in ("train", "test"):
        register_psg(f"stock_{split}", *coco200, split)
    metadata = MetadataCatalog.get("stock_test")
    records = DatasetCatalog.get("stock_test")
    assert len(records) == 91
    assert len(metadata.thing_dataset_id_to_contiguous_id) == 80
    assert metadata.stuff_classes[132] == "rug-merged"
    assert len(metadata.as_dict()["predicate_classes"]) == 56

    cfg = get_cfg()
    cfg.DATASETS.TRAIN = ("stock_train",)
    cfg.SOLVER.IMS_PER_BATCH = 2
    cfg.DATALOADER.NUM_WORKERS = 0
    batch = next(iter(build_detection_train_loader(cfg)))
    assert len(batch) == 2
    assert len(batch[0]["instances"])
    assert batch[0]["relations"]
    assert next(iter(build_detection_test_loader(cfg, "stock_test")))[0]["image_id"] == "900100"

    photo = record_photo(records[0])
    pixels = torch.from_numpy(record_id_map(records[0]).pixels)
    drawing = Visualizer(photo, metadata).draw_panoptic_seg(pixels, records[0]["segments_info"])
    assert {"person", "chair", "floor-wood"} <= {text.get_text() for text in drawing.ax.texts}


def test_id_maps_agree_with_cocos_areas(coco200):
    for record in load_split(*coco200, "test").records[:10]:
        assert record_id_map(record).run_lengths().areas().tolist() == [
            s["area"] for s in record["segments_info"]
        ]


def test_validation_is_cut_by_photo(coco200):
    split = load_split(*coco200, "train")
    split.records += [record | {"image_id": f"again{i}"} for i, record in enumerate(split.records)]
    training, validation = cut_validation(split, 20)
    held = {record["file_name"] for record in validation.records}
    assert len(held) == 20
    assert held.isdisjoint(record["file_name"] for record in training)
    assert len(training) + len(validation.records) == len(split.records)
    split.records.reverse()
    assert cut_validation(split, 20)[1].listed == validation.listed


@pytest.fixture
def content(scenes):
    return json.loads((scenes / "psg/psg.json").read_text())


def test_a_file_as_people_save_it(scenes, content, split, tmp_path):
    for record in content["data"]:
        record["unknown"] = 1
        for segment in record["segments_info"]:
            segment["isthing"] = 1 - segment["isthing"]  # the class lists decide
    (tmp_path / "a.json").write_text(
        json.dumps(content, indent=1), encoding="utf-8-sig", newline="\r\n"
    )
    split.annotation_file = str(tmp_path / "a.json")
    assert load_split(tmp_path / "a.json", scenes / "coco", "train") == split

    content["data"][0]["image_id"] = 7
    content["test_image_ids"] = ["7", 8]
    (tmp_path / "a.json").write_text(json.dumps(content))
    test = load_split(tmp_path / "a.json", scenes / "coco", "test")
    assert [record["image_id"] for record in test.records] == ["7"]
    assert len(test.listed) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"relations": [[0, 99, 0]]}, r"data\[2\] \(image_id 'train2'\).* names segment 99"),
        ({"relations": [[0, 1, 8]]}, "names predicate 8, but there are 8"),
        ({"relations": [[0, -1, 0]]}, r"data\[2\].relations\[0\]\[1\]"),
        ({"height": "tall"}, r"Expected `int`, got `str`.*data\[2\].height"),
        ({"height": 10**7}, "120 megapixels"),
        ({"relations": [[0, 1, 0]] * 10001}, r"data\[2\].*'train2'.*limit of 10000"),
        ({"image_id": "train1"}, "same image_id"),
        ({"annotations": [{"bbox": [0, 0, 1, 1]}]}, "must be parallel"),
        ({"segments_info": [{"id": 1, "category_id": 9}], "annotations": []}, "category_id 9"),
    ],
)
def test_a_bad_record_is_named(scenes, content, tmp_path, change, message):
    content["data"][2] |= change
    (tmp_path / "a.json").write_text(json.dumps(content))
    with pytest.raises(PsgError, match=f"a.json.*{message}"):
        load_split(tmp_path / "a.json", scenes / "coco", "train")


def test_a_split_knows_the_triplets_of_training(scenes, content, split):
    def triplets(image_ids):
        return {
            (segments[s]["category_id"], segments[o]["category_id"], p)
            for record in content["data"]
            if record["image_id"] in image_ids
            for segments in [record["segments_info"]]
            for s, o, p in record["relations"]
        }

    test = load_split(scenes / "psg/psg.json", scenes / "coco", "test", first_images=1)
    assert test.training_triplets == triplets(split.listed)
    _, validation = cut_validation(split, 5)
    assert validation.training_triplets == triplets(split.listed - validation.listed)
    assert validation.training_triplets < test.training_triplets


def test_records_with_only_boxes_can_be_left_out(scenes, content, tmp_path):
    for record in content["data"][6:]:
        record |= {"file_name": "", "pan_seg_file_name": ""}
    (tmp_path / "a.json").write_text(json.dumps(content))
    split = load_split(tmp_path / "a.json", scenes / "coco", "train")
    assert split.with_masks().records == split.records[:6]
    assert split.with_masks().notices == ["2 of 8 records have no masks, and are left out"]
    with pytest.raises(PsgError, match="'train6' has boxes, but no masks"):
        record_id_map(split.records[6])
    with pytest.raises(PsgError, match="have only boxes"):
        load_split(tmp_path / "a.json", scenes / "coco", "test").with_masks()


def test_a_photo_of_another_size_is_named(split):
    assert np.shape(record_photo(split.records[0])) == (128, 128, 3)
    with pytest.raises(PsgError, match="train0.png is 128×128, but .* says 128×100"):
        record_photo(split.records[0] | {"height": 100})
