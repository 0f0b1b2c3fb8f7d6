"""Layers that hold S independent sets of weights, and apply set s to `x[s]` in one batched call.

CATQ's three decoders have one shape, so they run for the price of one decoder's kernel launches.

S: sets of weights   B: images   Q: queries   N: keys   D: channels
"""

import math
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .attention import attention
from .casting import CastableLayer, to_autocast_dtype
from .linear import linear


class _BatchedLinear(torch.autograd.Function):
    """`baddbmm`. Its own gradient of the weights is transposed, and would cost a copy of each."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        y = x.new_empty(*x.shape[:-1], weight.shape[1])
        torch.baddbmm(bias[:, None], x.flatten(1, -2), weight.mT, out=y.flatten(1, -2))
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:  # type: ignore[override]
        x, weight = ctx.saved_tensors
        gradient = gradient.flatten(1, -2)
        return (gradient @ weight).view(x.shape), gradient.mT @ x.flatten(1, -2), gradient.sum(1)


class Linear(CastableLayer):
    """S linear layers, from (S, …, inputs) to (S, …, outputs), with Xavier's initialisation."""

    def __init__(self, num_sets: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = math.sqrt(6 / (inputs + outputs))
        self.weight = nn.Parameter(torch.empty(num_sets, outputs, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(num_sets, outputs))

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weights()
        assert bias is not None
        return _BatchedLinear.apply(*map(to_autocast_dtype, (x, weight, bias)))

    def on_shared_input(self, x: Tensor, shifts: Tensor | None = None) -> Tensor:
        """`self(x + shifts[:, None, None])`, in one product, and without a copy of x for each set.

        Args:
            x: (B, N, inputs).
            shifts: (S, inputs), or None for zeros.

        Returns:
            (S, B, N, outputs).
        """
        weight, bias = self.weights()
        assert bias is not None
        shifted_bias = bias if shifts is None else self(shifts[:, None])
        y = linear(x, weight.flatten(0, 1), shifted_bias.flatten())
        return y.unflatten(-1, bias.shape).movedim(2, 0)


class LayerNorm(nn.Module):
    """S layer norms, on (S, …, D)."""

    def __init__(self, num_sets: int, dim: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(num_sets, dim))
        self.bias = nn.Parameter(torch.zeros(num_sets, dim))

    def forward(self, x: Tensor) -> Tensor:
        normalised = F.layer_norm(x, x.shape[-1:]).flatten(1, -2)
        return (normalised * self.weight[:, None] + self.bias[:, None]).view(x.shape)


class MLP(nn.Module):
    """S perceptrons with ReLUs, from (S, …, dims[0]) to (S, …, dims[-1])."""

    def __init__(self, num_sets: int, *dims: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Linear(num_sets, *pair) for pair in pairwise(dims[:-1]))
        self.out = Linear(num_sets, dims[-2], dims[-1])

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x).relu()
        return self.out(x)


class Attention(nn.Module):
    """S multi-head attention layers."""

    def __init__(self, num_sets: int, dim: int, num_heads: int) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.query = Linear(num_sets, dim, dim)
        self.key = Linear(num_sets, dim, dim)
        self.value = Linear(num_sets, dim, dim)
        self.out = Linear(num_sets, dim, dim)

    def forward(
        self, queries: Tensor, keys: Tensor, values: Tensor, attn_mask: Tensor | None = None
    ) -> Tensor:
        """Project the inputs, attend, and project the result.

        Args:
            queries: (S, B, Q, D).
            keys: (S, B, N, D).
            values: (S, B, N, D).
            attn_mask: (S, B, Q, N), True where a query may attend.

        Returns:
            (S, B, Q, D).
        """
        attended = self.attend(self.query(queries), self.key(keys), self.value(values), attn_mask)
        return self.out(attended)

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, attn_mask: Tensor | None
    ) -> Tensor:
        """The attention between the projections. The shapes are those of `forward`."""
        if attn_mask is not None:
            attn_mask = attn_mask.flatten(0, 1)[:, None]
        attended = attention(
            self._split_heads(queries),
            self._split_heads(keys),
            self._split_heads(values),
            attn_mask,
        )
        return attended.transpose(1, 2).reshape(queries.shape)

    def _split_heads(self, x: Tensor) -> Tensor:
        """From (S, B, N, D) to (S × B, heads, N, D / heads)."""
        return x.reshape(-1, x.shape[2], self.num_heads, x.shape[3] // self.num_heads).transpose(
            1, 2
        )


class CrossAttention(Attention):
    """S attention layers that read the same tokens, each with a vector of its own added to them."""

    def forward(  # type: ignore[override]
        self, queries: Tensor, keys: Tensor, values: Tensor, shifts: Tensor, attn_mask: Tensor
    ) -> Tensor:
        """As `Attention`, with (B, N, D) keys and values, and the (S, D) vectors as `shifts`."""
        # A shift of all the keys adds a constant to a query's scores, which softmax ignores.
        keys = self.key.on_shared_input(keys)
        values = self.value.on_shared_input(values, shifts)
        return self.out(self.attend(self.query(queries), keys, values, attn_mask))
