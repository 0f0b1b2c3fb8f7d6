"""What the evaluators of the three stages share."""

from abc import ABC, abstractmethod
from collections import defaultdict
from itertools import chain
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm
from tabulate import tabulate

from psg_blip.data.catalog import cut_validation, load_dataset
from psg_blip.data.records import Record, Split, without_classes
from psg_blip.evaluation.scorer import Scores
from psg_blip.utils.errors import PsgError

Measurements = dict[str, np.ndarray]  # each array has one value for each item, such as a box
ScoreTable = dict[str, dict[str, float | None]]  # None where there was nothing to measure


class StageEvaluator(DatasetEvaluator, ABC):
    """Measures each image, and reduces the measurements of all processes to a table of scores.

    Args:
        cfg: the run's config.
        split: the dataset that is scored.
        folder: where an evaluator may save predictions. The stages save none.
    """

    def __init__(self, cfg: CfgNode, split: Split, folder: Path) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget the images seen so far."""
        self.per_image: list[Measurements] = []

    def process(self, inputs: list[Record], outputs: list[Record]) -> None:
        """Measure a batch."""
        for sample, output in zip(inputs, outputs, strict=True):
            self.per_image.append(self.measure(sample, output))

    def evaluate(self) -> dict[str, dict[str, float]]:
        """The scores, on the main process. They are also left in `self.scores`."""
        per_image = list(chain.from_iterable(comm.gather(self.per_image)))
        if not comm.is_main_process():
            return {}
        arrays = defaultdict(list)
        for measurements in per_image:
            for name, values in measurements.items():
                arrays[name].append(values)
        table = self.summarise({name: np.concatenate(parts) for name, parts in arrays.items()})
        self.scores = {"images": len(per_image), **table}

        defined = {}
        for group, scores in table.items():
            defined[group] = {name: score for name, score in scores.items() if score is not None}
        return defined

    @abstractmethod
    def measure(self, sample: Record, output: Record) -> Measurements:
        """The measurements of one image."""

    @abstractmethod
    def summarise(self, measurements: Measurements) -> ScoreTable:
        """The scores, from the concatenated measurements of all images."""


def training_records(cfg: CfgNode, scored: Split) -> list[Record]:
    """The records that the run trains on, from which a baseline is counted.

    Args:
        cfg: names the training sets.
        scored: the dataset that is scored. They must have its vocabulary.

    Returns:
        The records, without the validation photos and without the held-out classes.
    """
    if not cfg.DATASETS.TRAIN:
        raise PsgError("the baselines are counted on DATASETS.TRAIN, which is empty")
    records = []
    for name in cfg.DATASETS.TRAIN:
        split = load_dataset(name, cfg.DATASETS.FIRST_IMAGES)
        if difference := split.vocabulary.difference(scored.vocabulary):
            raise PsgError(
                f"the baselines are counted on {name}, which has another vocabulary: {difference}"
            )
        training, _ = cut_validation(split, cfg.DATASETS.VAL_PHOTOS)
        records += training
    if scored.held_out:
        return [without_classes(record, scored.held_out) for record in records]
    return records


def mean_or_none(values: np.ndarray) -> float | None:
    """The mean, or None if there are no values."""
    return float(np.mean(values)) if len(values) else None


def format_table(scores: Scores) -> str:
    """A stage's scores as text."""
    rows = [
        {"": group, **group_scores}
        for group, group_scores in scores.items()
        if isinstance(group_scores, dict) and group != "source"
    ]
    table = tabulate(rows, headers="keys", floatfmt=".2f")
    return f"{table}\n\n{scores['images']} images scored (those with relations)."
