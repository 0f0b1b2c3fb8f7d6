"""Bilinear samples of feature maps and of masks, at scattered points.

B: images   N: points
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from .device import chunked

MASKS_AT_ONCE = 32


def sample_points(maps: Tensor, points: Tensor) -> Tensor:
    """`F.grid_sample`, which by itself works in parallel over images but not over channels.

    Args:
        maps: (B, C, H, W).
        points: (B, 1, N, 2), x and y from -1 to 1.

    Returns:
        (B, C, N).
    """
    batch_size, channels, height, width = maps.shape
    groups = math.gcd(channels, 32)
    grouped = maps.contiguous().view(batch_size * groups, -1, height, width)
    samples = F.grid_sample(grouped, points.repeat_interleave(groups, 0), align_corners=False)
    return samples.view(batch_size, channels, -1)


def sample_masks(id_maps: Tensor, ids: Tensor, points: Tensor) -> Tensor:
    """`sample_points` on the binary masks of some segments, none of which is ever made in full.

    Args:
        id_maps: (B, H, W), each pixel's segment id.
        ids: (B, M), the segments.
        points: (B, 1, N, 2), x and y from -1 to 1.

    Returns:
        (B, M, N).
    """
    _, height, width = id_maps.shape
    x = ((points[..., 0] + 1) * width - 1) / 2
    y = ((points[..., 1] + 1) * height - 1) / 2

    # The four nearest pixels of each point: (B, 4, N).
    corner = torch.arange(4, device=points.device)[:, None]
    columns = x.floor() + corner % 2
    rows = y.floor() + corner // 2
    weights = (1 - (columns - x).abs()) * (1 - (rows - y).abs())
    weights *= (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
    pixels = rows.long().clamp(0, height - 1) * width + columns.long().clamp(0, width - 1)
    pixel_ids = id_maps.flatten(1).gather(1, pixels.flatten(1)).view_as(pixels)

    def sample(some_ids: Tensor) -> Tensor:
        is_in_mask = pixel_ids[:, None] == some_ids[:, :, None, None]
        return (is_in_mask * weights[:, None]).sum(2)

    return chunked(sample, MASKS_AT_ONCE, ids)
