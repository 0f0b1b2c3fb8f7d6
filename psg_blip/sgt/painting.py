"""From boxes to a map of features. B: images   N: nodes, padded   K: a tile's side   L: channels"""

import torch
from torch import Tensor, nn

from psg_blip.layers.linear import mlp

from .boxes import sizes

TILE = 8


def _spread(low: Tensor, high: Tensor, pixels: int) -> Tensor:
    """(B, N, pixels, K): bilinear weights of a tile's cells along one axis, times the share of a pixel in the box."""
    low, high, starts = (
        low[..., None] * pixels,
        high[..., None] * pixels,
        torch.arange(pixels, device=low.device),
    )
    covered = (torch.minimum(high, starts + 1) - torch.maximum(low, starts)).clamp(min=0)
    cell = ((starts + 0.5 - low) / (high - low).clamp(min=1e-3) * TILE - 0.5).clamp(0, TILE - 1)
    return covered[..., None] * (
        1 - (cell[..., None] - torch.arange(TILE, device=low.device)).abs()
    ).clamp(min=0)


def paint(tiles: Tensor, boxes: Tensor, height: int, width: int) -> Tensor:
    """(B, L, height, width): the sum of the (B, N, K, K, L) tiles, each stretched over its box."""
    across, down = (
        _spread(boxes[..., axis], boxes[..., axis + 2], side)
        for axis, side in enumerate((width, height))
    )
    rows = torch.einsum("bnxj,bnijl->bnixl", across, tiles)
    return torch.einsum("bnyi,bnixl->byxl", down, rows).permute(0, 3, 1, 2)


class Painter(nn.Module):
    """A node's tile follows from its class, its size, and its mean colour in the photo, if it is there."""

    def __init__(self, classes: nn.Module, dim: int, channels: int) -> None:
        super().__init__()
        self.classes, self.facts = classes, nn.Linear(6, dim)
        self.tile, self.flat = (
            mlp(dim, 2 * dim, TILE * TILE * channels),
            mlp(dim, 2 * dim, channels),
        )

    def forward(
        self, labels: Tensor, boxes: Tensor, colours: Tensor, new: Tensor, size: tuple[int, int]
    ) -> Tensor:
        facts = torch.cat([4 * colours, new[..., None], sizes(boxes).log() + 1], -1)
        nodes = self.classes()[labels] + self.facts(facts)
        return paint(
            self.tile(nodes).unflatten(-1, (TILE, TILE, -1)) + self.flat(nodes)[:, :, None, None],
            boxes,
            *size,
        )
