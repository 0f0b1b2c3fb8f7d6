"""Builds the backbone that a config names."""

from collections.abc import Collection

from detectron2.config import CfgNode
from detectron2.layers import CNNBlockBase
from detectron2.modeling import Backbone, build_backbone

from psg_blip.layers.replace import speed_up

from .checkpointing import checkpoint_modules
from .timm import TimmBackbone


def build_psg_backbone(cfg: CfgNode, levels: Collection[str] = ()) -> Backbone:
    """Build timm's model if MODEL.TIMM.NAME is set, and else the one of MODEL.BACKBONE.NAME.

    A backbone may define two optional methods: `freeze_unused_levels(levels)` and
    `enable_gradient_checkpointing()`. Without the second, detectron2's blocks are checkpointed.

    Args:
        cfg: the config.
        levels: the levels that the model reads, such as ["res5"]. Empty means all of them.

    Returns:
        A backbone that maps (B, 3, H, W) normalised images to a dict of (B, C, H / stride,
        W / stride) features.
    """
    backbone = TimmBackbone(cfg) if cfg.MODEL.TIMM.NAME else speed_up(build_backbone(cfg))

    # DistributedDataParallel waits for the gradient of every parameter that is not frozen.
    if levels and hasattr(backbone, "freeze_unused_levels"):
        backbone.freeze_unused_levels(levels)

    if cfg.MODEL.GRADIENT_CHECKPOINTING:
        if hasattr(backbone, "enable_gradient_checkpointing"):
            backbone.enable_gradient_checkpointing()
        else:
            blocks = [module for module in backbone.modules() if isinstance(module, CNNBlockBase)]
            checkpoint_modules(blocks)
    return backbone
