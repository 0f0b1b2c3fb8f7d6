"""What each fast form in psg_blip/layers gains in the whole model, against its plain form."""

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from psg_blip.layers.linear import HAS_AVX512

from .models import Inference, Training
from .operations import OperationCounter
from .timing import Row

LAYERS = "psg_blip.layers"
DECODER = "psg_blip.modeling.mask2former"
HUGE = 2**60
Patch = Callable[[], AbstractContextManager[Any]]


def _patch(target: str, plain: object) -> Patch:
    return partial(patch, target, plain)


def _plain_sampler(layer: Any, form: str, shapes: Any, tokens: torch.Tensor) -> Any:
    from psg_blip.layers.deformable_sampling import GridSampler

    return GridSampler(shapes, len(tokens), layer.num_heads, layer.num_points, tokens.device)


def _plain_point_sampling(maps: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.grid_sample(maps, points, align_corners=False)[:, :, 0]


# How to put the plain form in the place of each fast one.
ON_CPU = {
    "gather": _patch(f"{LAYERS}.deformable_attention.DeformableAttention.sampler", _plain_sampler),
    "chunks": _patch(f"{DECODER}.pixel_decoder.TOKENS_AT_ONCE", HUGE),
    "short softmax": _patch(
        f"{LAYERS}.deformable_attention.short_softmax", lambda x: x.softmax(-1)
    ),
    "grouped point sampling": _patch(f"{DECODER}.criterion.sample_points", _plain_point_sampling),
}
WITH_AVX512 = {"linear as a convolution": _patch(f"{LAYERS}.linear.MANY_PRODUCTS", HUGE)}
IN_FP32 = {"Winograd": _patch(f"{LAYERS}.winograd.pays", lambda layer, x: False)}
IN_BF16 = {"attention in blocks": _patch(f"{LAYERS}.attention.MIN_SCORES", HUGE)}
ON_GPU = {
    "casts together": _patch(f"{DECODER}.mask_model.weights_cast_together", nullcontext),
}


def tricks(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    """For each fast form, the whole model's time without it, as a multiple of its time with it."""
    size = args.sizes[-1]
    for precision in args.precision:
        is_mixed = precision == "bf16"
        options = ["SOLVER.AMP.ENABLED", str(is_mixed), "TEST.AMP", str(is_mixed)]
        patches = ON_GPU
        if args.device == "cpu":
            patches = ON_CPU | (IN_BF16 if is_mixed else IN_FP32)
            patches |= WITH_AVX512 if HAS_AVX512 else {}
        cases: dict[str, Any] = {"inference": (Inference, size), "training": (Training, (size,))}
        for case, (make, item) in cases.items():
            prepare = partial(make(args.config_file, args.device, options).prepare, item)
            for row in _with_each_plain_form(prepare, patches, args.repeats):
                yield {"case": case, "precision": precision} | row


def _with_each_plain_form(
    prepare: Callable[[], Callable[[], object]], patches: dict[str, Patch], repeats: int
) -> Iterator[Row]:
    """Each figure is the least of its runs, as the differences are smaller than the noise."""
    with_none: dict[str, Patch] = {"nothing": nullcontext, **patches}
    times: dict[str, list[float]] = {name: [] for name in with_none}
    _seconds(prepare())
    for _ in range(repeats):
        for name, plain_form in with_none.items():
            with plain_form():
                times[name].append(_seconds(prepare()))
    for name, plain_form in with_none.items():
        seconds = min(times[name])
        row = {"without": name, "seconds": seconds, "ratio": seconds / min(times["nothing"])}
        if torch.cuda.is_initialized():
            work = prepare()
            with plain_form(), OperationCounter() as counter:
                work()
            row["operations"] = counter.counts.total()
        yield row


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start
