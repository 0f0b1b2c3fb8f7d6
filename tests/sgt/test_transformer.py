import numpy as np
import pytest
import torch

from psg_blip.sgt.data.masking import MaskedGraph
from psg_blip.sgt.modeling import transformer
from tests.sgt.helpers import labelled, random_graph, stage

NODES = 4
DIM = 6
HIDDEN = 5


def inputs():
    """Two graphs, the second with a node of padding."""
    padding = torch.zeros(2, NODES)
    padding[1, -1] = -torch.inf
    return torch.randn(2, NODES, DIM), torch.randn(2, NODES, NODES, DIM), padding


def weigh(module, layers, vectors):
    """The MLP on the concatenated vectors."""
    first = torch.cat([layer.weight for layer in layers], 1)
    bias = sum(layer.bias for layer in layers)
    return module.weigh.weight @ (first @ torch.cat(vectors) + bias).relu()


def attend(module, scores, values):
    return module.out((torch.stack(scores).softmax(0) * torch.stack(values)).sum(0))


def test_node_attention_against_a_loop():
    module = transformer.NodeAttention(DIM)
    (nodes, edges, padding) = inputs()
    result = module(nodes, edges, padding)
    layers = (module.query, module.key, module.edge_key)
    for b, count in enumerate((NODES, NODES - 1)):
        h = nodes[b]
        e = edges[b]
        for i in range(count):
            scores = [weigh(module, layers, (h[i], h[j], e[i, j])) for j in range(count)]
            values = [module.value(h[j]) + module.edge_value(e[i, j]) for j in range(count)]
            torch.testing.assert_close(result[b, i], attend(module, scores, values))


@pytest.mark.parametrize("at_once", [1, 10**6])
def test_edge_attention_against_a_loop(at_once, monkeypatch):
    monkeypatch.setattr(transformer, "TRIPLES_PER_CHUNK", at_once)
    module = transformer.EdgeAttention(DIM, HIDDEN)
    (nodes, edges, padding) = inputs()
    result = module(nodes, edges, padding)
    for b, count in enumerate((NODES, NODES - 1)):
        h = nodes[b]
        e = edges[b]
        for i, j in np.ndindex(count, count):
            others = [(e[i, k], module.subject, h[i]) for k in range(count)]
            others += [(e[k, j], module.object, h[j]) for k in range(count)]
            scores = [
                weigh(module, (module.query, module.key, end), (e[i, j], x, node))
                for x, end, node in others
            ]
            torch.testing.assert_close(
                result[b, i, j], attend(module, scores, [module.value(x) for x, _, _ in others])
            )


def test_reordering_the_nodes_reorders_the_output(split):
    _, model = stage("expansion", split)
    graph = random_graph(split.vocabulary, 7, 9)
    order = np.random.permutation(7)
    graph.labels[2] = -1
    before = model.logits([MaskedGraph(graph, isolated_node=3)])
    after = model.logits(
        [MaskedGraph(graph.select_nodes(order), isolated_node=order.tolist().index(3))]
    )
    torch.testing.assert_close(after[0], before[0][:, order])
    for new, old in zip(after[1:], before[1:], strict=True):
        torch.testing.assert_close(new, old[:, order][:, :, order])
        assert not torch.allclose(new, old, atol=0.01)


def test_padding_changes_nothing(split):
    _, model = stage("expansion", split)
    small, large = (MaskedGraph(random_graph(split.vocabulary, nodes, 5)) for nodes in (3, 8))
    alone = model.logits([small])
    together = model.logits([small, large])
    torch.testing.assert_close(together[0][:1, :3], alone[0])
    torch.testing.assert_close(together[1][:1, :3, :3], alone[1])


@pytest.mark.parametrize("converses", [True, False])
def test_a_converse_is_written_only_where_there_is_no_relation(split, converses):
    embedding = stage("expansion", split, "MODEL.SGT.CONVERSES", converses)[1].embedding
    graph = labelled(
        split.vocabulary, [0, 1, 2], [(0, 1, 0), (1, 2, 1), (1, 2, 1), (1, 2, 2), (2, 1, 0)]
    )
    edges = embedding([graph])[1][0]
    vectors = embedding.predicates()
    torch.testing.assert_close(
        edges[1, 0], embedding.converter(vectors[0]) if converses else embedding.empty
    )
    torch.testing.assert_close(
        edges[[0, 2, 1], [1, 1, 2]], torch.stack([vectors[0], vectors[0], vectors[1:3].mean(0)])
    )
    torch.testing.assert_close(edges[0, 2], embedding.empty)
