"""Mask2Former's pixel decoder: deformable attention over three levels, then a step up to stride 4.

B: images   N: tokens of all levels   D: channels
"""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from psg_blip.layers.convolution import Conv2d
from psg_blip.layers.deformable_attention import DeformableAttention
from psg_blip.layers.deformable_sampling import Sampler
from psg_blip.layers.device import chunked
from psg_blip.layers.linear import Linear

from .position_encoding import sine_positions, token_centres

LEVELS = ("res5", "res4", "res3")  # of the backbone, at strides 32, 16 and 8
TOKENS_AT_ONCE = 2048  # on a CPU


def to_tokens(level: Tensor) -> Tensor:
    """From (B, D, H, W) to (B, H × W, D), which costs no copy when the channels are last."""
    return level.flatten(2).transpose(1, 2)


class EncoderLayer(nn.Module):
    """Deformable self-attention and a feed-forward network, each with a residual and a norm."""

    def __init__(self, dim: int, num_heads: int, num_points: int, ffn_dim: int) -> None:
        super().__init__()
        self.self_attn = DeformableAttention(dim, num_heads, len(LEVELS), num_points)
        self.linear1 = Linear(dim, ffn_dim)
        self.linear2 = Linear(ffn_dim, dim)
        self.norm1 = nn.LayerNorm(dim)
        self.norm2 = nn.LayerNorm(dim)

    def forward(
        self, tokens: Tensor, positions: Tensor, centres: Tensor, sampler: Sampler
    ) -> Tensor:
        """Update the tokens.

        Args:
            tokens: (B, N, D).
            positions: (1, N, D), their embeddings.
            centres: (1, N, 2), their x and y, from 0 to 1.
            sampler: for the batch's levels.

        Returns:
            (B, N, D).
        """
        values = self.self_attn.project_values(tokens, sampler)

        def attend(tokens: Tensor, positions: Tensor, centres: Tensor) -> Tensor:
            return self.self_attn(tokens + positions, centres, values, sampler)

        def update(tokens: Tensor, positions: Tensor, centres: Tensor) -> Tensor:
            return self._feed_forward(tokens, attend(tokens, positions, centres))

        if not torch.is_grad_enabled():
            return chunked(update, TOKENS_AT_ONCE, tokens, positions, centres)
        # Attending in chunks would cost a gradient of all the values for each chunk.
        attended = attend(tokens, positions, centres)
        return chunked(self._feed_forward, TOKENS_AT_ONCE, tokens, attended)

    def _feed_forward(self, tokens: Tensor, attended: Tensor) -> Tensor:
        tokens = self.norm1(tokens + attended)
        return self.norm2(tokens + self.linear2(self.linear1(tokens, relu=True)))


class PixelDecoder(nn.Module):
    """From the backbone's levels to the decoder's, and to the features that masks are made from.

    From a config it is built as `PixelDecoder(cfg, backbone.output_shape())`.

    Args:
        channels: of each of the backbone's levels.
        dim: D.
        num_layers: of the encoder.
        num_heads: of its attention.
        num_points: that a head samples on each level.
        ffn_dim: the width of its feed-forward networks.
        norm_groups: of the group norms.
        sampling: the form of deformable attention: "auto", "gather" or "grid_sample".
        checkpointing: whether the backward pass computes each layer again, to save memory.
    """

    @configurable
    def __init__(
        self,
        *,
        channels: dict[str, int],
        dim: int,
        num_layers: int,
        num_heads: int,
        num_points: int,
        ffn_dim: int,
        norm_groups: int,
        sampling: str = "auto",
        checkpointing: bool = False,
    ) -> None:
        super().__init__()
        self.sampling = sampling
        self.checkpointing = checkpointing

        def norm() -> nn.Module:
            return nn.GroupNorm(norm_groups, dim)

        self.input_proj = nn.ModuleList(
            nn.Sequential(Conv2d(channels[name], dim, 1), norm()) for name in LEVELS
        )
        self.level_embed = nn.Parameter(torch.randn(len(LEVELS), dim))
        self.layers: Any = nn.ModuleList(
            EncoderLayer(dim, num_heads, num_points, ffn_dim) for _ in range(num_layers)
        )
        self.adapter_1 = Conv2d(channels["res2"], dim, 1, bias=False, norm=norm())
        self.layer_1 = Conv2d(dim, dim, 3, padding=1, bias=False, norm=norm(), activation=F.relu_)
        self.mask_features = Conv2d(dim, dim, 1)

    @classmethod
    def from_config(cls, cfg: CfgNode, shapes: dict[str, ShapeSpec]) -> dict[str, Any]:
        settings = cfg.MODEL.PIXEL_DECODER
        return {
            "channels": {name: shape.channels for name, shape in shapes.items()},
            "dim": cfg.MODEL.DIM,
            "num_layers": settings.LAYERS,
            "num_heads": settings.HEADS,
            "num_points": settings.POINTS,
            "ffn_dim": settings.FFN_DIM,
            "norm_groups": settings.NORM_GROUPS,
            "sampling": settings.SAMPLING,
            "checkpointing": cfg.MODEL.GRADIENT_CHECKPOINTING,
        }

    def forward(self, features: dict[str, Tensor]) -> tuple[list[Tensor], Tensor]:
        """Decode the backbone's levels "res2" to "res5".

        Returns:
            The levels at strides 32, 16 and 8, and the mask features at stride 4. Each is
            (B, D, H / stride, W / stride).
        """
        levels = [proj(features[name]) for name, proj in zip(LEVELS, self.input_proj, strict=True)]
        levels = self._encode(levels)
        fine = self.adapter_1(features["res2"])
        fine += F.interpolate(levels[-1], fine.shape[2:], mode="bilinear")
        return levels, self.mask_features(self.layer_1(fine))

    def _encode(self, levels: list[Tensor]) -> list[Tensor]:
        """Run the encoder's layers on the tokens of all the levels together."""
        shapes = [(level.shape[2], level.shape[3]) for level in levels]
        tokens = torch.cat([to_tokens(level) for level in levels], dim=1)
        dim = tokens.shape[2]
        level_positions = [
            sine_positions(*shape, dim, tokens.device) + embedding
            for shape, embedding in zip(shapes, self.level_embed, strict=True)
        ]
        positions = torch.cat(level_positions)[None]
        centres = torch.cat([token_centres(*shape, tokens.device) for shape in shapes])[None]

        sampler = None
        for layer in self.layers:
            sampler = sampler or layer.self_attn.sampler(self.sampling, shapes, tokens)
            if self.checkpointing and torch.is_grad_enabled():
                tokens = checkpoint(layer, tokens, positions, centres, sampler, use_reentrant=False)
            else:
                tokens = layer(tokens, positions, centres, sampler)

        per_level = tokens.split([height * width for height, width in shapes], dim=1)
        return [
            level_tokens.unflatten(1, shape).contiguous().permute(0, 3, 1, 2)
            for level_tokens, shape in zip(per_level, shapes, strict=True)
        ]
