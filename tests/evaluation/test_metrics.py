"""Each recall and each cause against plain loops over pixels and edges, and against sgbench."""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import product
from statistics import harmonic_mean, mean

import numpy as np
import pytest
import sgbench

from psg_blip import PsgError
from psg_blip.evaluation import RecallOptions, Scorer
from psg_blip.evaluation.causes import CAUSES, Outcome, explain
from tests.evaluation.random_graphs import KS, SEEN, random_images, scores_of
from tests.helpers import WORDS, graph_of, score, strips

IMAGES = random_images()


def pixel_sets(graph, boxes):
    sets = [set(np.flatnonzero(graph.masks.dense(node))) for node in range(len(graph.labels))]
    return [set(range(min(s), max(s) + 1)) if boxes and s else s for s in sets]


def located_pairs(prediction, truth, protocol, iou_threshold, match_boxes):
    ious = {}
    for node, a in enumerate(pixel_sets(prediction, match_boxes)):
        for segment, b in enumerate(pixel_sets(truth, match_boxes)):
            ious[node, segment] = len(a & b) / len(a | b)
    if protocol == "openpsg":
        return {pair for pair, iou in ious.items() if iou >= iou_threshold}
    pairs = {}
    for node, segment in sorted(
        ious, key=lambda p: (prediction.labels[p[0]] != truth.labels[p[1]], -ious[p])
    ):
        is_free = node not in pairs and segment not in pairs.values()
        if is_free and ious[node, segment] > iou_threshold:
            pairs[node] = segment
    return set(pairs.items())


def first_of_each(edges, columns):
    kept = {}
    for edge in edges:
        kept.setdefault(tuple(edge[:columns]), tuple(edge))
    return list(kept.values())


def brute_force(prediction, truth, protocol, k, iou_threshold=0.5, match_boxes=False):
    """A dict for each true triplet."""
    located = located_pairs(prediction, truth, protocol, iou_threshold, match_boxes)
    matched = {(n, s) for n, s in located if prediction.labels[n] == truth.labels[s]}
    edges = prediction.edges.tolist()
    triplets = truth.edges.tolist()
    unconstrained = first_of_each(edges, 3)
    if protocol == "openpsg":
        triplets = first_of_each(triplets, 3)
    else:
        edges = first_of_each(edges, 2)

    def predicates(candidates, s, o):
        return [p for a, b, p in candidates if (a, s) in matched and (b, o) in matched]

    for s, o, p in triplets:
        checks = {
            "hit": p in predicates(edges[:k], s, o),
            "not_found": not {s, o} <= {segment for _, segment in located},
            "wrong_class": not {s, o} <= {segment for _, segment in matched},
            "pair_not_proposed": not predicates(edges, s, o),
            "wrong_predicate": p not in predicates(edges, s, o),
            "ranked_low": True,
        }
        yield {
            "triplet": (s, o, p),
            "cause": next(name for name, applies in checks.items() if applies),
            "pair_hit": bool(predicates(edges[:k], s, o)),
            "ng_hit": p in predicates(unconstrained[:k], s, o),
            "unseen": (truth.labels[s], truth.labels[o], p) not in SEEN,
            "given": predicates(edges, s, o),
        }


def recalls(images, is_hit):
    """R and mR."""
    by_predicate = defaultdict(list)
    for rows, predicate in product(images, range(3)):
        if flags := [is_hit(row) for row in rows if row["triplet"][2] == predicate]:
            by_predicate[predicate].append(mean(flags))
    recall = mean(mean(map(is_hit, rows)) for rows in images if rows)
    return 100 * recall, 100 * mean(map(mean, by_predicate.values()))


