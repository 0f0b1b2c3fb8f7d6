"""The right half of a graph's picture: a node-link diagram of its first edges."""

from typing import NamedTuple

import numpy as np

from psg_blip.structures import SceneGraph

from .canvas import GREY, ORANGE, Canvas, chip_size, shortened, text_size
from .layout import Layout, lay_out

MAX_EDGES = 30
LINE_HEIGHT = 30
EMPTY_SIZE = (150, LINE_HEIGHT)


class Edge(NamedTuple):
    subject: int
    object: int
    predicate: int
    is_suggested: bool


class Diagram:
    """A graph's first edges, with the nodes that they join. For a tagger, it lists the tags.

    Args:
        graph: the graph to draw. Its suggestions come first, in orange.
        names: the text of each of its N nodes, the suggested ones included.
        centres: (N, 2) x and y of the nodes in the photo. The layout starts from them.

    Attributes:
        nodes: the indices of the nodes that the diagram shows.
        size: its width and height, less the footnote.
        footnote: says how many edges are left out, if any are.
    """

    def __init__(self, graph: SceneGraph, names: list[str], centres: np.ndarray) -> None:
        edges = _distinct_edges(graph)
        num_left_out = len(edges) - MAX_EDGES
        self.footnote = f"and {num_left_out} more relations" if num_left_out > 0 else ""
        self.edges = edges[:MAX_EDGES]
        self.names = names
        pairs = np.array([(edge.subject, edge.object) for edge in self.edges], int)
        self.nodes, pairs = np.unique(pairs, return_inverse=True)

        if self.edges:
            self.labels = [_edge_label(edge, graph) for edge in self.edges]
            node_sizes = np.array([chip_size(names[node]) for node in self.nodes])
            label_sizes = np.array([text_size(label) for label in self.labels])
            hints = np.nan_to_num(centres[self.nodes])
            self.layout = lay_out(node_sizes, pairs, label_sizes, hints)
        elif graph.tags:
            tags = list(graph.tags.items())[:MAX_EDGES]
            self.labels = [f"{shortened(name)}  {score:.2f}" for name, score in tags]
            self.layout = _list_layout(self.labels)
        else:
            self.labels = ["no relations"]
            size = np.array(EMPTY_SIZE)
            self.layout = Layout(np.zeros((0, 2)), [], size[None] / 2, size)
        self.size = self.layout.size

    def draw(self, canvas: Canvas, origin: np.ndarray) -> None:
        """Draw the diagram with its top left corner at the (x, y) origin."""
        for edge, arrow in zip(self.edges, self.layout.arrows, strict=True):
            canvas.arrow(origin + arrow, ORANGE if edge.is_suggested else GREY)
        for node, centre in zip(self.nodes, self.layout.nodes, strict=True):
            canvas.chip(origin + centre, node, self.names[node])
        for label, centre in zip(self.labels, self.layout.labels, strict=True):
            canvas.text(origin + centre, label)
        if self.footnote:
            width, height = self.size
            canvas.text(origin + (width / 2, height + 25), self.footnote)


def _distinct_edges(graph: SceneGraph) -> list[Edge]:
    edges = []
    for part, is_suggested in ((graph.suggestions, True), (graph, False)):
        if part is not None:
            for subject, object_, predicate in part.edges.tolist():
                edges.append(Edge(subject, object_, predicate, is_suggested))
    return list(dict.fromkeys(edges))


def _edge_label(edge: Edge, graph: SceneGraph) -> str:
    name = shortened(graph.vocabulary.predicates[edge.predicate])
    return f"{name}?" if edge.is_suggested else name


def _list_layout(lines: list[str]) -> Layout:
    """The lines, one below the other and flush left."""
    widths = np.array([text_size(line)[0] for line in lines])
    centres = np.column_stack([widths / 2, LINE_HEIGHT * (np.arange(len(lines)) + 0.5)])
    size = np.array([widths.max(), LINE_HEIGHT * len(lines)])
    return Layout(np.zeros((0, 2)), [], centres, size)
