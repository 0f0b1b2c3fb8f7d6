"""A backbone small enough to train from scratch on a CPU."""

import math
from collections.abc import Collection

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn

FREQUENCIES = 4


def _conv(inputs: int, outputs: int, stride: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
        nn.GroupNorm(4, outputs),
        nn.ReLU(True),
    )


def _coordinates(height: int, width: int, device: torch.device) -> Tensor:
    """(1, 4 × FREQUENCIES, height, width) waves along each axis."""
    y, x = torch.meshgrid(
        [(torch.arange(n, device=device) + 0.5) / n for n in (height, width)], indexing="ij"
    )
    angles = (
        torch.stack([y, x], -1)[..., None]
        * math.pi
        * torch.arange(1, FREQUENCIES + 1, device=device)
    ).flatten(2)
    return torch.cat([angles.sin(), angles.cos()], -1)[None].permute(0, 3, 1, 2)


@BACKBONE_REGISTRY.register()
class SmallBackbone(Backbone):
    """Two convolutions for each of res2 to res5. So shallow a network cannot tell where it is, so each adds a code."""

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec) -> None:
        super().__init__()
        widths = cfg.MODEL.SMALL_BACKBONE.WIDTHS
        stem = nn.Sequential(
            _conv(input_shape.channels, widths[0] // 2, 2), _conv(widths[0] // 2, widths[0], 2)
        )
        later = [
            nn.Sequential(_conv(a, b, 2), _conv(b, b, 1))
            for a, b in zip(widths, widths[1:], strict=False)
        ]
        self.stages = nn.ModuleList([stem, *later])
        self.places = nn.ModuleList(nn.Conv2d(4 * FREQUENCIES, width, 1) for width in widths)
        self._out_features = ["res2", "res3", "res4", "res5"]
        self._out_feature_channels = dict(zip(self._out_features, widths, strict=True))
        self._out_feature_strides = dict(zip(self._out_features, (4, 8, 16, 32), strict=True))

    def only_for(self, levels: Collection[str]) -> None:
        """Freeze what only the other levels depend on, which DistributedDataParallel would wait for."""
        for name, place in zip(self._out_features, self.places, strict=True):
            place.requires_grad_(name in levels)

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        features = {}
        for name, stage, place in zip(self._out_features, self.stages, self.places, strict=True):
            x = stage(x)
            features[name] = x + place(_coordinates(x.shape[2], x.shape[3], x.device))
        return features
