"""Counts the operations that a piece of work launches. On a GPU, each costs the host some time."""

from collections import Counter
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode

# These only allocate, or describe memory in another way.
NO_LAUNCH = {
    "empty",
    "empty_like",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
    "_unsafe_view",
}


class OperationCounter(TorchDispatchMode):
    """Within its block, `counts` takes each of PyTorch's operations that computes or copies.

    The backward pass counts too. Views do not.
    """

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = operation.overloadpacket.__name__
        if operation.namespace == "aten" and not operation.is_view and name not in NO_LAUNCH:
            self.counts[name] += 1
        return operation(*args, **kwargs or {})
