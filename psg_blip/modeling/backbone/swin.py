"""transformers' Swin Transformer (Liu et al., ICCV 2021) as the backbone of Mask2Former.

B: images   C: channels
"""

from collections import OrderedDict
from collections.abc import Collection
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn
from torchvision.ops import StochasticDepth

from .checkpointing import checkpoint_modules
from .levels import STRIDES


@BACKBONE_REGISTRY.register()
class SwinBackbone(Backbone):
    """The patch embedding and the four stages of transformers' Swin, with a norm for each level.

    It computes what `transformers.SwinBackbone` does. That class also holds a last norm which
    never gets a gradient, and it copies each level three times.

    Args:
        cfg: MODEL.SWIN gives the shape, and MODEL.BACKBONE.FREEZE_AT what is frozen.
        input_shape: has the channels of the image.
    """

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec) -> None:
        from transformers import SwinConfig, SwinModel  # slow to import

        super().__init__()
        swin_cfg = cfg.MODEL.SWIN
        config = SwinConfig(
            num_channels=input_shape.channels,
            embed_dim=swin_cfg.EMBED_DIM,
            depths=list(swin_cfg.DEPTHS),
            num_heads=list(swin_cfg.NUM_HEADS),
            window_size=swin_cfg.WINDOW_SIZE,
            drop_path_rate=swin_cfg.DROP_PATH_RATE,
            attn_implementation="sdpa",  # type: ignore[call-arg]
        )
        swin: Any = SwinModel(config, add_pooling_layer=False)
        widths = [swin_cfg.EMBED_DIM * 2**index for index in range(len(STRIDES))]
        self.embeddings = swin.embeddings
        self.stages = swin.encoder.layers
        self.norms = nn.ModuleList(nn.LayerNorm(width) for width in widths)

        for block in self._blocks():
            _drop_both_branches(block)
            if block.shift_size > 0:
                _precompute_shift_masks(block)
        self._freeze(cfg.MODEL.BACKBONE.FREEZE_AT)

        self._out_features = list(STRIDES)
        self._out_feature_strides = STRIDES
        self._out_feature_channels = dict(zip(STRIDES, widths, strict=True))

    def freeze_unused_levels(self, levels: Collection[str]) -> None:
        """Freeze the parameters that serve only levels other than these."""
        for name, norm in zip(STRIDES, self.norms, strict=True):
            if name not in levels:
                norm.requires_grad_(False)

    def enable_gradient_checkpointing(self) -> None:
        """Compute each block's activations again in the backward pass."""
        checkpoint_modules(self._blocks())

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """From (B, 3, H, W) images to res2 … res5, each (B, C, H / stride, W / stride).

        The channels are last in memory, as the pixel decoder wants them.
        """
        tokens, size = self.embeddings(images)  # (B, height × width, C)
        features = {}
        for name, stage, norm in zip(STRIDES, self.stages, self.norms, strict=True):
            for block in stage.blocks:
                # Like the official code, pad a small level to the window, and never shrink that.
                tokens, _ = block(tokens, size, always_partition=True)
            features[name] = norm(tokens).unflatten(1, size).permute(0, 3, 1, 2)
            if stage.downsample is not None:
                tokens = stage.downsample(tokens, size)
                size = ((size[0] + 1) // 2, (size[1] + 1) // 2)
        return features

    def _blocks(self) -> list[Any]:
        return [block for stage in self.stages for block in stage.blocks]

    def _freeze(self, freeze_at: int) -> None:
        """As in detectron2's ResNet, 1 freezes the stem, and k from 2 to 5 all up to res<k>."""
        if freeze_at >= 1:
            self.embeddings.requires_grad_(False)
        for index in range(freeze_at - 1):
            self.stages[index].blocks.requires_grad_(False)
            self.norms[index].requires_grad_(False)
            if index > 0:
                self.stages[index - 1].downsample.requires_grad_(False)


def _drop_both_branches(block: Any) -> None:
    """Apply drop path to a block's MLP as well as to its attention, as the official Swin does.

    transformers drops only the attention. The names of the tensors stay the same.
    """
    rate = getattr(block.drop_path, "drop_prob", 0.0)
    block.drop_path = StochasticDepth(rate, mode="row")
    layers = OrderedDict(
        fc1=block.mlp.fc1,
        activation=block.mlp.activation_fn,
        fc2=block.mlp.fc2,
        drop_path=StochasticDepth(rate, mode="row"),
    )
    block.mlp = nn.Sequential(layers)


def _precompute_shift_masks(block: Any) -> None:
    """Let a shifted block make its attention mask in one kernel launch, and not in twenty.

    A window's mask depends only on whether it is in the last row and in the last column. So the
    masks of a grid of 2 × 2 windows serve every size.
    """
    side = 2 * block.window_size
    masks = block.get_attn_mask(side, side, torch.float32, device=None)
    block.shift_masks = nn.Buffer(masks.view(1, 2, 2, -1), persistent=False)
    block.get_attn_mask = partial(_repeat_shift_masks, block)


def _repeat_shift_masks(
    block: Any, height: int, width: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """(windows, window², window²), for a level that is padded to whole windows."""
    window = block.window_size
    padding = (0, 0, width // window - 2, 0, height // window - 2, 0)
    masks = F.pad(block.shift_masks.to(dtype), padding, mode="replicate")
    return masks.view(-1, window**2, window**2)
