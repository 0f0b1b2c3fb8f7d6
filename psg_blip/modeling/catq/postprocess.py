"""From a triplet model's slots to a scene graph.

Q: slots. Ends are numbered subjects first: slot i's subject is end i, and its object is end Q + i.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from psg_blip.modeling.mask2former.panoptic import Frame, overlapping_masks
from psg_blip.modeling.mask2former.postprocess import Candidates, Segmenter
from psg_blip.structures import SceneGraph

SAME_OBJECT_IOU = 0.5


@dataclass(frozen=True, kw_only=True)
class TripletPostprocessor:
    segmenter: Segmenter
    relation_threshold: float
    missed_end_threshold: float
    predicates_per_slot: int

    def __call__(
        self,
        logits: Tensor,
        classes: np.ndarray,
        predicates: np.ndarray,
        frame: Frame,
        segments: Candidates | None = None,
    ) -> SceneGraph:
        """logits: (2Q, h, w) masks. classes: (2Q, classes), and predicates: (Q, predicates + 1), are probabilities.

        The nodes are made from the ends or, in a grounded model, from the `segments` and the ends that those miss.
        """
        masks = _binary(logits, frame)
        ious = _ious(masks, masks)
        candidates, certainty = self._voted(logits, classes, predicates, ious)
        fits = ious[:, candidates.slots]
        if segments is not None:
            grounds = _ious(masks, _binary(segments.logits, frame))
            missed = grounds[candidates.slots].max(1, initial=0) <= SAME_OBJECT_IOU
            missed = np.flatnonzero(missed & (candidates.scores > self.missed_end_threshold))
            arrays = (
                np.append(a, b[missed]) for a, b in zip(segments[1:], candidates[1:], strict=True)
            )
            candidates = Candidates(
                _with_cut_in(segments.logits, candidates.logits[missed]), *arrays
            )
            fits, certainty = (
                np.hstack([grounds, fits[:, missed]]),
                np.append(segments.scores, certainty[missed]),
            )
        nodes, best, node_of = self.segmenter(candidates, frame)
        graph = _joined(nodes, certainty[best], fits, node_of, predicates)
        graph.unmerged = self._unmerged(logits, classes, predicates, ious, frame)
        return graph

    def _unmerged(
        self,
        logits: Tensor,
        classes: np.ndarray,
        predicates: np.ndarray,
        ious: np.ndarray,
        frame: Frame,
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
        return SceneGraph(
            self.segmenter.vocabulary, labels[ends], masks, edges, scores[ends], ranks[rows]
        )

    def _voted(
        self, logits: Tensor, classes: np.ndarray, predicates: np.ndarray, ious: np.ndarray
    ) -> tuple[Candidates, np.ndarray]:
        """The objects at the ends, each once, and how certain their classes are."""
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
        return Candidates(candidates, labels, scores, trusted[heads]), voted.max(1)


def _with_cut_in(segments: Tensor, ends: Tensor) -> Tensor:
    """The logits of both. An end is cut out of each larger segment, which would otherwise win its pixels back."""
    areas = (segments > 0).sum((1, 2), keepdim=True)
    for end in ends:
        segments = torch.where(areas > (end > 0).sum(), segments.minimum(-end), segments)
    return torch.cat([segments, ends])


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
    predicates: np.ndarray,
) -> SceneGraph:
    """Any slot adds an edge between the two nodes that its ends fit best, and each ordered pair keeps its best edge.

    fits: (2Q, candidates) IoUs, which count over SAME_OBJECT_IOU. node_of: each candidate's node, or -1.
    """
    fits = np.column_stack([np.full(len(fits), SAME_OBJECT_IOU), fits * (node_of >= 0)])
    s, o = np.append(-1, node_of)[fits.argmax(1)].reshape(2, -1)
    rows = np.flatnonzero((s >= 0) & (o >= 0) & (s != o))
    ranks = certainty[s[rows]] * predicates[rows, :-1].max(1) * certainty[o[rows]]
    graph = replace(
        nodes, edges=np.column_stack([s, o, predicates[:, :-1].argmax(1)])[rows], edge_scores=ranks
    )
    return graph.select_edges(np.argsort(-ranks, kind="stable")).one_edge_per_pair()


def _leaders(alike: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Greedy grouping: the best item that is still free leads every free item that is like it."""
    leaders = np.full(len(scores), -1)
    for index in np.argsort(-scores, kind="stable"):
        if leaders[index] < 0:
            leaders[alike[index] & (leaders < 0)] = index
            leaders[index] = index
    return leaders
