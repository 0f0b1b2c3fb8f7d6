"""Backbones, beside the ResNets of detectron2."""

from .small import SmallBackbone

__all__ = ["SmallBackbone"]
