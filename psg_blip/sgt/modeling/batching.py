"""From the arrays of several graphs to padded tensors.

B: graphs   N: nodes, padded   P: predicates
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from psg_blip.data.records import Record
from psg_blip.layers.device import to_device
from psg_blip.structures import SceneGraph


def pad_nodes(arrays: Sequence[np.ndarray], device: torch.device) -> Tensor:
    """From each graph's (nodes, …) to (B, N, …), with zeros as padding. N is at least 1."""
    num_nodes = max(1, *map(len, arrays))
    padded = np.zeros((len(arrays), num_nodes, *arrays[0].shape[1:]), arrays[0].dtype)
    for index, array in enumerate(arrays):
        padded[index, : len(array)] = array
    return to_device(padded, device)


def pad_key(batch: Sequence[Record], key: str, device: torch.device) -> Tensor:
    """(B, N, …): the samples' values of a key that has a row for each node."""
    return pad_nodes([sample[key] for sample in batch], device)


def stack_key(batch: Sequence[Record], key: str, device: torch.device) -> Tensor:
    """(B, …): the samples' values of a key that has one shape in all of them."""
    return to_device(np.stack([sample[key] for sample in batch]), device)


def pad_labels(graphs: Sequence[SceneGraph], device: torch.device) -> Tensor:
    """(B, N): the classes of the nodes."""
    return pad_nodes([graph.labels for graph in graphs], device)


def valid_nodes(graphs: Sequence[SceneGraph], device: torch.device) -> Tensor:
    """(B, N) bool: False for padding."""
    return pad_nodes([np.ones(len(graph.labels), bool) for graph in graphs], device)


def predicate_matrix(graphs: Sequence[SceneGraph], device: torch.device) -> Tensor:
    """(B, N, N, P): each ordered pair's predicates, with equal weights that sum to 1.

    A pair that has no relation has zeros.
    """
    num_nodes = max(1, *(len(graph.labels) for graph in graphs))
    num_predicates = len(graphs[0].vocabulary.predicates)
    multi_hot = np.zeros((len(graphs), num_nodes, num_nodes, num_predicates), np.float32)
    for index, graph in enumerate(graphs):
        subjects, objects, predicates = graph.edges.T
        multi_hot[index, subjects, objects, predicates] = 1
    matrix = to_device(multi_hot, device)
    return matrix / matrix.sum(-1, keepdim=True).clamp(min=1)
