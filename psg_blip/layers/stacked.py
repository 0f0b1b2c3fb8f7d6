"""Layers that hold T independent sets of weights, and apply set t to `x[t]` in one batched call.

CATQ's three decoders have one shape, so this runs them for the price of one decoder's kernel launches.

T: sets of weights   B: images   Q: queries   N: keys   D: channels
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .attention import attention
from .linear import linear


class Linear(nn.Module):
    def __init__(self, copies: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = math.sqrt(6 / (inputs + outputs))
        self.weight = nn.Parameter(torch.empty(copies, outputs, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(copies, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias[:, None], x.flatten(1, -2), self.weight.mT).unflatten(
            1, x.shape[1:-1]
        )

    def shared(self, x: Tensor, shifts: Tensor) -> Tensor:
        """The same as `self(x + shifts[:, None, None])`, without a copy of x for each set. x: (B, N, D)."""
        y = linear(x, self.weight.flatten(0, 1), self(shifts[:, None]).flatten())
        return y.unflatten(-1, self.bias.shape).movedim(2, 0)


class LayerNorm(nn.Module):
    def __init__(self, copies: int, dim: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(copies, dim))
        self.bias = nn.Parameter(torch.zeros(copies, dim))

    def forward(self, x: Tensor) -> Tensor:
        normed = F.layer_norm(x, x.shape[-1:]).flatten(1, -2)
        return torch.addcmul(self.bias[:, None], normed, self.weight[:, None]).view(x.shape)


class MLP(nn.Module):
    def __init__(self, copies: int, *dims: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            Linear(copies, a, b) for a, b in zip(dims[:-2], dims[1:-1], strict=True)
        )
        self.out = Linear(copies, *dims[-2:])

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x).relu()
        return self.out(x)


class Attention(nn.Module):
    def __init__(self, copies: int, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.out = (Linear(copies, dim, dim) for _ in range(4))

    def forward(
        self, queries: Tensor, keys: Tensor, values: Tensor, allowed: Tensor | None = None
    ) -> Tensor:
        """queries: (T, B, Q, D). keys, values: (T, B, N, D). allowed: (T, B, Q, N) bool."""
        return self.out(
            self.attend(self.query(queries), self.key(keys), self.value(values), allowed)
        )

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, allowed: Tensor | None
    ) -> Tensor:
        q, k, v = (
            x.flatten(0, 1).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for x in (queries, keys, values)
        )
        mask = None if allowed is None else allowed.flatten(0, 1)[:, None]
        return attention(q, k, v, mask).transpose(1, 2).reshape(queries.shape)


class CrossAttention(Attention):
    """Every set attends to the same tokens, plus a vector of its own."""

    def forward(  # type: ignore[override]
        self, queries: Tensor, keys: Tensor, values: Tensor, shifts: Tensor, allowed: Tensor
    ) -> Tensor:
        """keys, values: (B, N, D). shifts: (T, D)."""
        keys, values = self.key.shared(keys, shifts), self.value.shared(values, shifts)
        return self.out(self.attend(self.query(queries), keys, values, allowed))
