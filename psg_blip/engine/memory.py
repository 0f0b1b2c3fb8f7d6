"""How many photos a GPU takes in one forward pass, and what to say when they do not fit."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm

from psg_blip.data.loader import images_per_forward
from psg_blip.modeling.base.model import BaseModel
from psg_blip.utils.errors import PsgError
from psg_blip.utils.precision import has_bf16

# CATQ+ keeps this much for the backward pass of one photo in fp32: 5.9 GB with R50, and 13.1 GB
# with Swin-L. Those were counted on meta tensors. Nothing here was measured on a GPU.
REFERENCE_PIXELS = 800 * 1333
BYTES_PER_PHOTO = 5e9
BYTES_PER_BACKBONE_PARAMETER = 42
BF16_SHARE = 0.6  # assumed, as some activations stay in fp32
CHECKPOINTING_SHARE = 0.5  # 0.4 was counted with R50
USABLE_SHARE = 0.8  # of a GPU's memory
BYTES_OF_WEIGHTS = 4e9  # with their gradients and the optimiser's state

TRAINING_ADVICE = (
    "Lower SOLVER.IMS_PER_FORWARD, which keeps the batch size, "
    "or set MODEL.GRADIENT_CHECKPOINTING True"
)


def training_images_per_forward(cfg: CfgNode, model: BaseModel) -> int:
    """SOLVER.IMS_PER_FORWARD or, if that is 0, the most of 8, 4, 2 and 1 that should fit.

    Every process must call this. All get the number that suits the smallest GPU.
    """
    num_images = images_per_forward(cfg.SOLVER.IMS_PER_FORWARD, cfg.MODEL.DEVICE)
    if cfg.SOLVER.IMS_PER_FORWARD or num_images == 1:
        return num_images
    total = torch.cuda.get_device_properties(model.device).total_memory
    available = USABLE_SHARE * min(comm.all_gather(total)) - BYTES_OF_WEIGHTS
    per_image = _bytes_per_padded_photo(cfg, model)
    while num_images > 1 and num_images * per_image > available:
        num_images //= 2
    return num_images


def _bytes_per_padded_photo(cfg: CfgNode, model: BaseModel) -> float:
    backbone_size = 0
    for name, parameter in model.named_parameters():
        if name.startswith("backbone."):
            backbone_size += parameter.numel()
    if not backbone_size:
        return 0  # the model trains on no photo

    # At worst a wide photo meets a tall one, and both are padded to a square. Few photos are more
    # than twice as long as they are wide.
    side = min(cfg.INPUT.MAX_SIZE_TRAIN, 2 * max(cfg.INPUT.MIN_SIZE_TRAIN))
    size = BYTES_PER_PHOTO + BYTES_PER_BACKBONE_PARAMETER * backbone_size
    size *= side**2 / REFERENCE_PIXELS
    if cfg.SOLVER.AMP.ENABLED and has_bf16(model.device):
        size *= BF16_SHARE
    if cfg.MODEL.GRADIENT_CHECKPOINTING:
        size *= CHECKPOINTING_SHARE
    return size


@contextmanager
def explaining_out_of_memory(num_images: int, advice: str) -> Iterator[None]:
    """Turn a GPU's lack of memory into one line, which says what to do."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise PsgError(
            f"the GPU ran out of memory, with {num_images} images in a forward pass. {advice}"
        ) from None
