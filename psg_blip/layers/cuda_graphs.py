"""A frozen network's many small kernels, replayed on a GPU as one launch."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .casting import autocast_dtype

MAX_GRAPHS = 64  # further shapes run without a graph
LENGTH_STEP = 32


def pad_to_few_lengths(ids: Tensor, limit: int) -> Tensor:
    """On a GPU, pad (B, length) token ids with 0, up to `limit`, so that few graphs are needed."""
    length = ids.shape[1]
    if not ids.is_cuda:
        return ids
    return F.pad(ids, (0, min(-length % LENGTH_STEP, limit - length)))


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Tensor


class GraphCache:
    """Runs the methods of a frozen module through one CUDA graph for each shape of their inputs.

    A shape is captured when it is seen for the second time. On another device than a GPU, and
    where a gradient is needed, the method is simply called.
    """

    def __init__(self) -> None:
        self.clear()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy of the module has other weights, and so starts with no graphs."""
        return GraphCache, ()

    def clear(self) -> None:
        """Forget the graphs. They hold the addresses of the weights."""
        self.graphs: dict[Hashable, _Graph] = {}
        self.seen: set[Hashable] = set()
        self.parameters: list[nn.Parameter] = []
        self.addresses: list[int] = []

    def run(self, method: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """Compute `method(*inputs)`. The method must not wait for the device, or draw at random."""
        if not inputs[0].is_cuda or any(x.requires_grad for x in inputs):
            return method(*inputs)
        if not self.parameters or self.addresses != [p.data_ptr() for p in self.parameters]:
            self.clear()
            self.parameters = list(method.__self__.parameters())  # type: ignore[attr-defined]
            self.addresses = [p.data_ptr() for p in self.parameters]
        if torch.is_grad_enabled() and any(p.requires_grad for p in self.parameters):
            return method(*inputs)

        shapes = tuple((x.shape, x.dtype) for x in inputs)
        mode = autocast_dtype(inputs[0].device), torch.is_inference_mode_enabled()
        key = method.__name__, shapes, mode
        with torch.cuda.device(inputs[0].device):
            if key not in self.graphs:
                if key not in self.seen or len(self.graphs) >= MAX_GRAPHS:
                    self.seen.add(key)
                    return method(*inputs)
                self.graphs[key] = self._capture(method, inputs)
            captured = self.graphs[key]
            torch._foreach_copy_(captured.inputs, inputs)
            captured.graph.replay()
            return captured.output.clone()  # the graphs share their memory

    def _capture(self, method: Callable[..., Tensor], inputs: tuple[Tensor, ...]) -> _Graph:
        static_inputs = [x.clone() for x in inputs]
        pool = next((captured.graph.pool() for captured in self.graphs.values()), None)
        graph = torch.cuda.CUDAGraph()
        # The loader's and NCCL's threads go on using the GPU meanwhile.
        with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
            output = method(*static_inputs)
        return _Graph(graph, static_inputs, output)
