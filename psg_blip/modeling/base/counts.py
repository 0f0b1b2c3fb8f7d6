"""What the losses are divided by, so that their scale is the same however a batch is split."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.distributed as dist
from detectron2.utils import comm
from torch import Tensor

from psg_blip.layers.device import to_device
from psg_blip.structures import SceneGraph


@dataclass
class StepCounts:
    """What one optimiser step holds. Each scalar is the mean over the processes, and never 0."""

    images: Tensor
    nodes: Tensor
    pairs: Tensor  # ordered pairs of two different nodes
    related: Tensor  # those pairs that have an edge
    segments: Tensor  # the nodes that are matched to a query
    triplets: Tensor  # the edges that are matched to a query
    predicates: Tensor  # (P,) the edges of each predicate, summed over the processes

    @classmethod
    def of(cls, graphs: Sequence[SceneGraph], num_queries: int, device: torch.device) -> Self:
        """Count a step's batch. Every process must call it, once a step.

        Args:
            graphs: all the true graphs of this process.
            num_queries: the model's, which limits an image's matched segments and triplets.
            device: where the losses are.
        """
        sizes = np.sum([_sizes(graph, num_queries) for graph in graphs], axis=0)
        predicates = np.concatenate([graph.edges[:, 2] for graph in graphs])
        histogram = np.bincount(predicates, minlength=len(graphs[0].vocabulary.predicates))
        totals = to_device(np.concatenate([sizes, histogram]), device)
        if comm.get_world_size() > 1:
            dist.all_reduce(totals)
        means = totals[: len(sizes)].clamp(min=1) / comm.get_world_size()
        return cls(*means, predicates=totals[len(sizes) :])  # type: ignore[misc]


def _sizes(graph: SceneGraph, num_queries: int) -> list[int]:
    """One image's part of the scalars of `StepCounts`, in their order."""
    nodes = len(graph.labels)
    related = int((graph.edges[:, 0] != graph.edges[:, 1]).sum())
    segments = min(int((~graph.crowd).sum()), num_queries)
    triplets = min(len(graph.edges), num_queries)
    return [1, nodes, nodes * (nodes - 1), related, segments, triplets]