def has_cause(cause):
    return lambda row: row["cause"] == cause


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"iou_threshold": 0.1},
        {"iou_threshold": 0.7},
        {"iou_threshold": 0.25, "match_boxes": True},
    ],
)
def test_every_recall_and_cause_against_brute_force(options):
    scores = scores_of(IMAGES, **options)
    for protocol, k in product(("openpsg", "single_mask"), KS):
        images = [list(brute_force(*image, protocol, k, **options)) for image in IMAGES]
        recall, mean_recall = recalls(images, has_cause("hit"))
        pairs = [list({row["triplet"][:2]: row for row in rows}.values()) for rows in images]
        unseen = [[row for row in rows if row["unseen"]] for rows in images]
        expected = {
            "R": recall,
            "mR": mean_recall,
            "F": harmonic_mean([recall, mean_recall]),
            "pairR": recalls(pairs, lambda row: row["pair_hit"])[0],
            "zR": recalls(unseen, has_cause("hit"))[0],
        }
        if protocol == "single_mask":
            expected["ngR"], expected["ngmR"] = recalls(images, lambda row: row["ng_hit"])
        ours = scores[protocol] | scores["other_recalls"][protocol]
        ours = {name.split("@")[0]: value for name, value in ours.items() if name.endswith(f"@{k}")}
        assert ours == pytest.approx(expected)

        lost = {
            cause: (entry["lost"][f"R@{k}"], entry["lost"][f"mR@{k}"])
            for cause, entry in scores["causes"][protocol].items()
        }
        for cause in CAUSES:
            assert lost[cause] == pytest.approx(recalls(images, has_cause(cause)))
        assert np.sum(list(lost.values()), 0) == pytest.approx((100 - recall, 100 - mean_recall))
        assert options or all(value > 0 for value, _ in lost.values())

    for image, rows in zip(IMAGES, images, strict=True):
        outcomes = explain(*image, k, protocol, RecallOptions(**options))
        assert [outcome.cause for outcome in outcomes] == [row["cause"] for row in rows]
    names = WORDS.predicates
    confusion = defaultdict(Counter)
    for row in (row for rows in images for row in rows if row["given"]):
        confusion[names[row["triplet"][2]]][names[row["given"][0]]] += 1
    assert scores["confusion"]["single_mask"] == confusion


def mended(prediction, truth, cause, k):
    """The prediction as an oracle would edit it, under single_mask."""
    node_of = {s: n for n, s in located_pairs(prediction, truth, "single_mask", 0.5, False)}
    if cause == "wrong_class":
        labels = prediction.labels.copy()
        labels[list(node_of.values())] = truth.labels[list(node_of)]
        return replace(prediction, labels=labels)

    rows = list(brute_force(prediction, truth, "single_mask", k))
    hits = sorted({row["triplet"] for row in rows if row["cause"] == "hit"})
    missed = sorted({row["triplet"] for row in rows if row["cause"] == cause})
    if cause != "wrong_predicate":
        return graph_of(truth.labels, [truth.masks.dense(i) for i in range(5)], hits + missed)
    right = {(node_of[s], node_of[o]): p for s, o, p in first_of_each(hits + missed, 2)}
    edges = [(s, o, right.get((s, o), p)) for s, o, p in prediction.edges.tolist()]
    return replace(prediction, edges=edges)


@pytest.mark.parametrize("cause", CAUSES)
def test_a_mended_score_is_that_of_the_mended_predictions(cause):
    scores = scores_of(IMAGES)
    for k in KS[1:]:
        edited = scores_of([(mended(*image, cause, k), image[1]) for image in IMAGES])
        for measure in (f"R@{k}", f"mR@{k}"):
            ours = scores["causes"]["single_mask"][cause]["mended"][measure]
            assert ours == pytest.approx(edited["single_mask"][measure])
    assert ours > scores["single_mask"][measure]


