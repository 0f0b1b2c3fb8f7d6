"""Linear layers."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .casting import CastableLayer

HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
MANY_PRODUCTS = 2**26  # multiplications; for fewer, a convolution's set-up costs more than it gains


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """`F.linear`, and a ReLU if asked.

    On a CPU with AVX-512, a large product runs as a 1×1 convolution. oneDNN's convolutions are
    fast on AMD's processors too, and MKL's matrix products are not. With only AVX2, MKL is faster.

    Args:
        x: (…, inputs).
        weight: (outputs, inputs).
        bias: (outputs,).
        relu: whether to apply a ReLU.

    Returns:
        (…, outputs).
    """
    rows = x.reshape(-1, x.shape[-1])
    as_convolution = HAS_AVX512 and x.is_cpu and x.numel() * len(weight) >= MANY_PRODUCTS
    if as_convolution:
        image = rows.view(1, 1, *rows.shape).permute(0, 3, 1, 2)
        y = F.conv2d(image, weight[:, :, None, None], bias)
    else:
        y = F.linear(rows, weight, bias)
    if relu:
        y.relu_()  # before any view: in place on a view, it would cost a copy of the gradient
    if as_convolution:
        y = y.permute(0, 2, 3, 1)
    return y.reshape(*x.shape[:-1], len(weight))


class Linear(CastableLayer, nn.Linear):
    """`nn.Linear`, through `linear`."""

    def forward(self, x: Tensor, relu: bool = False) -> Tensor:
        return linear(x, *self.weights(), relu)


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    """Two linear layers of these widths, with a ReLU between them."""
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))
