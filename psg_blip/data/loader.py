"""Data loaders whose output does not depend on the number of processes or workers."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetFromList
from detectron2.utils import comm
from torch.utils.data import DataLoader, Dataset

from psg_blip.utils.errors import PsgError

from .records import Record
from .sampler import Sampler, build_sampler


def _start_worker(parent: int, worker: int) -> None:
    gc.freeze()  # a collection would write to, and so copy, every page of objects that it shares with its parent
    cv2.setNumThreads(0)
    for number in (signal.SIGINT, signal.SIGHUP):  # the terminal sends them to every process
        signal.signal(number, signal.SIG_IGN)
    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        threading.Thread(target=_end_with, args=[parent], daemon=True).start()


def _end_with(parent: int) -> None:
    """Wait until the parent is gone, or says to end.

    A scheduler sends SIGTERM to every process of a job, and the trainer needs its workers until it has saved.
    """
    while os.getppid() == parent:
        if (sent := signal.sigtimedwait([signal.SIGTERM], 1)) and sent.si_pid == parent:
            break
    os._exit(0)


class Samples(Dataset):
    """Mapped records. In training, sample k is the k-th of an endless run, and a function of k and the seed alone."""

    def __init__(
        self, records: list[Record], mapper: Callable[..., Record], sampler: Sampler | None = None
    ) -> None:
        """Only training has a `sampler`, and its mapper is also given a generator."""
        # Serialised into one array, which forked workers share instead of copying.
        self.records = DatasetFromList(records, copy=False)
        self.mapper = mapper
        self.sampler = sampler

    def __getitem__(self, k: int) -> Record | PsgError:
        try:
            if self.sampler is None:
                return self.mapper(self.records[k])
            rng = np.random.default_rng([self.sampler.seed, 1, k])
            return self.mapper(self.records[self.sampler[k]], rng)
        except PsgError as error:
            return error  # raised in a worker, it would arrive wrapped in a traceback


class Batches:
    """Lists of samples, read ahead by DATALOADER.NUM_WORKERS processes."""

    def __init__(self, cfg: CfgNode, samples: Samples, batches: list[range]) -> None:
        workers = min(cfg.DATALOADER.NUM_WORKERS, len(batches), os.cpu_count() or 1)
        self.loader = DataLoader(
            samples,
            batch_sampler=batches,  # type: ignore[arg-type]
            collate_fn=list,
            num_workers=workers,
            # Started any other way, as they are from a spawned process, each would get a copy of the annotations.
            multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
            pin_memory=cfg.MODEL.DEVICE != "cpu",
            generator=torch.Generator(),  # so that starting a loader draws nothing from the global one
            worker_init_fn=partial(_start_worker, os.getpid()),
        )

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[list[Record]]:
        for batch in self.loader:
            for sample in batch:
                if isinstance(sample, PsgError):
                    raise sample
            yield batch


def training_batches(
    cfg: CfgNode, records: list[Record], steps: range, mapper: Callable[..., Record]
) -> Batches:
    """This process's share of each step's batch."""
    size, rank, world = cfg.SOLVER.IMS_PER_BATCH, comm.get_rank(), comm.get_world_size()
    batches = [range(step * size + rank, (step + 1) * size, world) for step in steps]
    return Batches(cfg, Samples(records, mapper, build_sampler(cfg, records)), batches)


def inference_batches(
    cfg: CfgNode, records: list[Record], mapper: Callable[[Record], Record]
) -> Batches:
    """This process's run of the records, one at a time. It may be empty."""
    share = np.array_split(np.arange(len(records)), comm.get_world_size())[comm.get_rank()]
    return Batches(cfg, Samples(records, mapper), [range(i, i + 1) for i in share])
