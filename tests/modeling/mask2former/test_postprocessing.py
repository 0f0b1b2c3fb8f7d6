import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from psg_blip.layers.mask_resizing import Frame, overlapping_masks
from psg_blip.modeling.catq.postprocess import TripletPostprocessor
from psg_blip.modeling.mask2former.panoptic import panoptic_segments
from psg_blip.modeling.mask2former.postprocess import Candidates, Segmenter
from tests.helpers import WORDS, graph_of, strips


def plain_rule(logits, labels, scores, frame):
    """Mask2Former's panoptic inference as its paper and code describe it, on full masks."""
    masks = F.interpolate(logits[None], scale_factor=4.0, mode="bilinear")[
        ..., : frame.resized[0], : frame.resized[1]
    ]
    masks = F.interpolate(masks, frame.original, mode="bilinear")[0].sigmoid().numpy()
    owners, segments = (masks * scores[:, None, None]).argmax(0), {}
    for k, mask in enumerate(masks >= 0.5):
        if (mask & (owners == k)).any() and (owners == k).sum() / mask.sum() >= 0.8:
            key = labels[k], (k if labels[k] < 2 else -1)
            segments[key] = segments.get(key, False) | (mask & (owners == k))
    return [(label, mask) for (label, _), mask in segments.items()]


@pytest.mark.parametrize(
    ("original", "least_iou"), [((90, 150), 1), ((54, 90), 0.98), ((201, 335), 0.98)]
)
def test_panoptic_rule(original, least_iou, either_route):
    """Exact at the input's size. At another, one bilinear step in place of two moves pixels."""
    y, x = np.mgrid[:24, :40]
    discs = [(6, 6, 5), (8, 15, 6), (7, 7, 4), (16, 30, 6), (17, 6, 4), (4, 33, 3), (0, 0, -1)]
    logits = torch.tensor(
        np.array([3 * (r - np.hypot(y - cy, x - cx)) for cy, cx, r in discs])
    ).float()
    labels, scores = np.array([0, 0, 1, 2, 2, 3, 1]), np.linspace(0.99, 0.85, 7, dtype=np.float32)
    frame = Frame((90, 150), original)
    masks, best, segment_of = panoptic_segments(logits, labels, scores, 2, 0.8, frame)
    expected = plain_rule(logits, labels, scores, frame)
    assert segment_of.tolist() == [0, 1, -1, 2, 2, 3, -1] and labels[best].tolist() == [
        label for label, _ in expected
    ]
    for index, (_, mask) in enumerate(expected):
        assert (masks.dense(index) & mask).sum() / (masks.dense(index) | mask).sum() >= least_iou


@pytest.mark.parametrize("original", [(1, 1), (3, 997), (427, 641), (97, 31)])
def test_masks_come_back_at_any_size(original):
    masks = overlapping_masks(
        torch.tensor([1.0, -1.0])[:, None, None].expand(2, 8, 16), Frame((32, 64), original)
    )
    assert masks.areas().tolist() == [original[0] * original[1], 0] and masks.rles[0][
        "size"
    ] == list(original)


@pytest.mark.parametrize("original", [(90, 150), (7, 12), (61, 101), (400, 667)])
def test_run_lengths_solved_for_equal_those_of_enlarged_masks(original, monkeypatch, either_route):
    monkeypatch.setattr("psg_blip.layers.mask_resizing.VALUES_AT_ONCE_ON_CPU", 2000)
    logits, frame = (
        torch.randn(5, 24, 40) + torch.linspace(-3, 3, 5)[:, None, None],
        Frame((90, 150), original),
    )
    y, x = (
        (torch.arange(n) + 0.5) / n * shown / padded
        for n, shown, padded in zip(original, (90, 150), (96, 160), strict=True)
    )
    grid = 2 * torch.stack(torch.meshgrid(x, y, indexing="xy"), -1) - 1
    plain = F.grid_sample(logits[None], grid[None], padding_mode="border", align_corners=False)[
        0
    ].numpy()
    masks = overlapping_masks(logits, frame)
    dense = np.stack([masks.dense(index) for index in range(5)])
    assert (dense == (plain > 0))[np.abs(plain) > 1e-4].all()
    assert masks.rles == graph_of([0] * 5, dense).masks.rles


def triplets(graph):
    return re.sub(r" \d+", "", str(graph)).splitlines()


