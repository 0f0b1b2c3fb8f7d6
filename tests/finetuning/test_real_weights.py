"""Fine-tuning from the ready-made model, with the real frozen networks from the hub."""

import json

import pytest

from psg_blip import Predictor
from psg_blip.finetuning import finetune


@pytest.mark.soak
def test_a_class_under_a_new_name_is_learnt_from_a_few_photos(coco200, tmp_path):
    """The dataset has only people, whom it calls visitors, and one predicate of its own."""
    content = json.loads(coco200[0].read_text())
    records = []
    for record in content["data"]:
        people = [segment for segment in record["segments_info"] if segment["category_id"] == 0]
        if len(people) == 2 and min(person["area"] for person in people) > 10000:
            changes = {"segments_info": people, "annotations": [], "relations": [[0, 1, 0]]}
            records.append(record | changes)
    *training, test = records[:5]
    annotations = tmp_path / "visitors.json"
    names = {"thing_classes": ["visitor"], "stuff_classes": [], "predicate_classes": ["meets"]}
    splits = {"data": [*training, test], "test_image_ids": [test["image_id"]]}
    annotations.write_text(json.dumps(names | splits))

    report = finetune(annotations, coco200[1], tmp_path / "out", device="cpu")
    assert report["sgdet"]["new_classes"]["visitor"]["correct"] == 2
    assert report["sgdet"]["scores"]["untuned"]["R@20"] == 0
    assert report["sgdet"]["scores"]["fine-tuned"]["R@20"] == 100
    predictor = Predictor(tmp_path / "out/model_final.pth", "cpu")
    assert " meets visitor " in str(predictor(coco200[1] / test["file_name"]))
