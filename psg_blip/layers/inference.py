"""Weights that will not change again, stored in the form that they are used in."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import nn

from psg_blip.utils.precision import has_bf16

from .casting import CastableLayer, full_precision
from .convolution import Conv2d


class FrozenNetwork(nn.Module):
    """A part of a model that never trains, and so can run wholly in bf16, with no casts at all."""

    def store_in_bf16(self) -> None:
        """Keep the weights in bf16 alone, if the device computes in it. That halves their size."""
        _to_bf16(self.parameters())

    def in_stored_precision(self) -> AbstractContextManager[object]:
        """A block in which autocast is off, if the weights are in bf16 already."""
        weight = next(self.parameters())
        return full_precision(weight.device) if weight.dtype == torch.bfloat16 else nullcontext()


def optimise_for_inference(model: nn.Module, amp: bool) -> None:
    """Do once what each call would do to the weights. The model cannot be trained or saved after.

    Args:
        model: has its final weights, on its final device.
        amp: whether it will run under `mixed_precision`. If so, it must from now on.
    """
    for layer in list(model.modules()):
        if isinstance(layer, Conv2d):
            layer.fold_frozen_norm()
            layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
        if amp and isinstance(layer, FrozenNetwork):
            layer.store_in_bf16()
        if amp and isinstance(layer, CastableLayer):
            _to_bf16(layer.parameters(recurse=False))


def _to_bf16(parameters: Iterable[nn.Parameter]) -> None:
    for parameter in parameters:
        if has_bf16(parameter.device):
            parameter.data = parameter.data.bfloat16()
