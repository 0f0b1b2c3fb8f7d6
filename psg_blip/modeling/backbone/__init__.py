"""Backbones, beside the ResNets of detectron2."""

from .build import build_psg_backbone
from .small import SmallBackbone
from .swin import SwinBackbone

__all__ = ["SmallBackbone", "SwinBackbone", "build_psg_backbone"]
