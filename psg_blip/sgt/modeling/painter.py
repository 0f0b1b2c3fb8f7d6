"""Paints the nodes' boxes into a map of features, on which the generator is conditioned.

B: images   N: nodes, padded   K: the side of a tile   L: channels of the painted layout
"""

import torch
from torch import Tensor, nn

from psg_blip.layers.linear import mlp
from psg_blip.sgt.boxes import sizes

TILE = 8  # K
NUM_NODE_FEATURES = 6  # the colour, whether the node is new, and its size


class Painter(nn.Module):
    """Makes a tile of features for each node, from its class, its size and its visible colour.

    Args:
        classes: called with no argument, it gives the (classes, dim) embeddings.
        dim: their width.
        channels: L.
    """

    def __init__(self, classes: nn.Module, dim: int, channels: int) -> None:
        super().__init__()
        self.classes = classes
        self.facts = nn.Linear(NUM_NODE_FEATURES, dim)  # projects the node features
        self.tile = mlp(dim, 2 * dim, TILE * TILE * channels)
        self.flat = mlp(dim, 2 * dim, channels)  # what all cells of a tile have in common

    def forward(
        self, labels: Tensor, boxes: Tensor, colours: Tensor, is_new: Tensor, size: tuple[int, int]
    ) -> Tensor:
        """Paint a batch of layouts.

        Args:
            labels: (B, N), the classes.
            boxes: (B, N, 4) XYXY in 0…1. Padding has empty boxes.
            colours: (B, N, 3), each node's mean colour in the photo.
            is_new: (B, N) bool, the nodes that the photo does not show.
            size: the height and width of the result.

        Returns:
            (B, L, height, width).
        """
        features = torch.cat([4 * colours, is_new[..., None], sizes(boxes).log() + 1], -1)
        nodes = self.classes()[labels] + self.facts(features)
        tiles = self.tile(nodes).unflatten(-1, (TILE, TILE, -1))
        tiles = tiles + self.flat(nodes)[:, :, None, None]
        return paint_tiles(tiles, boxes, *size)


def paint_tiles(tiles: Tensor, boxes: Tensor, height: int, width: int) -> Tensor:
    """Stretch each tile over its box, bilinearly, and sum them.

    Args:
        tiles: (B, N, K, K, L).
        boxes: (B, N, 4) XYXY in 0…1.
        height: of the result.
        width: of the result.

    Returns:
        (B, L, height, width).
    """
    x0, y0, x1, y1 = boxes.unbind(-1)
    rows = torch.einsum("bnxj,bnijl->bnixl", _resize_weights(x0, x1, width), tiles)
    layout = torch.einsum("bnyi,bnixl->byxl", _resize_weights(y0, y1, height), rows)
    return layout.permute(0, 3, 1, 2)


def _resize_weights(starts: Tensor, ends: Tensor, num_pixels: int) -> Tensor:
    """(B, N, num_pixels, K): the weight of each cell of a tile in each pixel, along one axis."""
    starts = starts[..., None] * num_pixels
    ends = ends[..., None] * num_pixels
    pixels = torch.arange(num_pixels, device=starts.device)
    cells = torch.arange(TILE, device=starts.device)

    coverage = (torch.minimum(ends, pixels + 1) - torch.maximum(starts, pixels)).clamp(min=0)
    positions = (pixels + 0.5 - starts) / (ends - starts).clamp(min=1e-3) * TILE - 0.5
    positions = positions.clamp(0, TILE - 1)  # of each pixel's centre in the tile
    bilinear_weights = (1 - (positions[..., None] - cells).abs()).clamp(min=0)
    return coverage[..., None] * bilinear_weights
