"""What the pretrained networks share: how they are read, and how they take a photo."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from psg_blip.data.images import resize_photo
from psg_blip.utils.downloads import quiet_transformers
from psg_blip.utils.errors import PsgError

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)


def load_pretrained(model_class: Any, folder: Path | str, **options: Any) -> Any:
    """Load a transformers model in fp32. No code in the folder is run.

    Args:
        model_class: has transformers' `from_pretrained`.
        folder: the model's folder, or its name on the hub.
        options: passed on to `from_pretrained`.

    Returns:
        The model. A folder that lacks any of its tensors is refused.
    """
    try:
        with quiet_transformers(), torch.random.fork_rng(devices=[]):
            model, report = model_class.from_pretrained(
                folder,
                dtype=torch.float32,
                trust_remote_code=False,
                output_loading_info=True,
                **options,
            )
    except Exception as error:  # a damaged file can raise almost anything
        raise PsgError(f"cannot load the model in {folder}: {error}") from None
    # Files that transformers 4 saved lack Swin's last norm, which no segmenter reads.
    missing = [key for key in report["missing_keys"] if "swin.layernorm." not in key]
    if missing:
        raise PsgError(f"{folder} does not hold a {type(model).__name__}: it lacks {min(missing)}")
    return model


def network_input(
    photo: np.ndarray,
    size: tuple[int, int],
    like: Tensor,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
) -> Tensor:
    """A photo, resized and normalised.

    Args:
        photo: (H, W, 3) uint8 RGB.
        size: the input's height and width.
        like: a tensor that has the network's device and dtype.
        mean: of each channel, on the scale of 0 to 255.
        std: likewise.

    Returns:
        (1, 3, height, width), with the channels last in memory.
    """
    pixels = torch.from_numpy(resize_photo(photo, size)).to(like.device).float()
    pixels = pixels.sub_(pixels.new_tensor(mean)).div_(pixels.new_tensor(std))
    return pixels.to(like.dtype)[None].permute(0, 3, 1, 2)
