import numpy as np
import pytest
from pycocotools import mask as coco

from psg_blip.structures.masks import IdMap, RunLengths, decode_counts
from tests.helpers import graph_of, strips


def test_selecting_nodes_renumbers_edges():
    edges = [(0, 1, 0), (2, 0, 1), (2, 2, 2), (1, 2, 0)]
    graph = graph_of(
        [0, 1, 0], strips((0, 1), (1, 3), (3, 6)), edges, edge_scores=[0.9, 0.8, 0.7, 0.6]
    )
    assert str(graph).splitlines()[:2] == ["cat 1 on dog 2", "cat 3 near cat 1"]
    picked = graph.select_nodes([2, 0])
    assert picked.edges.tolist() == [[0, 1, 1], [0, 0, 2]]
    assert picked.edge_scores.tolist() == [
        0.8,
        0.7,
    ]
    assert picked.masks.areas().tolist() == [3, 1]
    assert graph.select_nodes(np.array([False, True, True])).edges.tolist() == [
        [1, 1, 2],
        [0, 1, 0],
    ]


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (13, 7), (300, 200)])
def test_run_lengths_against_pycocotools_and_dense_masks(shape):
    pixels = np.random.randint(0, 4, shape, np.int32)
    pixels[:, shape[1] // 4 : shape[1] // 2] = 1
    ids = np.array([3, 1, 7, 2])
    dense = pixels == ids[:, None, None]
    masks = IdMap(pixels, ids).run_lengths()
    assert masks.rles == [coco.encode(np.asfortranarray(mask)) for mask in dense]
    assert masks.disjoint
    assert all(np.array_equal(masks.dense(i), dense[i]) for i in range(4))
    assert np.array_equal(masks.paint(), (dense * np.arange(1, 5)[:, None, None]).sum(0))
    for layout in (
        dense,
        np.asfortranarray(dense),
        dense.transpose(0, 2, 1).copy().mT,
        255 * dense,
    ):
        assert RunLengths.from_dense(layout, shape) == masks
    others = np.random.rand(3, *shape) < 0.5
    assert np.array_equal(
        masks.intersections(graph_of([0] * 3, others).masks), (dense[:, None] & others).sum((2, 3))
    )


@pytest.mark.parametrize("text", [b"", b"5o", b"5 5", b"5~", b"5O", b"505", b"oooooooo1"])
def test_malformed_counts_are_refused(text):
    with pytest.raises(ValueError):
        decode_counts([text])


def test_networkx():
    graph = graph_of(
        [0, 1, 0], strips((0, 1), (1, 3), (3, 6)), [(2, 1, 0), (2, 1, 1)]
    ).to_networkx()
    assert dict(graph.nodes("name")) == {0: "cat 1", 1: "dog 2", 2: "cat 3"}
    assert graph.nodes[1]["bbox"] == [1, 0, 3, 1]
    assert list(graph.edges(data="predicate")) == [(2, 1, "on"), (2, 1, "near")]


@pytest.mark.parametrize("size", [(13, 7), (14, 7), (40, 33), (13, 100)])
def test_enlarged_masks_are_those_of_the_nearest_pixel(size):
    pixels = np.random.randint(0, 3, (13, 7), np.int32)
    enlarged = IdMap(pixels, np.array([1, 2])).run_lengths().enlarged(size)
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for new, old in zip(size, pixels.shape, strict=True)
    )
    assert enlarged == IdMap(pixels[rows][:, columns], np.array([1, 2])).run_lengths()
