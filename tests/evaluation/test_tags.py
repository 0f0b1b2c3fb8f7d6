import numpy as np
import pytest

from psg_blip import Predictor, PsgError, SceneGraph
from psg_blip.evaluation.tags import average_precision, precision_and_recall
from tests.helpers import psg_blip, scores_in, train_net_command


def test_average_precision_on_paper():
    true = np.array([True, False, True, False, True])
    assert average_precision(np.array([5.0, 4, 3, 2, 1]), true) == pytest.approx(
        (1 + 2 / 3 + 3 / 5) / 3
    )
    assert average_precision(np.ones(5), true) == pytest.approx(
        3 / 5
    )  # a tie gains nothing from the order
    assert average_precision(np.array([5, 4, 3, 2, -np.inf]), true) == pytest.approx(
        (1 + 2 / 3) / 3
    )


def test_precision_and_recall_on_paper():
    chosen, true = (
        np.array([[1, 0, 1], [1, 0, 0], [1, 1, 0]], bool),
        np.array([[1, 1, 0], [0, 1, 0], [0, 1, 0]], bool),
    )
    expected = {"CP": 200 / 3, "CR": 200 / 3, "CF1": 200 / 3, "OP": 40, "OR": 50, "OF1": 400 / 9}
    assert precision_and_recall(chosen, true) == pytest.approx(expected)


@pytest.mark.parametrize("tags", ["objects", "predicates"])
def test_a_tagger_learns_is_scored_and_predicts(scenes, split, glove, tmp_path, tags):
    options = f"MODEL.META_ARCHITECTURE MLGCN MODEL.GCN.ENABLED True MODEL.GCN.TAGS {tags}"
    options += " MODEL.GCN.HIDDEN 64"
    options += (
        " TEST.BEST_BY tags/mAP SOLVER.MAX_ITER 60 SOLVER.WARMUP_ITERS 5 INPUT.RANDOM_FLIP none"
    )
    more = (
        "MODEL.LABELS.VECTORS",
        glove,
        "DATASETS.TEST",
        "['demo_train']",
        "DATASETS.DEMO_ROOT",
        scenes,
    )
    psg_blip("train", *train_net_command(scenes, tmp_path, options=[*options.split(), *more]))
    scores = scores_in(tmp_path / "metrics_demo_train.json")
    assert scores["mode"] == tags[:-1] + "_tags" and scores["tags"]["mAP"] > 90

    data = (
        "--annotations",
        scenes / "psg/psg.json",
        "--image-root",
        scenes / "coco",
        "--split",
        "train",
    )
    psg_blip(
        "score",
        lines := tmp_path / "inference/demo_train/graphs.jsonl",
        *data,
        "--json",
        tmp_path / "again.json",
    )
    assert scores_in(tmp_path / "again.json") == scores
    lines.write_text(lines.read_text().replace(scores["mode"], "sgcls", 1))
    with pytest.raises(SystemExit, match="line 2: the mode is"):
        psg_blip("score", lines, *data)

    photo, weights = split.records[0]["file_name"], tmp_path / "model_final.pth"
    graph = Predictor(weights, top_k=2)(photo)
    graph.save(tmp_path / "graph.json")
    assert str(graph).splitlines() == list(graph.tags) and len(graph.tags) == 2
    assert SceneGraph.load(tmp_path / "graph.json").tags == graph.tags
    psg_blip("predict", photo, "--weights", weights, "--output", tmp_path / "out")
    assert f'["{next(iter(graph.tags))}",' in (tmp_path / "out/index.html").read_text()
    with pytest.raises(PsgError, match="only a CRF"):
        Predictor(weights)(photo, np.ones((128, 128), int))
