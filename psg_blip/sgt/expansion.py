"""The expansion stage: from a graph with labels masked, to those labels.

B: graphs   N: nodes, padded   C: classes   P: predicates
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, groupby
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor, nn

from psg_blip.data.catalog import model_vocabulary
from psg_blip.data.records import Record
from psg_blip.modeling.base.counts import StepCounts
from psg_blip.modeling.base.model import BaseModel, require_finite
from psg_blip.modeling.base.task import Task
from psg_blip.structures import Vocabulary

from . import config
from .embedding import HIDDEN, GraphEmbedding, node_limit, padded, presence, relation_cells
from .questions import Question
from .tasks import TASKS
from .transformer import GraphTransformer

RELATED_WEIGHT = 0.3
TRIPLES_ASKED = 2**16  # the sum of N³ over the questions that a CPU answers at once


class Answer(NamedTuple):
    """For a question, or for the part of it that is within the node limit."""

    classes: np.ndarray  # (C,) log-probabilities, for the node in focus
    predicates: np.ndarray  # (P,) the same for the pair in focus, given that it is related
    nodes: np.ndarray  # (N,) those of the question that the part has
    best: np.ndarray  # (N, N) each pair's likeliest predicate
    chances: np.ndarray  # (N, N) the probability that a pair which shows no relation has that one
    related: np.ndarray  # (N, N) and that it has any


@META_ARCH_REGISTRY.register()
class SGTExpansion(BaseModel):
    """In training each input has a "question" and its whole "graph". In inference "questions" get "answers"."""

    class_heads, predicate_heads = ("class_head.",), ("predicate_head.",)

    is_predictor = False
    usage = "complete graphs.jsonl --weights FOLDER --output DIR"
    config_keys = config.EXPANSION_KEYS

    @configurable
    def __init__(
        self,
        *,
        vocabulary: Vocabulary,
        embedding: GraphEmbedding,
        transformer: GraphTransformer,
        limit: int,
    ) -> None:
        super().__init__(vocabulary)
        self.embedding, self.transformer, self.limit, dim = (
            embedding,
            transformer,
            limit,
            len(embedding.empty),
        )
        self.unknown = nn.Parameter(0.3 * torch.randn(dim))
        self.class_head = nn.Linear(dim, len(vocabulary.classes))
        self.predicate_head, self.related_head = (
            nn.Linear(dim, len(vocabulary.predicates)),
            nn.Linear(dim, 1),
        )
        self.converter = nn.Linear(dim, dim) if embedding.converter else None

    @classmethod
    def task(cls, cfg: CfgNode) -> Task:
        return TASKS["SGTExpansion"]

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        vocabulary = model_vocabulary(cfg)
        return {
            "vocabulary": vocabulary,
            "embedding": GraphEmbedding(cfg, vocabulary),
            "transformer": GraphTransformer(cfg.MODEL.SGT),
            "limit": node_limit(cfg),
        }

    def group_of(self, sample: Record) -> int:
        """The work grows as N³, so only graphs of about one size are padded to one another."""
        return (len(sample["graph"].labels) - 1) // 3 if self.training else 0

    def logits(self, questions: Sequence[Question]) -> tuple[Tensor, Tensor, Tensor]:
        """(B, N, C) of the classes, (B, N, N, P) of the predicates, and (B, N, N) of there being a relation."""
        graphs = [question.graph for question in questions]
        nodes, edges = self.embedding(graphs)
        unknown = padded(
            [np.arange(len(q.graph.labels)) == q.unknown for q in questions], self.device
        )
        edges = edges + (unknown[:, :, None] | unknown[:, None])[..., None] * self.unknown
        nodes, edges = self.transformer(nodes, edges, presence(graphs, self.device))
        if self.converter:
            edges = edges + self.converter(edges).transpose(1, 2)
        return (
            self.class_head(nodes).float(),
            self.predicate_head(edges).float(),
            self.related_head(edges)[..., 0].float(),
        )

    def losses(self, batch: list[Record], counts: StepCounts) -> dict[str, Tensor]:
        truths, shown = [s["graph"] for s in batch], [s["question"].graph for s in batch]
        classes, predicates, related = self.logits([sample["question"] for sample in batch])
        labels, shown_labels = (
            padded([g.labels for g in graphs], self.device) for graphs in (truths, shown)
        )
        cells, present = relation_cells(truths, self.device), presence(truths, self.device)
        asked = present[:, :, None] & present[:, None] & ~relation_cells(shown, self.device).any(-1)
        wrong_class = F.cross_entropy(classes.mT, labels, reduction="none") * (
            shown_labels == HIDDEN
        )
        wrong_predicate = -(cells * predicates.log_softmax(-1)).sum(-1) * asked
        wrong_link = (
            F.binary_cross_entropy_with_logits(related, cells.sum(-1), reduction="none") * asked
        )
        losses = {
            "loss_class": wrong_class,
            "loss_predicate": wrong_predicate,
            "loss_related": RELATED_WEIGHT * wrong_link,
        }
        return {name: loss.sum() / counts.images for name, loss in losses.items()}

    def infer(self, batch: list[Record]) -> list[Record]:
        return [{"answers": list(self.answers(sample["questions"]))} for sample in batch]

    @torch.no_grad()
    def answers(self, questions: Iterable[Question]) -> Iterator[Answer]:
        """Each question must have a node. Those of one size that follow each other run together."""
        room = TRIPLES_ASKED * (1 if self.device.type == "cpu" else 64)
        for size, run in groupby(
            (q.within(self.limit) for q in questions), lambda part: len(part[1])
        ):
            for group in batched(run, max(1, room // size**3)):
                require_finite(logits := self.logits([question for question, _ in group]))
                classes, predicates = logits[0].log_softmax(-1), logits[1].log_softmax(-1)
                (likeliest, best), related = predicates.max(-1), logits[2].sigmoid()
                rows, (s, o) = (
                    np.arange(len(group)),
                    np.array([question.focus for question, _ in group]).T,
                )
                outputs = (
                    classes[rows, s],
                    predicates[rows, s, o],
                    best,
                    likeliest.exp() * related,
                    related,
                )
                for (_, nodes), c, p, *pairs in zip(
                    group, *(x.cpu().numpy() for x in outputs), strict=True
                ):
                    yield Answer(c, p, nodes, *pairs)
