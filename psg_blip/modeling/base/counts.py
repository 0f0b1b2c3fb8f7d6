"""What the losses are divided by, so that a step's gradient is the same however its batch is split."""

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
    """A process's even share of what an optimiser step holds; at least 1 over all processes."""

    images: Tensor
    nodes: Tensor
    pairs: Tensor  # ordered, of two different nodes
    related: Tensor  # the pairs that have an edge
    segments: Tensor  # the nodes that get a slot
    triplets: Tensor  # the edges that get a slot
    predicates: Tensor  # (P,) edges of each predicate, over all processes

    @classmethod
    def of(cls, graphs: Sequence[SceneGraph], slots: int, device: torch.device) -> Self:
        """Call once a step, on every process, with all of that process's graphs."""
        own = np.sum([_sizes(graph, slots) for graph in graphs], axis=0)
        predicates = np.concatenate([graph.edges[:, 2] for graph in graphs])
        histogram = np.bincount(predicates, minlength=len(graphs[0].vocabulary.predicates))
        totals = to_device(np.concatenate([own, histogram]), device)
        if comm.get_world_size() > 1:
            dist.all_reduce(totals)
        return cls(
            *totals[: len(own)].clamp(min=1) / comm.get_world_size(), predicates=totals[len(own) :]
        )  # type: ignore[misc]


def _sizes(graph: SceneGraph, slots: int) -> list[int]:
    nodes, related = len(graph.labels), int((graph.edges[:, 0] != graph.edges[:, 1]).sum())
    return [
        1,
        nodes,
        nodes * (nodes - 1),
        related,
        min(int((~graph.crowd).sum()), slots),
        min(len(graph.edges), slots),
    ]
