"""Convolutions."""

import detectron2.layers
from torch import Tensor

from . import winograd


class Conv2d(detectron2.layers.Conv2d):
    """Applies a frozen batch norm to the weights, which are far smaller than the output."""

    def forward(self, x: Tensor) -> Tensor:
        weight, bias, norm = self.weight, self.bias, self.norm
        if isinstance(norm, detectron2.layers.FrozenBatchNorm2d) and bias is None:
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            weight, bias = (
                weight * scale[:, None, None, None],
                norm.bias.addcmul(norm.running_mean, scale, value=-1),
            )
            norm = None
        plain = (*self.kernel_size, *self.stride, *self.padding, *self.dilation, self.groups) == (
            3,
            3,
        ) + (1,) * 7
        if plain and winograd.pays(x, weight):
            x = winograd.Convolution.apply(x, weight)
            x = x if bias is None else x.add_(bias[:, None, None])
        else:
            x = self._conv_forward(x, weight, bias)
        x = norm(x) if norm else x
        return self.activation(x) if self.activation else x
