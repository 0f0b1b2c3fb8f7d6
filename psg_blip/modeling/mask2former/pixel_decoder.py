"""Mask2Former's pixel decoder: deformable attention over three levels, then one step up to stride 4.

B: images   N: tokens of all levels   D: channels
"""

import math
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from torch import Tensor, nn

from psg_blip.layers.convolution import Conv2d
from psg_blip.layers.deformable_attention import DeformableAttention
from psg_blip.layers.deformable_sampling import Atlas, Shapes
from psg_blip.layers.device import chunked
from psg_blip.layers.linear import Linear

LEVELS = ("res5", "res4", "res3")
TOKENS_AT_ONCE = 2048


def sine_positions(height: int, width: int, dim: int, device: torch.device) -> Tensor:
    """(height × width, dim): DETR's normalised sine embedding, y's half first."""
    periods = 10000 ** (torch.arange(dim // 4, device=device) * 4 / dim)
    angles = [
        torch.arange(1, n + 1, device=device)[:, None] * (2 * math.pi / n) / periods
        for n in (height, width)
    ]
    y, x = (torch.stack([angle.sin(), angle.cos()], -1).flatten(1) for angle in angles)
    return torch.cat([y[:, None].expand(-1, width, -1), x.expand(height, -1, -1)], -1).flatten(0, 1)


def to_tokens(features: Tensor) -> Tensor:
    """(B, D, H, W) to (B, H × W, D), which costs no copy in the channels-last layout."""
    return features.flatten(2).transpose(1, 2)


def _token_centres(shapes: Shapes, device: torch.device) -> Tensor:
    """(N, 2): each token's x and y, in 0…1."""
    axes = [[(torch.arange(n, device=device) + 0.5) / n for n in shape] for shape in shapes]
    return torch.cat([torch.cartesian_prod(*axis) for axis in axes]).flip(1)


class EncoderLayer(nn.Module):
    def __init__(self, dim: int, heads: int, points: int, ffn_dim: int) -> None:
        super().__init__()
        self.self_attn = DeformableAttention(dim, heads, len(LEVELS), points)
        self.linear1, self.linear2 = Linear(dim, ffn_dim), Linear(ffn_dim, dim)
        self.norm1, self.norm2 = nn.LayerNorm(dim), nn.LayerNorm(dim)

    def forward(self, tokens: Tensor, positions: Tensor, centres: Tensor, atlas: Atlas) -> Tensor:
        attend = partial(
            self.self_attn, table=atlas.lay_out(self.self_attn.value_proj(tokens)), atlas=atlas
        )
        if (
            torch.is_grad_enabled()
        ):  # attending in parts would cost a whole table's gradient for each
            return chunked(
                self._update, TOKENS_AT_ONCE, tokens, attend(tokens + positions, centres)
            )
        return chunked(
            lambda x, p, c: self._update(x, attend(x + p, c)),
            TOKENS_AT_ONCE,
            tokens,
            positions,
            centres,
        )

    def _update(self, tokens: Tensor, attended: Tensor) -> Tensor:
        tokens = self.norm1(tokens + attended)
        return self.norm2(tokens + self.linear2(self.linear1(tokens, relu=True)))


class PixelDecoder(nn.Module):
    @configurable
    def __init__(
        self,
        *,
        channels: dict[str, int],
        dim: int,
        layers: int,
        heads: int,
        points: int,
        ffn_dim: int,
        groups: int,
    ) -> None:
        super().__init__()
        self.heads, self.points = heads, points
        self.input_proj = nn.ModuleList(
            nn.Sequential(nn.Conv2d(channels[name], dim, 1), nn.GroupNorm(groups, dim))
            for name in LEVELS
        )
        self.level_embed = nn.Parameter(torch.randn(len(LEVELS), dim))
        self.layers = nn.ModuleList(
            EncoderLayer(dim, heads, points, ffn_dim) for _ in range(layers)
        )
        self.adapter_1 = Conv2d(
            channels["res2"], dim, 1, bias=False, norm=nn.GroupNorm(groups, dim)
        )
        self.layer_1 = Conv2d(
            dim, dim, 3, padding=1, bias=False, norm=nn.GroupNorm(groups, dim), activation=F.relu_
        )
        self.mask_features = nn.Conv2d(dim, dim, 1)

    @classmethod
    def from_config(cls, cfg: CfgNode, shapes: dict[str, ShapeSpec]) -> dict[str, Any]:
        own = cfg.MODEL.PIXEL_DECODER
        return {
            "channels": {name: shape.channels for name, shape in shapes.items()},
            "dim": cfg.MODEL.DIM,
            "layers": own.LAYERS,
            "heads": own.HEADS,
            "points": own.POINTS,
            "ffn_dim": own.FFN_DIM,
            "groups": own.NORM_GROUPS,
        }

    def forward(self, features: dict[str, Tensor]) -> tuple[list[Tensor], Tensor]:
        """The levels at strides 32, 16 and 8, and the mask features at stride 4; each is (B, D, H, W)."""
        levels = [
            project(features[name]) for name, project in zip(LEVELS, self.input_proj, strict=True)
        ]
        shapes, device = [(level.shape[2], level.shape[3]) for level in levels], levels[0].device
        positions = torch.cat(
            [
                sine_positions(*shape, len(e), device) + e
                for shape, e in zip(shapes, self.level_embed, strict=True)
            ]
        )
        tokens, centres = (
            torch.cat([to_tokens(level) for level in levels], dim=1),
            _token_centres(shapes, device),
        )
        atlas = Atlas(shapes, len(tokens), self.heads, self.points, device)
        for layer in self.layers:
            tokens = layer(tokens, positions[None], centres[None], atlas)

        parts = tokens.split([height * width for height, width in shapes], dim=1)
        levels = [
            p.unflatten(1, s).contiguous().permute(0, 3, 1, 2)
            for p, s in zip(parts, shapes, strict=True)
        ]
        fine = self.adapter_1(features["res2"])
        fine += F.interpolate(levels[-1], fine.shape[2:], mode="bilinear")
        return levels, self.mask_features(self.layer_1(fine))
