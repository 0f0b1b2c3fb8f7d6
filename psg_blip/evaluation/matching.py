"""Matches one image's predicted nodes and edges to its true segments and triplets.

N: predicted nodes   M: true segments   E: predicted edges   T: true triplets
"""

from dataclasses import dataclass

import numpy as np

from psg_blip.structures import SceneGraph
from psg_blip.utils.boxes import box_ious
from psg_blip.utils.errors import PsgError

from .overlap import Overlap

PROTOCOLS = ("openpsg", "single_mask")
NEVER = np.iinfo(np.int32).max  # the rank of a triplet that no edge recalls

# Every recall and every cause is computed from a table with such a row for each true triplet.
# A rank is the index of the first edge that does what its comment says, or NEVER.
TRIPLET_ROW = np.dtype(
    [
        ("image", np.int32),
        ("subject", np.int32),
        ("object", np.int32),
        ("predicate", np.int32),
        ("subject_class", np.int32),
        ("object_class", np.int32),
        ("is_located", bool),  # both segments are covered by a node, of any class
        ("is_matched", bool),  # both are covered by a node of the right class
        ("rank", np.int32),  # joins matched nodes, with the right predicate
        ("pair_rank", np.int32),  # joins matched nodes, with any predicate
        ("any_class_rank", np.int32),  # joins located nodes, with the right predicate
        ("unconstrained_rank", np.int32),  # as `rank`, where a pair may have several predicates
        ("predicted_predicate", np.int32),  # of the edge at `rank`, else at `pair_rank`, else -1
    ]
)


@dataclass(frozen=True)
class RecallOptions:
    """How recall is measured. PQ does not depend on these.

    Args:
        ks: the values of K in R@K.
        iou_threshold: the overlap that a node needs with a true segment.
        match_boxes: compare the segments' boxes, and not their masks.
    """

    ks: tuple[int, ...] = (20, 50, 100)
    iou_threshold: float = 0.5
    match_boxes: bool = False

    def __post_init__(self) -> None:
        if not self.ks or not all(0 < k < NEVER for k in self.ks):
            raise PsgError(f"each K must be from 1 to {NEVER - 1}, not {list(self.ks)}")
        if not 0 < self.iou_threshold < 1:
            raise PsgError(f"the IoU threshold must be between 0 and 1, not {self.iou_threshold}")


DEFAULT_OPTIONS = RecallOptions()


@dataclass(frozen=True)
class Matching:
    """One image's prediction against its truth, under one protocol."""

    edges: np.ndarray  # (E, 3) the edges that may score, best first
    unconstrained_edges: np.ndarray  # the same, with a pair's further predicates
    triplets: np.ndarray  # (T, 3) the true triplets that count
    true_labels: np.ndarray  # (M,)
    located: np.ndarray  # (N, M) bool: the node covers the segment
    matched: np.ndarray  # (N, M) bool: it also has the segment's class

    def rows(self, image: int = 0) -> np.ndarray:
        """(T,) rows of type TRIPLET_ROW, for the image of this number."""
        pairs = self.triplets[:, :2]
        joins_pair = self._joins(self.edges, self.matched)
        has_predicate = self.edges[:, 2:] == self.triplets[:, 2]
        rank = _first(joins_pair & has_predicate)
        pair_rank = _first(joins_pair)

        rows = np.empty(len(self.triplets), TRIPLET_ROW)
        rows["image"] = image
        rows["subject"], rows["object"], rows["predicate"] = self.triplets.T
        rows["subject_class"], rows["object_class"] = self.true_labels[pairs].T
        rows["is_located"] = self.located.any(0)[pairs].all(1)
        rows["is_matched"] = self.matched.any(0)[pairs].all(1)
        rows["rank"] = rank
        rows["pair_rank"] = pair_rank
        rows["any_class_rank"] = _first(self._joins(self.edges, self.located) & has_predicate)
        rows["unconstrained_rank"] = self._unconstrained_rank() if self.drops_predicates else rank

        best_edge = np.where(rank < NEVER, rank, pair_rank)
        predicates_or_none = np.append(self.edges[:, 2], -1)
        rows["predicted_predicate"] = predicates_or_none.take(best_edge, mode="clip")
        return rows

    @property
    def drops_predicates(self) -> bool:
        """Whether the protocol dropped a pair's second predicate."""
        return len(self.unconstrained_edges) > len(self.edges)

    def _unconstrained_rank(self) -> np.ndarray:
        edges = self.unconstrained_edges
        has_predicate = edges[:, 2:] == self.triplets[:, 2]
        return _first(self._joins(edges, self.matched) & has_predicate)

    def _joins(self, edges: np.ndarray, matches: np.ndarray) -> np.ndarray:
        """(E, T): whether the edge's two nodes match the triplet's two segments."""
        subjects = matches[:, self.triplets[:, 0]]
        objects = matches[:, self.triplets[:, 1]]
        return subjects[edges[:, 0]] & objects[edges[:, 1]]


