from dataclasses import replace
from itertools import permutations, product

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from psg_blip import PsgError
from psg_blip.data.mapper import InferenceMapper
from psg_blip.modeling.base.counts import StepCounts
from psg_blip.modeling.crf.energy import mean_field
from psg_blip.modeling.crf.regions import pair_geometry, pool_regions
from psg_blip.structures.masks import IdMap
from tests.helpers import labelled_model, samples, small_model

CRF = "MODEL.META_ARCHITECTURE", "CRF", "MODEL.CRF.RANK", 8, "MODEL.CRF.HIDDEN", 8
MODES = pytest.mark.parametrize("mode", ["predcls", "sgcls"])


@pytest.mark.parametrize("rounds", [0, 1, 2])
def test_the_factorised_update_against_enumeration(rounds, monkeypatch):
    """A variable's logit is the graph's expected energy, over all labellings of the others."""
    monkeypatch.setattr("psg_blip.modeling.crf.energy.PAIRS_PER_CHUNK", 6)
    nodes = 3
    classes = 2
    predicates = 2
    rank = 4
    shapes = (
        (nodes, classes),
        (classes, rank),
        (classes, rank),
        (nodes, nodes, rank),
        (predicates, rank),
        (predicates,),
    )
    unary, s, o, z, w, b = inputs = [
        torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in shapes
    ]
    pairs = list(permutations(range(nodes), 2))
    potential = torch.einsum("ck,dk,ijk,pk->ijcdp", s, o, z, w) + b
    every = torch.tensor(
        list(product(range(2), repeat=nodes + len(pairs)))
    )  # a column for each node, then each edge
    energies = sum(unary[i, every[:, i]] for i in range(nodes))
    energies += sum(
        potential[i, j, every[:, i], every[:, j], every[:, nodes + e]]
        for e, (i, j) in enumerate(pairs)
    )

    def updated(q, variable):
        chances = torch.stack([q[v][every[:, v]] for v in range(len(q)) if v != variable]).prod(0)
        return ((chances * energies) @ F.one_hot(every[:, variable]).double()).softmax(0)

    q = [*unary.softmax(1), *torch.full((len(pairs), 2), 0.5, dtype=torch.double)]
    for done in range(rounds + 1):
        q[nodes:] = [updated(q, v) for v in range(nodes, len(q))]
        q[:nodes] = [updated(q, v) if done < rounds else q[v] for v in range(nodes)]

    node, edge = mean_field(
        unary[None], (s, o), (z * (1 - torch.eye(nodes))[..., None])[None], w, b, rounds
    )
    ours = torch.cat([node[0], torch.stack([edge[0, i, j] for i, j in pairs])]).softmax(1)
    probe = torch.randn(9, 2)
    torch.testing.assert_close(
        *((y, *torch.autograd.grad((y * probe).sum(), inputs)) for y in (ours, torch.stack(q)))
    )


