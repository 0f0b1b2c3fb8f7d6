"""The ready-made model on its real weights, which come from the hub."""

import os
import re

import numpy as np
import PIL.Image
import pytest
import skimage.data
import torch
from torchvision.ops import box_iou

from psg_blip import Predictor, read_graphs
from psg_blip.config import SHIPPED_WEIGHTS
from psg_blip.data.records import load_split, true_graph
from psg_blip.engine.photo_folder import predict_photos
from psg_blip.evaluation import Scorer
from psg_blip.formats.graphs.writer import encode_graph
from psg_blip.ready_made.translation import OPENPSG
from psg_blip.segmenters.networks import MODELS
from tests.helpers import python


@pytest.fixture(scope="module")
def predictor():
    return Predictor(device="cpu")


def test_a_photo_gives_its_things_and_their_relation_with_one_number_each(
    predictor, tmp_path, capsys
):
    PIL.Image.fromarray(skimage.data.coffee()).save(tmp_path / "coffee.png")
    predict_photos(predictor, [tmp_path / "coffee.png"], tmp_path / "out", print_triplets=True)

    (entry,) = read_graphs(tmp_path / "out/graphs.jsonl", OPENPSG)
    names = entry.graph.class_names()
    assert {"cup", "spoon"} <= set(names) and entry.graph.masks.size == (400, 600)
    cup = f"cup {names.index('cup') + 1}"
    assert re.search(rf"{cup} on .*table \d", capsys.readouterr().out)
    assert '"cup"' in (tmp_path / "out/index.html").read_text()


def test_segments_of_coco_photos_match_cocos(predictor, coco200):
    split = load_split(*coco200, "test", first_images=3)
    scorer = Scorer(split.vocabulary)
    for record in split.records:
        graph = predictor(record["file_name"])
        assert graph.vocabulary == split.vocabulary  # OpenPSG's names, and so its ids
        scorer.add(graph, true_graph(record, split.vocabulary))
    quality = scorer.scores(split)["panoptic"]
    assert quality["PQ_th"] > 35 and quality["PQ_st"] > 10


def test_our_detr_finds_the_boxes_that_transformers_finds(predictor):
    from transformers import DetrForObjectDetection, DetrImageProcessor

    photo = skimage.data.coffee()
    processor = DetrImageProcessor()
    model = DetrForObjectDetection.from_pretrained(MODELS[0].cached())
    with torch.no_grad():
        outputs = model(**processor(images=photo, return_tensors="pt"))
    (theirs,) = processor.post_process_object_detection(outputs, 0.97, [(1, 1)])
    ours = predictor.segmenter.networks.detector(photo, 0.85)

    ious, best = box_iou(theirs["boxes"], torch.from_numpy(ours.boxes)).max(1)
    names = [model.config.id2label[label] for label in theirs["labels"].tolist()]
    assert len(names) >= 2 and ious.min() > 0.9
    assert [OPENPSG.classes[label] for label in ours.labels[best]] == names


def test_given_masks_are_related_and_named_if_need_be(predictor):
    masks = np.zeros((3, 300, 400), bool)
    masks[0, 200:] = masks[1, 120:260, 100:300] = masks[2, 40:190, 170:230] = True
    graph = predictor(np.zeros((300, 400, 3), np.uint8), masks, ["grass", "Horse", "person"])
    assert graph.mode == "predcls" and "person 3 riding horse 2" in str(graph)

    rows, columns = np.mgrid[:400, :600]
    cup = ((rows - 160) / 145) ** 2 + ((columns - 290) / 120) ** 2 < 1
    named = predictor(skimage.data.coffee(), cup[None])
    assert named.mode == "sgcls" and named.class_names() == ["cup"]


@pytest.mark.parametrize("size", [(1, 1), (3, 2500), (2400, 3200)])
def test_odd_sizes(predictor, size):
    graph = predictor(PIL.Image.fromarray(skimage.data.chelsea()).resize(size[::-1]))
    assert graph.masks.size == size and graph.masks.disjoint and encode_graph(graph, "a", None)
    assert size[0] < 100 or "cat" in graph.class_names()


@pytest.mark.soak
def test_offline_the_message_names_the_models_and_a_folder_of_them_works(predictor, tmp_path):
    PIL.Image.fromarray(skimage.data.chelsea()).save(tmp_path / "cat.png")
    command = "-c", "from psg_blip.cli import main; main()", "predict", tmp_path / "cat.png"
    offline = {"HF_HUB_OFFLINE": 1, "HF_HUB_CACHE": tmp_path / "empty"}

    result = python(*command, "--output", tmp_path / "a", check=False, **offline)
    message = result.stderr.splitlines()[-1]
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert all(model.name in message for model in MODELS) and "--segmenter FOLDER" in message

    for model in MODELS:
        (tmp_path / model.folder_name).symlink_to(model.cached())
    result = python(*command, "--output", tmp_path / "a", "--segmenter", tmp_path, **offline)
    assert "Wrote 1 graph" in result.stdout
    assert "cat" in next(read_graphs(tmp_path / "a/graphs.jsonl")).graph.class_names()


def test_the_shipped_weights_are_small_and_name_no_folder():
    files = [path for path in SHIPPED_WEIGHTS.rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".safetensors", ".json", ".md"}
    assert sum(map(os.path.getsize, files)) <= 10**7
    assert '"/' not in (SHIPPED_WEIGHTS / "relations/config.json").read_text()
