"""Trains the relation model on a dataset's true segments, until validation stops improving.

E: ordered pairs of one sample   P: predicates
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched, count, islice
from typing import cast

import numpy as np
import torch
from detectron2.structures import BoxMode
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from psg_blip.data.box_mapper import BoxMapper, record_boxes
from psg_blip.data.records import Record
from psg_blip.modeling.context_crf import ContextCRF
from psg_blip.utils.progress import with_progress


@dataclass(frozen=True)
class Recipe:
    """The settings of training. The defaults were chosen on held-out training photos."""

    batch_size: int = 16
    learning_rate: float = 2e-3
    weight_decay: float = 0.1
    warmup_steps: int = 10
    ema_decay: float = 0.95  # the model that is validated and kept is this average of the weights
    min_check_period: int = 10  # in steps. A large dataset is checked once an epoch
    max_check_period: int = 200
    patience: int = 5  # training stops after so many checks without a better one
    min_improvement: float = 0.002  # of the validation loss, as a share of it


def train_relations(
    model: ContextCRF,
    mapper: BoxMapper,
    training: list[Record],
    validation: list[Record],
    recipe: Recipe,
    seed: int,
) -> int:
    """Train the model in place, and leave it with the weights that validated best.

    Args:
        model: has the dataset's vocabulary. It ends in evaluation mode.
        mapper: makes the samples.
        training: the records to learn from.
        validation: the records whose loss decides when to stop.
        recipe: the settings.
        seed: of the records' order, their augmentation and the dropout.

    Returns:
        The number of steps that the kept weights were trained for.
    """
    training = [_with_boxes(record) for record in training]
    batches = _batches(training, mapper, recipe.batch_size, np.random.default_rng(seed))
    validation_samples = [mapper.for_validation(record) for record in validation]
    steps_per_epoch = len(training) // recipe.batch_size
    period = min(max(steps_per_epoch, recipe.min_check_period), recipe.max_check_period)

    student = copy.deepcopy(model).train()
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(recipe.ema_decay))
    averaged = cast(ContextCRF, average.module)
    optimizer = torch.optim.AdamW(
        student.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
    )
    warmup = torch.optim.lr_scheduler.LinearLR(optimizer, 0.1, total_iters=recipe.warmup_steps)

    best_loss = validation_loss(model, validation_samples, recipe.batch_size)
    best_step = 0
    for step in with_progress(count(period, period), f"training, {period} steps at a time"):
        for batch in islice(batches, period):
            optimizer.zero_grad()
            sum(student(batch).values()).backward()  # type: ignore[union-attr]
            torch.nn.utils.clip_grad_norm_(student.parameters(), 1.0)
            optimizer.step()
            warmup.step()
            average.update_parameters(student)
        loss = validation_loss(averaged, validation_samples, recipe.batch_size)
        if loss < (1 - recipe.min_improvement) * best_loss:
            best_loss = loss
            best_step = step
            model.load_state_dict(averaged.state_dict())
        elif step - best_step >= recipe.patience * period:
            break

    # These counts say which predicates the model may predict, and how rare each is.
    predicates = [relation[2] for record in training for relation in record["relations"]]
    counts = np.bincount(predicates, minlength=len(model.vocabulary.predicates))
    model.loss.counts.copy_(torch.from_numpy(counts))
    return best_step


@torch.no_grad()
def validation_loss(model: ContextCRF, samples: list[Record], batch_size: int) -> float:
    """The loss of the members' mean logits, for each listed relation."""
    total = 0.0
    for batch in map(list, batched(samples, batch_size)):
        logits = model.predicate_logits(model.pair_features(batch)).mean(0)
        total += model.summed_loss(logits, batch).item()
    return total / max(1, sum(sample["is_listed"].sum() for sample in samples))


def _with_boxes(record: Record) -> Record:
    """The record with its boxes stated, so that its PNG is not read again in each epoch."""
    boxes = [{"bbox": box, "bbox_mode": BoxMode.XYXY_ABS} for box in record_boxes(record).tolist()]
    return {"annotations": boxes} | record


def _batches(
    records: list[Record], mapper: BoxMapper, batch_size: int, rng: np.random.Generator
) -> Iterator[list[Record]]:
    """Batches of augmented samples without end, in a new order in each epoch."""

    def samples() -> Iterator[Record]:
        while True:
            for index in rng.permutation(len(records)):
                yield mapper(records[index], rng)

    return map(list, batched(samples(), batch_size))
