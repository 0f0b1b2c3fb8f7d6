"""Data loaders whose output does not depend on the number of processes or workers."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import batched, islice
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetFromList
from detectron2.utils import comm
from torch.utils.data import DataLoader, Dataset

from psg_blip.config.models import keys_of_model
from psg_blip.utils.errors import PsgError
from psg_blip.utils.signals import ignore_terminal_signals
from psg_blip.utils.user_code import import_user_modules, user_modules

from .records import Record
from .sampler import TrainingSampler, endless_batches, sampler_class

# Forked workers share the annotations with their parent. Spawned ones each get a copy.
WORKER_START_METHOD = "fork" if sys.platform == "linux" else "spawn"
GPU_IMS_PER_FORWARD = 8  # where IMS_PER_FORWARD is 0

TrainingMapperFunction = Callable[[Record, np.random.Generator], Record]


def images_per_forward(setting: int, device: str) -> int:
    """The most images in one forward pass.

    Args:
        setting: SOLVER.IMS_PER_FORWARD or TEST.IMS_PER_FORWARD. At 0, the device decides, as a
            GPU gains from a batch and a CPU does not.
        device: MODEL.DEVICE.
    """
    if setting:
        return setting
    return 1 if device == "cpu" else GPU_IMS_PER_FORWARD


class _Samples(Dataset):
    """Records that a mapper turns into samples when they are asked for."""

    def __init__(self, records: list[Record], mapper: Callable[..., Record]) -> None:
        # Serialised into one array, which forked workers share and do not copy.
        self.records = DatasetFromList(records, copy=False)
        self.mapper = mapper

    def __getitem__(self, key: Any) -> Record | PsgError:
        try:
            return self.load(key)
        except PsgError as error:
            return error  # raised in a worker, it would arrive wrapped in a traceback

    def load(self, key: Any) -> Record:
        return self.mapper(self.records[key])


class _AugmentedSamples(_Samples):
    """A key is a record's index, and the seed of that sample's random augmentation."""

    def load(self, key: tuple[int, list[int]]) -> Record:
        index, seed = key
        return self.mapper(self.records[index], np.random.default_rng(seed))


class _StepKeys:
    """For each of the steps, the keys of this process's samples."""

    def __init__(
        self, sampler: TrainingSampler, batch_size: int, groups: list[bool] | None, steps: range
    ) -> None:
        self.sampler = sampler
        self.batch_size = batch_size
        self.groups = groups
        self.steps = steps

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[list[tuple[int, list[int]]]]:
        batches = endless_batches(self.sampler, self.batch_size, self.groups)
        positions = range(comm.get_rank(), self.batch_size, comm.get_world_size())
        for step, indices in islice(enumerate(batches), self.steps.start, self.steps.stop):
            keys = []
            for position in positions:
                sample_number = step * self.batch_size + position
                keys.append((indices[position], [self.sampler.seed, 1, sample_number]))
            yield keys


class Batches:
    """Lists of samples, which DATALOADER.NUM_WORKERS processes prepare ahead.

    `training_batches` and `inference_batches` make one.
    """

    def __init__(self, cfg: CfgNode, samples: _Samples, keys: _StepKeys | list[Any]) -> None:
        num_workers = min(cfg.DATALOADER.NUM_WORKERS, len(keys), os.cpu_count() or 1)
        self.loader = DataLoader(
            samples,
            batch_sampler=keys,
            collate_fn=list,
            num_workers=num_workers,
            multiprocessing_context=WORKER_START_METHOD if num_workers else None,
            pin_memory=cfg.MODEL.DEVICE != "cpu",
            generator=torch.Generator(),  # so that a new loader draws nothing from the global one
            worker_init_fn=partial(_start_worker, os.getpid(), user_modules()),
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
    cfg: CfgNode, records: list[Record], steps: range, mapper: TrainingMapperFunction
) -> Batches:
    """Load this process's share of each step's batch.

    The run's k-th sample is a function of k and the seed, however the work is shared out.

    Args:
        cfg: the run's config.
        records: the training set.
        steps: the steps that are still to do.
        mapper: makes a sample from a record and a random generator.
    """
    sampler = sampler_class(cfg)(cfg, records)
    groups = None
    trains_on_photos = "DATALOADER.ASPECT_RATIO_GROUPING" in keys_of_model(cfg)
    if trains_on_photos and cfg.DATALOADER.ASPECT_RATIO_GROUPING:
        groups = [_is_landscape(record) for record in records]
    keys = _StepKeys(sampler, cfg.SOLVER.IMS_PER_BATCH, groups, steps)
    return Batches(cfg, _AugmentedSamples(records, mapper), keys)


def _is_landscape(record: Record) -> bool:
    return record.get("width", 0) > record.get("height", 0)


def inference_batches(
    cfg: CfgNode, records: list[Record], mapper: Callable[[Record], Record]
) -> Batches:
    """Load this process's share of the records, in their order. The share may be empty.

    Args:
        cfg: the run's config. TEST.IMS_PER_FORWARD gives the size of a batch.
        records: the whole split. The processes take consecutive parts of it.
        mapper: makes a sample from a record.
    """
    shares = np.array_split(np.arange(len(records)), comm.get_world_size())
    indices = shares[comm.get_rank()].tolist()
    batch_size = images_per_forward(cfg.TEST.IMS_PER_FORWARD, cfg.MODEL.DEVICE)
    return Batches(cfg, _Samples(records, mapper), list(batched(indices, batch_size)))


def _start_worker(parent_pid: int, modules: Iterable[str], worker_id: int) -> None:
    import_user_modules(modules)  # a forked worker has them already
    gc.freeze()  # a collection would write to, and so copy, each page shared with the parent
    cv2.setNumThreads(0)
    ignore_terminal_signals()
    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        threading.Thread(target=_exit_with_parent, args=[parent_pid], daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    """End this worker when its parent is gone, or sends it SIGTERM.

    A scheduler sends SIGTERM to every process of a job. That one is ignored, as the trainer needs
    its workers until it has saved.
    """
    while os.getppid() == parent_pid:
        received = signal.sigtimedwait([signal.SIGTERM], 1)
        if received and received.si_pid == parent_pid:
            break
    os._exit(0)
