"""A CRF on another segmenter's masks, through Predictor and the command."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from psg_blip import MaskFile, Predictor, PsgError, read_graphs
from psg_blip.data.records import record_id_map
from psg_blip.evaluation import Scorer
from tests.helpers import WORDS, graph_of, psg_blip, stored, strips, train_net_command

SGCLS = (
    "MODEL.META_ARCHITECTURE CRF MODEL.CRF.MODE sgcls SOLVER.WARMUP_ITERS 5 SOLVER.IMS_PER_BATCH 4"
)


def train(scenes, glove, output, *options, flags=()):
    settings = [*SGCLS.split(), "MODEL.LABELS.VECTORS", glove, "SOLVER.MAX_ITER", 60, *options]
    psg_blip("train", *train_net_command(scenes, output, flags, settings))
    return output / "model_final.pth"


@pytest.fixture(scope="module")
def weights(scenes, glove, tmp_path_factory):
    return train(scenes, glove, tmp_path_factory.mktemp("crf"), "SOLVER.CHECKPOINT_PERIOD", 50)


@pytest.fixture
def scene(split):
    """A photo, its map of ids, and its segments' names."""
    record = split.records[0]
    names = [
        split.vocabulary.classes[segment["category_id"]] for segment in record["segments_info"]
    ]
    assert "circle" in names
    return record["file_name"], record_id_map(record).pixels, names


def same(a, b):
    return (
        np.array_equal(a.edges, b.edges)
        and np.allclose(a.edge_scores, b.edge_scores)
        and a.masks == b.masks
    )


def test_the_scores_name_the_mode(scenes, glove, weights, tmp_path):
    def evaluate(mode):
        options = "MODEL.WEIGHTS", weights, "TEST.MODE", mode
        train(scenes, glove, tmp_path, *options, flags=["--eval-only"])

    scores = json.loads((weights.parent / "metrics_demo_test.json").read_text())
    assert scores["mode"] == "sgcls"
    assert scores["objects"]["accuracy"] > 40
    assert "panoptic" not in scores
    evaluate("predcls")
    given = json.loads((tmp_path / "metrics_demo_test.json").read_text())
    assert given["mode"] == "predcls"
    assert given["single_mask"]["R@100"] >= scores["single_mask"]["R@100"]
    with pytest.raises(SystemExit, match="TEST.MODE must be sgcls or predcls"):
        evaluate("sgdet")


def test_a_resumed_run_drops_the_same_features_and_needs_no_word_vectors(
    scenes, glove, weights, tmp_path, monkeypatch
):
    monkeypatch.delattr("psg_blip.modeling.base.label_table.word_vectors")
    shutil.copy(weights.with_name("model_0000049.pth"), tmp_path)
    resumed = train(scenes, glove, tmp_path, flags=["--resume"])
    torch.testing.assert_close(stored(resumed)["model"], stored(weights)["model"], rtol=0, atol=0)


def test_held_out_classes_are_never_trained_on(scenes, split, glove, tmp_path):
    path = train(
        scenes, glove, tmp_path, "DATASETS.HELD_OUT_CLASSES", "['circle']", "SOLVER.MAX_ITER", 2
    )
    labels = [
        [segment["category_id"] for segment in record["segments_info"]] for record in split.records
    ]
    kept = [
        p
        for r, classes in zip(split.records, labels, strict=True)
        for s, o, p in r["relations"]
        if classes[s] and classes[o]
    ]
    assert (
        stored(path)["model"]["crf.loss.counts"].tolist() == np.bincount(kept, minlength=8).tolist()
    )
    assert json.loads((tmp_path / "metrics_demo_test.json").read_text())["held_out"]["images"]


def test_held_out_recall_and_accuracy_on_paper(split):
    masks = strips((0, 5), (5, 10), (10, 15))
    scorer = Scorer(WORDS, "sgcls", held_out=(1,))
    scorer.add(
        graph_of([0, 1, 3], masks, [(0, 1, 0)]),
        graph_of([0, 1, 2], masks, [(0, 1, 0), (1, 2, 0), (0, 2, 1)]),
    )
    scores = scorer.scores(split)
    assert scores["held_out"]["R@20"] == 50
    assert scores["objects"]["accuracy"] == pytest.approx(200 / 3)


