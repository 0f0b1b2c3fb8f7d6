"""Scoring a model on a run's splits."""

import logging
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import batched, chain
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.evaluation import inference_context
from detectron2.evaluation.testing import flatten_results_dict
from detectron2.utils import comm
from tqdm import tqdm

from psg_blip.data.loader import images_per_forward, inference_batches
from psg_blip.data.records import Record, Split
from psg_blip.data.trained_on import TrainedOn
from psg_blip.modeling.base.model import BaseModel
from psg_blip.modeling.base.task import task_of
from psg_blip.settings.effects import effective_config
from psg_blip.utils.precision import mixed_precision

from . import results
from .datasets import RunData
from .memory import explaining_out_of_memory

logger = logging.getLogger(__name__)

# Photos of one size are sought within a window of so many photos. Its outputs wait in memory,
# each with an id map of its photo's size, so the window's pixels have a limit too.
WINDOW_SIZE = 128
MAX_WINDOW_PIXELS = 100_000_000


def _never() -> bool:
    return False


def evaluate(
    cfg: CfgNode,
    model: BaseModel,
    data: RunData,
    trained_on: TrainedOn,
    scored: results.Scored,
    final: bool = True,
    stopping: Callable[[], bool] = _never,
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
        The headline scores on the main process, and {} on the others. If any process is
        stopping, all get None.
    """
    splits = (data.validation | data.test) if final else (data.validation or data.test)
    if not splits:
        return {}
    folder = _shared_folder(cfg, scored)
    headlines = {}
    try:
        for name, split in splits.items():
            evaluator = task_of(cfg).evaluator(cfg, split, folder / "inference" / name)
            _feed(cfg, model, evaluator, name, split, stopping)
            if any(comm.all_gather(stopping())):
                return None
            if headline := evaluator.evaluate():
                headlines[name] = headline
                source = results.describe(cfg, scored, name, split)
                source["images_trained_on"] = trained_on.count_in(split.records)
                results.save_result(folder, name, evaluator.scores | {"source": source})
                results.copy_to_top(folder, name, scored)
                logger.info(f"Scores on {name}:\n\n{task_of(cfg).report(evaluator.scores)}\n")
                if num_seen := source["images_trained_on"]:
                    logger.warning(f"The model was trained on {num_seen} of these images")
                logger.info(f"Saved the scores and the graphs in {folder}")
    finally:
        if comm.is_main_process() and not any(folder.glob("metrics_*.json")):
            shutil.rmtree(folder, ignore_errors=True)
    return flatten_results_dict(headlines)


def _shared_folder(cfg: CfgNode, scored: results.Scored) -> Path:
    folder = None
    if comm.is_main_process():
        label = Path(scored.checkpoint).stem or "random"
        folder = results.new_folder(Path(cfg.OUTPUT_DIR), label)
        settings = effective_config(cfg)
        settings.MODEL.WEIGHTS = scored.checkpoint
        (folder / "settings.yaml").write_text(settings.dump(), encoding="utf-8")
    return comm.all_gather(folder)[0]


def _feed(
    cfg: CfgNode,
    model: BaseModel,
    evaluator: Any,
    name: str,
    split: Split,
    stopping: Callable[[], bool],
) -> None:
    """Give the evaluator the model's output for each of this process's images, in their order."""
    evaluator.reset()
    batches = inference_batches(cfg, split.records, task_of(cfg).inference_mapper(cfg, split))
    batch_size = images_per_forward(cfg.TEST.IMS_PER_FORWARD, cfg.MODEL.DEVICE)
    progress = tqdm(batches, name, disable=None if comm.is_main_process() else True)
    window_size = max(WINDOW_SIZE, batch_size) if batch_size > 1 else 1
    with inference_context(model), torch.no_grad(), mixed_precision(model.device, cfg.TEST.AMP):
        for window in _windows(chain.from_iterable(progress), window_size):
            if stopping():
                break
            evaluator.process(window, _predict(model, window, batch_size))


def _windows(samples: Iterable[Record], max_length: int) -> Iterator[list[Record]]:
    window = []
    num_pixels = 0
    for sample in samples:
        window.append(sample)
        num_pixels += sample.get("height", 0) * sample.get("width", 0)
        if len(window) == max_length or num_pixels > MAX_WINDOW_PIXELS:
            yield window
            window = []
            num_pixels = 0
    if window:
        yield window


def _predict(model: BaseModel, samples: list[Record], batch_size: int) -> list[Record]:
    """The outputs in the samples' order. A batch holds samples that need no padding together."""
    groups = defaultdict(list)
    for index, sample in enumerate(samples):
        groups[model.group_of(sample)].append(index)
    outputs: dict[int, Record] = {}
    for group in groups.values():
        for indices in batched(group, batch_size):
            batch = [samples[index] for index in indices]
            with explaining_out_of_memory(len(batch), "Lower TEST.IMS_PER_FORWARD"):
                outputs.update(zip(indices, model(batch), strict=True))
    return [outputs[index] for index in range(len(samples))]
