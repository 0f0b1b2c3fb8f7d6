"""Runs a trained expansion stage, to find what a graph lacks and which relations are unlikely."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from psg_blip.checkpoint.loaded import LoadedCheckpoint
from psg_blip.structures import SceneGraph, Suggestions
from psg_blip.utils.errors import PsgError

from .data.masking import MASKED_CLASS, MaskedGraph, mask_class, mask_edges, mask_relation
from .data.subgraphs import partition
from .modeling.expansion import ExpansionPrediction, SGTExpansion
from .stages import EXPANSION, STAGES, stage_of

MAX_NEW_OBJECTS = 100
MIN_RELATED_PROB = 0.5  # a new node gets its likeliest relation, and any other that is over this


class Completer:
    """Suggests relations and objects for a scene graph. It reads the labels, and no masks.

    Args:
        checkpoint: of `SGTExpansion`, or of a subclass: a file, a packed folder or a hub name.
        device: by default the GPU, if there is one.
    """

    def __init__(
        self, checkpoint: str | Path | LoadedCheckpoint, device: str | None = None
    ) -> None:
        loaded = LoadedCheckpoint.of(checkpoint, device)
        if stage_of(loaded) != EXPANSION:
            raise PsgError(
                f"{loaded.weights.source} holds the model {loaded.name}, "
                f"and not {STAGES[EXPANSION]}"
            )
        self.model: SGTExpansion = loaded.build()
        self.vocabulary = self.model.vocabulary

    def __call__(
        self, graph: SceneGraph, objects: int = 1, relations: int = 5, apart: Sequence[int] = ()
    ) -> SceneGraph:
        """Complete a graph.

        Args:
            graph: in the model's vocabulary.
            objects: how many new objects to suggest. Each comes with its relations.
            relations: how many relations to suggest between the graph's own nodes.
            apart: the nodes to which no new object may be related.

        Returns:
            The same graph with `suggestions`. The relations between its own nodes come first.
        """
        if not 0 <= objects <= MAX_NEW_OBJECTS or relations < 0:
            raise PsgError(
                f"ask for 0 to {MAX_NEW_OBJECTS} objects and 0 or more relations, "
                f"not {objects} and {relations}"
            )
        model_graph = self._in_model_vocabulary(graph)
        new_objects = _no_suggestions()
        for _ in range(objects):
            addition = self._suggest_object(model_graph.joined(new_objects), apart)
            new_objects = _concatenate(new_objects, addition)
        new_relations = self._suggest_relations(model_graph, relations)
        return replace(graph, suggestions=_concatenate(new_relations, new_objects))

    def predicate_probabilities(self, graph: SceneGraph) -> np.ndarray:
        """(edges, predicates): what the model expects on each edge, with that pair masked."""
        graph = self._in_model_vocabulary(graph)
        pairs, pair_of_edge = np.unique(graph.edges[:, :2], axis=0, return_inverse=True)
        predictions = self.model.predict(mask_relation(graph, *pair) for pair in pairs.tolist())
        probs = np.exp([prediction.predicate_log_probs for prediction in predictions])
        return probs.reshape(-1, len(self.vocabulary.predicates))[pair_of_edge]

    def _in_model_vocabulary(self, graph: SceneGraph) -> SceneGraph:
        """Only the labels in use are compared, as a graph from a file may name no others."""
        for kind, labels in (("classes", graph.labels), ("predicates", graph.edges[:, 2])):
            model_names = getattr(self.vocabulary, kind)
            graph_names = getattr(graph.vocabulary, kind)
            for label in np.unique(labels):
                if label >= len(model_names) or model_names[label] != graph_names[label]:
                    raise PsgError(
                        "the graph is of another vocabulary: "
                        f"its {kind}[{label}] is {graph_names[label]!r}"
                    )
        return SceneGraph(self.vocabulary, graph.labels, graph.masks.run_lengths(), graph.edges)

    def _predict(self, masked: MaskedGraph) -> ExpansionPrediction:
        return next(self.model.predict([masked]))

    def _suggest_relations(self, graph: SceneGraph, count: int) -> Suggestions:
        """The likeliest relations on the ordered pairs that have none."""
        candidates = _no_suggestions()
        if count == 0:
            return candidates
        for nodes in partition(graph, self.model.max_nodes):
            part = graph.select_nodes(nodes)
            is_open = ~np.eye(len(nodes), dtype=bool)
            is_open[part.edges[:, 0], part.edges[:, 1]] = False
            prediction = self._predict(MaskedGraph(part))._replace(nodes=nodes)
            candidates = _concatenate(candidates, _relations(prediction, *np.nonzero(is_open)))
        best = np.argsort(-candidates.edge_scores, kind="stable")[:count]
        return candidates._replace(
            edges=candidates.edges[best], edge_scores=candidates.edge_scores[best]
        )

    def _suggest_object(self, graph: SceneGraph, apart: Sequence[int]) -> Suggestions:
        """Predict a new node's class with its edges masked, and then its edges given that class."""
        node = len(graph.labels)
        new_node = _no_suggestions()._replace(labels=np.array([MASKED_CLASS]), scores=np.zeros(1))
        masked = mask_class(graph.joined(new_node), node, edges_visible=False)
        log_probs = self._predict(masked).class_log_probs
        new_node.labels[0] = log_probs.argmax()
        new_node.scores[0] = np.exp(log_probs.max())

        prediction = self._predict(mask_edges(graph.joined(new_node), node))
        is_new = prediction.nodes == node
        may_relate = ~is_new & ~np.isin(prediction.nodes, apart)
        is_outgoing = is_new[:, None] & may_relate
        subjects, objects = np.nonzero(is_outgoing | is_outgoing.T)
        related_probs = prediction.related_probs[subjects, objects]
        count = max(1, (related_probs > MIN_RELATED_PROB).sum())
        best = np.argsort(-related_probs, kind="stable")[:count]
        return _concatenate(new_node, _relations(prediction, subjects[best], objects[best]))


def _no_suggestions() -> Suggestions:
    return Suggestions(np.zeros(0, np.int64), np.zeros(0), np.zeros((0, 3), np.int64), np.zeros(0))


def _concatenate(first: Suggestions, second: Suggestions) -> Suggestions:
    return Suggestions(*(np.concatenate(fields) for fields in zip(first, second, strict=True)))


def _relations(
    prediction: ExpansionPrediction, subjects: np.ndarray, objects: np.ndarray
) -> Suggestions:
    """These pairs with their best predicates. The arguments index `prediction.nodes`."""
    predicates = prediction.best_predicates[subjects, objects]
    edges = np.column_stack([prediction.nodes[subjects], prediction.nodes[objects], predicates])
    scores = prediction.best_probs[subjects, objects]
    return _no_suggestions()._replace(edges=edges, edge_scores=scores)