def test_pooling_against_dense_masks():
    pixels = (
        np.random.default_rng(0)
        .integers(4, size=(25, 30))
        .repeat(2, 0)
        .repeat(2, 1)
        .astype(np.int32)
    )
    pixels[41, 21] = 9  # between the pixels that are read
    maps = [torch.randn(1, 5, 64 // stride, 64 // stride) for stride in (8, 32)]
    masks = IdMap(pixels, np.array([3, 1, 9]))
    regions = pool_regions(maps, [masks], [(50, 60)])
    expected = []
    for index, level in product(range(3), maps):
        full = F.interpolate(level, (64, 64))[0, :, :50, :60]
        expected.append(F.layer_norm(full[:, torch.from_numpy(masks.dense(index))].mean(1), (5,)))
    torch.testing.assert_close(regions.features.flatten(), torch.cat(expected), atol=0.02, rtol=0)
    torch.testing.assert_close(regions.boxes[0, 2] * 3000**0.5, torch.tensor([21.0, 41, 22, 42]))


@pytest.mark.parametrize("scale", [1, 4, 24])
def test_pooling_does_not_depend_on_the_masks_scale(scale):
    pixels = np.random.default_rng(0).integers(3, size=(4, 8))
    maps = [torch.randn(1, 5, 4, 8)]
    regions = pool_regions(
        maps, [IdMap(pixels.repeat(scale, 0).repeat(scale, 1), np.array([1, 2]))], [(32, 64)]
    )
    means = torch.stack([maps[0][0][:, pixels == number].mean(1) for number in (1, 2)])
    torch.testing.assert_close(regions.features[0], F.layer_norm(means, (5,)))


def test_overlap_is_that_of_the_boxes():
    geometry = pair_geometry(torch.tensor([[[0.0, 0, 2, 2], [1, 1, 5, 3]]]), torch.ones(1, 2))
    torch.testing.assert_close(geometry[0, 0, 1, 10:13] / 2, torch.tensor([1 / 4, 1 / 8, 1 / 11]))


@MODES
def test_the_losses_do_not_depend_on_the_batch(split, mode):
    cfg, model = labelled_model(split, *CRF, "MODEL.CRF.MODE", mode)
    batch = samples(cfg, split.records[:4])
    for sample, nodes in zip(batch, ([], [0], [0, 1, 2]), strict=False):
        sample["graph"] = sample["graph"].select_nodes(nodes)
    counts = StepCounts.of([sample["graph"] for sample in batch], 0, model.device)
    together = model(batch, counts)
    apart = [model([sample], counts) for sample in batch]
    assert ("loss_nodes" in together) == (mode == "sgcls")
    torch.testing.assert_close(
        together, {name: sum(part[name] for part in apart) for name in together}
    )
    sum(apart[0].values()).backward()
    assert all(
        parameter.grad.isfinite().all()
        for name, parameter in model.named_parameters()
        if "crf" in name
    )


@MODES
def test_reordering_the_masks_reorders_the_graph(split, mode):
    cfg, model = labelled_model(split, *CRF, "MODEL.CRF.MODE", mode)
    sample = InferenceMapper(cfg)(split.records[0])
    assert ("labels" in sample) == (mode == "predcls") and "relations" not in sample
    order = np.random.permutation(len(sample["masks"].rles))
    other = (
        sample
        | {"masks": sample["masks"][order]}
        | {k: np.array(sample[k])[order] for k in {"labels"} & set(sample)}
    )
    first, second = (output["graph"] for output in model.eval()([sample, other]))
    assert first.mode == mode and len(first.edges) == len(order) * (len(order) - 1)
    assert second.labels.tolist() == first.labels[order].tolist()
    scores = {
        (order[s], order[o], p): x
        for (s, o, p), x in zip(second.edges, second.edge_scores, strict=True)
    }
    assert [scores[tuple(edge)] for edge in first.edges] == pytest.approx(
        first.edge_scores, rel=1e-4
    )


def test_a_frozen_segmenter_trains_only_the_crf(split):
    options = "MODEL.META_ARCHITECTURE", "Mask2FormerCRF", "MODEL.CRF.FREEZE_SEGMENTER", True
    cfg, model = labelled_model(split, *options)
    sum(model(samples(cfg, split.records[:1])).values()).backward()
    assert all(
        (p.grad is not None) == p.requires_grad == name.startswith("crf.")
        for name, p in model.named_parameters()
    )


def test_a_segmenter_with_the_crf_takes_masks_too(split):
    cfg, model = labelled_model(split, "MODEL.META_ARCHITECTURE", "Mask2FormerCRF")
    batch = [
        InferenceMapper(short_side=64, long_limit=99, mode=mode)(split.records[0])
        for mode in ("sgdet", "sgcls", "predcls")
    ]
    assert [output["graph"].mode for output in model.eval()(batch)] == ["sgdet", "sgcls", "predcls"]


def test_training_without_the_word_vectors_is_refused(split):
    cfg, model = small_model(*CRF, vocabulary=split.vocabulary)
    with pytest.raises(PsgError, match="read_labels"):
        model(samples(cfg, split.records[:1]))


def test_one_hot_vectors_follow_the_name_and_are_zero_for_an_unseen_class(split):
    words = replace(split.vocabulary, stuff=(*split.vocabulary.stuff, "air"))
    vectors = labelled_model(replace(split, vocabulary=words), *CRF)[1].crf.energy.labels()
    assert not vectors[-1].any() and vectors[:2].argmax(1).tolist() == [
        1,
        6,
    ]  # circle and square, among 10 sorted
