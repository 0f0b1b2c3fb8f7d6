from itertools import permutations

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from transformers.models.mask2former import modeling_mask2former as peer

from psg_blip.layers.point_sampling import sample_points
from psg_blip.modeling.base.counts import StepCounts
from psg_blip.modeling.base.predicate_loss import SeesawLoss
from psg_blip.modeling.mask2former.criterion import Criterion
from psg_blip.modeling.mask2former.matcher import assign
from psg_blip.modeling.mask2former.predictions import Predictions
from psg_blip.modeling.mask2former.targets import build_targets
from psg_blip.structures import SceneGraph
from psg_blip.structures.masks import IdMap
from tests.helpers import WORDS, config

QUERIES = 4


def blocks(labels, edges=(), **fields):
    """Segments made of 8×8 blocks, on a 32×32 image."""
    pixels = (
        (np.random.permutation(16) % (len(labels) + 1))
        .reshape(4, 4)
        .repeat(8, 0)
        .repeat(8, 1)
        .astype(np.int32)
    )
    return SceneGraph(WORDS, labels, IdMap(pixels, np.arange(1, len(labels) + 1)), edges, **fields)


def dense(graph):
    return torch.tensor(np.array([graph.masks.dense(i) for i in range(len(graph.labels))])).float()


def losses_of(criterion, predictions, graphs):
    batch = [{"graph": graph, "seed": seed} for seed, graph in enumerate(graphs)]
    return criterion(predictions, batch, StepCounts.of(graphs, QUERIES, torch.device("cpu")))


def criterion_for(predicates, *options):
    return Criterion(
        config("MODEL.DECODER.SLOTS", QUERIES, *options, file="catq_R50.yaml"), predicates
    )


def test_assignment_against_brute_force():
    costs, counts = torch.randn(3, 2, 4, 6), [3, 0, 6]
    chosen = assign(costs, counts)
    assert (chosen[1] == 4).all() and (chosen[0, :, 3:] == 4).all()
    for layer in range(2):
        best = min(
            permutations(range(4), 3), key=lambda queries: costs[0, layer, queries, range(3)].sum()
        )
        assert chosen[0, layer, :3].tolist() == list(best)
        best = min(
            permutations(range(6), 4), key=lambda targets: costs[2, layer, range(4), targets].sum()
        )
        assert (
            chosen[2, layer, list(best)].tolist() == [0, 1, 2, 3]
            and (chosen[2, layer] == 4).sum() == 2
        )


def test_segment_losses_equal_transformers_mask2former():
    """Each side draws its own points, so the mask terms agree only within their noise."""
    graphs, criterion = [blocks([0, 3, 1], crowd=[0, 0, 1]), blocks([2, 2, 0])], criterion_for(None)
    ours = Predictions(
        torch.randn(2, 1, 1, QUERIES, 5), torch.randn(2, 1, 1, QUERIES, 6), torch.randn(2, 6, 8, 8)
    )
    losses = losses_of(criterion, ours, graphs)
    theirs = peer.Mask2FormerLoss(peer.Mask2FormerConfig(num_labels=4), {})(
        torch.stack([ours.mask_logits(0), ours.mask_logits(1)]),
        ours.class_logits[:, 0, 0],
        [dense(graph)[~graph.crowd] for graph in graphs],
        [torch.from_numpy(graph.labels[~graph.crowd]) for graph in graphs],
    )
    assert losses["loss_class"].item() == pytest.approx(
        2 * theirs["loss_cross_entropy"].item(), rel=1e-5
    )
    assert losses["loss_bce"].item() == pytest.approx(5 * theirs["loss_mask"].item(), rel=0.02)
    assert losses["loss_dice"].item() == pytest.approx(5 * theirs["loss_dice"].item(), rel=0.02)


