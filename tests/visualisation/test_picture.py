from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from psg_blip.data.records import load_split, true_graph
from psg_blip.structures import Vocabulary
from psg_blip.visualisation import draw_picture
from psg_blip.visualisation.canvas import node_colour
from psg_blip.visualisation.picture import compose
from tests.helpers import graph_of, strips


def check_labels(graph):
    canvas = compose(graph)
    for a, b in combinations(canvas.label_boxes, 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]
    boxes = np.array(canvas.label_boxes)
    assert boxes.min() >= 0 and (boxes[:, 2:] <= canvas.pixels.shape[1::-1]).all()
    return canvas


def test_no_labels_overlap_on_the_most_crowded_photos(coco200):
    split = load_split(*coco200, "test")
    for record in sorted(split.records, key=lambda record: -len(record["segments_info"]))[:15]:
        graph = true_graph(record, split.vocabulary)
        num_edges = len(np.unique(graph.edges, axis=0))
        assert len(check_labels(graph).label_boxes) == 2 * len(graph.labels) + num_edges


@pytest.mark.parametrize("seed", range(12))
def test_no_labels_overlap_in_tangles(seed):
    """Loops, parallel edges, long names, and more edges than are drawn."""
    rng = np.random.default_rng(seed)
    count = [1, 2, 4, 9, 25, 40][seed % 6]
    words = Vocabulary(
        ("a", "W" * 90, "人\n$x$"), (), tuple("w" * n for n in (0, 2, 5, 9, 12, 20, 50))
    )
    masks = strips(*((i, i + 1) for i in range(count)), width=count)
    edges = rng.integers((count, count, 7), size=(rng.integers(1, 45), 3))
    graph = replace(graph_of(rng.integers(3, size=count), masks, edges), vocabulary=words)
    assert max(check_labels(graph).pixels.shape) < 6000


def test_a_mask_and_its_node_have_one_colour_and_two_cats_have_two():
    graph = graph_of([0, 0], strips((0, 10), (10, 20)).repeat(20, 1), [(0, 1, 1)])
    picture = draw_picture(graph).astype(int)
    assert node_colour(0) != node_colour(1)
    for node, x in enumerate((100, 700)):
        assert np.corrcoef(picture[100, x], node_colour(node))[0, 1] > 0.99
        assert (picture[:, 850:] == node_colour(node)).all(-1).sum() > 1000


def test_an_empty_graph_says_so():
    canvas = check_labels(graph_of([], np.zeros((0, 3, 4))))
    assert [text for _, text, _ in canvas.texts] == ["no relations"]
