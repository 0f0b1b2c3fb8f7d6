"""Moving data to a device, and running work on it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor


def to_device(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Copy an array to the device, without waiting for the work that the device has queued."""
    tensor = torch.as_tensor(array)
    if device.type == "cuda" and tensor.is_cpu:
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def by_device[T](device: torch.device, *, on_cpu: T, on_gpu: T) -> T:
    """One of two settings. A CPU wants work that fits its cache, and a GPU wants few launches."""
    return on_cpu if device.type == "cpu" else on_gpu


def chunked(function: Callable[..., Tensor], size: int, *inputs: Tensor, axis: int = 1) -> Tensor:
    """Compute `function(*inputs)`. A CPU does it in chunks, and a GPU all at once.

    A chunk's temporary tensors stay in the CPU's cache, and reuse the memory of the chunk before.

    Args:
        function: must treat each index along `axis` independently.
        size: the length of a chunk.
        inputs: tensors that have the same length along `axis`.
        axis: the axis to split.
    """
    if not inputs[0].is_cpu or inputs[0].shape[axis] <= size:
        return function(*inputs)
    chunks = zip(*(tensor.split(size, axis) for tensor in inputs), strict=True)
    return torch.cat([function(*chunk) for chunk in chunks], axis)


@contextmanager
def seeded(device: torch.device, seed: int) -> Iterator[None]:
    """Make the block's random draws, such as dropout's, a function of the seed alone."""
    generator = torch.default_generator
    if device.type == "cuda":
        generator = torch.cuda.default_generators[device.index]
    state = generator.get_state()
    generator.manual_seed(seed)
    try:
        yield
    finally:
        generator.set_state(state)
