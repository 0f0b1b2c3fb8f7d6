"""Multi-scale deformable attention.

B: images   M: queries   D: channels
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .attention import short_softmax
from .deformable_sampling import Atlas
from .linear import Linear, linear


class DeformableAttention(nn.Module):
    def __init__(self, dim: int, heads: int, levels: int, points: int) -> None:
        super().__init__()
        self.heads = heads
        self.sampling_offsets = nn.Linear(dim, heads * levels * points * 2)
        self.attention_weights = nn.Linear(dim, heads * levels * points)
        self.value_proj = Linear(dim, dim)
        self.output_proj = Linear(dim, dim)

        # At first each head looks along its own direction, at points 1, 2, … pixels away, with equal weights.
        angles = torch.arange(heads) * 2 * math.pi / heads
        directions = F.normalize(torch.stack([angles.cos(), angles.sin()], -1), p=math.inf, dim=-1)
        steps = directions[:, None, None] * torch.arange(1, points + 1)[:, None]
        self.sampling_offsets.bias = nn.Parameter(steps.repeat(1, levels, 1, 1).flatten())
        for zero in (
            self.sampling_offsets.weight,
            self.attention_weights.weight,
            self.attention_weights.bias,
        ):
            nn.init.zeros_(zero)

    def forward(self, queries: Tensor, centres: Tensor, table: Tensor, atlas: Atlas) -> Tensor:
        """queries: (B, M, D). centres: (1, M, 2), their x and y in 0…1. table: the atlas's, of `value_proj(tokens)`."""
        # One product gives every x, then every y, then every weight.
        weight, bias = (
            torch.cat([xy[0::2], xy[1::2], shares])
            for xy, shares in zip(
                self.sampling_offsets.parameters(), self.attention_weights.parameters(), strict=True
            )
        )
        offsets, logits = linear(queries, weight, bias).unflatten(-1, (3, -1)).split(2, dim=2)
        weights = short_softmax(logits.unflatten(-1, (self.heads, -1))).flatten(2)
        return self.output_proj(atlas.sample(table, centres, offsets, weights))
