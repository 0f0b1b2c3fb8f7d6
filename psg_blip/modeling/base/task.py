"""What a run needs besides its model: the samples to train on, and the scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from psg_blip.config import model_class
from psg_blip.config.models import scored_mode
from psg_blip.data.mapper import InferenceMapper, TrainingMapper
from psg_blip.data.records import Split
from psg_blip.evaluation import SceneGraphEvaluator, format_scores
from psg_blip.evaluation.recall import KS
from psg_blip.evaluation.scorer import PROTOCOLS, Scores

RECALLS = [f"{protocol}/{mean}R@{k}" for protocol in PROTOCOLS for mean in ("", "m") for k in KS]


@dataclass(frozen=True)
class Task:
    """How a model's samples are made, and how its predictions are scored.

    Attributes:
        measures: the scores that TEST.BEST_BY may name. For each, more is better.
        training_mapper: builds, from the config, the function that turns a record into a sample.
        inference_mapper: the same for scoring, from the config and the scored split.
        evaluator: builds a detectron2 evaluator from the config, the split and an output folder.
            After `evaluate`, its attribute `scores` holds all the results.
        report: turns those scores into the text of the log.
        files: the fields of a record that name the files which the mappers read.
    """

    measures: Sequence[str]
    training_mapper: Callable[[CfgNode], Any]
    inference_mapper: Callable[[CfgNode, Split], Any]
    evaluator: Callable[[CfgNode, Split, Path], Any]
    report: Callable[[Scores], str]
    files: Sequence[str] = ("file_name", "pan_seg_file_name")


def photo_task(measures: Sequence[str]) -> Task:
    """The task of a model that learns from whole photos."""
    return Task(
        measures,
        TrainingMapper,
        inference_mapper=lambda cfg, split: InferenceMapper(cfg),
        evaluator=lambda cfg, split, folder: SceneGraphEvaluator(split, folder),
        report=format_scores,
    )


def task_of(cfg: CfgNode) -> Task:
    """The task of the config's model. A TEST.MODE that the model lacks is refused."""
    scored_mode(cfg)
    return model_class(cfg).task(cfg)
