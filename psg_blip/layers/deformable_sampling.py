"""Weighted sums of bilinear samples, as a gather of rows. It is plain PyTorch: nothing is compiled.

B: images   N: tokens of all levels   M: queries   H: heads   C: channels of a head   K: heads × levels × points
"""

from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .device import chunked, to_device

Shapes = list[tuple[int, int]]
QUERIES_AT_ONCE = 1024


class Atlas:
    """The levels, one under another on a sheet of zeros, so that a sample's corners are fixed steps apart.

    Positions are clamped to the border of zeros around their level, which spares a validity mask for each corner.
    """

    def __init__(
        self, shapes: Shapes, batch: int, heads: int, points: int, device: torch.device
    ) -> None:
        *tops, height = accumulate((h + 1 for h, _ in shapes), initial=0)
        width = max(w for _, w in shapes) + 3
        self.heads, self.width, self.cells = heads, width, (height + 2) * width
        sheet = np.arange(self.cells).reshape(-1, width)[1:, 1:]
        places = np.concatenate(
            [sheet[top : top + h, :w].ravel() for top, (h, w) in zip(tops, shapes, strict=True)]
        )
        image, head, level, _ = np.indices((batch, heads, len(shapes), points)).reshape(
            4, batch, 1, -1
        )
        origins = ((image * self.cells + np.array(tops)[level] * width) * heads + head).astype(
            np.int32
        )
        sizes = np.array(shapes, np.float32)[level[0, 0]].T[::-1].copy()
        self.steps = [0, heads, width * heads, (width + 1) * heads]
        self.places, self.origins, self.sizes, self.corners = (
            to_device(array, device)
            for array in (places, origins, sizes, np.array(self.steps, np.int32)[:, None])
        )

    def lay_out(self, values: Tensor) -> Tensor:
        """(B, N, H × C), level after level, to a table of rows; in fp32, as on CUDA `dot` below has no bf16."""
        sheet = values.new_zeros(len(values), self.cells, values.shape[2], dtype=torch.float32)
        return sheet.index_copy_(1, self.places, values.float()).view(
            -1, values.shape[2] // self.heads
        )

    def sample(self, table: Tensor, centres: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
        """(B, M, H × C). centres: (…, M, 2), x and y in 0…1. offsets: (B, M, 2, K), in pixels. weights: (B, M, K)."""
        positions = torch.addcmul(offsets.float(), centres[..., None], self.sizes).add_(0.5)
        return _Sample.apply(table, positions, weights, self)

    def gather(self, table: Tensor, positions: Tensor, weights: Tensor) -> Tensor:
        rows, across, down = self.locate(positions)
        shares, bag = (down * weights)[:, None] * across, weights.shape[2] // self.heads
        corners = (rows + self.corners).view(-1, bag)
        sums = F.embedding_bag(
            corners, table, per_sample_weights=shares.reshape(-1, bag), mode="sum"
        )
        return sums.view(4, *weights.shape[:2], -1).sum(0)

    def locate(self, positions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each sample's upper left row in the table, and the (2, B, M, K) shares of its two columns and two rows."""
        clamped = positions.nan_to_num().clamp_(min=0).clamp_(max=self.sizes + 1)
        whole = clamped.int()
        rows = self.origins.add(whole[:, :, 0], alpha=self.heads).add_(
            whole[:, :, 1], alpha=self.width * self.heads
        )
        fraction = clamped.frac_()
        across, down = torch.stack([1 - fraction, fraction]).unbind(3)
        return rows.flatten(), across, down


class _Sample(torch.autograd.Function):
    """embedding_bag's own backward would sort all four corners' rows, and autograd would keep every step to them."""

    @staticmethod
    def forward(
        context: Any, table: Tensor, positions: Tensor, weights: Tensor, atlas: Atlas
    ) -> Tensor:
        context.save_for_backward(table, positions, weights)
        context.atlas = atlas
        return chunked(partial(atlas.gather, table.detach()), QUERIES_AT_ONCE, positions, weights)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:  # type: ignore[override]
        table, positions, weights = context.saved_tensors
        atlas, gradient = context.atlas, gradient.reshape(-1, table.shape[1]).contiguous()
        rows, across, down = atlas.locate(positions)
        bag = weights.shape[2] // atlas.heads

        # The table's gradient is the same gather, transposed: each row sums the queries that sampled it.
        ordered, order = rows.sort(stable=True)
        starts = torch.searchsorted(
            ordered, torch.arange(len(table), dtype=rows.dtype, device=rows.device)
        )
        queries, to_table = order // bag, torch.zeros_like(table)
        for step, shares in zip(
            atlas.steps, ((down * weights)[:, None] * across).flatten(0, 1), strict=True
        ):
            shares = shares.flatten().index_select(0, order)
            sums = F.embedding_bag(queries, gradient, starts, per_sample_weights=shares, mode="sum")
            to_table[step:] += sums[: len(table) - step]

        bags = torch.arange(len(gradient), dtype=rows.dtype, device=rows.device)
        dot, layout = (
            torch.ops.aten._embedding_bag_per_sample_weights_backward,
            (bags * bag, bags.repeat_interleave(bag)),
        )
        a, b, c, d = (
            dot(gradient, table[step:], rows, *layout, 0).view_as(weights) for step in atlas.steps
        )
        upper, lower = a.lerp(b, across[1]), c.lerp(d, across[1])
        slopes = torch.stack([(b - a).lerp_(d - c, down[1]), lower - upper], 2).mul_(
            weights[:, :, None]
        )
        inside = (positions > 0) & (positions < atlas.sizes + 1)
        return to_table, slopes.mul_(inside), upper.lerp_(lower, down[1]), None
