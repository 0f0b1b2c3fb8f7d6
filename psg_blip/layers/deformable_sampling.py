"""The core of deformable attention: weighted sums of bilinear samples, in two equal forms.

`GridSampler` is the plain form. `GatherSampler` is several times as fast on a CPU.

B: images   N: tokens of all levels   M: queries   H: heads   C: channels of a head
L: levels   P: points   K: H × L × P
"""

from abc import ABC, abstractmethod
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .device import chunked, to_device

LevelShapes = list[tuple[int, int]]  # each level's height and width
QUERIES_AT_ONCE = 1024


class Sampler(ABC):
    """Samples the levels of one batch.

    Args:
        shapes: each level's height and width.
        batch_size: B.
        num_heads: H.
        num_points: P.
        device: that of the tokens.
    """

    def __init__(
        self,
        shapes: LevelShapes,
        batch_size: int,
        num_heads: int,
        num_points: int,
        device: torch.device,
    ) -> None:
        self.shapes = shapes
        self.num_heads = num_heads
        self.num_points = num_points
        self.level_of_sample = np.tile(np.arange(len(shapes)).repeat(num_points), num_heads)  # (K,)
        heights, widths = np.array(shapes, np.float32)[self.level_of_sample].T
        self.level_sizes = to_device(np.stack([widths, heights]), device)  # (2, K)

    @abstractmethod
    def arrange(self, values: Tensor) -> Tensor:
        """Put (B, N, H × C) values, level after level, in fp32 and in the layout for `sample`."""

    @abstractmethod
    def sample(self, values: Tensor, centres: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
        """Each query's weighted sum of its samples. Outside a level, the values are 0.

        Args:
            values: from `arrange`.
            centres: (…, M, 2), each query's x and y, from 0 to 1.
            offsets: (B, M, 2, K), each sample's x and y from the centre, in its level's pixels.
            weights: (B, M, K).

        Returns:
            (B, M, H × C).
        """


class GridSampler(Sampler):
    """One `grid_sample` for each level. It uses only PyTorch's public operations."""

    def arrange(self, values: Tensor) -> Tensor:
        """(B × H, C, N)."""
        by_channel = values.mT.to(torch.float32, memory_format=torch.contiguous_format)
        return by_channel.reshape(len(values) * self.num_heads, -1, values.shape[1])

    def sample(self, values: Tensor, centres: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
        batch_size, num_queries, _ = weights.shape
        per_query = self.num_heads, len(self.shapes), self.num_points
        grids = torch.addcdiv(2 * centres[..., None] - 1, offsets, self.level_sizes, value=2)
        # To (L, B × H, P, M, 2) and (L, B × H, 1, P, M).
        grids = grids.unflatten(-1, per_query).permute(4, 0, 3, 5, 1, 2).contiguous().flatten(1, 2)
        weights = weights.unflatten(-1, per_query).permute(3, 0, 2, 4, 1).contiguous()
        weights = weights.flatten(1, 2).unsqueeze(2)

        levels = values.split([height * width for height, width in self.shapes], dim=2)
        weighted = (
            F.grid_sample(level.unflatten(2, shape), grid, align_corners=False) * weight
            for level, shape, grid, weight in zip(levels, self.shapes, grids, weights, strict=True)
        )
        return reduce(torch.add, weighted).sum(2).view(batch_size, -1, num_queries).mT


class GatherSampler(Sampler):
    """A gather of rows from a padded value buffer, through `embedding_bag`.

    The buffer holds the levels one under another, each with a border of zeros. So the four corners
    of any sample are fixed steps apart, and a position that is clamped to the border needs no mask.
    A row of the buffer is one head's C channels of one pixel.
    """

    def __init__(
        self,
        shapes: LevelShapes,
        batch_size: int,
        num_heads: int,
        num_points: int,
        device: torch.device,
    ) -> None:
        super().__init__(shapes, batch_size, num_heads, num_points, device)
        *level_tops, bottom = accumulate((height + 1 for height, _ in shapes), initial=0)
        self.buffer_width = max(width for _, width in shapes) + 3
        self.buffer_pixels = (bottom + 2) * self.buffer_width

        # Each token's pixel in the buffer: (N,).
        inside_border = np.arange(self.buffer_pixels).reshape(-1, self.buffer_width)[1:, 1:]
        token_pixels = [
            inside_border[top : top + height, :width].ravel()
            for top, (height, width) in zip(level_tops, shapes, strict=True)
        ]
        self.token_pixels = to_device(np.concatenate(token_pixels), device)

        # The row of the upper left border pixel, for each image and sample: (B, 1, K).
        image_start = np.arange(batch_size)[:, None, None] * self.buffer_pixels
        level_start = np.array(level_tops)[self.level_of_sample] * self.buffer_width
        head = np.arange(num_heads).repeat(len(shapes) * num_points)
        first_rows = (image_start + level_start) * num_heads + head
        self.first_rows = to_device(first_rows.astype(np.int32), device)

        # From a sample's upper left corner to its four corners, in rows.
        down = self.buffer_width * num_heads
        self.corner_steps = [0, num_heads, down, down + num_heads]
        self.corner_offsets = to_device(np.array(self.corner_steps, np.int32)[:, None], device)

    def arrange(self, values: Tensor) -> Tensor:
        """(B × pixels × H, C)."""
        batch_size, _, dim = values.shape
        buffer = values.new_zeros(batch_size, self.buffer_pixels, dim, dtype=torch.float32)
        buffer.index_copy_(1, self.token_pixels, values.float())
        return buffer.view(-1, dim // self.num_heads)

    def sample(self, values: Tensor, centres: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
        # In pixels, from the centre of the level's upper left border pixel.
        positions = torch.addcmul(offsets, centres[..., None], self.level_sizes).add_(0.5)
        return _Gather.apply(values, positions, weights, self)

    def gather(self, values: Tensor, positions: Tensor, weights: Tensor) -> Tensor:
        """`sample`, at (B, M, 2, K) positions, with no gradient."""
        rows, x_weights, y_weights = self.locate(positions)
        corner_weights = (y_weights * weights)[:, None] * x_weights
        bag_size = weights.shape[2] // self.num_heads
        corner_sums = F.embedding_bag(
            (rows + self.corner_offsets).view(-1, bag_size),
            values,
            per_sample_weights=corner_weights.reshape(-1, bag_size),
            mode="sum",
        )
        return corner_sums.view(4, *weights.shape[:2], -1).sum(0)

    def locate(self, positions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Where (B, M, 2, K) positions lie in the buffer.

        Returns:
            Each sample's upper left row, (B × M × K,); the bilinear weights of its left and right
            corners, (2, B, M, K); and those of its upper and lower corners, (2, B, M, K).
        """
        clamped = positions.nan_to_num().clamp_(min=0).clamp_(max=self.level_sizes + 1)
        x, y = clamped.int().unbind(2)
        rows = self.first_rows.add(x, alpha=self.corner_steps[1])
        rows.add_(y, alpha=self.corner_steps[2])
        fractions = clamped.frac_()
        x_weights, y_weights = torch.stack([1 - fractions, fractions]).unbind(3)
        return rows.flatten(), x_weights, y_weights


class _Gather(torch.autograd.Function):
    """`GatherSampler.gather` with its gradients.

    `embedding_bag`'s own backward would sort the rows of all four corners, and autograd would keep
    every intermediate tensor.
    """

    @staticmethod
    def forward(
        ctx: Any, values: Tensor, positions: Tensor, weights: Tensor, sampler: GatherSampler
    ) -> Tensor:
        ctx.save_for_backward(values, positions, weights)
        ctx.sampler = sampler
        gather = partial(sampler.gather, values.detach())
        return chunked(gather, QUERIES_AT_ONCE, positions, weights)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:  # type: ignore[override]
        values, positions, weights = ctx.saved_tensors
        sampler = ctx.sampler
        gradient = gradient.reshape(-1, values.shape[1]).contiguous()  # (B × M × H, C)
        rows, x_weights, y_weights = sampler.locate(positions)
        is_inside = (positions > 0) & (positions < sampler.level_sizes + 1)

        # Each corner's value times the gradient: four of (B, M, K).
        upper_left, upper_right, lower_left, lower_right = (
            _row_products(gradient, values[step:], rows).view_as(weights)
            for step in sampler.corner_steps
        )
        upper = upper_left.lerp(upper_right, x_weights[1])
        lower = lower_left.lerp(lower_right, x_weights[1])
        x_slopes = (upper_right - upper_left).lerp_(lower_right - lower_left, y_weights[1])
        y_slopes = lower - upper
        slopes = torch.stack([x_slopes, y_slopes], 2)
        positions_gradient = slopes.mul_(weights[:, :, None]).mul_(is_inside)
        weights_gradient = upper.lerp_(lower, y_weights[1])

        if not rows.is_cpu:
            # A GPU sums the samples of a row serially, and clamped samples pile up on a few rows.
            # They touch only the border, so they get no weight and are spread over all the rows.
            is_counted = is_inside.all(2)
            weights = weights * is_counted
            spread = torch.arange(len(rows), dtype=rows.dtype, device=rows.device) % len(values)
            rows = torch.where(is_counted.flatten(), rows, spread)
        corner_weights = ((y_weights * weights)[:, None] * x_weights).reshape(4, -1)
        values_gradient = _scatter(gradient, rows, corner_weights, sampler.corner_steps, values)
        return values_gradient, positions_gradient, weights_gradient, None


def _row_products(gradient: Tensor, values: Tensor, rows: Tensor) -> Tensor:
    """For each sample, the dot product of its row of the values with its bag's gradient."""
    bag_size = len(rows) // len(gradient)
    bags = torch.arange(len(gradient), dtype=rows.dtype, device=rows.device)
    return torch.ops.aten._embedding_bag_per_sample_weights_backward(
        gradient, values, rows, bags * bag_size, bags.repeat_interleave(bag_size), 0
    )


def _scatter(
    gradient: Tensor, rows: Tensor, corner_weights: Tensor, corner_steps: list[int], values: Tensor
) -> Tensor:
    """The gradient of the values: the gather transposed. Each row sums the bags that sampled it."""
    sorted_rows, order = rows.sort(stable=True)
    all_rows = torch.arange(len(values), dtype=rows.dtype, device=rows.device)
    starts = torch.searchsorted(sorted_rows, all_rows)
    bags = order // (len(rows) // len(gradient))
    total = torch.zeros_like(values)
    for step, weights in zip(corner_steps, corner_weights, strict=True):
        weights = weights.index_select(0, order)
        sums = F.embedding_bag(bags, gradient, starts, per_sample_weights=weights, mode="sum")
        total[step:] += sums[: len(values) - step]
    return total
