"""Winograd's 3×3 convolution, F(4×4, 3×3) of Lavin and Gray (2016).

It takes a quarter of the multiplications, and so serves the CPUs that have neither AVX-512 nor
bf16. Each 4×4 tile of the output comes from a 6×6 window of the input.

T: tiles   C: input channels   K: output channels
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

TILE = 4
WINDOW = 6
TILES_AT_ONCE = 128


def _evaluation_matrix(coefficients: int) -> np.ndarray:
    """Evaluates a polynomial at five points and at infinity, as Toom-Cook multiplication does."""
    at_points = np.vander([0, 1, -1, 2, -0.5], coefficients, increasing=True)
    at_infinity = np.eye(coefficients)[-1]
    return np.vstack([at_points, at_infinity])


def _in_two_dimensions(matrix: np.ndarray) -> Tensor:
    return torch.from_numpy(np.kron(matrix, matrix)).float()


OUTPUT_TRANSFORM = _in_two_dimensions(_evaluation_matrix(TILE))  # (36, 16)
FILTER_TRANSFORM = _in_two_dimensions(_evaluation_matrix(3))  # (36, 9)
INPUT_TRANSFORM = _in_two_dimensions(np.linalg.inv(_evaluation_matrix(WINDOW)).T)  # (36, 36)


def pays(layer: nn.Conv2d, x: Tensor) -> bool:
    """Whether it beats oneDNN's direct convolution, for this layer on a (B, C, H, W) input."""
    if not x.is_cpu or x.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return False
    is_3x3 = layer.kernel_size == (3, 3) and layer.groups == 1
    is_dense = layer.stride == layer.padding == layer.dilation == (1, 1)
    is_wide = 128 <= min(layer.in_channels, layer.out_channels) <= 256
    is_large = x.shape[2] * x.shape[3] >= 512
    has_only_avx2 = torch.backends.cpu.get_cpu_capability() == "AVX2"
    return is_3x3 and is_dense and is_wide and is_large and has_only_avx2


def conv2d(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.conv2d(x, weight, bias, padding=1)`, for (B, C, H, W) and (K, C, 3, 3)."""
    y = _Convolution.apply(x, weight)
    return y if bias is None else y.add_(bias[:, None, None])


def _bands(x: Tensor, size: int) -> Iterator[tuple[tuple[int, slice], Tensor]]:
    """The size × size windows around the tiles of (B, C, H, W), for some rows of tiles at a time.

    Yields:
        The band's image and rows, and its (size², T × C) windows.
    """
    height, width = x.shape[2:]
    margin = (size - TILE) // 2
    band_height = TILE * -(-TILES_AT_ONCE * TILE // width)
    for index, image in enumerate(x.permute(0, 2, 3, 1)):
        for top in range(0, height, band_height):
            first = top - margin
            last = min(top + band_height, height + -height % TILE) + margin
            left_right = margin, margin + -width % TILE
            above_below = max(0, -first), max(0, last - height)
            band = F.pad(image[max(0, first) : last], (0, 0, *left_right, *above_below))
            windows = band.unfold(0, size, TILE).unfold(1, size, TILE).permute(3, 4, 0, 1, 2)
            yield (index, slice(top, top + band_height)), windows.reshape(size * size, -1)


def _convolve(x: Tensor, weight: Tensor) -> Tensor:
    batch_size, inputs, height, width = x.shape
    outputs = len(weight)
    filters = (FILTER_TRANSFORM @ weight.reshape(-1, 9).T).view(-1, outputs, inputs).mT
    y = x.new_empty(batch_size, height + -height % TILE, width + -width % TILE, outputs)
    for band, windows in _bands(x, WINDOW):
        products = (INPUT_TRANSFORM @ windows).view(WINDOW**2, -1, inputs) @ filters
        tiles = OUTPUT_TRANSFORM.T @ products.flatten(1)
        target = y[band].view(-1, TILE, y.shape[2] // TILE, TILE, outputs).permute(1, 3, 0, 2, 4)
        target.copy_(tiles.view(target.shape))
    return y[:, :height, :width].contiguous().permute(0, 3, 1, 2).detach()


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _convolve(x, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        x, weight = ctx.saved_tensors
        outputs, inputs = weight.shape[:2]
        sums = x.new_zeros(WINDOW**2, outputs, inputs)
        for (_, windows), (_, tiles) in zip(_bands(x, WINDOW), _bands(gradient, TILE), strict=True):
            tiles = (OUTPUT_TRANSFORM @ tiles).view(WINDOW**2, -1, outputs)
            windows = (INPUT_TRANSFORM @ windows).view(WINDOW**2, -1, inputs)
            sums.baddbmm_(tiles.mT, windows)
        weight_gradient = (sums.flatten(1).T @ FILTER_TRANSFORM).view(weight.shape)
        return _convolve(gradient, weight.flip(2, 3).transpose(0, 1)), weight_gradient
