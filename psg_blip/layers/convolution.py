"""Convolutions."""

from typing import Any

import detectron2.layers
import torch
from detectron2.layers import FrozenBatchNorm2d
from torch import Tensor, nn

from . import winograd
from .casting import CastableLayer, autocast_dtype


class Conv2d(CastableLayer, detectron2.layers.Conv2d):
    """detectron2's convolution, with its optional norm and activation.

    A frozen batch norm is applied to the weights, which are far smaller than the output.
    """

    norm: Any
    activation: Any
    _conv_forward: Any
    _affine_key: object = None

    @property
    def has_frozen_norm(self) -> bool:
        return isinstance(self.norm, FrozenBatchNorm2d) and self.bias is None

    @property
    def is_castable(self) -> bool:
        return not self.has_frozen_norm  # the norm's scale is applied before the cast

    def forward(self, x: Tensor) -> Tensor:
        """From (B, inputs, H, W) to (B, outputs, H / stride, W / stride)."""
        norm = self.norm
        if self.has_frozen_norm:
            dtype = autocast_dtype(x.device) or self.weight.dtype
            scale, bias = self._norm_as_affine(dtype)
            x = self._convolve(x, _ScaleAndCast.apply(self.weight, scale, dtype), bias)
        else:
            x = self._convolve(x, *self.weights())
            if norm is not None:
                x = norm(x)
        return self.activation(x) if self.activation else x

    def fold_frozen_norm(self) -> None:
        """Merge a frozen batch norm into the weights for good. It is for inference."""
        if self.has_frozen_norm:
            scale, bias = self._norm_as_affine(self.weight.dtype)
            self.weight = nn.Parameter(self.weight.detach() * scale, requires_grad=False)
            self.bias = nn.Parameter(bias, requires_grad=False)
            self.norm = None

    def _convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if winograd.pays(self, x):
            return winograd.conv2d(x, weight, bias)
        return self._conv_forward(x, weight, bias)

    @torch.inference_mode(False)
    def _norm_as_affine(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The norm's (outputs, 1, 1, 1) scale and (outputs,) bias, kept until the norm changes."""
        norm = self.norm
        buffers = norm.weight, norm.bias, norm.running_mean, norm.running_var
        key = dtype, [(buffer.data_ptr(), buffer._version) for buffer in buffers]
        if key != self._affine_key:
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            bias = norm.bias - norm.running_mean * scale
            self._affine = scale[:, None, None, None], bias.to(dtype)
            self._affine_key = key
        return self._affine


class _ScaleAndCast(torch.autograd.Function):
    """`(weight * scale).to(dtype)` with the channels last, in one launch each way."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, scale: Tensor, dtype: torch.dtype) -> Tensor:
        ctx.save_for_backward(weight, scale)
        scaled = torch.empty_like(weight, dtype=dtype, memory_format=torch.channels_last)
        return torch.mul(weight, scale, out=scaled)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        weight, scale = ctx.saved_tensors
        return torch.mul(gradient, scale, out=torch.empty_like(weight)), None, None
