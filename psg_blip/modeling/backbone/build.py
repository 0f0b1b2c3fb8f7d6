"""Builds the backbone that a config names."""

from collections.abc import Collection

from detectron2.config import CfgNode
from detectron2.modeling import Backbone, build_backbone

from psg_blip.layers.replace import speed_up

from .small import SmallBackbone
from .timm import TimmBackbone


def build_psg_backbone(cfg: CfgNode, levels: Collection[str] = ()) -> Backbone:
    """Build timm's model if MODEL.TIMM.NAME is set, and else the one of MODEL.BACKBONE.NAME.

    Args:
        cfg: the config.
        levels: the levels that the model reads, such as ["res5"]. Empty means all of them.

    Returns:
        A backbone that maps (B, 3, H, W) normalised images to a dict of (B, C, H / stride,
        W / stride) features.
    """
    if cfg.MODEL.TIMM.NAME:
        return TimmBackbone(cfg)
    backbone = speed_up(build_backbone(cfg))
    if levels and isinstance(backbone, SmallBackbone):
        backbone.only_for(levels)
    return backbone
