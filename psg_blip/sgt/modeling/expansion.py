"""The expansion stage: it predicts the masked classes and relations of a graph.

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
from psg_blip.layers.device import by_device
from psg_blip.modeling.base.counts import StepCounts
from psg_blip.modeling.base.model import BaseModel, require_finite
from psg_blip.modeling.base.task import Task
from psg_blip.sgt import config, tasks
from psg_blip.sgt.data.masking import MASKED_CLASS, MaskedGraph
from psg_blip.sgt.data.subgraphs import max_nodes_of
from psg_blip.structures import Vocabulary

from .batching import pad_labels, pad_nodes, predicate_matrix, valid_nodes
from .embedding import GraphEmbedding, learned_embedding
from .transformer import GraphTransformer

RELATED_LOSS_WEIGHT = 0.3
# The sum of N³ over the graphs of one forward pass in inference.
TRIPLES_PER_PASS_ON_CPU = 2**16
TRIPLES_PER_PASS_ON_GPU = 2**22


class ExpansionLogits(NamedTuple):
    """The outputs of the three heads, in fp32."""

    classes: Tensor  # (B, N, C)
    predicates: Tensor  # (B, N, N, P), given that the pair is related
    related: Tensor  # (B, N, N), that a pair which shows no relation has one


class ExpansionPrediction(NamedTuple):
    """For one masked graph, or for the part of it that is within the node limit."""

    class_log_probs: np.ndarray  # (C,) of the target node
    predicate_log_probs: np.ndarray  # (P,) of the target pair, given that it is related
    nodes: np.ndarray  # (N,) the indices that the part's nodes have in the masked graph
    best_predicates: np.ndarray  # (N, N)
    best_probs: np.ndarray  # (N, N) that a pair which shows no relation has its best predicate
    related_probs: np.ndarray  # (N, N) that it has any predicate


@META_ARCH_REGISTRY.register()
class SGTExpansion(BaseModel):
    """A graph transformer on labels alone.

    In training each input has a "masked_graph" and the true "graph". In inference each input has
    a list of "masked_graphs", and its output a list of "predictions".

    Args:
        vocabulary: the classes and the predicates.
        embedding: makes the first states.
        transformer: updates them.
        max_nodes: a larger graph is cropped around its target.
    """

    class_heads = ("class_head.",)
    predicate_heads = ("predicate_head.",)

    outpainting_stage = "expansion"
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
        max_nodes: int,
    ) -> None:
        super().__init__(vocabulary)
        self.embedding = embedding
        self.transformer = transformer
        self.max_nodes = max_nodes
        dim = embedding.dim
        self.unknown = learned_embedding(dim)  # marks the edges of a node that has all masked
        self.class_head = nn.Linear(dim, len(vocabulary.classes))
        self.predicate_head = nn.Linear(dim, len(vocabulary.predicates))
        self.related_head = nn.Linear(dim, 1)
        # It lets the prediction for (i, j) read the state of the converse edge (j, i).
        self.converter = None if embedding.converter is None else nn.Linear(dim, dim)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        vocabulary = model_vocabulary(cfg)
        return {
            "vocabulary": vocabulary,
            "embedding": GraphEmbedding(cfg, vocabulary),
            "transformer": GraphTransformer(cfg.MODEL.SGT),
            "max_nodes": max_nodes_of(cfg),
        }

    @classmethod
    def task(cls, cfg: CfgNode) -> Task:
        """It learns from masked graphs, and is scored by the rank of the true label."""
        return tasks.EXPANSION_TASK

    def group_of(self, sample: Record) -> int:
        """The work grows as N³, so only graphs of about one size are padded to one another."""
        return (len(sample["graph"].labels) - 1) // 3 if self.training else 0

    def logits(self, masked_graphs: Sequence[MaskedGraph]) -> ExpansionLogits:
        """Run the model on B graphs, none of which is over the node limit."""
        graphs = [masked.graph for masked in masked_graphs]
        nodes, edges = self.embedding(graphs)

        flags = [np.arange(len(each.graph.labels)) == each.isolated_node for each in masked_graphs]
        is_isolated = pad_nodes(flags, self.device)
        is_unknown = is_isolated[:, :, None] | is_isolated[:, None]
        edges = edges + is_unknown[..., None] * self.unknown

        nodes, edges = self.transformer(nodes, edges, valid_nodes(graphs, self.device))
        if self.converter is not None:
            edges = edges + self.converter(edges).transpose(1, 2)
        return ExpansionLogits(
            classes=self.class_head(nodes).float(),
            predicates=self.predicate_head(edges).float(),
            related=self.related_head(edges)[..., 0].float(),
        )

    def losses(self, batch: list[Record], counts: StepCounts) -> dict[str, Tensor]:
        """Cross-entropy on the masked classes, and on the pairs that show no relation."""
        masked_graphs = [sample["masked_graph"] for sample in batch]
        logits = self.logits(masked_graphs)

        true_graphs = [sample["graph"] for sample in batch]
        true_labels = pad_labels(true_graphs, self.device)
        true_predicates = predicate_matrix(true_graphs, self.device)
        is_valid = valid_nodes(true_graphs, self.device)

        shown_graphs = [masked.graph for masked in masked_graphs]
        is_class_masked = pad_labels(shown_graphs, self.device) == MASKED_CLASS
        shows_relation = predicate_matrix(shown_graphs, self.device).any(-1)
        is_pair_open = is_valid[:, :, None] & is_valid[:, None] & ~shows_relation

        class_losses = F.cross_entropy(logits.classes.mT, true_labels, reduction="none")
        predicate_losses = -(true_predicates * logits.predicates.log_softmax(-1)).sum(-1)
        related_losses = F.binary_cross_entropy_with_logits(
            logits.related, true_predicates.sum(-1), reduction="none"
        )
        losses = {
            "loss_class": class_losses * is_class_masked,
            "loss_predicate": predicate_losses * is_pair_open,
            "loss_related": RELATED_LOSS_WEIGHT * related_losses * is_pair_open,
        }
        return {name: loss.sum() / counts.images for name, loss in losses.items()}

    def infer(self, batch: list[Record]) -> list[Record]:
        """Each output has the "predictions" for its input's "masked_graphs"."""
        return [{"predictions": list(self.predict(sample["masked_graphs"]))} for sample in batch]

    @torch.no_grad()
    def predict(self, masked_graphs: Iterable[MaskedGraph]) -> Iterator[ExpansionPrediction]:
        """Predict what is masked.

        Args:
            masked_graphs: of any sizes, each with at least one node. Consecutive graphs of one
                size share a forward pass.

        Returns:
            A prediction for each graph, in their order.
        """
        max_triples = by_device(
            self.device, on_cpu=TRIPLES_PER_PASS_ON_CPU, on_gpu=TRIPLES_PER_PASS_ON_GPU
        )
        parts = (masked.cropped(self.max_nodes) for masked in masked_graphs)
        for num_nodes, same_size in groupby(parts, key=lambda part: len(part[1])):
            for group in batched(same_size, max(1, max_triples // num_nodes**3)):
                cropped_graphs, node_indices = zip(*group, strict=True)
                yield from self._predict_batch(cropped_graphs, node_indices)

    def _predict_batch(
        self, masked_graphs: Sequence[MaskedGraph], node_indices: Sequence[np.ndarray]
    ) -> Iterator[ExpansionPrediction]:
        logits = self.logits(masked_graphs)
        require_finite(logits)
        class_log_probs = logits.classes.log_softmax(-1)
        predicate_log_probs = logits.predicates.log_softmax(-1)
        best = predicate_log_probs.max(-1)
        related_probs = logits.related.sigmoid()

        rows = np.arange(len(masked_graphs))
        subjects, objects = np.array([masked.target for masked in masked_graphs]).T
        tensors = {
            "class_log_probs": class_log_probs[rows, subjects],
            "predicate_log_probs": predicate_log_probs[rows, subjects, objects],
            "best_predicates": best.indices,
            "best_probs": best.values.exp() * related_probs,
            "related_probs": related_probs,
        }
        arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        for row, nodes in enumerate(node_indices):
            fields = {name: array[row] for name, array in arrays.items()}
            yield ExpansionPrediction(nodes=nodes, **fields)
