"""Winograd's 3×3 convolution, F(4×4, 3×3) of Lavin and Gray (2016): a quarter of the multiplications.

T: tiles   C: input channels   K: output channels
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

TILES_AT_ONCE = 128

# Toom-Cook: evaluate both polynomials at five points and infinity, multiply, and interpolate; here transposed.
_POINTS = np.array([0, 1, -1, 2, -0.5])
_A, _G, _V = (np.vstack([np.vander(_POINTS, n, increasing=True), np.eye(n)[-1]]) for n in (4, 3, 6))
OUTPUT, FILTER, INPUT = (
    torch.from_numpy(np.kron(m, m)).float() for m in (_A, _G, np.linalg.inv(_V).T)
)


def pays(x: Tensor, weight: Tensor) -> bool:
    """Whether it beats oneDNN's direct convolution: in fp32, on an AVX2 CPU, with much to multiply."""
    plain = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    large = 128 <= min(weight.shape[:2]) <= 256 and x.shape[2] * x.shape[3] >= 512
    return plain and large and torch.backends.cpu.get_cpu_capability() == "AVX2"


def _bands(x: Tensor, size: int) -> Iterator[tuple[tuple[int, slice], Tensor]]:
    """The size × size windows at every fourth pixel of (B, C, H, W), some rows at a time, as (size², T × C)."""
    margin, (height, width) = (size - 4) // 2, x.shape[2:]
    step = 4 * -(-TILES_AT_ONCE * 4 // width)
    for index, image in enumerate(x.permute(0, 2, 3, 1)):
        for top in range(0, height, step):
            first, last = top - margin, min(top + step, height + -height % 4) + margin
            padding = 0, 0, margin, margin + -width % 4, max(0, -first), max(0, last - height)
            windows = (
                F.pad(image[max(0, first) : last], padding).unfold(0, size, 4).unfold(1, size, 4)
            )
            yield (
                (index, slice(top, top + step)),
                windows.permute(3, 4, 0, 1, 2).reshape(size * size, -1),
            )


def _convolve(x: Tensor, weight: Tensor) -> Tensor:
    (batch, inputs, height, width), outputs = x.shape, len(weight)
    filters = (FILTER @ weight.reshape(-1, 9).T).view(36, outputs, inputs).mT
    y = x.new_empty(batch, height + -height % 4, width + -width % 4, outputs)
    for band, windows in _bands(x, 6):
        tiles = OUTPUT.T @ ((INPUT @ windows).view(36, -1, inputs) @ filters).flatten(1)
        target = y[band].view(-1, 4, y.shape[2] // 4, 4, outputs).permute(1, 3, 0, 2, 4)
        target.copy_(tiles.view(target.shape))
    return y[:, :height, :width].contiguous().permute(0, 3, 1, 2).detach()


class Convolution(torch.autograd.Function):
    """F.conv2d(x, weight, padding=1)."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        return _convolve(x, weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        x, weight = context.saved_tensors
        outputs, inputs = weight.shape[:2]
        sums = x.new_zeros(36, outputs, inputs)
        for (_, windows), (_, tiles) in zip(_bands(x, 6), _bands(gradient, 4), strict=True):
            sums.baddbmm_(
                (OUTPUT @ tiles).view(36, -1, outputs).mT, (INPUT @ windows).view(36, -1, inputs)
            )
        return _convolve(gradient, weight.flip(2, 3).transpose(0, 1)), (
            sums.flatten(1).T @ FILTER
        ).view(weight.shape)
