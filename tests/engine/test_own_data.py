import json

import pytest

from psg_blip import Predictor
from tests.helpers import psg_blip


@pytest.mark.parametrize(
    ("things", "stuff"),
    [(["cat"], ["grass"]), (["cat", "犬"], []), ([], ["grass", "1"])],
    ids=["both", "things", "stuff"],
)
def test_two_classes_and_two_predicates_with_numbers_as_ids(scenes, tmp_path, things, stuff):
    content = json.loads((scenes / "psg/psg.json").read_text())
    content |= {"thing_classes": things, "stuff_classes": stuff, "predicate_classes": ["on", "no"]}
    for number, record in enumerate(content["data"]):
        record |= {
            "image_id": number,
            "annotations": [],
            "relations": [[s, o, p % 2] for s, o, p in record["relations"]],
        }
        record["segments_info"] = [
            {"id": s["id"], "category_id": s["id"] % 2} for s in record["segments_info"]
        ]
    (tmp_path / "mine.json").write_text(json.dumps(content | {"test_image_ids": [11, 12]}))

    data = "--annotations", tmp_path / "mine.json", "--image-root", scenes / "coco"
    options = ["SOLVER.MAX_ITER", 2, "MODEL.INFERENCE.RELATION_THRESHOLD", 0, "MODEL.DEVICE", "cpu"]
    psg_blip("train", "--config-file", "demo.yaml", *data, *options, "OUTPUT_DIR", tmp_path)
    scores = json.loads((tmp_path / "metrics_own_test.json").read_text())
    assert scores["images"] == 2 and (tmp_path / "recall_own_test.png").is_file()
    assert (scores["panoptic"]["PQ_th"] is not None) == bool(things)
    assert (scores["panoptic"]["PQ_st"] is not None) == bool(stuff)
    graph = Predictor(tmp_path / "model_final.pth")(scenes / "coco/images/test0.png")
    assert graph.vocabulary.classes == (*things, *stuff)
