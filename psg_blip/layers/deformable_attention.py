"""Multi-scale deformable attention (Zhu et al., ICLR 2021), with no compiled code.

B: images   N: tokens of all levels   M: queries   H: heads   L: levels   P: points   D: channels
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .attention import short_softmax
from .casting import full_precision
from .deformable_sampling import GatherSampler, GridSampler, LevelShapes, Sampler
from .linear import Linear, linear


class DeformableAttention(nn.Module):
    """Each query takes a weighted sum of P points near itself, on each level, for each head.

    Args:
        dim: D.
        num_heads: H.
        num_levels: L.
        num_points: P.
    """

    def __init__(self, dim: int, num_heads: int, num_levels: int, num_points: int) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.num_points = num_points
        self.sampling_offsets = nn.Linear(dim, num_heads * num_levels * num_points * 2)
        self.attention_weights = nn.Linear(dim, num_heads * num_levels * num_points)
        self.value_proj = Linear(dim, dim)
        self.output_proj = Linear(dim, dim)

        # At first each head looks in its own direction, 1, 2, … pixels away, with equal weights.
        angles = torch.arange(num_heads) * 2 * math.pi / num_heads
        directions = F.normalize(torch.stack([angles.cos(), angles.sin()], -1), p=math.inf, dim=-1)
        offsets = directions[:, None, None] * torch.arange(1, num_points + 1)[:, None]
        self.sampling_offsets.bias = nn.Parameter(offsets.repeat(1, num_levels, 1, 1).flatten())
        nn.init.zeros_(self.sampling_offsets.weight)
        nn.init.zeros_(self.attention_weights.weight)
        nn.init.zeros_(self.attention_weights.bias)

    def sampler(self, form: str, shapes: LevelShapes, tokens: Tensor) -> Sampler:
        """The sampler for a batch, which all layers of this shape can share.

        Args:
            form: "grid_sample", "gather", or "auto" for the faster one on the device.
            shapes: the height and width of each level.
            tokens: (B, N, D).
        """
        gathers = form == "gather" or (form == "auto" and tokens.is_cpu)
        kind = GatherSampler if gathers else GridSampler
        return kind(shapes, len(tokens), self.num_heads, self.num_points, tokens.device)

    def project_values(self, tokens: Tensor, sampler: Sampler) -> Tensor:
        """The values of (B, N, D) tokens, arranged as the sampler reads them."""
        return sampler.arrange(self.value_proj(tokens))

    def forward(self, queries: Tensor, centres: Tensor, values: Tensor, sampler: Sampler) -> Tensor:
        """Attend.

        Args:
            queries: (B, M, D).
            centres: (1, M, 2), each query's x and y, from 0 to 1.
            values: from `project_values`.
            sampler: from `sampler`.

        Returns:
            (B, M, D).
        """
        # In bf16 an offset would be wrong by up to 0.06 of a cell.
        with full_precision(queries.device):
            queries = queries.float()
            offsets = self._offsets(queries)
            logits = linear(queries, self.attention_weights.weight, self.attention_weights.bias)
            weights = short_softmax(logits.unflatten(-1, (self.num_heads, -1))).flatten(2)
            attended = sampler.sample(values, centres, offsets, weights)
        return self.output_proj(attended)

    def _offsets(self, queries: Tensor) -> Tensor:
        """(B, M, 2, H × L × P): every x, then every y. The layer's own rows alternate the two."""
        weight = self.sampling_offsets.weight.unflatten(0, (-1, 2)).transpose(0, 1).flatten(0, 1)
        bias = self.sampling_offsets.bias.view(-1, 2).T.flatten()
        return linear(queries, weight, bias).unflatten(-1, (2, -1))
