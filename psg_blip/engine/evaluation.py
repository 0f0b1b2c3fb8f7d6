"""Scoring a model on a run's splits."""

import logging
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.evaluation import inference_context
from detectron2.evaluation.testing import flatten_results_dict
from detectron2.utils import comm
from tqdm import tqdm

from psg_blip.data.loader import inference_batches
from psg_blip.data.records import Split
from psg_blip.data.trained_on import TrainedOn
from psg_blip.modeling.base.model import BaseModel
from psg_blip.modeling.base.task import task_of
from psg_blip.settings.effects import effective_config
from psg_blip.utils.precision import mixed_precision

from . import results
from .datasets import RunData

logger = logging.getLogger(__name__)


def evaluate(
    cfg: CfgNode,
    model: BaseModel,
    data: RunData,
    trained_on: TrainedOn,
    scored: results.Scored,
    final: bool = True,
    stopping: Callable[[], bool] = bool,
) -> dict[str, float] | None:
    """Score and report each split, and save the results in a new folder.

    Args:
        cfg: the run's.
        model: holds the weights to score.
        data: the splits.
        trained_on: what those weights have learned from.
        scored: where they are saved.
        final: if False, and there is a validation split, the test split waits.
        stopping: says whether this process has been asked to stop.

    Returns:
        The headline figures, on the main process. If any process is stopping, all get None.
    """
    splits = (data.validation | data.test) if final else (data.validation or data.test)
    if not splits:
        return {}
    folder = _shared_folder(cfg, scored)
    task = task_of(cfg)
    figures: dict[str, float] = {}
    try:
        for name, split in splits.items():
            evaluator = task.evaluator(cfg, split, folder / "inference" / name)
            _process(cfg, model, evaluator, name, split, stopping)
            if any(comm.all_gather(stopping())):
                return None
            if headline := evaluator.evaluate():
                seen = trained_on.count_in(split.records)
                source = results.describe(cfg, scored, name, split) | {"images_trained_on": seen}
                results.save_result(folder, name, evaluator.scores | {"source": source})
                results.copy_to_top(folder, name, scored)
                logger.info(f"Scores on {name}:\n\n{task.report(evaluator.scores)}\n")
                if seen:
                    logger.warning(f"The model was trained on {seen} of these images")
                logger.info(f"Saved the scores and the graphs in {folder}")
                figures |= flatten_results_dict({name: headline})
    finally:
        if comm.is_main_process() and not any(folder.glob("metrics_*.json")):
            shutil.rmtree(folder, ignore_errors=True)
    return figures


def _shared_folder(cfg: CfgNode, scored: results.Scored) -> Path:
    folder = None
    if comm.is_main_process():
        label = Path(scored.checkpoint).stem or "random"
        folder = results.new_folder(Path(cfg.OUTPUT_DIR), label)
        settings = effective_config(cfg)
        settings.MODEL.WEIGHTS = scored.checkpoint
        (folder / "settings.yaml").write_text(settings.dump(), encoding="utf-8")
    return comm.all_gather(folder)[0]


def _process(
    cfg: CfgNode,
    model: BaseModel,
    evaluator: Any,
    name: str,
    split: Split,
    stopping: Callable[[], bool],
) -> None:
    """Give the evaluator the model's output for each of this process's images."""
    evaluator.reset()
    batches = inference_batches(cfg, split.records, task_of(cfg).inference_mapper(cfg, split))
    with inference_context(model), torch.no_grad(), mixed_precision(model.device, cfg.TEST.AMP):
        for batch in tqdm(batches, name, disable=None if comm.is_main_process() else True):
            if stopping():
                break
            evaluator.process(batch, model(batch))
