"""What the matcher and the losses compare. A target is a segment (one end) or a triplet (two ends).

B: images   L: supervised layers   E: ends   Q: slots   T: targets, padded   N: points   D: channels
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from psg_blip.layers.device import to_device
from psg_blip.structures import SceneGraph
from psg_blip.structures.masks import IdMap


@dataclass
class Predictions:
    """Masks stay factorised: a mask's logits are its embedding times the mask features."""

    class_logits: Tensor  # (B, L, E, Q, classes)
    mask_embeddings: Tensor  # (B, L, E, Q, D)
    mask_features: Tensor  # (B, D, H / 4, W / 4)
    predicate_logits: Tensor | None = None  # (B, L, Q, predicates + 1)
    panoptic: "Predictions | None" = None  # a grounded model's, from its fourth decoder
    levels: Sequence[Tensor] = ()  # the pixel decoder's

    def tensors(self) -> list[Tensor]:
        own = [self.class_logits, self.mask_embeddings, self.mask_features, self.predicate_logits]
        return [x for x in own if x is not None] + (
            self.panoptic.tensors() if self.panoptic else []
        )

    def mask_logits(self, image: int, rows: np.ndarray | slice = slice(None)) -> Tensor:
        """(E × Q, H / 4, W / 4), or those rows of it, from the last layer."""
        embeddings = self.mask_embeddings[image, -1].flatten(0, 1)[rows]
        return torch.einsum("qd,dhw->qhw", embeddings, self.mask_features[image].float())


@dataclass
class Targets:
    counts: list[int]  # of real targets in each image
    labels: Tensor  # (B, E, T)
    predicates: Tensor  # (B, T)
    masks: Tensor  # (B, E, T, N), at the points
    points: Tensor  # (B, 1, N, 2), as grid_sample takes them


def build_targets(
    graphs: Sequence[SceneGraph],
    seeds: Sequence[int],
    triplets: bool,
    points: int,
    features: Tensor,
) -> Targets:
    """Draws each image's points from its seed, over the padded image, and samples its true masks there."""
    rows = [target_rows(graph, triplets) for graph in graphs]
    batch, ends, most = len(graphs), 1 + triplets, max(1, *map(len, rows))
    nodes, labels = np.zeros((2, batch, ends, most), np.int64)
    predicates = np.zeros((batch, most), np.int64)
    ids = np.full((batch, max(1, *(len(graph.labels) for graph in graphs))), -1, np.int32)
    pixels = np.zeros((batch, 4 * features.shape[2], 4 * features.shape[3]), np.int32)
    for b, (graph, row) in enumerate(zip(graphs, rows, strict=True)):
        used, index = np.unique(row[:, :ends].T, return_inverse=True)
        masks = graph.masks[used]
        assert isinstance(masks, IdMap), "training takes the id map that TrainingMapper gives"
        nodes[b, :, : len(row)], labels[b, :, : len(row)] = index, graph.labels[used][index]
        predicates[b, : len(row)], ids[b, : len(used)] = row[:, 2], masks.ids
        pixels[b, : masks.size[0], : masks.size[1]] = masks.pixels
    grid = np.stack(
        [np.random.default_rng(seed).random((1, points, 2), np.float32) * 2 - 1 for seed in seeds]
    )

    image, wanted, ends_at, places, classes, relations = (
        to_device(array, features.device)
        for array in (pixels, ids[:, : nodes.max() + 1], nodes, grid, labels, predicates)
    )
    sampled = sample_masks(image, wanted, places)
    masks_at_points = sampled[:, None].take_along_dim(ends_at[..., None], dim=2)
    return Targets([len(row) for row in rows], classes, relations, masks_at_points, places)


def target_rows(graph: SceneGraph, triplets: bool) -> np.ndarray:
    """(T, 3) as the graph's edges. Segments, crowds aside, stand as edges from themselves to themselves."""
    return graph.edges if triplets else np.flatnonzero(~graph.crowd)[:, None] * np.array([1, 1, 0])


def sample_masks(id_maps: Tensor, ids: Tensor, points: Tensor) -> Tensor:
    """The masks of these ids at the points, bilinearly. No mask is ever made in full.

    Args:
        id_maps: (B, H, W) each pixel's segment id.
        ids: (B, M).
        points: (B, 1, N, 2), as grid_sample takes them.

    Returns:
        (B, M, N).
    """
    _, height, width = id_maps.shape
    x = ((points[:, 0, :, 0] + 1) * width - 1) / 2
    y = ((points[:, 0, :, 1] + 1) * height - 1) / 2
    # The four nearest pixels lie along a new axis.
    columns = x.floor()[:, None] + torch.arange(4, device=x.device)[:, None] % 2
    rows = y.floor()[:, None] + torch.arange(4, device=x.device)[:, None] // 2
    weights = (1 - (columns - x[:, None]).abs()) * (1 - (rows - y[:, None]).abs())
    weights *= (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
    places = rows.long().clamp(0, height - 1) * width + columns.long().clamp(0, width - 1)
    owners = id_maps.flatten(1).gather(1, places.flatten(1)).view_as(places)

    masks = weights.new_zeros(*ids.shape, points.shape[2])
    for corner in range(4):
        masks += (owners[:, None, corner] == ids[..., None]) * weights[:, None, corner]
    return masks


def sample_points(maps: Tensor, points: Tensor) -> Tensor:
    """(B, C, H, W) to (B, C, N), bilinearly."""
    groups = math.gcd(
        maps.shape[1], 32
    )  # grid_sample works in parallel over images, but not over channels
    grouped, places = (
        maps.contiguous().view(len(maps) * groups, -1, *maps.shape[2:]),
        points.repeat_interleave(groups, 0),
    )
    return F.grid_sample(grouped, places, align_corners=False).view(*maps.shape[:2], -1)
