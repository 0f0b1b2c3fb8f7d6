import json

import numpy as np
import PIL.Image
import pytest
from sgbench.file import evaluate

from psg_blip import SceneGraph
from psg_blip.data.records import load_split, true_graph
from psg_blip.evaluation import Scorer, score_file
from psg_blip.formats.graphs.writer import encode_graph
from psg_blip.structures.masks import IdMap
from tests.helpers import psg_blip


def id_map(path):
    return np.asarray(PIL.Image.open(path)) @ np.array([1, 256, 65536])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_real_sgbench_gives_our_recall(predictions, coco200, tmp_path):
    psg_blip("export", predictions, "--format", "sgbench", "--output", tmp_path / "a.zip")
    theirs = evaluate(coco200[0], tmp_path / "a.zip", coco200[1])
    ours = score_file(predictions, load_split(*coco200, "test"))["openpsg"]
    for k in ("R@20", "R@50", "R@100"):
        assert 100 * theirs[k] == pytest.approx(ours[k], abs=1e-9)
        assert ours[k] > 1
    with pytest.raises(SystemExit, match="in use"):
        psg_blip("export", predictions, "--format", "sgbench", "--output", tmp_path / "a.zip")


def as_openpsg_grades(folder, result, vocabulary):
    """The graphs for PQ and for recall, by the rules of OpenPSG's grader and mmdetection."""
    pixels = id_map(folder / "panseg" / result["pan_seg_file_name"])
    labels = [segment["category_id"] - 1 for segment in result["segments_info"]]
    ids = np.array([segment["id"] for segment in result["segments_info"]])
    edges = np.array(result["relations"]) - (0, 0, 1)
    renumbered = pixels.copy()  # a pixel of no segment keeps its value
    for index, (label, segment_id) in enumerate(zip(labels, ids, strict=True)):
        renumbered[pixels == segment_id] = label + 1000 * labels[:index].count(label)
    values = np.array([v for v in np.unique(renumbered) if v % 1000 != 133], int)
    renumbered[renumbered % 1000 == 133] = 0
    panoptic = SceneGraph(vocabulary, values % 1000, IdMap(renumbered, values), [])
    return panoptic, SceneGraph(vocabulary, labels, IdMap(pixels, ids), edges)


def test_the_competitions_grader_gives_our_scores(predictions, coco200, tmp_path, capsys):
    command = "export", predictions, "--format", "competition", "--output", tmp_path / "out"
    with pytest.raises(SystemExit, match="needs --annotations"):
        psg_blip(*command)
    psg_blip(*command, "--annotations", coco200[0])
    assert "81 of 101 test images have no prediction" in capsys.readouterr().out

    content = json.loads(coco200[0].read_text())
    split = load_split(*coco200, "test")
    listed = [r["image_id"] for r in content["data"] if r["image_id"] in content["test_image_ids"]]
    results = json.loads((tmp_path / "out/relation.json").read_text())
    results = dict(zip(listed, results, strict=True))
    scorers = Scorer(split.vocabulary), Scorer(split.vocabulary)
    for record in split.records:
        graphs = as_openpsg_grades(tmp_path / "out", results[record["image_id"]], split.vocabulary)
        for scorer, graph in zip(scorers, graphs, strict=True):
            scorer.add(graph, true_graph(record, split.vocabulary))
    ours = score_file(predictions, split)
    assert scorers[0].scores(split)["panoptic"] == pytest.approx(ours["panoptic"])
    assert scorers[1].scores(split)["single_mask"] == pytest.approx(ours["single_mask"])

    psg_blip(
        *command[:-1], tmp_path / "fewer", "--annotations", coco200[0], "--only-with-relations"
    )
    assert len(json.loads((tmp_path / "fewer/relation.json").read_text())) == 91


def test_true_graphs_come_back_as_cocos_own_file(coco200, tmp_path):
    split = load_split(*coco200, "test")
    lines = [
        encode_graph(true_graph(r, split.vocabulary), r["image_id"], r["file_name"])
        for r in split.records[:5]
    ]
    (tmp_path / "graphs.jsonl").write_bytes(b"".join(lines))
    psg_blip("export", tmp_path / "graphs.jsonl", "--format", "coco", "--output", tmp_path / "out")
    paths = tmp_path / "out/panoptic.json", coco200[1] / "annotations/panoptic_val2017.json"
    ours, theirs = (json.loads(path.read_text()) for path in paths)
    assert ours["categories"] == [
        {key: c[key] for key in ("id", "name", "isthing")} for c in theirs["categories"]
    ]
    assert len(ours["annotations"]) == 5
    for annotation in ours["annotations"]:
        (true,) = (a for a in theirs["annotations"] if a["image_id"] == annotation["image_id"])
        pixels = id_map(tmp_path / "out/panoptic" / annotation["file_name"])
        true_pixels = id_map(coco200[1] / "panoptic_val2017" / true["file_name"])
        for a, b in zip(annotation["segments_info"], true["segments_info"], strict=True):
            assert all(a[key] == b[key] for key in ("category_id", "area", "bbox"))
            assert ((pixels == a["id"]) == (true_pixels == b["id"])).all()


def test_other_classes_need_their_dataset(trained, scenes, tmp_path):
    command = (
        "export",
        trained / "inference/demo_test/graphs.jsonl",
        "--format",
        "coco",
        "--output",
        tmp_path / "out",
    )
    with pytest.raises(SystemExit, match="line 1: the classes are not COCO's"):
        psg_blip(*command)
    assert not list(tmp_path.iterdir())
    psg_blip(*command, "--annotations", scenes / "psg/psg.json")
    assert len(list(tmp_path.glob("out/panoptic/*.png"))) == 5
