"""The scene graph, which serves as ground truth and as every model's output."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .masks import IdMap, RunLengths
from .vocabulary import Vocabulary, plain_name


class Suggestions(NamedTuple):
    """What a graph may lack. These nodes have no masks, and are numbered on from the graph's own."""

    labels: np.ndarray
    scores: np.ndarray
    edges: np.ndarray
    edge_scores: np.ndarray


@dataclass(eq=False, repr=False)
class SceneGraph:
    """N segments of an image, and E relations between them. A model's edges are best first."""

    vocabulary: Vocabulary
    labels: np.ndarray  # (N,) class of each node
    masks: IdMap | RunLengths
    edges: np.ndarray  # (E, 3) subject's index, object's index, predicate
    scores: np.ndarray = field(default_factory=lambda: np.ones(0))  # (N,), 1 if not given
    edge_scores: np.ndarray = field(default_factory=lambda: np.ones(0))  # (E,), 1 if not given
    crowd: np.ndarray = field(default_factory=lambda: np.ones(0))  # (N,) bool, False if not given
    unmerged: "SceneGraph | None" = (
        None  # a triplet model's own overlapping masks, which the papers score
    )
    photo: np.ndarray | None = None  # a small RGB copy, for pictures; it is not saved
    mode: str = "sgdet"  # what the model was given and asked for; see modes.py
    tags: dict[str, float] = field(default_factory=dict)  # a tagger's names and scores, best first
    suggestions: Suggestions | None = None  # kept apart, so that no scorer or export sees them

    def __post_init__(self) -> None:
        self.labels = np.asarray(self.labels, np.int64)
        self.edges = np.asarray(self.edges, np.int64).reshape(-1, 3)
        self.scores = np.asarray(self.scores) if len(self.scores) else np.ones(len(self.labels))
        self.edge_scores = (
            np.asarray(self.edge_scores) if len(self.edge_scores) else np.ones(len(self.edges))
        )
        self.crowd = (
            np.asarray(self.crowd, bool) if len(self.crowd) else np.zeros(len(self.labels), bool)
        )

    @classmethod
    def empty(cls, vocabulary: Vocabulary, size: tuple[int, int]) -> "SceneGraph":
        """A graph with no nodes, for an image of this height and width."""
        return cls(vocabulary, np.zeros(0), RunLengths([], size), np.zeros(0))

    def select_nodes(self, index: np.ndarray) -> "SceneGraph":
        """Keep these nodes (indices, or a boolean mask), renumbering the edges and dropping those that lose an end.

        Any suggestions were for the whole graph, and go.
        """
        index = np.arange(len(self.labels))[index]
        number = np.full(len(self.labels), -1)
        number[index] = np.arange(len(index))
        edges = np.column_stack([number[self.edges[:, :2]], self.edges[:, 2]])
        whole = (edges >= 0).all(axis=1)
        return replace(
            self,
            labels=self.labels[index],
            masks=self.masks[index],
            scores=self.scores[index],
            crowd=self.crowd[index],
            edges=edges[whole],
            edge_scores=self.edge_scores[whole],
            suggestions=None,
        )

    def joined(self, suggestions: Suggestions | None) -> "SceneGraph":
        """With these as its last nodes and edges. The new nodes' masks are empty."""
        if suggestions is None:
            return self
        masks = self.masks.run_lengths()
        empty = RunLengths.from_ends([np.zeros(0, int)] * len(suggestions.labels), masks.size)
        longer: Any = {
            key: np.concatenate([getattr(self, key), more])
            for key, more in suggestions._asdict().items()
        }
        masks, crowd = (
            RunLengths(masks.rles + empty.rles, masks.size),
            np.pad(self.crowd, (0, len(empty.rles))),
        )
        return replace(self, masks=masks, crowd=crowd, suggestions=None, **longer)

    def select_edges(self, index: np.ndarray | slice) -> "SceneGraph":
        return replace(self, edges=self.edges[index], edge_scores=self.edge_scores[index])

    def best_edges(self, top_k: int | None, threshold: float = 0) -> "SceneGraph":
        """Keep the first `top_k` edges and tags that reach `threshold`. `unmerged` also loses the masks it spares."""
        graph = self.select_edges(np.flatnonzero(self.edge_scores >= threshold)[:top_k])
        graph.tags = dict([tag for tag in self.tags.items() if tag[1] >= threshold][:top_k])
        if self.unmerged:
            unmerged = self.unmerged.best_edges(top_k, threshold)
            graph.unmerged = unmerged.select_nodes(np.unique(unmerged.edges[:, :2]))
        return graph

    def with_node_scores(self, scores: np.ndarray) -> "SceneGraph":
        """The graph with these (N,) scores. Each edge's is multiplied by its ends', and ranked anew."""
        edge_scores = self.edge_scores * scores[self.edges[:, :2]].prod(1)
        graph = replace(self, scores=scores, edge_scores=edge_scores)
        return graph.select_edges(np.argsort(-edge_scores, kind="stable"))

    def one_edge_per_pair(self) -> "SceneGraph":
        """Keep the first edge of each ordered pair."""
        _, first = np.unique(
            self.edges[:, 0] * len(self.labels) + self.edges[:, 1], return_index=True
        )
        return self.select_edges(np.sort(first))

    def class_names(self) -> list[str]:
        """Each node's class as it is shown: "sky" for COCO's "sky-other-merged"."""
        return [plain_name(self.vocabulary.classes[label]) for label in self.labels]

    def node_names(self) -> list[str]:
        """Each node's class and number, as in "person 1" and "horse 2". Node i has number i + 1."""
        return [f"{name} {number}" for number, name in enumerate(self.class_names(), 1)]

    def save(self, path: str | Path) -> None:
        """As JSON: a line of graphs.jsonl, with the vocabulary."""
        from psg_blip.formats.graphs.writer import save_graph

        save_graph(self, Path(path))

    @staticmethod
    def load(path: str | Path) -> "SceneGraph":
        from psg_blip.formats.graphs.reader import load_graph

        return load_graph(Path(path))

    def to_networkx(self) -> Any:
        """A MultiDiGraph. Nodes are indices, with name, label, score and bbox; edges have predicate and score."""
        import networkx

        graph, boxes = networkx.MultiDiGraph(), self.masks.run_lengths().boxes().tolist()
        for node, (name, label) in enumerate(zip(self.node_names(), self.labels, strict=True)):
            score = float(self.scores[node])
            graph.add_node(
                node, name=name, label=self.vocabulary.classes[label], score=score, bbox=boxes[node]
            )
        for (s, o, p), score in zip(self.edges.tolist(), self.edge_scores.tolist(), strict=True):
            graph.add_edge(s, o, predicate=self.vocabulary.predicates[p], score=score)
        return graph

    def _repr_png_(self) -> bytes:
        """What a notebook shows."""
        from psg_blip.visualisation import draw_picture, encode_png

        return encode_png(draw_picture(self))

    def __str__(self) -> str:
        whole = self.joined(self.suggestions)
        names = whole.node_names()
        triplets = [
            f"{names[s]} {self.vocabulary.predicates[p]} {names[o]}" for s, o, p in whole.edges
        ]
        suggested = (
            f"suggested: {line}"
            for line in (*names[len(self.labels) :], *triplets[len(self.edges) :])
        )
        return "\n".join([*triplets[: len(self.edges)], *self.tags, *suggested])

    def __repr__(self) -> str:
        tags = f", {len(self.tags)} tags" if self.tags else ""
        return f"SceneGraph({len(self.labels)} nodes, {len(self.edges)} edges{tags})"
