import json
from dataclasses import replace

import numpy as np
import pytest

from psg_blip.sgt.data.masking import MaskedGraph, mask_class, mask_relation
from psg_blip.sgt.data.masking_mappers import MaskingTrainingMapper, swap_predicates
from psg_blip.sgt.data.subgraphs import neighbourhood, partition
from psg_blip.sgt.evaluation.expansion import auroc, rank_scores, true_label_ranks
from psg_blip.sgt.evaluation.prior import FrequencyPrior
from tests.helpers import WORDS, forked, psg_blip, status
from tests.sgt.helpers import labelled, random_graph, stage


def plus(graph, *edges):
    return replace(graph, edges=np.vstack([graph.edges, edges]), edge_scores=np.zeros(0))


@pytest.mark.parametrize("limit", [32, 4])
def test_a_masked_relation_cannot_leak(split, limit):
    _, model = stage("expansion", split, "MODEL.SGT.MOST_NODES", limit)
    rest = labelled(
        split.vocabulary, range(7), [(0, 1, 0), (1, 2, 1), (5, 6, 0), (4, 3, 1), (6, 3, 2)]
    )
    secrets = [(1, 5, 0)], [(1, 5, 1)], [(1, 5, 0), (1, 5, 0), (1, 5, 2)], [(1, 5, 0), (5, 1, 1)]
    predictions = [
        next(model.predict([mask_relation(plus(rest, *edges), 1, 5)])).predicate_log_probs
        for edges in secrets
    ]
    assert all(np.array_equal(prediction, predictions[0]) for prediction in predictions)
    (told,) = model.predict([MaskedGraph(plus(rest, (5, 1, 1)), (1, 5))])
    assert not np.allclose(told.predicate_log_probs, predictions[0], atol=0.01)


@pytest.mark.parametrize("limit", [32, 4])
def test_a_masked_class_cannot_leak_nor_can_its_hidden_edges(split, limit):
    _, model = stage("expansion", split, "MODEL.SGT.MOST_NODES", limit)

    def prediction(label, edges, visible):
        graph = labelled(split.vocabulary, [0, 1, 2, 3, 4, label], [(0, 1, 0), *edges])
        return next(model.predict([mask_class(graph, 5, visible)])).class_log_probs

    one = [(5, 4, 0)]
    many = [(3, 5, 1), (5, 2, 2), (5, 5, 0)]
    assert np.array_equal(prediction(0, one, False), prediction(1, many, False))
    assert np.array_equal(prediction(0, one, True), prediction(1, one, True))
    assert not np.allclose(prediction(0, one, True), prediction(0, many, True), atol=0.01)


def test_a_training_sample_shows_all_of_a_pair_or_none(split):
    mapper = MaskingTrainingMapper(stage("expansion", split, "MODEL.SGT.MOST_NODES", 6)[0])
    record = split.records[0]
    record["relations"] += [[o, s, 1] for s, o, _ in record["relations"]] + [[0, 1, 2]]
    masked = 0
    for seed in range(200):
        sample = mapper(record, np.random.default_rng(seed))
        true, shown = (
            set(map(tuple, g.edges.tolist()))
            for g in (sample["graph"], sample["masked_graph"].graph)
        )
        assert shown <= true and len(sample["graph"].labels) <= 6
        assert not {frozenset(edge[:2]) for edge in true - shown} & {
            frozenset(edge[:2]) for edge in shown
        }
        masked += bool(true - shown)
    assert masked > 40


def test_parts_keep_related_nodes_together():
    graph = labelled(WORDS, [0] * 9, [(0, 8, 0), (8, 4, 0), (1, 7, 0), (3, 7, 0), (2, 6, 0)])
    assert [part.tolist() for part in partition(graph, 4)] == [[0, 4, 8], [1, 3, 7], [2, 5, 6]]
    assert (
        neighbourhood(graph, (3, 4), 4).tolist() == [3, 4, 7, 8]
        and partition(labelled(WORDS, []), 4) == []
    )


def test_scores_worked_out_on_paper():
    found = true_label_ranks(np.array([[3, 1, 2], [0, 0, 0], [1, 2, 3.0]]), np.array([2, 1, 2]))
    assert found.tolist() == [2, 2, 1]
    scores = rank_scores(np.array([1, 1, 4, 6]), np.array([0, 0, 0, 5]))
    assert scores == pytest.approx(
        {"rAVG": 3, "Hit@1": 50, "Hit@5": 75, "mrAVG": 4, "mHit@1": 100 / 3, "mHit@5": 50}
    )


