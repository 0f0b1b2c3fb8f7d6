import csv
import json
from dataclasses import replace

import numpy as np
import pytest

from psg_blip import Predictor, PsgError, SceneGraph, read_graphs
from psg_blip.data.records import load_split, true_graph
from psg_blip.formats.graphs.writer import encode_graph
from psg_blip.sgt import Completer
from psg_blip.sgt.data.masking import mask_relation
from psg_blip.structures import Suggestions
from tests.helpers import WORDS, psg_blip, scores_in
from tests.sgt.helpers import labelled, random_graph


@pytest.fixture(scope="module")
def weights(demo):
    return demo / "expansion/model_final.pth"


def table(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


@pytest.mark.parametrize("nodes", [0, 1, 2, 9, 70])
def test_any_graph_gets_its_suggestions(weights, nodes, tmp_path):
    completer = Completer(weights, "cpu")
    graph = random_graph(completer.vocabulary, nodes, nodes // 2)
    completed = completer(graph, objects=2, relations=3)
    labels, _, edges, scores = completed.suggestions
    among = (edges[:, :2] < nodes).all(1)
    taken = {(s, o) for s, o, _ in graph.edges.tolist() if s != o}
    assert len(labels) == 2 and among.sum() == min(3, nodes * (nodes - 1) - len(taken))
    assert not taken & {(s, o) for s, o, _ in edges.tolist()} and (edges[:, 0] != edges[:, 1]).all()
    assert nodes + 1 == edges[:, :2].max() and (np.diff(scores[among]) <= 0).all()
    assert np.array_equal(completed.edges, graph.edges) and str(completed).count(
        "suggested: "
    ) == 2 + len(edges)
    np.testing.assert_allclose(
        completer.predicate_probabilities(graph).sum(1), np.ones(nodes // 2), atol=1e-5
    )
    completed.save(tmp_path / "graph.json")
    np.testing.assert_equal(
        SceneGraph.load(tmp_path / "graph.json").suggestions, completed.suggestions
    )


def test_new_objects_keep_apart_from_the_nodes_named(weights):
    completer = Completer(weights, "cpu")
    edges = completer(
        random_graph(completer.vocabulary, 6, 3), 3, 0, apart=[0, 1, 2, 3, 5]
    ).suggestions.edges
    assert set(edges[:, :2].ravel()) == {4, 6, 7, 8}


def test_a_dataset_needs_no_photos_and_its_text_stays_text(weights, scenes, tmp_path, capsys):
    content = json.loads((scenes / "psg/psg.json").read_text())
    content["data"][0]["image_id"] = "=1+1"
    content["data"][1] |= {"segments_info": [], "annotations": [], "relations": []}
    (tmp_path / "a.json").write_text(json.dumps(content))
    psg_blip("complete", tmp_path / "a.json", "--weights", weights, "--output", tmp_path / "out")
    doubts, suggestions = (
        table(tmp_path / f"out/{name}.csv") for name in ("doubts", "suggestions")
    )
    assert len(doubts) == sum(len(record["relations"]) for record in content["data"])
    assert (
        doubts == sorted(doubts, key=lambda row: float(row["probability"]))
        and "least likely" in capsys.readouterr().out
    )
    assert [row["image_id"] for row in suggestions if row["suggested"] == "object"][:2] == [
        "'=1+1",
        "train1",
    ]

    row, model = (
        next(row for row in doubts if row["image_id"] == "test0"),
        Completer(weights, "cpu").model,
    )
    truth = true_graph(
        load_split(tmp_path / "a.json", scenes / "coco", "test").records[0], model.vocabulary
    )
    s, o, p = truth.edges[int(row["relation"])]
    assert (row["subject"], row["object"], row["predicate"]) == (
        str(s),
        str(o),
        model.vocabulary.predicates[p],
    )
    (prediction,) = model.predict([mask_relation(truth, s, o)])
    assert float(row["probability"]) == pytest.approx(
        np.exp(prediction.predicate_log_probs[p]), abs=1e-5
    )


def test_suggestions_never_count_toward_recall_even_if_right(weights, scenes, tmp_path):
    split = load_split(scenes / "psg/psg.json", scenes / "coco", "test")
    with (
        (tmp_path / "plain.jsonl").open("wb") as plain,
        (tmp_path / "right.jsonl").open("wb") as right,
    ):
        for record in split.records:
            truth = true_graph(record, split.vocabulary)
            graph = truth.select_edges(slice(1))
            rest = Suggestions(
                np.zeros(0, int), np.zeros(0), truth.edges[1:], truth.edge_scores[1:]
            )
            plain.write(encode_graph(graph, record["image_id"], None))
            right.write(encode_graph(replace(graph, suggestions=rest), record["image_id"], None))
    psg_blip(
        "complete",
        tmp_path / "plain.jsonl",
        "--weights",
        weights,
        "--output",
        tmp_path / "out",
        "--relations",
        99,
    )
    data = ("--annotations", scenes / "psg/psg.json", "--image-root", scenes / "coco")
    results = []
    for name in ("plain.jsonl", "right.jsonl", "out/graphs.jsonl"):
        psg_blip("score", tmp_path / name, *data, "--json", tmp_path / "scores.json")
        results.append(scores_in(tmp_path / "scores.json"))
    assert results[0] == results[1] == results[2] and 0 < results[0]["single_mask"]["R@100"] < 30
    assert all(
        len(entry.graph.suggestions.edges) > 40
        for entry in read_graphs(tmp_path / "out/graphs.jsonl")
    )
    psg_blip("show", tmp_path / "out/graphs.jsonl", "--output", tmp_path / "shown", "--limit", 1)
    assert "suggested" in (tmp_path / "shown/index.html").read_text()


def test_mistakes_are_named(demo, weights, scenes, tmp_path):
    with pytest.raises(PsgError, match="holds the model SGTLayout, and not SGTExpansion"):
        Completer(demo / "layout/model_final.pth")
    with pytest.raises(PsgError, match="is for `psg-blip complete"):
        Predictor(weights)
    with pytest.raises(PsgError, match=r"another vocabulary: its classes\[1\] is 'dog'"):
        Completer(weights)(labelled(WORDS, [1]))
    (tmp_path / "a.json").write_text(
        (scenes / "psg/psg.json").read_text().replace('"beside"', '"by"')
    )
    with pytest.raises(
        SystemExit, match=r"a.json has another vocabulary .* predicates\[1\] is 'by'"
    ):
        psg_blip(
            "complete", tmp_path / "a.json", "--weights", weights, "--output", tmp_path / "out"
        )
    (tmp_path / "a.jsonl").write_text(
        (demo / "predictor/inference/demo_test/graphs.jsonl").read_text() + "{}\n"
    )
    with pytest.raises(SystemExit, match="a.jsonl, line 6"):
        psg_blip(
            "complete", tmp_path / "a.jsonl", "--weights", weights, "--output", tmp_path / "out"
        )
    assert not list((tmp_path / "out").iterdir())
