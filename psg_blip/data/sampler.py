"""The order in which training takes its records.

It follows from the seed alone. So a resumed run finds its place again with no saved state, and
the number of processes and workers makes no difference.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import count

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils.registry import Registry
from numpy.typing import ArrayLike

from psg_blip.utils.errors import PsgError

from .records import Record

SAMPLER_REGISTRY = Registry("SAMPLER")
SAMPLER_REGISTRY.__doc__ = "The subclasses of `TrainingSampler`, for DATALOADER.SAMPLER_TRAIN."


@SAMPLER_REGISTRY.register()
class TrainingSampler:
    """Takes each record once an epoch, in a new random order each time.

    A subclass overrides `repeat_factors`, to take some records more often, or else `order`.

    Args:
        cfg: the run's config, which has the seed.
        records: the training set.
    """

    def __init__(self, cfg: CfgNode, records: list[Record]) -> None:
        self.seed = cfg.SEED
        self.repeats = np.asarray(self.repeat_factors(cfg, records), dtype=float)
        has_one_each = self.repeats.shape == (len(records),)
        if not (has_one_each and self.repeats.min() >= 0 and 1 <= self.repeats.sum() < np.inf):
            raise PsgError(
                f"{type(self).__name__}.repeat_factors must give a number, 0 or more, for each "
                f"of the {len(records)} records, and their sum must be at least 1"
            )

    def repeat_factors(self, cfg: CfgNode, records: list[Record]) -> ArrayLike:
        """Say how often an epoch takes each record.

        Returns:
            (len(records),) numbers. A record with 1.3 is taken once in every epoch, and a second
            time in three epochs out of ten.
        """
        return np.ones(len(records))

    def order(self, epoch: int) -> ArrayLike:
        """The indices of an epoch's records. They must depend on `epoch` and the seed alone."""
        rng = np.random.default_rng([self.seed, 0, epoch])
        length = round(self.repeats.sum())
        # Each record has a stretch of a line, as long as its repeat factor. Evenly spaced points,
        # with one random shift, then fall on each record as often as it asks.
        boundaries = self.repeats.cumsum() * (length / self.repeats.sum())
        points = rng.permutation(length) + rng.uniform(0.001, 0.999)
        return np.searchsorted(boundaries, points)


@SAMPLER_REGISTRY.register()
class RepeatFactorTrainingSampler(TrainingSampler):
    """Repeat-factor sampling (Gupta et al., CVPR 2019), with predicates in the place of classes.

    A predicate that a share f of the images have asks for sqrt(DATALOADER.REPEAT_THRESHOLD / f)
    repeats, or 1 if that is more. An image is repeated as often as its rarest predicate asks.
    """

    def repeat_factors(self, cfg: CfgNode, records: list[Record]) -> np.ndarray:
        predicate_sets = [_predicates_of(record) for record in records]
        num_images: Counter[int] = Counter()
        for predicates in predicate_sets:
            num_images.update(predicates)
        rarest = [min(num_images[p] for p in predicates) for predicates in predicate_sets]
        frequencies = np.array(rarest) / len(records)
        return np.sqrt(cfg.DATALOADER.REPEAT_THRESHOLD / frequencies).clip(min=1)


def _predicates_of(record: Record) -> set[int]:
    return {predicate for _, _, predicate in record["relations"]}


def sampler_class(cfg: CfgNode) -> type[TrainingSampler]:
    """The class that DATALOADER.SAMPLER_TRAIN names."""
    name = cfg.DATALOADER.SAMPLER_TRAIN
    if name not in SAMPLER_REGISTRY:
        known = ", ".join(known_name for known_name, _ in SAMPLER_REGISTRY)
        raise PsgError(
            f"DATALOADER.SAMPLER_TRAIN must be one of {known}, not {name!r}. "
            "For a sampler of your own, give --import MODULE"
        )
    return SAMPLER_REGISTRY.get(name)


def endless_batches(
    sampler: TrainingSampler, batch_size: int, groups: Sequence[Hashable] | None = None
) -> Iterator[list[int]]:
    """Cut the sampler's epochs into the batches of steps 0, 1, 2 and so on.

    Args:
        sampler: gives each epoch's records.
        batch_size: the records in a step, over all processes.
        groups: a label for each record, such as its orientation. With it, each epoch is reordered
            so that a batch holds one group. Only the epoch's last few records, which fill no
            such batch, are mixed. No record is dropped, or put off to the next epoch.

    Yields:
        The indices of each step's records.
    """
    batch: list[int] = []
    for epoch in count():
        order = np.asarray(sampler.order(epoch)).tolist()
        if not order:
            raise PsgError(f"{type(sampler).__name__} gave no record for epoch {epoch}")
        if groups is not None:
            num_missing = -len(batch) % batch_size  # from the batch that the last epoch began
            order[num_missing:] = _grouped(order[num_missing:], groups, batch_size)
        for index in order:
            batch.append(index)
            if len(batch) == batch_size:
                yield batch
                batch = []


def _grouped(order: list[int], groups: Sequence[Hashable], batch_size: int) -> list[int]:
    """The same indices: first in whole batches of one group each, and then the rest."""
    grouped = []
    waiting = defaultdict(list)
    for index in order:
        group = groups[index]
        waiting[group].append(index)
        if len(waiting[group]) == batch_size:
            grouped += waiting.pop(group)
    for rest in waiting.values():
        grouped += rest
    return grouped
