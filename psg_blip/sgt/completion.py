"""What a trained expansion stage makes of a graph: what it lacks, and which of its relations are unlikely."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from psg_blip.checkpoint.loaded import LoadedCheckpoint
from psg_blip.structures import SceneGraph, Suggestions
from psg_blip.utils.errors import PsgError

from .embedding import HIDDEN
from .expansion import SGTExpansion
from .parts import parts
from .questions import Question, about_class, about_edges, about_relation

MOST_OBJECTS = 100
SURE = 0.5  # a new node gets its likeliest relation, and any other that is this likely


class Completer:
    """Runs a checkpoint of the expansion stage, on the GPU if there is one. It reads labels, and no masks."""

    def __init__(
        self, checkpoint: str | Path | LoadedCheckpoint, device: str | None = None
    ) -> None:
        trained = LoadedCheckpoint.of(checkpoint, device)
        if trained.name != "SGTExpansion":
            raise PsgError(
                f"{trained.weights.source} holds the model {trained.name}, and not SGTExpansion"
            )
        self.model: SGTExpansion = trained.build()
        self.vocabulary = self.model.vocabulary

    def __call__(
        self, graph: SceneGraph, objects: int = 1, relations: int = 5, apart: Sequence[int] = ()
    ) -> SceneGraph:
        """The graph with `suggestions`: so many relations between its nodes, then so many objects, with theirs.

        No new object is related to the nodes of `apart`.
        """
        if not 0 <= objects <= MOST_OBJECTS or relations < 0:
            raise PsgError(
                f"ask for 0 to {MOST_OBJECTS} objects and 0 or more relations, not {objects} and {relations}"
            )
        own = self._readable(graph)
        edges, scores = self._missing_relations(own, relations)
        new = Suggestions(
            np.zeros(0, np.int64), np.zeros(0), np.zeros((0, 3), np.int64), np.zeros(0)
        )
        for _ in range(objects):
            new = self._with_one_more(own, new, apart)
        new = new._replace(
            edges=np.vstack([edges, new.edges]), edge_scores=np.append(scores, new.edge_scores)
        )
        return replace(graph, suggestions=new)

    def predicate_probabilities(self, graph: SceneGraph) -> np.ndarray:
        """(edges, predicates): what the model expects on each edge, with that pair masked."""
        own = self._readable(graph)
        pairs, rows = np.unique(own.edges[:, :2], axis=0, return_inverse=True)
        answers = self.model.answers(about_relation(own, s, o) for s, o in pairs.tolist())
        return np.exp([answer.predicates for answer in answers]).reshape(
            -1, len(self.vocabulary.predicates)
        )[rows]

    def _readable(self, graph: SceneGraph) -> SceneGraph:
        """In the model's vocabulary. A graph that was read with none has only the names that it shows."""
        for kind, labels in (("classes", graph.labels), ("predicates", graph.edges[:, 2])):
            ours, theirs = getattr(self.vocabulary, kind), getattr(graph.vocabulary, kind)
            for label in np.unique(labels):
                if label >= len(ours) or ours[label] != theirs[label]:
                    raise PsgError(
                        f"the graph is of another vocabulary: its {kind}[{label}] is {theirs[label]!r}"
                    )
        return SceneGraph(self.vocabulary, graph.labels, graph.masks.run_lengths(), graph.edges)

    def _missing_relations(self, graph: SceneGraph, count: int) -> tuple[np.ndarray, np.ndarray]:
        edges, scores = np.zeros((0, 3), np.int64), np.zeros(0)
        for nodes in parts(graph, self.model.limit) if count else ():
            (answer,) = self.model.answers([Question(part := graph.select_nodes(nodes))])
            free = ~np.eye(len(nodes), dtype=bool)
            free[part.edges[:, 0], part.edges[:, 1]] = False
            s, o = np.nonzero(free)
            edges = np.vstack([edges, np.column_stack([nodes[s], nodes[o], answer.best[s, o]])])
            scores = np.append(scores, answer.chances[s, o])
        best = np.argsort(-scores, kind="stable")[:count]
        return edges[best], scores[best]

    def _with_one_more(
        self, graph: SceneGraph, new: Suggestions, apart: Sequence[int]
    ) -> Suggestions:
        """First its class, with its edges masked; then its edges, given that class."""
        new, node = (
            new._replace(labels=np.append(new.labels, HIDDEN)),
            len(graph.labels) + len(new.labels),
        )
        new = new._replace(scores=np.append(new.scores, 0))
        (answer,) = self.model.answers([about_class(graph.joined(new), node, edges_visible=False)])
        new.labels[-1], new.scores[-1] = answer.classes.argmax(), np.exp(answer.classes.max())
        (answer,) = self.model.answers([about_edges(graph.joined(new), node)])
        own = answer.nodes == node
        links = own[:, None] & ~(own | np.isin(answer.nodes, apart))
        s, o = np.nonzero(links | links.T)
        order = np.argsort(-answer.related[s, o], kind="stable")
        kept = order[: max(1, (answer.related[s, o] > SURE).sum())]
        s, o = s[kept], o[kept]
        edges = np.vstack(
            [new.edges, np.column_stack([answer.nodes[s], answer.nodes[o], answer.best[s, o]])]
        )
        return new._replace(
            edges=edges, edge_scores=np.append(new.edge_scores, answer.chances[s, o])
        )
