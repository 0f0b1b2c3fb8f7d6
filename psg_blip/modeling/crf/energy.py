"""The multilinear CRF (Kurosawa, Kikuchi, Kobayashi and Hayashi): its energy and its mean field.

B: images   N: regions   C: classes   P: predicates, and one for "no relation"   K: rank
"""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from psg_blip.layers.device import by_device, chunked
from psg_blip.layers.linear import mlp
from psg_blip.modeling.base.label_table import LabelTable
from psg_blip.modeling.ml_gcn.classifier import GraphClassifier, label_classifier
from psg_blip.structures import Vocabulary

from .regions import GEOMETRY, Regions, pair_geometry

PAIRS_PER_CHUNK = 2**12
WORD_VECTOR_SCALE = 4  # the vectors have length 1, so their entries are small for an MLP
APPEARANCE_GAIN = 0.1  # pooled features have many channels, so their factors start nearer to 1


def _subjects_per_chunk(pairs: Tensor) -> int:
    """The CPU takes a few subjects at a time, so that its temporary tensors stay in the cache."""
    num_regions = pairs.shape[1]
    return by_device(
        pairs.device, on_cpu=max(1, PAIRS_PER_CHUNK // num_regions), on_gpu=num_regions
    )


def edge_logits(
    subjects: Tensor, objects: Tensor, pairs: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensor:
    """The predicate logits of all ordered pairs.

    Args:
        subjects: (B, M, K), the expected label factor of each region as a subject.
        objects: (B, N, K), the same as an object.
        pairs: (B, M, N, K), the product of the factors of geometry and appearance.
        weight: (P, K), the predicate classifier's.
        bias: (P,), or None.

    Returns:
        (B, M, N, P).
    """

    def chunk_logits(subjects: Tensor, pairs: Tensor) -> Tensor:
        return F.linear(subjects[:, :, None] * objects[:, None] * pairs, weight, bias)

    return chunked(chunk_logits, _subjects_per_chunk(pairs), subjects, pairs)


def mean_field(
    unary: Tensor,
    label_factors: tuple[Tensor, Tensor],
    pairs: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    rounds: int,
) -> tuple[Tensor, Tensor]:
    """Infer the classes and the predicates jointly.

    With the label factors S and O, the triplet (c, p, d) on regions i and j has the potential

        Σ_k S[c, k] O[d, k] pairs[i, j, k] weight[p, k] + bias[p].

    That is linear in each label's factor, so an expectation needs no sum over triplets.

    Args:
        unary: (B, N, C), the class logits of each region by itself.
        label_factors: S and O, each (C, K).
        pairs: (B, N, N, K), the product of the other factors. It is 0 on the diagonal.
        weight: (P, K), the predicate classifier's.
        bias: (P,), or None.
        rounds: how often the nodes are updated. The edges are updated once more.

    Returns:
        The logits of the nodes' marginals, (B, N, C), and of the edges', (B, N, N, P).
    """
    subject_factor, object_factor = label_factors
    chunk_size = _subjects_per_chunk(pairs)

    def expected_factors(node_logits: Tensor) -> tuple[Tensor, Tensor]:
        class_probs = node_logits.softmax(-1)
        return class_probs @ subject_factor, class_probs @ object_factor

    node_logits = unary
    for _ in range(rounds):
        subjects, objects = expected_factors(node_logits)
        to_subjects = []
        to_objects = torch.zeros_like(objects)
        chunks = zip(subjects.split(chunk_size, 1), pairs.split(chunk_size, 1), strict=True)
        for chunk_subjects, chunk_pairs in chunks:
            logits = edge_logits(chunk_subjects, objects, chunk_pairs, weight, bias)
            messages = (logits.softmax(-1) @ weight) * chunk_pairs  # (B, chunk, N, K)
            to_subjects.append((messages * objects[:, None]).sum(2))
            to_objects = to_objects + (messages * chunk_subjects[:, :, None]).sum(1)
        node_logits = unary + torch.cat(to_subjects, 1) @ subject_factor.T
        node_logits = node_logits + to_objects @ object_factor.T

    subjects, objects = expected_factors(node_logits)
    return node_logits, edge_logits(subjects, objects, pairs, weight, bias)


class MultilinearEnergy(nn.Module):
    """A unary term for each region, and a triplet term that is a product of five factors.

    Args:
        labels: the word vectors of the classes.
        predicates: the classifier from K channels to P logits.
        channels: of a region's pooled features.
        hidden: the width of each MLP.
        rank: K.
        rounds: of mean field.
        predicts_classes: False if the classes are always given (PredCls). There is then no unary.
    """

    @configurable
    def __init__(
        self,
        *,
        labels: LabelTable,
        predicates: nn.Linear | GraphClassifier,
        channels: int,
        hidden: int,
        rank: int,
        rounds: int,
        predicts_classes: bool,
    ) -> None:
        super().__init__()
        self.labels = labels
        self.predicates = predicates
        self.rounds = rounds
        num_classes, word_dim = labels.vectors.shape
        self.unary = mlp(channels, hidden, num_classes) if predicts_classes else None
        # Checkpoints store the five MLPs under these names.
        input_dims = {
            "subject": word_dim,
            "object": word_dim,
            "pair": GEOMETRY,
            "subject_look": channels,  # the subject's appearance features
            "object_look": channels,  # the object's
        }
        self.factors = nn.ModuleDict(
            {name: mlp(input_dim, hidden, rank) for name, input_dim in input_dims.items()}
        )

    @classmethod
    def from_config(
        cls, cfg: CfgNode, vocabulary: Vocabulary, channels: int, predicts_classes: bool
    ) -> dict[str, Any]:
        crf_cfg = cfg.MODEL.CRF
        return {
            "labels": LabelTable(cfg.MODEL.LABELS, "classes", len(vocabulary.classes)),
            "predicates": label_classifier(
                cfg.MODEL, "predicates", len(vocabulary.predicates), crf_cfg.RANK, none=True
            ),
            "channels": channels,
            "hidden": crf_cfg.HIDDEN,
            "rank": crf_cfg.RANK,
            "rounds": crf_cfg.ROUNDS,
            "predicts_classes": predicts_classes,
        }

    @property
    def predicts_classes(self) -> bool:
        """Whether it works without being given the classes."""
        return self.unary is not None

    def forward(
        self, regions: Regions, word_vectors: Tensor | None = None, evidence: Tensor | float = 0
    ) -> tuple[Tensor | None, Tensor]:
        """Label the regions and their ordered pairs.

        Args:
            regions: their features and boxes.
            word_vectors: (B, N, width), those of the regions' classes, if the classes are given.
            evidence: (N, C), another classifier's log-probabilities, to add to the unary.

        Returns:
            The class logits, (B, N, C), or None if the classes are given; and the predicate
            logits, (B, N, N, P).
        """
        pairs = self._pair_factors(regions)
        words = WORD_VECTOR_SCALE * (self.labels() if word_vectors is None else word_vectors)
        subjects = self._factor("subject", words)
        objects = self._factor("object", words)
        weight = self.predicates.weight
        bias = self.predicates.bias
        if word_vectors is not None:
            return None, edge_logits(subjects, objects, pairs, weight, bias)

        assert self.unary is not None
        unary = self.unary(regions.features) + evidence
        return mean_field(unary, (subjects, objects), pairs, weight, bias, self.rounds)

    def _pair_factors(self, regions: Regions) -> Tensor:
        """(B, N, N, K): the product of the three factors that do not depend on the classes."""
        subjects = self._factor("subject_look", regions.features, APPEARANCE_GAIN)
        objects = self._factor("object_look", regions.features, APPEARANCE_GAIN)

        def chunk_factors(geometry: Tensor, is_pair: Tensor, subjects: Tensor) -> Tensor:
            factors = self._factor("pair", geometry) * is_pair[..., None]
            return factors * subjects[:, :, None] * objects[:, None]

        geometry = pair_geometry(regions.boxes, regions.fill_ratios)
        chunk_size = _subjects_per_chunk(geometry)
        return chunked(chunk_factors, chunk_size, geometry, regions.is_pair, subjects)

    def _factor(self, name: str, inputs: Tensor, gain: float = 1) -> Tensor:
        """A factor starts near 1. Otherwise the product of five would start near 0."""
        return 1 + gain * self.factors[name](inputs)
