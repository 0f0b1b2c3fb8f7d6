"""Trial training steps: ordinary ones for the run's length, and the largest one for its memory."""

import resource
import sys
import time
from collections.abc import Iterator
from statistics import mean

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.events import EventStorage

from psg_blip.data.images import fitted_size
from psg_blip.data.records import Record
from psg_blip.engine.memory import TRAINING_ADVICE
from psg_blip.engine.trainer import Trainer
from psg_blip.utils.errors import PsgError

from .machine import GB
from .report import Finding

MAX_TIMED_STEPS = 60
MAX_TIMED_SECONDS = 45
MAX_LOADER_SHARE = 0.2  # of a GPU's time that may go to waiting for data, without a warning
MAX_MEMORY_SHARE = 0.9  # of a GPU's memory that a step may take, without a warning


def check_steps(trainer: Trainer, records: list[Record], steps_done: int) -> Iterator[Finding]:
    """Train for a moment. Nothing is saved.

    Args:
        trainer: a new one, at step 0.
        records: its training set.
        steps_done: those that a resumed run has behind it.
    """
    with EventStorage() as trainer.storage:
        yield from _time_steps(trainer, max(0, len(trainer.steps) - steps_done))
        yield from _try_largest_step(trainer, records)
    if trainer.skipped:
        raise PsgError(
            f"{trainer.skipped} steps had a loss or a gradient that is not finite. "
            "Check the weights and SOLVER.BASE_LR, and try SOLVER.AMP.ENABLED False"
        )


def _time_steps(trainer: Trainer, steps_left: int) -> Iterator[Finding]:
    durations: list[float] = []
    for step in trainer.steps[:MAX_TIMED_STEPS]:
        trainer.iter = step
        start = time.perf_counter()
        trainer.run_step()
        durations.append(time.perf_counter() - start)
        # The first step is left out, as it may take long to set up.
        if any(comm.all_gather(sum(durations[1:]) > MAX_TIMED_SECONDS)):
            break

    warm = durations[len(durations) // 2 :]
    seconds = max(comm.all_gather(mean(warm)))
    yield Finding(
        f"a step takes {seconds:.3f} s, over the last {len(warm)} of {len(durations)}. So "
        f"{steps_left:,} steps will take about {seconds * steps_left / 3600:,.1f} hours, "
        "plus the evaluations"
    )
    waiting = max(comm.all_gather(trainer.storage.history("data_time").avg(len(warm))))
    if trainer.model.device.type == "cuda" and waiting > MAX_LOADER_SHARE * seconds:
        yield Finding(
            f"{waiting / seconds:.0%} of that is spent waiting for data. "
            "Raise DATALOADER.NUM_WORKERS, or move the data to a faster disk",
            "warning",
        )


def _try_largest_step(trainer: Trainer, records: list[Record]) -> Iterator[Finding]:
    cfg = trainer.cfg.clone()
    cfg.defrost()
    cfg.INPUT.MIN_SIZE_TRAIN = (max(cfg.INPUT.MIN_SIZE_TRAIN),)
    cfg.INPUT.CROP.ENABLED = False
    per_forward = min(trainer.ims_per_forward, cfg.SOLVER.IMS_PER_BATCH // comm.get_world_size())
    mapper = trainer.build_mapper(cfg)
    rng = np.random.default_rng(0)
    batch = [mapper(record, rng) for record in largest_records(cfg, records, per_forward)]
    trainer.batches = iter([batch])
    trainer.run_step()

    text = f"the largest forward pass has {per_forward} images"
    if "image" in batch[0]:
        height = max(sample["image"].shape[-2] for sample in batch[:per_forward])
        width = max(sample["image"].shape[-1] for sample in batch[:per_forward])
        text += f" of up to {height}×{width}"
    device = trainer.model.device
    if device.type == "cpu":
        yield Finding(f"{text}; a process took {max(comm.all_gather(_peak_ram())) / GB:.1f} GB")
        return
    peak = max(comm.all_gather(torch.cuda.max_memory_allocated(device)))
    total = torch.cuda.get_device_properties(device).total_memory
    yield Finding(f"{text}; it took {peak / GB:.1f} of the GPU's {total / GB:.1f} GB")
    if peak > MAX_MEMORY_SHARE * total:
        yield Finding(f"that leaves little room for a long run. {TRAINING_ADVICE}", "warning")


def largest_records(cfg: CfgNode, records: list[Record], per_forward: int) -> list[Record]:
    """Choose the records whose step needs the most memory.

    Args:
        cfg: its INPUT.MIN_SIZE_TRAIN holds only the largest size.
        records: the training set.
        per_forward: the images in a forward pass.

    Returns:
        The widest photo; the tallest, if it would be padded with that one; and then those with
        the most relations. There are `per_forward` of them, and at least two.
    """

    def resized(record: Record) -> tuple[int, int]:
        size = (max(record["height"], 1), max(record["width"], 1))
        return fitted_size(size, cfg.INPUT.MIN_SIZE_TRAIN[0], cfg.INPUT.MAX_SIZE_TRAIN)

    chosen = [max(records, key=lambda record: resized(record)[::-1])]
    if per_forward > 1:
        chosen.append(max(records, key=resized))
    busiest = max(records, key=lambda record: len(record["relations"]))
    return chosen + [busiest] * (max(per_forward, 2) - len(chosen))


def _peak_ram() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak
