"""A backbone small enough to train from scratch on a CPU."""

import math
from collections.abc import Collection
from itertools import pairwise

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn

from .checkpointing import checkpoint_modules
from .levels import STRIDES

NUM_FREQUENCIES = 4


def _conv_block(in_channels: int, out_channels: int, stride: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False),
        nn.GroupNorm(4, out_channels),
        nn.ReLU(inplace=True),
    )


def _position_encoding(height: int, width: int, device: torch.device) -> Tensor:
    """(1, 4 × NUM_FREQUENCIES, height, width): sines and cosines along each axis."""
    ys = (torch.arange(height, device=device) + 0.5) / height
    xs = (torch.arange(width, device=device) + 0.5) / width
    grid = torch.stack(torch.meshgrid(ys, xs, indexing="ij"), dim=-1)
    frequencies = torch.arange(1, NUM_FREQUENCIES + 1, device=device)
    angles = (grid[..., None] * math.pi * frequencies).flatten(2)
    encoding = torch.cat([angles.sin(), angles.cos()], dim=-1)
    return encoding[None].permute(0, 3, 1, 2)


@BACKBONE_REGISTRY.register()
class SmallBackbone(Backbone):
    """Two convolutions for each of res2 to res5.

    So shallow a network cannot tell where a pixel is, so each level adds a position encoding.

    Args:
        cfg: MODEL.SMALL_BACKBONE.WIDTHS gives the channels of the four levels.
        input_shape: has the channels of the image.
    """

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec) -> None:
        super().__init__()
        widths = cfg.MODEL.SMALL_BACKBONE.WIDTHS
        stem = nn.Sequential(
            _conv_block(input_shape.channels, widths[0] // 2, stride=2),
            _conv_block(widths[0] // 2, widths[0], stride=2),
        )
        self.stages = nn.ModuleList([stem])
        for previous_width, width in pairwise(widths):
            downsample = _conv_block(previous_width, width, stride=2)
            self.stages.append(nn.Sequential(downsample, _conv_block(width, width, stride=1)))
        # These project the position encoding. Checkpoints store them under this name.
        self.places = nn.ModuleList(nn.Conv2d(4 * NUM_FREQUENCIES, width, 1) for width in widths)

        self._out_features = list(STRIDES)
        self._out_feature_strides = STRIDES
        self._out_feature_channels = dict(zip(STRIDES, widths, strict=True))

    def freeze_unused_levels(self, levels: Collection[str]) -> None:
        """Freeze the parameters that serve only levels other than these."""
        for name, position_proj in zip(STRIDES, self.places, strict=True):
            position_proj.requires_grad_(name in levels)

    def enable_gradient_checkpointing(self) -> None:
        """Compute each stage's activations again in the backward pass."""
        checkpoint_modules(self.stages)

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        """From (B, 3, H, W) images to res2 … res5, each (B, C, H / stride, W / stride)."""
        features = {}
        for name, stage, position_proj in zip(STRIDES, self.stages, self.places, strict=True):
            x = stage(x)
            positions = _position_encoding(x.shape[2], x.shape[3], x.device)
            features[name] = x + position_proj(positions)
        return features
