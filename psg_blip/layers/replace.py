"""Faster layers for other libraries' models."""

import detectron2.layers
from torch import nn

from .convolution import Conv2d
from .linear import FrozenLinear


def speed_up[M: nn.Module](model: M) -> M:
    """Give another library's model the layers above. Its state dict stays as it is."""
    faster = {detectron2.layers.Conv2d: Conv2d, nn.Linear: FrozenLinear}
    for layer in model.modules():
        layer.__class__ = faster.get(type(layer), type(layer))
    return model
