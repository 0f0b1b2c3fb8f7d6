"""What the three stages' evaluators share."""

from abc import ABC, abstractmethod
from collections import defaultdict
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

Rows = dict[str, np.ndarray]
Table = dict[str, dict[str, float | None]]


def rng_for(record: Record) -> np.random.Generator:
    """An image is tested alike in every run, whatever its seed or its number of processes."""
    return np.random.default_rng(list(record["image_id"].encode()))


def training_records(cfg: CfgNode, scored: Split) -> list[Record]:
    """Those that the run trains on, to count a baseline from."""
    if not cfg.DATASETS.TRAIN:
        raise PsgError("the baselines are counted on DATASETS.TRAIN, which is empty")
    records = []
    for name in cfg.DATASETS.TRAIN:
        split = load_dataset(name, cfg.DATASETS.FIRST_IMAGES)
        if difference := split.vocabulary.difference(scored.vocabulary):
            raise PsgError(
                f"the baselines are counted on {name}, which has another vocabulary: {difference}"
            )
        records += cut_validation(split, cfg.DATASETS.VAL_PHOTOS)[0]
    return (
        [without_classes(record, scored.held_out) for record in records]
        if scored.held_out
        else records
    )


def mean(values: np.ndarray, scale: float = 100) -> float | None:
    return scale * float(np.mean(values)) if len(values) else None


class StageEvaluator(DatasetEvaluator, ABC):
    """Reduces each image to rows of numbers, and all rows to a table of scores."""

    def __init__(self, cfg: CfgNode, split: Split, folder: Path) -> None:
        self.reset()

    def reset(self) -> None:
        self.images: list[Rows] = []

    def process(self, inputs: list[Record], outputs: list[Record]) -> None:
        self.images += map(self.rows, inputs, outputs)

    def evaluate(self) -> dict[str, dict[str, float]]:
        images, rows = (
            [image for part in comm.gather(self.images) for image in part],
            defaultdict(list),
        )
        if not comm.is_main_process():
            return {}
        for image in images:
            for name, values in image.items():
                rows[name].append(values)
        table = self.table({name: np.concatenate(values) for name, values in rows.items()})
        self.scores = {"images": len(images), **table}
        return {
            group: {k: v for k, v in row.items() if v is not None} for group, row in table.items()
        }

    @abstractmethod
    def rows(self, sample: Record, output: Record) -> Rows: ...

    @abstractmethod
    def table(self, rows: Rows) -> Table: ...


def format_table(scores: Scores) -> str:
    rows = [
        {"": group, **row}
        for group, row in scores.items()
        if isinstance(row, dict) and group != "source"
    ]
    return f"{tabulate(rows, 'keys', floatfmt='.2f')}\n\n{scores['images']} images scored (those with relations)."
