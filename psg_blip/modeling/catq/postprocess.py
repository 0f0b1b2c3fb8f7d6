"""From CATQ's queries to a scene graph. The paper does not describe this step, so it is ours.

Each query has two entities. They are numbered subjects first: query i's subject is entity i, and
its object is entity Q + i.

Q: queries   C: classes   P: predicates   h, w: the masks' height and width, at stride 4
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor

from psg_blip.layers.mask_resizing import Frame, overlapping_masks
from psg_blip.modeling.mask2former.postprocess import Candidates, Segmenter
from psg_blip.structures import SceneGraph, Vocabulary

SAME_OBJECT_IOU = 0.5  # two masks that overlap by more show the same object


@dataclass(frozen=True, kw_only=True)
class TripletPostprocessor:
    """Merges the queries' masks into disjoint nodes, and joins those by the queries' predicates.

    Args:
        segmenter: makes candidate masks disjoint.
        relation_threshold: a query gives nodes if its probability of some relation is over this.
        missed_entity_threshold: in a grounded model, an entity that fits no segment becomes a node
            if it scores over this.
        predicates_per_query: how many of a query's best predicates the unmerged graph lists.
    """

    segmenter: Segmenter
    relation_threshold: float
    missed_entity_threshold: float
    predicates_per_query: int

    @classmethod
    def from_config(cls, cfg: CfgNode, vocabulary: Vocabulary) -> Self:
        inference = cfg.MODEL.INFERENCE
        return cls(
            segmenter=Segmenter.from_config(cfg, vocabulary),
            relation_threshold=inference.RELATION_THRESHOLD,
            missed_entity_threshold=inference.MISSED_END_THRESHOLD,
            predicates_per_query=inference.PREDICATES_PER_SLOT,
        )

    def __call__(
        self,
        mask_logits: Tensor,
        class_probs: np.ndarray,
        predicate_probs: np.ndarray,
        frame: Frame,
        segments: Candidates | None = None,
    ) -> SceneGraph:
        """Make one image's graph.

        Args:
            mask_logits: (2Q, h, w).
            class_probs: (2Q, C).
            predicate_probs: (Q, P + 1). The last is for "no relation".
            frame: the sizes of the model's input and of the photo.
            segments: a grounded model's, from its fourth decoder. The nodes are then these, and
                the entities that they miss.

        Returns:
            The graph, with the queries' own overlapping masks as its `unmerged`.
        """
        masks = _binary_masks(mask_logits, frame)
        ious = _ious(masks, masks)
        candidates, class_scores = self._vote(mask_logits, class_probs, predicate_probs, ious)
        candidate_ious = ious[:, candidates.queries]

        if segments is not None:
            segment_ious = _ious(masks, _binary_masks(segments.logits, frame))
            fits_none = segment_ious[candidates.queries].max(1, initial=0) <= SAME_OBJECT_IOU
            missed = np.flatnonzero(fits_none & (candidates.scores > self.missed_entity_threshold))
            candidates = _add_candidates(segments, candidates, missed)
            candidate_ious = np.hstack([segment_ious, candidate_ious[:, missed]])
            class_scores = np.append(segments.scores, class_scores[missed])

        nodes, best_candidates, node_of_candidate = self.segmenter(candidates, frame)
        node_of_entity = _best_nodes(candidate_ious, node_of_candidate)
        graph = _add_edges(nodes, class_scores[best_candidates], node_of_entity, predicate_probs)
        graph.unmerged = self._unmerged(mask_logits, class_probs, predicate_probs, ious, frame)
        return graph

    def _vote(
        self,
        mask_logits: Tensor,
        class_probs: np.ndarray,
        predicate_probs: np.ndarray,
        ious: np.ndarray,
    ) -> tuple[Candidates, np.ndarray]:
        """Group the entities that show one object, and let them vote on its mask and its class.

        Returns:
            One candidate for each object, and the probability of each one's class.
        """
        relation_probs = np.tile(1 - predicate_probs[:, -1], 2)  # (2Q,)
        # No loss has seen the masks of a query with no relation, so only the others vote.
        has_mask = ious.diagonal() > 0
        voters = np.flatnonzero((relation_probs > self.relation_threshold) & has_mask)
        voter_scores = (relation_probs * class_probs.max(1))[voters]
        group_of_voter = _group_greedily(ious[voters][:, voters] > SAME_OBJECT_IOU, voter_scores)
        groups = np.unique(group_of_voter)
        best_entities = voters[groups]

        votes = np.zeros((len(groups), len(class_probs)), np.float32)
        votes[:, voters] = (group_of_voter == groups[:, None]) * voter_scores
        votes /= votes.sum(1, keepdims=True)
        voted_probs = votes @ class_probs
        class_scores = voted_probs.max(1)
        candidates = Candidates(
            logits=torch.einsum(
                "ge,ehw->ghw", torch.from_numpy(votes).to(mask_logits), mask_logits
            ),
            labels=voted_probs.argmax(1),
            scores=class_scores * relation_probs[best_entities],
            queries=best_entities,
        )
        return candidates, class_scores

    def _unmerged(
        self,
        mask_logits: Tensor,
        class_probs: np.ndarray,
        predicate_probs: np.ndarray,
        ious: np.ndarray,
        frame: Frame,
    ) -> SceneGraph:
        """A triplet for each query, with its own two masks. Repeats of a better one go."""
        num_queries = len(predicate_probs)
        labels = class_probs.argmax(1)
        class_scores = class_probs.max(1)

        ranked_predicates = np.argsort(-predicate_probs[:, :-1], axis=1, kind="stable")
        best_predicates = ranked_predicates[:, : self.predicates_per_query]
        subjects = np.arange(num_queries).repeat(best_predicates.shape[1])
        objects = subjects + num_queries
        predicates = best_predicates.ravel()
        scores = class_scores[subjects] * predicate_probs[subjects, predicates]
        scores *= class_scores[objects]

        is_same_entity = (ious > SAME_OBJECT_IOU) & (labels == labels[:, None])
        is_same_triplet = (
            is_same_entity[subjects][:, subjects]
            & is_same_entity[objects][:, objects]
            & (predicates == predicates[:, None])
        )
        best_of_group = _group_greedily(is_same_triplet, scores)
        ranking = np.argsort(-scores, kind="stable")
        kept = ranking[best_of_group[ranking] == ranking]

        entities, pairs = np.unique(np.column_stack([subjects, objects])[kept], return_inverse=True)
        return SceneGraph(
            self.segmenter.vocabulary,
            labels=labels[entities],
            masks=overlapping_masks(mask_logits, frame)[entities],
            edges=np.column_stack([pairs, predicates[kept]]),
            scores=class_scores[entities],
            edge_scores=scores[kept],
        )


def _binary_masks(logits: Tensor, frame: Frame) -> Tensor:
    """From (N, h, w) logits to (N, pixels) zeros and ones."""
    return (frame.unpadded(logits) > 0).flatten(1).float()


def _ious(first: Tensor, second: Tensor) -> np.ndarray:
    """(N, M), for (N, pixels) and (M, pixels) binary masks."""
    intersections = first @ second.T
    unions = first.sum(1, keepdim=True) + second.sum(1) - intersections
    return (intersections / unions.clamp(min=1)).cpu().numpy()


def _group_greedily(is_alike: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """As in non-maximum suppression, the best free item takes every free item that is like it.

    Returns:
        For each item, the index of the best item of its group.
    """
    best_of_group = np.full(len(scores), -1)
    for index in np.argsort(-scores, kind="stable"):
        if best_of_group[index] < 0:
            best_of_group[is_alike[index] & (best_of_group < 0)] = index
            best_of_group[index] = index
    return best_of_group


def _add_candidates(segments: Candidates, entities: Candidates, chosen: np.ndarray) -> Candidates:
    """The segments, and then the chosen entities.

    An entity is cut out of each larger segment, which would otherwise win its pixels back.
    """
    segment_logits = segments.logits
    entity_logits = entities.logits[chosen]
    areas = (segment_logits > 0).sum((1, 2), keepdim=True)
    for logits in entity_logits:
        is_larger = areas > (logits > 0).sum()
        segment_logits = torch.where(is_larger, segment_logits.minimum(-logits), segment_logits)
    return Candidates(
        logits=torch.cat([segment_logits, entity_logits]),
        labels=np.append(segments.labels, entities.labels[chosen]),
        scores=np.append(segments.scores, entities.scores[chosen]),
        queries=np.append(segments.queries, entities.queries[chosen]),
    )


def _best_nodes(candidate_ious: np.ndarray, node_of_candidate: np.ndarray) -> np.ndarray:
    """(2Q,): the node of the candidate that each entity fits best, or -1 if it fits none."""
    ious = candidate_ious * (node_of_candidate >= 0)
    no_node = np.full(len(ious), SAME_OBJECT_IOU)  # a first column, which a candidate must beat
    return np.append(-1, node_of_candidate)[np.column_stack([no_node, ious]).argmax(1)]


def _add_edges(
    nodes: SceneGraph,
    class_scores: np.ndarray,
    node_of_entity: np.ndarray,
    predicate_probs: np.ndarray,
) -> SceneGraph:
    """Each query whose entities are two nodes gives an edge. An ordered pair keeps its best."""
    subjects, objects = node_of_entity.reshape(2, -1)
    queries = np.flatnonzero((subjects >= 0) & (objects >= 0) & (subjects != objects))
    subjects = subjects[queries]
    objects = objects[queries]
    probs = predicate_probs[queries, :-1]
    scores = class_scores[subjects] * probs.max(1) * class_scores[objects]
    edges = np.column_stack([subjects, objects, probs.argmax(1)])
    graph = replace(nodes, edges=edges, edge_scores=scores)
    return graph.select_edges(np.argsort(-scores, kind="stable")).one_edge_per_pair()
