"""Fast inference for frozen transformers models. The results equal the plain model's."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from psg_blip.utils.precision import has_bf16

from .linear import Linear

ATTENTION_SCORES_AT_ONCE = 2**20  # so that a block of scores stays in the CPU's cache
MLP_ROWS_AT_ONCE = 2048


def inference_dtype(device: torch.device, amp: bool) -> torch.dtype:
    """bf16 if `amp` allows it and the device computes in it, and fp32 otherwise."""
    return torch.bfloat16 if amp and has_bf16(device) else torch.float32


def freeze[M: nn.Module](model: M, device: torch.device, dtype: torch.dtype) -> M:
    """Move a transformers model to the device in `dtype`, and give it our faster layers.

    Casting the weights once is faster than autocast, which casts them at each call.
    """
    from transformers import AttentionInterface

    AttentionInterface.register("psg_blip", _attention_for_transformers)
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear
        if hasattr(module, "config"):
            module.config._attn_implementation = "psg_blip"  # type: ignore[union-attr]
    model.to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return model.eval().requires_grad_(False)


def blockwise_attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Scaled dot-product attention with no mask.

    The CPU's fused kernel gains nothing from bf16. Plain products do, if each block of scores
    fits in the cache.

    Args:
        queries: (B, heads, Q, D).
        keys: (B, heads, K, D).
        values: (B, heads, K, D).

    Returns:
        (B, heads, Q, D).
    """
    scores_per_head = queries.shape[2] * keys.shape[2]
    is_large = scores_per_head >= ATTENTION_SCORES_AT_ONCE // 4
    if not (queries.is_cpu and queries.dtype == torch.bfloat16 and is_large):
        return F.scaled_dot_product_attention(queries, keys, values)

    rows = max(1, ATTENTION_SCORES_AT_ONCE // keys.shape[2])
    scaled = queries * queries.shape[-1] ** -0.5
    heads = []
    for query, key, value in zip(*(x.flatten(0, 1) for x in (scaled, keys, values)), strict=True):
        key = key.mT.contiguous()
        value = value.contiguous()
        heads += [(block @ key).softmax(-1) @ value for block in query.split(rows)]
    return torch.cat(heads).view(queries.shape)


def _attention_for_transformers(
    module: nn.Module,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    attention_mask: Tensor | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    assert attention_mask is None, "the frozen models take one unpadded image at a time"
    return blockwise_attention(queries, keys, values).transpose(1, 2), None


class Rowwise(nn.Module):
    """Runs a module that treats each token alone, such as an MLP, on a few tokens at a time.

    On a CPU its hidden layer then stays in the cache, and reuses its memory.
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, tokens: Tensor) -> Tensor:
        """(…, D) to (…, D)."""
        if not tokens.is_cpu:
            return self.module(tokens)
        blocks = tokens.flatten(0, -2).split(MLP_ROWS_AT_ONCE)
        return torch.cat([self.module(block) for block in blocks]).view(tokens.shape)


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
