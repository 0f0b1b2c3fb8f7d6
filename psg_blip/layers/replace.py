"""Our layers in the models of other libraries."""

import detectron2.layers
from torch import nn

from .convolution import Conv2d
from .linear import Linear

FASTER = {detectron2.layers.Conv2d: Conv2d, nn.Linear: Linear}


def speed_up[M: nn.Module](model: M) -> M:
    """Give a model our convolutions and linear layers, in place. Its state dict stays as it is."""
    for layer in model.modules():
        layer.__class__ = FASTER.get(type(layer), type(layer))
    return model
