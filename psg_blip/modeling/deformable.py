"""Multi-scale deformable attention in plain PyTorch: a weighted gather of rows, with no compiled op.

B: images   N: tokens of all levels   H: heads   L: levels   P: points   C: channels of a head
"""

import math
from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Shapes = list[tuple[int, int]]


def sample_levels(values: Tensor, shapes: Shapes, x: Tensor, y: Tensor, weights: Tensor) -> Tensor:
    """Weighted sums of bilinear samples, which are zero outside a level.

    values: (B, N, H, C), level after level. x, y, weights: (B, M, H, L, P), in fp32; pixel centres are whole numbers.
    Returns (B, M, H × C).
    """
    batch, _, heads, channels = values.shape
    # A border of zeros, with clamped positions, spares a validity mask for each corner.
    levels = values.split([h * w for h, w in shapes], dim=1)
    padded = [
        F.pad(level.unflatten(1, shape), (0, 0, 0, 0, 1, 2, 1, 2)).flatten(1, 2)
        for level, shape in zip(levels, shapes, strict=True)
    ]
    table = torch.cat(padded, dim=1).float()  # embedding_bag has no bf16 backward on CUDA
    starts = accumulate((level.shape[1] for level in padded), initial=0)
    layout = [(h, w, start) for (h, w), start in zip(shapes, starts, strict=False)]
    height, width, start = torch.tensor(layout, dtype=torch.int32).to(x.device, non_blocking=True).T[..., None]

    x, y = (x + 1).clamp(min=0).minimum(width + 1), (y + 1).clamp(min=0).minimum(height + 1)
    left, top = x.nan_to_num().int(), y.nan_to_num().int()
    first_rows = torch.arange(batch, device=x.device)[:, None] * table.shape[1] * heads
    first_rows = (first_rows + torch.arange(heads, device=x.device)).int()[:, None, :, None, None]
    upper_row = (top * (width + 3) + left + start) * heads + first_rows
    lower_row = upper_row + (width + 3) * heads
    rows = torch.stack([upper_row, upper_row + heads, lower_row, lower_row + heads], dim=3)

    right, lower = x - left, (y - top) * weights
    upper = weights - lower
    upper_right, lower_right = upper * right, lower * right
    shares = torch.stack([upper - upper_right, upper_right, lower - lower_right, lower_right], dim=3)

    bag = 4 * x.shape[3] * x.shape[4]
    summed = F.embedding_bag(
        rows.reshape(-1, bag), table.view(-1, channels), per_sample_weights=shares.reshape(-1, bag), mode="sum"
    )
    return summed.view(batch, -1, heads * channels)


class DeformableAttention(nn.Module):
    def __init__(self, dim: int, heads: int, levels: int, points: int) -> None:
        super().__init__()
        self.layout = heads, levels, points
        self.sampling_offsets = nn.Linear(dim, heads * levels * points * 2)
        self.attention_weights = nn.Linear(dim, heads * levels * points)
        self.value_proj = nn.Linear(dim, dim)
        self.output_proj = nn.Linear(dim, dim)

        # At first each head looks along its own direction, at points 1, 2, … pixels away, with equal weights.
        angles = torch.arange(heads) * 2 * math.pi / heads
        directions = F.normalize(torch.stack([angles.cos(), angles.sin()], -1), p=math.inf, dim=-1)
        steps = directions[:, None, None] * torch.arange(1, points + 1)[:, None]
        self.sampling_offsets.bias = nn.Parameter(steps.repeat(1, levels, 1, 1).flatten())
        for zero in (self.sampling_offsets.weight, self.attention_weights.weight, self.attention_weights.bias):
            nn.init.zeros_(zero)

    def forward(self, queries: Tensor, tokens: Tensor, centres: Tensor, shapes: Shapes) -> Tensor:
        """queries, tokens: (B, N, D). centres: (N, L, 2), each token's x and y in each level's pixels."""
        offsets = self.sampling_offsets(queries).unflatten(-1, (*self.layout, 2))
        x, y = (offsets[..., axis] + centres[:, None, :, None, axis] for axis in range(2))
        weights = self.attention_weights(queries).unflatten(-1, (self.layout[0], -1)).float().softmax(-1)
        values = self.value_proj(tokens).unflatten(-1, (self.layout[0], -1))
        return self.output_proj(sample_levels(values, shapes, x, y, weights.view(x.shape)))
