"""Seeded random graphs, against plain Python on dense masks."""

from collections import defaultdict
from dataclasses import replace
from statistics import mean

import numpy as np
import pytest

from psg_blip import PsgError, SceneGraph
from tests.helpers import WORDS, graph_of, score

SEEDS = pytest.mark.parametrize("seed", range(25))


def random_graph(rng, pixels, labels=None, edges=40):
    labels = rng.integers(4, size=5) if labels is None else labels
    rows = rng.integers((5, 5, 3), size=(rng.integers(1, edges), 3))
    return graph_of(
        labels,
        pixels == np.arange(5)[:, None, None],
        rows,
        edge_scores=np.sort(rng.random(len(rows)))[::-1],
    )


def random_pair(rng):
    """A prediction and its truth, so small that empty masks and an IoU of just 0.5 are common."""
    pixels = rng.integers(6, size=(4, 5))
    truth = replace(random_graph(rng, pixels, edges=15), crowd=rng.random(5) < 0.2)
    pixels = np.where(rng.random(pixels.shape) < 0.25, rng.integers(6, size=pixels.shape), pixels)
    labels = np.where(rng.random(5) < 0.2, rng.integers(4, size=5), truth.labels)
    prediction = random_graph(rng, pixels, labels)
    if rng.random() < 0.5:
        masks = np.tile(dense(prediction), (2, 1, 1)) ^ (rng.random((10, 4, 5)) < 0.05)
        prediction.unmerged = graph_of(
            np.tile(labels, 2), masks, rng.integers((10, 10, 3), size=(130, 3))
        )
    return prediction, truth


def dense(graph):
    return np.array([graph.masks.dense(node) for node in range(len(graph.labels))])


def content(graph):
    arrays = dense(graph), graph.labels, graph.scores, graph.crowd, graph.edges, graph.edge_scores
    return (
        graph.vocabulary,
        [array.tolist() for array in arrays],
        graph.unmerged and content(graph.unmerged),
    )


@SEEDS
def test_any_selection_keeps_each_relation_between_the_same_segments(seed):
    rng = np.random.default_rng(seed)
    graph = replace(random_pair(rng)[0], scores=np.arange(5))  # so that a score names its node
    kept = rng.permutation(5)[: rng.integers(6)]
    for part in (graph.select_nodes(kept), graph.select_nodes(np.isin(range(5), kept))):
        expected = [
            (s, o, p, x)
            for (s, o, p), x in zip(graph.edges, graph.edge_scores, strict=True)
            if {s, o} <= set(kept)
        ]
        rows = zip(part.edges, part.edge_scores, strict=True)
        assert [(part.scores[s], part.scores[o], p, x) for (s, o, p), x in rows] == expected
        assert dense(part).tolist() == dense(graph)[part.scores.astype(int)].tolist()


@SEEDS
def test_graphs_survive_saving_and_loading(seed, tmp_path):
    for graph in random_pair(np.random.default_rng(seed)):
        graph.save(tmp_path / "a.json")
        assert content(SceneGraph.load(tmp_path / "a.json")) == content(graph)


def plain_recalls(images, papers, k):
    overall = []
    by_predicate = defaultdict(list)
    for prediction, truth in images:
        prediction = (papers and prediction.unmerged) or prediction
        ours = dense(prediction)
        theirs = dense(truth)
        edges = prediction.edges.tolist()
        fits = {
            (a, b)
            for a, b in np.ndindex(len(ours), len(theirs))
            for iou in [(ours[a] & theirs[b]).sum() / max((ours[a] | theirs[b]).sum(), 1)]
            if prediction.labels[a] == truth.labels[b] and (iou >= 0.5 if papers else iou > 0.5)
        }
        edges = [
            e
            for i, e in enumerate(edges)
            if papers or all(e[:2] != other[:2] for other in edges[:i])
        ][:k]
        triplets = (set if papers else list)(map(tuple, truth.edges.tolist()))
        hits = [
            (p, any(q == p and (a, s) in fits and (b, o) in fits for a, b, q in edges))
            for s, o, p in triplets
        ]
        overall.append(mean(hit for _, hit in hits))
        for predicate in {p for p, _ in hits}:
            by_predicate[predicate].append(mean(hit for p, hit in hits if p == predicate))
    return 100 * mean(overall), 100 * mean(map(mean, by_predicate.values()))


def plain_quality(images):
    ious = defaultdict(list)
    errors = defaultdict(int)
    for prediction, truth in images:
        theirs = dense(truth)
        found = set()
        void = ~theirs.any(0)
        for mask, label in zip(dense(prediction), prediction.labels, strict=True):
            iou_of = {
                b: (mask & t).sum() / max(((mask & ~void) | t).sum(), 1)
                for b, t in enumerate(theirs)
            }
            matches = [
                b
                for b in iou_of
                if iou_of[b] > 0.5 and truth.labels[b] == label and not truth.crowd[b]
            ]
            ious[label] += [iou_of[b] for b in matches]
            found |= set(matches)
            excused = void | theirs[truth.crowd & (truth.labels == label)].any(0)
            errors[label] += not matches and (mask & excused).sum() <= mask.sum() / 2
        for b, label in enumerate(truth.labels):
            errors[label] += b not in found and not truth.crowd[b]
    counted = [c for c in range(len(WORDS.classes)) if ious[c] or errors[c]]
    return 100 * np.mean([sum(ious[c]) / (len(ious[c]) + errors[c] / 2) for c in counted])


@SEEDS
def test_the_scorer_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    images = [random_pair(rng) for _ in range(4)]
    scores = score(*images)
    for protocol in ("openpsg", "single_mask"):
        for k in (20, 50, 100):
            expected = plain_recalls(images, protocol == "openpsg", k)
            assert (scores[protocol][f"R@{k}"], scores[protocol][f"mR@{k}"]) == pytest.approx(
                expected
            )
    assert scores["panoptic"]["PQ"] == pytest.approx(plain_quality(images))


@SEEDS
def test_copying_a_mask_never_raises_a_single_mask_score(seed, tmp_path):
    prediction, truth = random_pair(np.random.default_rng(seed))
    # Each node thrice, so that every pair can carry every predicate.
    edges = [(s + 5 * p, o, p) for s, o, _ in truth.edges for p in range(3)]
    copies = graph_of(np.tile(prediction.labels, 3), np.tile(dense(prediction), (3, 1, 1)), edges)
    assert (
        score((replace(prediction, unmerged=copies), truth))["single_mask"]
        == score((prediction, truth))["single_mask"]
    )
    copies.save(tmp_path / "a.json")
    with pytest.raises(PsgError, match="overlap"):
        SceneGraph.load(tmp_path / "a.json")
    with pytest.raises(PsgError, match="overlap"):
        score((copies, truth))
