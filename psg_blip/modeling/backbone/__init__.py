"""Backbones, beside the ResNets of detectron2."""

from .build import build_psg_backbone
from .small import SmallBackbone

__all__ = ["SmallBackbone", "build_psg_backbone"]
