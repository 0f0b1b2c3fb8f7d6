"""What the CRF sees of given masks: pooled features, and the geometry of each pair.

B: images   N: regions, padded   F: pooled channels
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from psg_blip.layers.device import to_device
from psg_blip.modeling.base.image_model import PADDING
from psg_blip.structures.masks import IdMap, RunLengths

GEOMETRY = 20
STEP = 2  # masks are read at every second pixel of the model's input


@dataclass
class Regions:
    features: Tensor  # (B, N, F)
    boxes: Tensor  # (B, N, 4) XYXY, in units of the side of a square of the image's area
    fills: Tensor  # (B, N) the share of its box that a mask covers
    present: Tensor  # (B, N) bool; False for padding

    @property
    def pairs(self) -> Tensor:
        """(B, N, N) bool: those of two different regions."""
        others = ~torch.eye(self.present.shape[1], dtype=torch.bool, device=self.present.device)
        return self.present[:, :, None] & self.present[:, None] & others


def pool_regions(
    maps: Sequence[Tensor], masks: Sequence[IdMap | RunLengths], sizes: Sequence[Sequence[int]]
) -> Regions:
    """Each mask's mean of each of the (B, C, h, w) maps, normalised.

    An image's masks are at any scale. `sizes` are the unpadded images' that the maps were made from.
    """
    runs = [own.run_lengths() for own in masks]
    count, (rows, columns) = (
        max(1, *(len(own.rles) for own in runs)),
        max(m.shape[2:] for m in maps),
    )
    stride = (sizes[0][0] + -sizes[0][0] % PADDING) // rows
    weights = np.zeros((len(masks), count, rows * columns), np.float32)
    boxes, fills = (
        np.zeros((len(masks), count, 4), np.float32),
        np.zeros((len(masks), count), np.float32),
    )
    boxes[..., 2:], present = 1, np.zeros(fills.shape, bool)
    for b, (own, size) in enumerate(zip(runs, sizes, strict=True)):
        n, box = len(own.rles), own.boxes()
        box[:, 2:] = np.maximum(box[:, 2:], box[:, :2] + 1)
        boxes[b, :n], present[b, :n] = box / np.sqrt(np.prod(own.size)), True
        fills[b, :n] = own.areas() / (box[:, 2:] - box[:, :2]).prod(1)
        owners = own.paint((-(-size[0] // STEP), -(-size[1] // STEP)))
        y, x = (np.arange(side) * STEP // stride for side in owners.shape)
        tally = np.bincount(
            (owners * (rows * columns) + y[:, None] * columns + x).ravel(),
            None,
            (n + 1) * rows * columns,
        )
        weights[b, :n] = tally.reshape(n + 1, -1)[1:]
        # A mask so thin that it falls between those pixels reads the middle of its box.
        x, y = (
            ((box[:, :2] + box[:, 2:]) / 2 * np.divide(size, own.size)[::-1] // stride)
            .astype(int)
            .T
        )
        weights[b, np.arange(n), y * columns + x] += ~weights[b, :n].any(1)

    shares, *rest = (to_device(array, maps[0].device) for array in (weights, boxes, fills, present))
    shares, pooled = (
        (shares / shares.sum(-1, keepdim=True).clamp(min=1)).unflatten(-1, (rows, columns)),
        [],
    )
    for level in sorted(maps, key=lambda level: -level.shape[2]):
        if (factor := shares.shape[2] // level.shape[2]) > 1:
            shares = F.avg_pool2d(shares, factor, divisor_override=1)
        pooled.append(
            F.layer_norm(shares.flatten(2) @ level.float().flatten(2).mT, level.shape[1:2])
        )
    return Regions(torch.cat(pooled, -1), *rest)


def pair_geometry(boxes: Tensor, fills: Tensor) -> Tensor:
    """(B, N, N, GEOMETRY), for subject i and object j. Overlap is the boxes', as panoptic masks have none."""
    subjects, objects = torch.broadcast_tensors(boxes[:, :, None], boxes[:, None])
    both_fills = torch.stack(torch.broadcast_tensors(fills[:, :, None], fills[:, None]), -1)
    return geometry_between(subjects, objects, both_fills)


def geometry_between(a: Tensor, b: Tensor, fills: Tensor) -> Tensor:
    """(…, GEOMETRY), from (…, 4) subjects' boxes `a`, objects' boxes `b`, and (…, 2) fills."""
    size_a, size_b = ((x[..., 2:] - x[..., :2]).clamp(min=1e-3) for x in (a, b))
    shared = torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(
        a[..., :2], b[..., :2]
    )  # negative across a gap
    area_a, area_b, overlap = (
        x.prod(-1, keepdim=True) for x in (size_a, size_b, shared.clamp(min=0))
    )
    shift = (a[..., :2] + a[..., 2:] - b[..., :2] - b[..., 2:]) / (size_a + size_b)
    parts = [
        (4 * shift).asinh(),
        (2 * (a - b) / size_b.tile(2)).asinh(),
        (8 * shared / torch.minimum(size_a, size_b)).asinh(),
        (size_a / size_b).log(),
        2 * overlap / torch.cat([area_a, area_b, area_a + area_b - overlap], -1),
        torch.cat([size_a, size_b], -1).log() + 1,
        4 * fills - 3,
        2 * a[..., 1::2].mean(-1, keepdim=True) - 1,
    ]
    return torch.cat(parts, -1)