def test_the_outcomes_of_a_case_worked_out_on_paper():
    masks = strips((0, 4), (4, 8), (8, 12), (12, 16), (16, 20))
    true_edges = [(0, 1, 0), (0, 4, 0), (3, 0, 0), (2, 0, 0), (0, 2, 1), (1, 0, 2), (0, 1, 1)]
    truth = graph_of([0, 1, 2, 3, 0], masks, true_edges)
    edges = [(3, 2, 0), (3, 2, 1), (3, 1, 2), (2, 3, 2)]
    prediction = graph_of([2, 2, 1, 0], masks[3::-1], edges)
    assert explain(prediction, truth, k=2) == [
        Outcome(0, 1, 0, "hit", 3, 2, 0, 0),
        Outcome(0, 4, 0, "not_found", 3, None, None, None),
        Outcome(3, 0, 0, "wrong_class", 0, 3, None, None),
        Outcome(2, 0, 0, "pair_not_proposed", 1, 3, None, None),
        Outcome(0, 2, 1, "wrong_predicate", 3, 1, 1, 2),
        Outcome(1, 0, 2, "ranked_low", 2, 3, 2, 2),
        Outcome(0, 1, 1, "wrong_predicate", 3, 2, 0, 0),
    ]
    # The papers' protocol lets the pair keep its second predicate, which pushes the others down.
    assert explain(prediction, truth, 2, "openpsg")[-1] == Outcome(0, 1, 1, "hit", 3, 2, 1, 1)
    causes = score((prediction, truth))["causes"]
    assert causes["single_mask"]["wrong_predicate"]["mended"]["R@20"] == pytest.approx(300 / 7)
    assert causes["openpsg"]["wrong_predicate"]["mended"]["R@20"] == pytest.approx(400 / 7)


def test_recalls_that_the_predictions_do_not_allow_are_left_out():
    truth = graph_of([0, 1], strips((0, 8), (8, 16)), [(0, 1, 0)])
    names = score((truth, truth))["other_recalls"]["single_mask"]
    assert {name.split("@")[0] for name in names} == {"F", "pairR"}


@pytest.mark.parametrize("match_boxes", [False, True])
def test_recall_and_pair_recall_equal_sgbenchs(match_boxes):
    """sgbench has no graph constraint, so its R on a pair's every predicate is our ngR."""
    theirs = defaultdict(list)
    images = []
    for prediction, truth in IMAGES:
        truth = replace(truth, edges=first_of_each(truth.edges, 3), edge_scores=[])
        prediction = replace(prediction, edges=first_of_each(prediction.edges, 3), edge_scores=[])
        images.append((prediction, truth))
        true, predicted = (
            graph.node_boxes() if match_boxes else np.stack([*map(graph.masks.dense, range(5))])
            for graph in (truth, prediction)
        )
        segments = sgbench.match_instances(true, truth.labels, predicted, prediction.labels)
        edges = sgbench.remap_triplets(segments, prediction.edges)
        theirs["R@8"].append(100 * sgbench.recall(8, False, truth.edges, edges, 3))
        theirs["mR@8"].append(100 * sgbench.recall(8, True, truth.edges, edges, 3))
        theirs["pairR@8"].append(100 * sgbench.pair_recall(8, truth.edges, edges))

    scores = scores_of(images, match_boxes=match_boxes)
    ours = scores["openpsg"] | scores["other_recalls"]["openpsg"]
    for name, values in theirs.items():
        assert ours[name] == pytest.approx(np.nanmean(values, 0).mean()) and ours[name] > 5
    if not match_boxes:  # sgbench's threshold includes 0.5 itself
        ours = scores_of(images, iou_threshold=0.4999)["other_recalls"]["single_mask"]
        assert ours["ngR@8"] == pytest.approx(mean(theirs["R@8"]))


def test_merged_scorers_equal_one():
    scorers = [Scorer(WORDS) for _ in range(3)]
    for index, image in enumerate(IMAGES[:9]):
        scorers[0].add(*image)
        scorers[1 if index < 4 else 2].add(*image)
    scorers[1].merge(scorers[2])
    assert scorers[1].segments.array().tolist() == scorers[0].segments.array().tolist()
    for protocol, table in scorers[1].triplets.items():
        assert table.array().tolist() == scorers[0].triplets[protocol].array().tolist()


@pytest.mark.parametrize("options", [{"ks": (0,)}, {"iou_threshold": 50}, {"iou_threshold": 0}])
def test_options_out_of_range(options):
    with pytest.raises(PsgError, match="must be"):
        RecallOptions(**options)
