"""Counts the operations of a GPU's training step, on any machine.

The count depends on the model's depth, and not on its width or on the size of the photos. So a
narrow model runs on the CPU, in bf16, through the forms that the layers have for a GPU.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import torch

from .models import Training
from .operations import OperationCounter
from .steps import Sizes
from .timing import Row

NARROW = {
    "MODEL.DIM": 32,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 8,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 2,
    "MODEL.PIXEL_DECODER.NORM_GROUPS": 8,
    "MODEL.PIXEL_DECODER.FFN_DIM": 32,
    "MODEL.DECODER.FFN_DIM": 32,
    "MODEL.LOSS.POINTS": 64,
    "MODEL.BLIP2.VISION.hidden_size": 32,
    "MODEL.BLIP2.VISION.intermediate_size": 32,
    "MODEL.BLIP2.VISION.image_size": 28,
    "MODEL.BLIP2.QFORMER.hidden_size": 24,
    "MODEL.BLIP2.QFORMER.intermediate_size": 24,
    "SOLVER.IMS_PER_FORWARD": 8,
}
ONE_PHOTO = ((64, 85),)
EIGHT_PHOTOS = tuple((64 + 32 * (index % 3), 85 + 32 * (index // 3)) for index in range(8))


def count_operations(config_file: str, batches: list[Sizes]) -> list[int]:
    """The operations of a step on each batch, after a first step on another size."""
    options = [str(word) for pair in NARROW.items() for word in pair]
    counts = []
    with (
        patch.object(torch.cpu, "_is_avx512_bf16_supported", lambda: True),
        patch.object(torch.Tensor, "is_cpu", False),
    ):
        side = Training(config_file, "cpu", options)
        side.prepare(((32, 32),))()
        for sizes in batches:
            step = side.prepare(sizes)
            with OperationCounter() as counter:
                step()
            counts.append(counter.counts.total())
    return counts


def launches(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    """The operations of a training step on one photo, and on eight of different sizes."""
    counts = count_operations(args.config_file, [ONE_PHOTO, EIGHT_PHOTOS])
    for case, count in zip(("one photo", "eight photos"), counts, strict=True):
        yield {"case": case, "operations": count}