def test_triplet_losses_and_gradients_against_full_masks_and_brute_force():
    graphs = [
        blocks([0, 1, 3], [(2, 0, 1), (1, 1, 0), (0, 2, 2)]),
        blocks([2, 1]),
        blocks([1, 1], [(1, 0, 2)]),
    ]
    criterion = criterion_for(
        3, "MODEL.LOSS.POINTS", 200, "MODEL.LOSS.UNCERTAIN_SHARE", 0, "MODEL.LOSS.OVERSAMPLE", 0
    )
    shapes = (3, 2, 2, QUERIES, 4), (3, 2, 2, QUERIES, 6), (3, 6, 8, 8), (3, 2, QUERIES, 4)
    classes, embeddings, features, predicates = inputs = [
        torch.randn(shape, requires_grad=True) for shape in shapes
    ]
    ours = sum(losses_of(criterion, Predictions(*inputs), graphs).values())

    points, plain = build_targets(graphs, [0, 1, 2], True, 200, features).points, 0
    for b, layer in np.ndindex(3, 2):
        graph = graphs[b]
        full = torch.einsum("eqd,dhw->eqhw", embeddings[b, layer], features[b])
        logits = F.grid_sample(full, points[[b, b]], align_corners=False)[:, :, 0]
        truth = F.grid_sample(dense(graph)[None], points[[b]], align_corners=False)[0, :, 0]
        costs, losses = {}, {}
        for query, t in np.ndindex(QUERIES, len(graph.edges)):
            costs[query, t], losses[query, t] = (
                -4 * predicates[b, layer, query].softmax(0)[graph.edges[t, 2]],
                0,
            )
            for end, node in enumerate(graph.edges[t, :2]):
                x, y = logits[end, query], truth[node]
                mask = 5 * F.binary_cross_entropy_with_logits(x, y) + 5 * peer.dice_loss(
                    x[None], y[None], 1
                )
                probability = classes[b, layer, end, query].softmax(0)[graph.labels[node]]
                costs[query, t] = costs[query, t] + mask - 2 * probability
                losses[query, t] = losses[query, t] + mask - 2 * probability.log()
        options = [
            list(zip(p, range(9), strict=False))
            for p in permutations(range(QUERIES), len(graph.edges))
        ]
        best = options[
            int(np.argmin([sum(costs[pair].item() for pair in option) for option in options]))
        ]
        labels = torch.full((QUERIES,), 3)
        for query, t in best:
            labels[query], plain = graph.edges[t, 2], plain + losses[query, t] / 4
        weighted = F.cross_entropy(
            predicates[b, layer], labels, torch.tensor([1, 1, 1, 0.02]), reduction="sum"
        )
        plain = plain + 4 * weighted / (4 + 0.02 * 8)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(
        torch.autograd.grad(ours, inputs), torch.autograd.grad(plain, inputs)
    )


def test_seesaw_against_its_papers_formula():
    seesaw, counts, logits, labels = (
        SeesawLoss(3, 0.8, 2, 0.01),
        [100, 10, 1],
        3 * torch.randn(40, 4),
        torch.arange(40) % 4,
    )
    seesaw.observe(torch.tensor([60, 10, 0]))
    seesaw.observe(torch.tensor([40, 0, 0]))
    for z, i, ours in zip(
        logits.double().numpy(), labels.tolist(), seesaw(logits, labels), strict=True
    ):
        none, sigma = 1 / (1 + np.exp(-z[3])), np.exp(z[:3]) / np.exp(z[:3]).sum()
        expected = none
        if i < 3:
            mitigation = [(n / counts[i]) ** 0.8 if n < counts[i] else 1 for n in counts]
            compensation = np.maximum(sigma / max(sigma[i], 0.01), 1) ** 2
            expected = (1 - none) * np.exp(z[i]) / (mitigation * compensation * np.exp(z[:3])).sum()
        assert ours.item() == pytest.approx(-np.log(expected), abs=1e-4)
    torch.testing.assert_close(seesaw.log_probabilities(logits).exp().sum(1), torch.ones(40))


def test_targets_beyond_the_queries_cost_no_memory_and_change_no_loss():
    """Six triplets for four queries. The mask losses are those of the matched four alone."""
    edges = [(0, 1, 0), (1, 0, 1), (2, 0, 2), (0, 2, 0), (1, 2, 1), (2, 1, 2)]
    graph, criterion = blocks([0, 1, 3], edges), criterion_for(3, "MODEL.LOSS.POINTS", 50)
    shapes = (1, 1, 2, QUERIES, 4), (1, 1, 2, QUERIES, 6), (1, 6, 8, 8), (1, 1, QUERIES, 4)
    predictions = Predictions(*map(torch.randn, shapes))
    match, matched = criterion.match, []
    criterion.match = lambda *inputs: matched.append(match(*inputs)) or matched[-1]
    losses = losses_of(criterion, predictions, [graph])
    fewer = graph.select_edges(np.flatnonzero(matched[0][0, 0] < QUERIES))
    torch.testing.assert_close(losses, losses_of(criterion, predictions, [fewer]))


def test_1000_masks_are_sampled_without_being_drawn():
    pixels = (np.arange(800 * 1333) // 1067).reshape(800, 1333).astype(np.int32)
    graph = SceneGraph(WORDS, [0] * 1000, IdMap(pixels, np.arange(1000)), [])
    with torch.profiler.profile(profile_memory=True) as profile:
        targets = build_targets([graph], [0], False, 2000, torch.zeros(1, 1, 200, 336))
    assert max(event.cpu_memory_usage for event in profile.events()) < 50e6
    inside = targets.points[0, 0].abs().amax(-1) < 0.98
    assert targets.masks[0, 0].sum(0)[inside].numpy() == pytest.approx(1, abs=1e-3)


def test_of_two_queries_with_the_same_masks_the_one_with_the_right_predicate_is_matched():
    graph, criterion = blocks([0, 1], [(0, 1, 2)]), criterion_for(3, "MODEL.LOSS.POINTS", 50)
    predicates = torch.zeros(1, 1, QUERIES, 4)
    predicates[0, 0, 2, 2] = 3
    features = torch.randn(1, 6, 8, 8)
    predictions = Predictions(
        torch.zeros(1, 1, 2, QUERIES, 4), torch.ones(1, 1, 2, QUERIES, 6), features, predicates
    )
    targets = build_targets([graph], [0], True, 50, features)
    assert (
        criterion.match(predictions, sample_points(features, targets.points), targets).item() == 2
    )
