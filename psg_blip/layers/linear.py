"""Linear layers."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MANY_PRODUCTS = 2**26


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """F.linear. On the CPU a large one runs as a 1×1 convolution: oneDNN's are tuned for AMD too, and MKL's are not."""
    rows = x.flatten(0, -2)
    # The ReLU comes before any view: in place on one, it would cost a copy of the gradient.
    if x.is_cpu and x.numel() * len(weight) >= MANY_PRODUCTS:
        y = F.conv2d(
            rows.view(1, 1, *rows.shape).permute(0, 3, 1, 2), weight[:, :, None, None], bias
        )
        y = (y.relu_() if relu else y).permute(0, 2, 3, 1)
    else:
        y = F.linear(rows, weight, bias)
        y = y.relu_() if relu else y
    return y.reshape(*x.shape[:-1], len(weight))


class Linear(nn.Linear):
    def forward(self, x: Tensor, relu: bool = False) -> Tensor:
        return linear(x, self.weight, self.bias, relu)


class FrozenLinear(nn.Linear):
    """Keeps its weight in autocast's precision. Autocast itself would cast a frozen weight again at every call."""

    _cast_from: object = None

    def forward(self, x: Tensor) -> Tensor:
        kind, weight = x.device.type, self.weight
        frozen = not (weight.requires_grad or x.requires_grad or weight.is_inference())
        if frozen and torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
            dtype = torch.get_autocast_dtype(kind)
            if self._cast_from != (source := (weight.data_ptr(), weight._version, dtype)):
                self._cast, self._cast_from = weight.to(dtype), source
            weight = self._cast
        return F.linear(x, weight, self.bias)