def test_every_form_of_masks_gives_the_same_graph(scenes, weights, scene, tmp_path):
    photo, ids, names = scene
    predictor = Predictor(weights, threshold=0)
    graph = predictor(photo, ids, names)
    stack = ids == np.arange(1, len(names) + 1)[:, None, None]
    assert graph.mode == "predcls"
    assert len(graph.edges) == 15
    assert np.array_equal(graph.masks.dense(3), stack[3])
    assert same(
        graph,
        predictor(
            photo, 7 * ids, {7 * (i + 1): f" {name.upper()}" for i, name in enumerate(names)}
        ),
    )
    assert same(
        graph, predictor(photo, torch.from_numpy(stack).float(), torch.from_numpy(graph.labels))
    )
    assert same(
        graph, predictor(photo, [*stack[:1], stack[1] | stack[2], *stack[2:]], names)
    )  # the smaller on top

    np.savez(tmp_path / "train0.npz", masks=stack, labels=names)
    coco = {
        "images": [{"id": 4, "file_name": "train0.png"}],
        "categories": [{"id": 100 + i, "name": name} for i, name in enumerate(names)],
        "annotations": [{"image_id": 4, "file_name": "train0.png", "segments_info": []}],
    }
    coco["annotations"][0]["segments_info"] = [
        {"id": i + 1, "category_id": 100 + i} for i in range(len(names))
    ]
    (tmp_path / "panoptic.json").write_text(json.dumps(coco), encoding="utf-8-sig")
    shutil.copytree(scenes / "coco/panoptic", tmp_path / "panoptic")
    for number, source in enumerate([tmp_path, tmp_path / "panoptic.json"]):
        assert same(graph, predictor(photo, source))
        assert same(predictor(photo, ids), predictor(photo, MaskFile(source, labels=False)))
        photos = (photo, Path(photo).with_name("train1.png"))
        output = tmp_path / str(number)
        with pytest.raises(SystemExit, match="1 of 2 photos"):
            psg_blip(
                "predict",
                *photos,
                "--weights",
                weights,
                "--masks",
                source,
                "--output",
                output,
                "--threshold",
                0,
            )
        [entry] = read_graphs(output / "graphs.jsonl")
        assert same(graph, entry.graph)
        assert entry.graph.mode == "predcls"


def test_a_new_name_works_through_its_word_vector(weights, scene, tmp_path):
    photo, ids, names = scene
    predictor = Predictor(weights, threshold=0)
    before = predictor(photo, ids, names)
    unnamed = predictor(photo, ids)
    graph = predictor(photo, ids, [name.replace("circle", "disc") for name in names])
    assert same(graph, before)
    assert str(graph) == str(before).replace("circle", "disc")
    assert same(unnamed, predictor(photo, ids))
    (tmp_path / "other.txt").write_text("circle 1 2\ndisc 2 1\n")
    with pytest.raises(PsgError, match="other.txt does not give the word vectors"):
        Predictor(weights, word_vectors=tmp_path / "other.txt")(photo, ids > 0, ["disc"])


def test_logit_adjustment_moves_predictions_to_rarer_predicates(weights, scene):
    counts = stored(weights)["model"]["crf.loss.counts"].numpy()
    graphs = (
        Predictor(weights, top_k=None, threshold=0, logit_adjustment=tau)(*scene)
        for tau in (None, 1)
    )
    plain, adjusted = (
        np.array([counts[p] for _, _, p in sorted(graph.edges.tolist())]) for graph in graphs
    )
    assert (adjusted <= plain).all()
    assert (adjusted < plain).any()


def test_no_mask_one_mask_and_an_empty_one(weights, scene):
    predictor = Predictor(weights, threshold=0)
    for count in range(3):
        graph = predictor(scene[0], [np.full((128, 128), index == 0) for index in range(count)])
        assert (len(graph.labels), len(graph.edges)) == (count, count * (count - 1))


@pytest.mark.parametrize(
    ("masks", "labels", "message"),
    [
        (None, None, "finds no masks itself"),
        (np.ones((64, 128), int), None, r"needs \(128, 128\)"),
        (np.full((1, 128, 128), 0.7), None, "threshold it first"),
        (np.arange(128 * 128).reshape(128, 128), None, "limit of 500"),
        (np.ones((128, 128), int), ["circle", "sand"], "1 names or indices"),
        (np.ones((128, 128), int), "c", "1 names or indices"),
        (np.ones((128, 128), int), [9], "has 9 classes"),
        (np.ones((128, 128), int), {2: "sand"}, "an entry for each id"),
    ],
)
def test_bad_masks_are_refused(weights, scene, masks, labels, message):
    with pytest.raises(PsgError, match=message):
        Predictor(weights)(scene[0], masks, labels)


def test_photos_of_one_name_never_share_masks(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        np.savez(tmp_path / folder / "1.npz", masks=np.ones((2, 2), int), labels=[folder])
    assert MaskFile(tmp_path)(Path("photos/b/1.jpg"), (2, 2)).labels == ["b"]
    with pytest.raises(PsgError, match="has 2 entries"):
        MaskFile(tmp_path)(Path("photos/1.jpg"), (2, 2))
    with pytest.raises(PsgError, match="could be for x/1.jpg or for y/1.jpg"):
        MaskFile(tmp_path / "a").require_distinct([Path("x/1.jpg"), Path("y/1.jpg")])
    np.savez(tmp_path / "a/1.npz", masks=np.ones((2, 2), int), labels=np.array([print]))
    with pytest.raises(PsgError, match="1.npz.*allow_pickle=False"):
        MaskFile(tmp_path)(Path("a/1.jpg"), (2, 2))