def match(
    prediction: SceneGraph,
    truth: SceneGraph,
    protocol: str,
    options: RecallOptions = DEFAULT_OPTIONS,
    overlap: Overlap | None = None,
) -> Matching:
    """Match a prediction to the truth. docs/evaluation.md defines the two protocols.

    Args:
        prediction: a model's graph. The `openpsg` protocol reads its `unmerged`, if it has one.
        truth: the annotated graph of the same image.
        protocol: one of PROTOCOLS.
        options: says how nodes are matched.
        overlap: that of the two graphs' masks, if it is known already.

    Returns:
        The matched nodes, and the edges and triplets that count under the protocol.
    """
    if protocol == "openpsg" and prediction.unmerged is not None:
        prediction = prediction.unmerged
        overlap = None
    if options.match_boxes:
        ious = box_ious(prediction.node_boxes(), truth.node_boxes())
    else:
        ious = (overlap or Overlap.of(prediction, truth)).ious
    same_class = prediction.labels[:, None] == truth.labels

    if protocol == "openpsg":
        located = ious >= options.iou_threshold
        triplets = _without_repeats(truth.edges)
        edges = prediction.edges
        unconstrained_edges = edges
    else:
        located = _one_to_one(ious > options.iou_threshold, ious, same_class)
        triplets = truth.edges
        edges = prediction.one_edge_per_pair().edges
        has_repeats = len(edges) < len(prediction.edges)
        unconstrained_edges = _without_repeats(prediction.edges) if has_repeats else edges
    matched = located & same_class
    return Matching(edges, unconstrained_edges, triplets, truth.labels, located, matched)


def _without_repeats(edges: np.ndarray) -> np.ndarray:
    """The (E, 3) rows in their order, each once."""
    distinct = dict.fromkeys(map(tuple, edges.tolist()))
    return np.array(list(distinct), np.int64).reshape(-1, 3)


def _one_to_one(is_close: np.ndarray, ious: np.ndarray, same_class: np.ndarray) -> np.ndarray:
    """(N, M): greedy assignment, by the right class first and then by IoU.

    Disjoint masks with an IoU over 0.5 are one to one already. Boxes and lower thresholds are not.
    """
    nodes, segments = is_close.nonzero()
    if len(set(nodes.tolist())) == len(set(segments.tolist())) == len(nodes):
        return is_close
    assigned = np.zeros_like(is_close)
    priority = ious[nodes, segments] + same_class[nodes, segments]
    for index in np.argsort(-priority, kind="stable"):
        is_taken = assigned[nodes[index]].any() or assigned[:, segments[index]].any()
        assigned[nodes[index], segments[index]] = not is_taken
    return assigned


def _first(flags: np.ndarray) -> np.ndarray:
    """(T,): the first true row in each column of (E, T), or NEVER."""
    ranks = np.arange(len(flags), dtype=np.int32)
    return np.where(flags, ranks[:, None], NEVER).min(0, initial=NEVER)