def postprocess(queries, runners_up=1, segments=None):
    """A query is two spans, each with its class, and the probabilities of on, near, over, none."""
    spans, labels = ([query[i] for i in ends for query in queries] for ends in ((0, 2), (1, 3)))
    step = TripletPostprocessor(
        segmenter=Segmenter(WORDS, 0.8, 0.8),
        relation_threshold=0.5,
        missed_entity_threshold=0.8,
        predicates_per_query=runners_up,
    )
    logits, predicates = (
        torch.tensor(strips(*spans) * 20.0 - 10).float(),
        np.array([query[4] for query in queries]),
    )
    return step(logits, np.eye(4)[labels], predicates, Frame((4, 80), (1, 20)), segments)


CAT, DOG, LAWN, FIELD, STRAY = (0, 4), (4, 8), (8, 12), (12, 16), (16, 20)


def test_queries_become_a_graph():
    graph = postprocess(
        [
            (CAT, 0, DOG, 1, [0.1, 0.6, 0.0, 0.3]),  # a second predicate for the pair below
            (CAT, 0, DOG, 1, [0.9, 0.0, 0.0, 0.1]),
            ((0, 3), 0, DOG, 1, [0.55, 0.0, 0.0, 0.45]),  # a duplicate
            (DOG, 1, LAWN, 2, [0.8, 0.0, 0.0, 0.2]),
            (CAT, 0, FIELD, 2, [0.0, 0.0, 0.7, 0.3]),  # more grass
            (DOG, 1, DOG, 1, [0.0, 0.65, 0.0, 0.35]),  # a self-loop
            (DOG, 1, CAT, 0, [0.0, 0.2, 0.0, 0.8]),  # doubtful, between nodes that exist
            (STRAY, 3, CAT, 0, [0.0, 0.0, 0.1, 0.9]),  # doubtful, with a mask of its own
        ]
    )
    assert len(graph.labels) == 3
    assert np.append(-1, graph.labels)[graph.masks.pixels].tolist() == [
        [0] * 4 + [1] * 4 + [2] * 8 + [-1] * 4
    ]
    assert triplets(graph) == [
        "cat on dog",
        "dog on grass",
        "cat over grass",
        "dog near cat",
    ]
    assert graph.edge_scores == pytest.approx([0.9, 0.8, 0.7, 0.2])
    assert graph.unmerged.edge_scores == pytest.approx([0.9, 0.8, 0.7, 0.65, 0.6, 0.2, 0.1])
    s, o, p = graph.unmerged.edges[-1]
    assert (graph.unmerged.masks.dense(s) == strips(STRAY)[0]).all() and (
        graph.unmerged.labels[o],
        p,
    ) == (0, 2)


def test_runners_up_and_an_empty_graph():
    graph = postprocess([(CAT, 0, DOG, 1, [0.1, 0.2, 0.05, 0.65])], runners_up=2)
    assert len(graph.labels) == len(graph.edges) == 0 and not graph.masks.pixels.any()
    assert graph.unmerged.edges.tolist() == [[0, 1, 1], [0, 1, 0]]


def test_grounded_ends_go_to_the_segments():
    masks = torch.tensor(strips(CAT, DOG, LAWN, FIELD) * 20.0 - 10).float()
    segments = Candidates(
        masks, np.array([0, 1, 2, 2]), np.array([1, 0.5, 1, 1], np.float32), np.arange(4)
    )
    queries = [
        ((0, 3), 1, DOG, 1, [0.8, 0.0, 0.0, 0.2]),  # a poor mask, with the wrong class
        (CAT, 0, LAWN, 2, [0.0, 0.3, 0.0, 0.7]),
        (CAT, 0, FIELD, 2, [0.0, 0.0, 0.6, 0.4]),  # the same pair, as the stuff is merged
        (LAWN, 2, FIELD, 2, [0.9, 0.0, 0.0, 0.1]),  # so this is a self-loop
        ((16, 18), 3, CAT, 0, [0.7, 0.0, 0.0, 0.3]),  # fits no segment
        ((18, 20), 1, CAT, 0, [0.0, 0.9, 0.0, 0.1]),  # nor does this, but it is sure
    ]
    graph = postprocess(queries, segments=segments)
    assert triplets(graph) == ["dog near cat", "cat over grass", "cat on dog"]
    assert graph.edges[0, 0] != graph.edges[2, 1]  # two dogs
    assert graph.edge_scores == pytest.approx([0.9, 0.6, 0.4]) and len(graph.unmerged.edges) == 6
    assert np.append(-1, graph.labels)[graph.masks.pixels].tolist() == [
        [0] * 4 + [1] * 4 + [2] * 8 + [-1, -1, 1, 1]
    ]
