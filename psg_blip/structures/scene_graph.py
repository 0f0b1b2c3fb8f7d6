"""The scene graph, which serves as ground truth and as every model's output.

N: nodes   E: edges   H, W: the photo's height and width
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .masks import IdMap, RunLengths
from .vocabulary import Vocabulary, plain_name


class Suggestions(NamedTuple):
    """Nodes and edges that a graph may lack. The nodes have no masks.

    Attributes:
        labels: (S,) the class of each suggested node. Node i has index N + i in `edges`.
        scores: (S,) their scores.
        edges: (T, 3) the subject's index, the object's index and the predicate.
        edge_scores: (T,) their scores.
    """

    labels: np.ndarray
    scores: np.ndarray
    edges: np.ndarray
    edge_scores: np.ndarray


def _not_given() -> np.ndarray:
    return np.zeros(0)


@dataclass(eq=False, repr=False)
class SceneGraph:
    """N segments of a photo, and E relations between them. A model's edges are best first.

    Attributes:
        vocabulary: the names of the classes and the predicates.
        labels: (N,) int64, each node's class.
        masks: the N masks, of size (H, W).
        edges: (E, 3) int64: the subject's index, the object's index and the predicate.
        scores: (N,) each node's score. It is 1 if not given.
        edge_scores: (E,) each edge's score. It is 1 if not given.
        crowd: (N,) bool, whether a segment holds many objects. It is False if not given.
        unmerged: a triplet model's raw output, whose masks may overlap. The papers score this.
        photo: a small RGB copy of the photo, for pictures. It is not saved.
        mode: what the model was given and asked for; see `modes.py`.
        tags: the names and scores from a model that tags photos, best first.
        suggestions: what the graph may lack. No scorer or export reads them.
        boxes: (N, 4) XYXY, only from a model that predicts boxes and no masks. They are not saved.
    """

    vocabulary: Vocabulary
    labels: np.ndarray
    masks: IdMap | RunLengths
    edges: np.ndarray
    scores: np.ndarray = field(default_factory=_not_given)
    edge_scores: np.ndarray = field(default_factory=_not_given)
    crowd: np.ndarray = field(default_factory=_not_given)
    unmerged: "SceneGraph | None" = None
    photo: np.ndarray | None = None
    mode: str = "sgdet"
    tags: dict[str, float] = field(default_factory=dict)
    suggestions: Suggestions | None = None
    boxes: np.ndarray | None = None

    def __post_init__(self) -> None:
        self.labels = np.asarray(self.labels, np.int64)
        self.edges = np.asarray(self.edges, np.int64).reshape(-1, 3)
        self.scores = np.asarray(self.scores)
        self.edge_scores = np.asarray(self.edge_scores)
        self.crowd = np.asarray(self.crowd, bool)
        if not len(self.scores):
            self.scores = np.ones(len(self.labels))
        if not len(self.edge_scores):
            self.edge_scores = np.ones(len(self.edges))
        if not len(self.crowd):
            self.crowd = np.zeros(len(self.labels), bool)

    @classmethod
    def empty(cls, vocabulary: Vocabulary, size: tuple[int, int]) -> "SceneGraph":
        """A graph with no nodes, for a photo of this height and width."""
        return cls(vocabulary, np.zeros(0), RunLengths([], size), np.zeros(0))

    def select_nodes(self, index: np.ndarray) -> "SceneGraph":
        """Keep some nodes, and the edges between them.

        Args:
            index: the indices of the nodes, in their new order, or (N,) bool.

        Returns:
            The smaller graph. It has no suggestions, because those were for the whole graph.
        """
        index = np.arange(len(self.labels))[index]
        new_index = np.full(len(self.labels), -1)
        new_index[index] = np.arange(len(index))
        edges = np.column_stack([new_index[self.edges[:, :2]], self.edges[:, 2]])
        is_kept = (edges >= 0).all(axis=1)
        return replace(
            self,
            labels=self.labels[index],
            masks=self.masks[index],
            scores=self.scores[index],
            crowd=self.crowd[index],
            boxes=None if self.boxes is None else self.boxes[index],
            edges=edges[is_kept],
            edge_scores=self.edge_scores[is_kept],
            suggestions=None,
        )

    def select_edges(self, index: np.ndarray | slice) -> "SceneGraph":
        """Keep all the nodes, and these edges: their indices, (E,) bool or a slice."""
        return replace(self, edges=self.edges[index], edge_scores=self.edge_scores[index])

    def joined(self, suggestions: Suggestions | None) -> "SceneGraph":
        """The graph with the suggestions as its last nodes and edges. The new masks are empty."""
        if suggestions is None:
            return self
        count = len(suggestions.labels)
        masks = self.masks.run_lengths()
        empty_masks = RunLengths.from_boundaries([np.zeros(0, int)] * count, masks.size)
        return replace(
            self,
            labels=np.concatenate([self.labels, suggestions.labels]),
            scores=np.concatenate([self.scores, suggestions.scores]),
            masks=RunLengths(masks.rles + empty_masks.rles, masks.size),
            crowd=np.pad(self.crowd, (0, count)),
            boxes=None,
            edges=np.concatenate([self.edges, suggestions.edges]),
            edge_scores=np.concatenate([self.edge_scores, suggestions.edge_scores]),
            suggestions=None,
        )

    def best_edges(self, top_k: int | None, threshold: float = 0) -> "SceneGraph":
        """Keep the best edges and tags.

        Args:
            top_k: the most edges, and the most tags, to keep. None keeps any number.
            threshold: the lowest score to keep.

        Returns:
            The graph with all its nodes. Its `unmerged` loses the masks that no edge uses.
        """
        graph = self.select_edges(np.flatnonzero(self.edge_scores >= threshold)[:top_k])
        tags = [(name, score) for name, score in self.tags.items() if score >= threshold]
        graph.tags = dict(tags[:top_k])
        if self.unmerged:
            unmerged = self.unmerged.best_edges(top_k, threshold)
            graph.unmerged = unmerged.select_nodes(np.unique(unmerged.edges[:, :2]))
        return graph

    def with_node_scores(self, scores: np.ndarray) -> "SceneGraph":
        """Give the nodes scores, and rank the edges again.

        Args:
            scores: (N,) the nodes' new scores.

        Returns:
            The graph, with each edge's score multiplied by its subject's and its object's.
        """
        edge_scores = self.edge_scores * scores[self.edges[:, :2]].prod(axis=1)
        graph = replace(self, scores=scores, edge_scores=edge_scores)
        return graph.select_edges(np.argsort(-edge_scores, kind="stable"))

    def one_edge_per_pair(self) -> "SceneGraph":
        """Keep only the first edge from each subject to each object."""
        pairs = self.edges[:, 0] * len(self.labels) + self.edges[:, 1]
        _, first = np.unique(pairs, return_index=True)
        return self.select_edges(np.sort(first))

    def node_boxes(self) -> np.ndarray:
        """(N, 4) XYXY in the photo's pixels: the predicted boxes, or else those of the masks."""
        return self.masks.run_lengths().boxes() if self.boxes is None else self.boxes

    def class_names(self) -> list[str]:
        """Each node's class as it is shown: "sky" for COCO's "sky-other-merged"."""
        classes = self.vocabulary.classes
        return [plain_name(classes[label]) for label in self.labels]

    def node_names(self) -> list[str]:
        """Each node's class and number, as in "person 1" and "horse 2". Node i has number i + 1."""
        return [f"{name} {number}" for number, name in enumerate(self.class_names(), 1)]

    def save(self, path: str | Path) -> None:
        """Write the graph as JSON: one line of graphs.jsonl, with the vocabulary."""
        from psg_blip.formats.graphs.writer import save_graph

        save_graph(self, Path(path))

    @staticmethod
    def load(path: str | Path) -> "SceneGraph":
        """Read the file that `save` wrote."""
        from psg_blip.formats.graphs.reader import load_graph

        return load_graph(Path(path))

    def to_networkx(self) -> Any:
        """Convert the graph for networkx.

        Returns:
            A MultiDiGraph. Its nodes are the indices, with `name`, `label`, `score` and `bbox`.
            Its edges have `predicate` and `score`.
        """
        import networkx

        graph = networkx.MultiDiGraph()
        boxes = self.node_boxes().tolist()
        for node, name in enumerate(self.node_names()):
            label = self.vocabulary.classes[self.labels[node]]
            score = float(self.scores[node])
            graph.add_node(node, name=name, label=label, score=score, bbox=boxes[node])
        for edge, (subject, object_, predicate) in enumerate(self.edges.tolist()):
            name = self.vocabulary.predicates[predicate]
            graph.add_edge(subject, object_, predicate=name, score=float(self.edge_scores[edge]))
        return graph

    def _repr_png_(self) -> bytes:
        """The picture that a notebook shows."""
        from psg_blip.visualisation import draw_picture, encode_png

        return encode_png(draw_picture(self))

    def __str__(self) -> str:
        """A line for each triplet, then for each tag, then for each suggestion."""
        whole = self.joined(self.suggestions)
        names = whole.node_names()
        triplets = [
            f"{names[subject]} {self.vocabulary.predicates[predicate]} {names[object_]}"
            for subject, object_, predicate in whole.edges
        ]
        suggested = names[len(self.labels) :] + triplets[len(self.edges) :]
        lines = triplets[: len(self.edges)] + list(self.tags)
        lines += [f"suggested: {text}" for text in suggested]
        return "\n".join(lines)

    def __repr__(self) -> str:
        tags = f", {len(self.tags)} tags" if self.tags else ""
        return f"SceneGraph({len(self.labels)} nodes, {len(self.edges)} edges{tags})"
