"""Gradient checkpointing: it saves memory by computing activations again in the backward pass."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


def checkpoint_modules(modules: Iterable[nn.Module]) -> None:
    """Make each module keep only its inputs for the backward pass.

    The names of its tensors and its gradients stay the same. Random draws are repeated exactly.
    """
    for module in modules:
        module.forward = partial(_run_checkpointed, module.forward)


def _run_checkpointed(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    return checkpoint(forward, *args, use_reentrant=False, **kwargs)
