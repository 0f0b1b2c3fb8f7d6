"""Where each token of a feature level lies."""

import math
from functools import lru_cache

import torch
from torch import Tensor


@lru_cache(maxsize=3)  # the pixel decoder and the transformer decoder ask for the same levels
@torch.inference_mode(False)
def sine_positions(height: int, width: int, dim: int, device: torch.device) -> Tensor:
    """DETR's normalised sine embedding: (height × width, dim), with y's half of `dim` first."""
    periods = 10000 ** (torch.arange(dim // 4, device=device) * 4 / dim)

    def encode(length: int) -> Tensor:
        steps = torch.arange(1, length + 1, device=device)[:, None]
        angles = steps * (2 * math.pi / length) / periods
        return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)

    y = encode(height)[:, None].expand(-1, width, -1)
    x = encode(width).expand(height, -1, -1)
    return torch.cat([y, x], -1).flatten(0, 1)


def token_centres(height: int, width: int, device: torch.device) -> Tensor:
    """(height × width, 2): each token's x and y, from 0 to 1."""
    y = torch.linspace(0.5 / height, 1 - 0.5 / height, height, device=device)
    x = torch.linspace(0.5 / width, 1 - 0.5 / width, width, device=device)
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), -1).flatten(0, 1)
