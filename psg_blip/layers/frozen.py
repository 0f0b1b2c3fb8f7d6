"""Fast inference for frozen transformers models. The results equal the plain model's."""

from typing import Any

import torch
from torch import Tensor, nn

from psg_blip.utils.precision import has_bf16

from .attention import register_attention
from .device import chunked
from .replace import speed_up

MLP_ROWS_AT_ONCE = 2048


def inference_dtype(device: torch.device, amp: bool) -> torch.dtype:
    """bf16 if `amp` allows it and the device computes in it, and fp32 otherwise."""
    return torch.bfloat16 if amp and has_bf16(device) else torch.float32


def freeze[M: nn.Module](model: M, device: torch.device, dtype: torch.dtype) -> M:
    """Move a transformers model to the device in `dtype`, and give it our faster layers.

    Casting the weights once is faster than autocast, which casts them at each call.
    """
    implementation = register_attention()
    for module in speed_up(model).modules():
        if hasattr(module, "config"):
            module.config._attn_implementation = implementation  # type: ignore[union-attr]
    model.to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return model.eval().requires_grad_(False)


class Rowwise(nn.Module):
    """Runs a module that treats each token alone, such as an MLP, on a few tokens at a time.

    On a CPU its hidden layer then stays in the cache, and reuses its memory.
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, tokens: Tensor) -> Tensor:
        """(…, D) to (…, D)."""
        rows = tokens.flatten(0, -2)
        return chunked(self.module, MLP_ROWS_AT_ONCE, rows, axis=0).view(tokens.shape)


def fold_batch_norms(backbone: nn.Module) -> None:
    """Merge each frozen batch norm into the convolution that comes just before it."""
    for parent in list(backbone.modules()):
        previous = None
        for name, child in list(parent.named_children()):
            if hasattr(child, "running_var") and isinstance(previous, nn.Conv2d):
                norm: Any = child
                previous.weight, previous.bias = nn.utils.fuse_conv_bn_weights(
                    previous.weight,
                    previous.bias,
                    norm.running_mean,
                    norm.running_var,
                    1e-5,
                    norm.weight,
                    norm.bias,
                )
                setattr(parent, name, nn.Identity())
            previous = child
