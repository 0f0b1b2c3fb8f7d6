"""Attention.

B: images   H: heads   Q: queries   N: keys   C: channels of a head
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SCORES_AT_ONCE = 2**20  # so that a block of scores stays in the CPU's cache
MIN_SCORES = 2**16  # for fewer in a head, the fused kernel is as fast
TRANSFORMERS_NAME = "psg_blip"


def avoid_cudnn_attention() -> None:
    """Leave cuDNN out of the attention backends of this process.

    On an H100 PyTorch prefers cuDNN, which builds a plan for each new shape. Photos come in
    hundreds of shapes. The setting is global, as a backward pass may compute attention again.
    """
    torch.backends.cuda.enable_cudnn_sdp(False)


def attention(
    queries: Tensor, keys: Tensor, values: Tensor, attn_mask: Tensor | None = None
) -> Tensor:
    """`F.scaled_dot_product_attention`.

    The CPU's fused kernel gains nothing from bf16. Plain matrix products do, so they are used then.

    Args:
        queries: (B, H, Q, C).
        keys: (B, H, N, C).
        values: (B, H, N, C).
        attn_mask: (B, 1, Q, N), True where a query may attend.

    Returns:
        (B, H, Q, C).
    """
    scores_per_head = queries.shape[2] * keys.shape[2]
    if not (queries.is_cpu and queries.dtype == torch.bfloat16 and scores_per_head >= MIN_SCORES):
        return F.scaled_dot_product_attention(queries, keys, values, attn_mask)

    queries = queries * queries.shape[-1] ** -0.5
    images = []
    for index in range(len(queries)):
        bias = None
        if attn_mask is not None:
            bias = (attn_mask[index].view(torch.uint8).to(queries.dtype) - 1).mul_(1e30)
        images.append(_attend_in_blocks(queries[index], keys[index], values[index], bias))
    return torch.stack(images)


def _attend_in_blocks(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
    """One image's attention, for a few heads at a time, or a few queries of one head."""
    num_heads, num_queries, _ = queries.shape
    heads_at_once = max(1, SCORES_AT_ONCE // (num_queries * keys.shape[1]))
    queries_at_once = max(128, SCORES_AT_ONCE // keys.shape[1])
    blocks = []
    for first_head in range(0, num_heads, heads_at_once):
        heads = slice(first_head, first_head + heads_at_once)
        block_keys = keys[heads].mT.contiguous()
        block_values = values[heads].contiguous()
        for first_query in range(0, num_queries, queries_at_once):
            rows = slice(first_query, first_query + queries_at_once)
            scores = queries[heads, rows] @ block_keys
            if bias is not None:
                scores += bias[:, rows]
            blocks.append((scores.softmax(-1) @ block_values).flatten(0, 1))
    return torch.cat(blocks).view(queries.shape)


def register_attention() -> str:
    """Offer `attention` to transformers' vision models. Returns its `attn_implementation` name."""
    from transformers import AttentionInterface  # slow to import

    AttentionInterface.register(TRANSFORMERS_NAME, _attention_for_transformers)
    return TRANSFORMERS_NAME


def _attention_for_transformers(
    module: nn.Module,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    attention_mask: Tensor | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    assert attention_mask is None, "the frozen vision models take unpadded images"
    return attention(queries, keys, values).transpose(1, 2), None


def short_softmax(x: Tensor) -> Tensor:
    """Softmax over a short last axis. The CPU's own is slow if that fills no vector register."""
    if not x.is_cpu:
        return x.softmax(-1)
    exponentials = (x - x.detach().amax(-1, keepdim=True)).exp_()
    return exponentials / exponentials.sum(-1, keepdim=True)
