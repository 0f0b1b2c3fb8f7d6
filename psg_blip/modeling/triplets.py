"""From a triplet model's slots to a scene graph.

Q: slots. Ends are numbered subjects first: slot i's subject is end i, and its object is end Q + i.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..structures import SceneGraph, Vocabulary
from .panoptic import Frame, overlapping_masks, panoptic_segments
from .segmenter import Segments

SAME_OBJECT_IOU = 0.5


@dataclass(frozen=True, kw_only=True)
class TripletPostprocessor:
    vocabulary: Vocabulary
    relation_threshold: float
    overlap_threshold: float
    predicates_per_slot: int
    grounding_iou: float = SAME_OBJECT_IOU

    def __call__(
        self,
        logits: Tensor,
        classes: np.ndarray,
        predicates: np.ndarray,
        frame: Frame,
        segments: Segments | None = None,
    ) -> SceneGraph:
        """logits: (2Q, h, w) masks. classes: (2Q, classes), and predicates: (Q, predicates + 1), are probabilities.

        The nodes are the `segments`, if given, and otherwise are made from the ends.
        """
        masks = _binary(logits, frame)
        ious = _ious(masks, masks)
        if segments is None:
            graph = self._merged(logits, classes, predicates, ious, frame)
        else:
            fits = _ious(masks, _binary(segments.logits, frame))
            graph = _joined(
                segments.graph, segments.graph.scores, fits, segments.node_of, self.grounding_iou, predicates
            )
        graph.unmerged = self._unmerged(logits, classes, predicates, ious, frame)
        return graph

    def _unmerged(
        self, logits: Tensor, classes: np.ndarray, predicates: np.ndarray, ious: np.ndarray, frame: Frame
    ) -> SceneGraph:
        """A row for each slot, with its own two masks, less the rows that repeat a better one."""
        slots, labels, scores = len(predicates), classes.argmax(1), classes.max(1)
        top = np.argsort(-predicates[:, :-1], axis=1, kind="stable")[:, : self.predicates_per_slot]
        s, p = np.arange(slots).repeat(top.shape[1]), top.ravel()
        o = s + slots
        ranks = scores[s] * predicates[s, p] * scores[o]
        same = (ious > SAME_OBJECT_IOU) & (labels == labels[:, None])
        leaders = _leaders(same[s][:, s] & same[o][:, o] & (p == p[:, None]), ranks)
        rows = np.argsort(-ranks, kind="stable")
        rows = rows[leaders[rows] == rows]
        ends, pairs = np.unique(np.column_stack([s, o])[rows], return_inverse=True)
        masks = overlapping_masks(logits, frame)[ends]
        edges = np.column_stack([pairs, p[rows]])
        return SceneGraph(self.vocabulary, labels[ends], masks, edges, scores[ends], ranks[rows])

    def _merged(
        self, logits: Tensor, classes: np.ndarray, predicates: np.ndarray, ious: np.ndarray, frame: Frame
    ) -> SceneGraph:
        """Disjoint segments, and each ordered pair's best edge."""
        slots, related = len(predicates), np.tile(1 - predicates[:, -1], 2)
        # No loss has seen the masks of a slot with no relation, so only the others make nodes.
        trusted = np.flatnonzero((related > self.relation_threshold) & (ious.diagonal() > 0))
        trust = (related * classes.max(1))[trusted]
        leaders = _leaders(ious[trusted][:, trusted] > SAME_OBJECT_IOU, trust)
        heads = np.unique(leaders)

        # The copies of an object vote on its mask and its class.
        votes = np.zeros((len(heads), 2 * slots), np.float32)
        votes[:, trusted] = (leaders == heads[:, None]) * trust
        votes /= votes.sum(1, keepdims=True)
        voted = votes @ classes
        labels, scores = voted.argmax(1), voted.max(1) * related[trusted[heads]]
        candidates = torch.einsum("cn,nhw->chw", torch.from_numpy(votes).to(logits), logits)
        things = len(self.vocabulary.things)
        masks, best, segment_of = panoptic_segments(candidates, labels, scores, things, self.overlap_threshold, frame)

        nodes = SceneGraph(self.vocabulary, labels[best], masks, np.zeros(0), scores[best])
        return _joined(nodes, voted.max(1)[best], ious[:, trusted[heads]], segment_of, SAME_OBJECT_IOU, predicates)


def _binary(logits: Tensor, frame: Frame) -> Tensor:
    return (frame.unpadded(logits) > 0).flatten(1).float()


def _ious(a: Tensor, b: Tensor) -> np.ndarray:
    shared = a @ b.T
    return (shared / (a.sum(1, keepdim=True) + b.sum(1) - shared).clamp(min=1)).cpu().numpy()


def _joined(
    nodes: SceneGraph,
    certainty: np.ndarray,
    fits: np.ndarray,
    node_of: np.ndarray,
    least: float,
    predicates: np.ndarray,
) -> SceneGraph:
    """Any slot adds an edge between the two nodes that its ends fit best, and each ordered pair keeps its best edge.

    fits: (2Q, candidates) IoUs, which count over `least`. node_of: each candidate's node, or -1.
    """
    fits = np.column_stack([np.full(len(fits), least), fits * (node_of >= 0)])
    s, o = np.append(-1, node_of)[fits.argmax(1)].reshape(2, -1)
    rows = np.flatnonzero((s >= 0) & (o >= 0) & (s != o))
    ranks = certainty[s[rows]] * predicates[rows, :-1].max(1) * certainty[o[rows]]
    graph = replace(nodes, edges=np.column_stack([s, o, predicates[:, :-1].argmax(1)])[rows], edge_scores=ranks)
    return graph.select_edges(np.argsort(-ranks, kind="stable")).one_edge_per_pair()


def _leaders(alike: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Greedy grouping: the best item that is still free leads every free item that is like it."""
    leaders = np.full(len(scores), -1)
    for index in np.argsort(-scores, kind="stable"):
        if leaders[index] < 0:
            leaders[alike[index] & (leaders < 0)] = index
            leaders[index] = index
    return leaders