def test_auroc_against_all_pairs():
    scores = np.random.randint(9, size=80)
    positive = np.random.rand(80) < 0.3
    signs = np.sign(scores[positive, None] - scores[~positive])
    assert (
        auroc(scores, positive) == pytest.approx(50 * (signs.mean() + 1))
        and auroc(scores, scores < 0) is None
    )


def test_one_predicate_in_twenty_is_swapped_for_another_by_frequency():
    graph = labelled(WORDS, [0] * 6001, [(0, node, 0) for node in range(1, 6001)])
    counts = np.bincount(
        swap_predicates(graph, np.array([100, 3, 1]), np.random.default_rng(0)).edges[:, 2]
    )
    assert counts[1:] == pytest.approx([225, 75], rel=0.2)


def record(labels, relations, name="a"):
    segments = [
        {"id": i + 1, "category_id": int(label), "iscrowd": 0} for i, label in enumerate(labels)
    ]
    files = {"image_id": name, "file_name": f"{name}.jpg", "pan_seg_file_name": f"{name}.png"}
    return files | {"height": 9, "width": 9, "segments_info": segments, "relations": relations}


def test_the_prior_uses_what_a_masked_graph_shows():
    """Cats are on grass, and dogs are near it. Only dogs are seen with sky."""
    records = [record([0, 2], [[0, 1, 0]])] * 30 + [record([1, 2, 3], [[0, 1, 1]])] * 20
    prior = FrequencyPrior(records, WORDS)
    cat = labelled(WORDS, [0, 2], [(0, 1, 0)])
    dog = labelled(WORDS, [1, 2], [(0, 1, 1)])
    assert np.exp(prior.predicate_scores(mask_relation(dog, 0, 1)))[1] == pytest.approx(
        (20 + 21 / 53) / 21
    )
    assert [prior.class_scores(mask_class(graph, 0, True)).argmax() for graph in (cat, dog)] == [
        0,
        1,
    ]
    assert prior.class_scores(mask_class(dog, 0, False)).argmax() == 0
    assert prior.class_scores(mask_class(labelled(WORDS, [0, 2, 3]), 0, False)).argmax() == 1


def test_it_learns_from_the_annotation_file_alone_what_a_class_pair_cannot_tell(tmp_path):
    """A cat's predicate to the grass is that of the dog to the sky. Some graphs are large."""
    data = []
    for index in range(300):
        p = int(np.random.randint(3))
        spare = [2] * 3 * (index % 50 == 0)
        data.append(record([0, 2, 1, 3, *spare], [[0, 1, p], [2, 3, p]], str(index)))
    names = {
        "thing_classes": WORDS.things,
        "stuff_classes": WORDS.stuff,
        "predicate_classes": WORDS.predicates,
    }
    (tmp_path / "a.json").write_text(
        json.dumps(names | {"data": data, "test_image_ids": list(range(60))})
    )
    command = (
        "train",
        "--config-file",
        "small/expansion.yaml",
        "--annotations",
        tmp_path / "a.json",
        "--image-root",
        "x",
    )
    options = (
        "SOLVER.MAX_ITER 500 SOLVER.IMS_PER_BATCH 16 SOLVER.BASE_LR 0.0015 MODEL.SGT.MOST_NODES 6"
    )
    options = *options.split(), "OUTPUT_DIR", tmp_path
    assert status(forked(psg_blip, *command, *options)) == 0
    scores = json.loads((path := tmp_path / "metrics_own_test.json").read_text())
    assert scores["relation"]["Hit@1"] > 95 > 50 > scores["relation_prior"]["Hit@1"]
    assert scores["object_edges_hidden"]["Hit@1"] > 90 and scores["swapped"]["AUROC"] > 90
    path.unlink()
    assert (
        status(forked(psg_blip, *command, "--eval-only", *options)) == 0
        and json.loads(path.read_text()) == scores
    )


def test_a_prediction_does_not_depend_on_its_batch(split):
    _, model = stage("expansion", split)
    masked_graphs = [
        mask_relation(random_graph(split.vocabulary, nodes, 4), 0, 1) for nodes in (2, 2, 5, 40, 5)
    ]
    for masked, prediction in zip(masked_graphs, model.predict(masked_graphs), strict=True):
        np.testing.assert_allclose(
            prediction.predicate_log_probs,
            next(model.predict([masked])).predicate_log_probs,
            atol=1e-5,
        )
