"""Mixed precision with few casts.

Autocast casts each weight with a kernel of its own, and each gradient with another. On a GPU,
where a training step is bound by launches, `weights_cast_together` does that in a few launches.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn


def autocast_dtype(device: torch.device) -> torch.dtype | None:
    """The type that autocast now computes in on this device, or None if it is off."""
    if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        return torch.get_autocast_dtype(device.type)
    return None


def to_autocast_dtype(x: Tensor) -> Tensor:
    """Cast once a tensor that several layers will read. Without autocast it stays as it is."""
    return x.to(autocast_dtype(x.device) or x.dtype)


def full_precision(device: torch.device) -> torch.autocast:
    """A block in which autocast is off."""
    return torch.autocast(device.type, enabled=False)


class CastableLayer(nn.Module):
    """A layer that always computes in autocast's type, so that its weights may be cast ahead."""

    weight: Any
    bias: Any
    cast_group: "_CastGroup | None" = None

    @property
    def is_castable(self) -> bool:
        return True

    def weights(self) -> tuple[Tensor, Tensor | None]:
        """The weight and the bias. Within `weights_cast_together` they have autocast's type."""
        if self.cast_group is None:
            return self.weight, self.bias
        bias = None if self.bias is None else self.cast_group.cast(self.bias)
        return self.cast_group.cast(self.weight), bias


def castable_layers(model: nn.Module) -> list[CastableLayer]:
    """The layers of a model whose weights may be cast ahead."""
    layers = (layer for layer in model.modules() if isinstance(layer, CastableLayer))
    return [layer for layer in layers if layer.is_castable]


@contextmanager
def weights_cast_together(parts: list[list[CastableLayer]]) -> Iterator[None]:
    """Within the block, cast the weights of each part in one call, when they are first used.

    The gradients of a part are ready together too. With several parts, DistributedDataParallel
    still sends the gradients of one while it computes those of the next.

    Args:
        parts: the layers of each part of a model, such as its pixel decoder.
    """
    grouped = []
    for layers in filter(None, parts):
        weight = layers[0].weight
        dtype = autocast_dtype(weight.device)
        if dtype in (None, weight.dtype) or weight.is_cpu:
            continue
        group = _CastGroup(layers, dtype)
        for layer in layers:
            vars(layer)["cast_group"] = group  # nn.Module's own assignment is slow
        grouped += layers
    try:
        yield
    finally:
        for layer in grouped:
            del vars(layer)["cast_group"]


class _CastGroup:
    def __init__(self, layers: list[CastableLayer], dtype: torch.dtype | None) -> None:
        self.layers = layers
        self.dtype = dtype
        self.needs_gradients = torch.is_grad_enabled()
        self.casts: dict[Tensor, Tensor] = {}

    def cast(self, parameter: Tensor) -> Tensor:
        if not self.casts:
            parameters = [p for layer in self.layers for p in layer.parameters(recurse=False)]
            with torch.set_grad_enabled(self.needs_gradients):
                casts = _CastAll.apply(self.dtype, *parameters)
            self.casts = dict(zip(parameters, casts, strict=True))
        return self.casts[parameter]


def _cast_all(tensors: tuple[Tensor, ...], dtype: torch.dtype) -> tuple[Tensor, ...]:
    casts = [torch.empty_like(tensor, dtype=dtype) for tensor in tensors]
    torch._foreach_copy_(casts, tensors)
    return tuple(casts)


class _CastAll(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dtype: torch.dtype, *parameters: Tensor) -> tuple[Tensor, ...]:
        ctx.dtype = parameters[0].dtype
        casts = _cast_all(parameters, dtype)
        pairs = zip(casts, parameters, strict=True)
        ctx.mark_non_differentiable(*(cast for cast, source in pairs if not source.requires_grad))
        return casts

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, *_cast_all(gradients, ctx.dtype)
