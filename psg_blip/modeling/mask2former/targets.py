"""The truth that the matcher and the losses read. A target is a segment, or a triplet.

B: images   T: targets, padded   N: points
E: entities of a target: one segment, or a triplet's subject and object
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from psg_blip.layers.device import to_device
from psg_blip.layers.mask_resizing import STRIDE
from psg_blip.layers.point_sampling import sample_masks
from psg_blip.modeling.base.image_model import padded_size
from psg_blip.structures import SceneGraph
from psg_blip.structures.masks import IdMap


@dataclass
class Targets:
    """A batch's targets. Their masks are known only at some random points."""

    counts: list[int]  # of the real targets in each image; the rest are padding
    labels: Tensor  # (B, E, T)
    predicates: Tensor  # (B, T)
    masks: Tensor  # (B, E, T, N), from 0 to 1
    points: Tensor  # (B, 1, N, 2), x and y from -1 to 1


def build_targets(
    graphs: Sequence[SceneGraph],
    seeds: Sequence[int],
    triplets: bool,
    num_points: int,
    mask_features: Tensor,
) -> Targets:
    """Draw each image's points, and sample its true masks there.

    Args:
        graphs: the truth, with the id maps that `TrainingMapper` gives.
        seeds: one for each image's points.
        triplets: whether the targets are the graphs' edges. Otherwise they are the segments.
        num_points: N.
        mask_features: (B, D, H / 4, W / 4), which give the batch's padded size and its device.
    """
    batch_size = len(graphs)
    num_entities = 2 if triplets else 1
    size = STRIDE * mask_features.shape[2], STRIDE * mask_features.shape[3]
    rows = [_target_rows(graph, triplets) for graph in graphs]
    max_targets = max(1, *map(len, rows))
    max_nodes = max(1, *(len(graph.labels) for graph in graphs))

    labels = np.zeros((batch_size, num_entities, max_targets), np.int64)
    predicates = np.zeros((batch_size, max_targets), np.int64)
    id_maps = np.zeros((batch_size, *size), np.int32)
    # A segment that is in several targets is sampled once. `mask_index` points into `segment_ids`.
    segment_ids = np.full((batch_size, max_nodes), -1, np.int32)
    mask_index = np.zeros_like(labels)
    for image, (graph, targets) in enumerate(zip(graphs, rows, strict=True)):
        nodes, index = np.unique(targets[:, :num_entities].T, return_inverse=True)
        masks = graph.masks[nodes]
        assert isinstance(masks, IdMap), "training takes the id map that TrainingMapper gives"
        labels[image, :, : len(targets)] = graph.labels[nodes][index]
        predicates[image, : len(targets)] = targets[:, 2]
        id_maps[image, : masks.size[0], : masks.size[1]] = masks.pixels
        segment_ids[image, : len(nodes)] = masks.ids
        mask_index[image, :, : len(targets)] = index
    drawn = [
        _draw_points(seed, num_points, graph.masks.size, size)
        for seed, graph in zip(seeds, graphs, strict=True)
    ]

    device = mask_features.device
    points = to_device(np.stack(drawn), device)
    used_ids = segment_ids[:, : mask_index.max() + 1]
    sampled = sample_masks(to_device(id_maps, device), to_device(used_ids, device), points)
    return Targets(
        counts=[len(targets) for targets in rows],
        labels=to_device(labels, device),
        predicates=to_device(predicates, device),
        masks=sampled[:, None].take_along_dim(to_device(mask_index, device)[..., None], dim=2),
        points=points,
    )


def _target_rows(graph: SceneGraph, triplets: bool) -> np.ndarray:
    """(T, 3), as a graph's edges are. A segment stands as an edge from itself to itself."""
    if triplets:
        return graph.edges
    segments = np.flatnonzero(~graph.crowd)
    return np.column_stack([segments, segments, np.zeros_like(segments)])


def _draw_points(
    seed: int, num_points: int, image_size: tuple[int, int], size_of_batch: tuple[int, int]
) -> np.ndarray:
    """(1, N, 2) uniform points. None is spent on the padding that a larger neighbour causes."""
    extent = np.divide(padded_size(image_size), size_of_batch, dtype=np.float32)[::-1]
    uniform = np.random.default_rng(seed).random((1, num_points, 2), np.float32)
    return uniform * extent * 2 - 1
