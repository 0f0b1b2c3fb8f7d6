"""Moving data to a device, and working on it in pieces."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor


def to_device(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Copy to the device without waiting for it."""
    tensor = torch.as_tensor(array)
    return (tensor.pin_memory() if device.type == "cuda" and tensor.is_cpu else tensor).to(
        device, non_blocking=True
    )


def chunked(function: Callable[..., Tensor], size: int, *inputs: Tensor, axis: int = 1) -> Tensor:
    """`function(*inputs)`, which must treat each place on the axis apart. The CPU takes `size` places at a time.

    Its temporary tensors then stay in the cache, and reuse memory where large ones would fault in fresh pages.
    """
    if not inputs[0].is_cpu or inputs[0].shape[axis] <= size:
        return function(*inputs)
    return torch.cat(list(map(function, *(x.split(size, axis) for x in inputs))), axis)
