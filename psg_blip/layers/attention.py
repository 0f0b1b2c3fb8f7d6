"""Attention."""

import torch
import torch.nn.functional as F
from torch import Tensor


def short_softmax(x: Tensor) -> Tensor:
    """Over the last axis, in fp32. The CPU's own is slow where that axis is shorter than a vector register."""
    if not x.is_cpu:
        return x.softmax(-1, torch.float32)
    x = x.float()
    shares = (x - x.detach().amax(-1, keepdim=True)).exp_()
    return shares / shares.sum(-1, keepdim=True)


def attention(
    queries: Tensor, keys: Tensor, values: Tensor, allowed: Tensor | None = None
) -> Tensor:
    """F.scaled_dot_product_attention. The CPU's fused kernel gains nothing from bf16, and plain products do."""
    if not (queries.is_cpu and queries.dtype == torch.bfloat16):
        return F.scaled_dot_product_attention(queries, keys, values, allowed)
    results = []
    for index, (q, k, v) in enumerate(
        zip(queries * queries.shape[-1] ** -0.5, keys, values, strict=True)
    ):
        scores = q @ k.mT
        if allowed is not None:
            scores += (allowed[index].view(torch.uint8).to(q.dtype) - 1).mul_(1e30)
        results.append(scores.softmax(-1) @ v)
    return torch.stack(results)
