"""The training loop, on detectron2's TrainerBase and hooks."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from detectron2.config import CfgNode
from detectron2.engine import TrainerBase, default_writers, hooks
from detectron2.utils import comm
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..checkpoint import save_checkpoint
from ..data.annotations import Record
from ..data.loader import training_batches
from ..errors import PsgError
from ..modeling.mask_model import MaskModel
from ..precision import mixed_precision
from .solver import Schedule, build_optimizer

logger = logging.getLogger(__name__)

MOST_SKIPS_IN_A_ROW = 10


def last_checkpoint(cfg: CfgNode) -> Path | None:
    """The newest checkpoint in OUTPUT_DIR."""
    pointer = Path(cfg.OUTPUT_DIR, "last_checkpoint")
    if pointer.is_file() and (path := pointer.parent / pointer.read_text().strip()).is_file():
        return path
    return max(Path(cfg.OUTPUT_DIR).glob("model_*.pth"), default=None)


class Trainer(TrainerBase):
    def __init__(
        self,
        cfg: CfgNode,
        model: MaskModel,
        records: list[Record],
        evaluate: Callable[[bool], dict[str, float]],
        state: dict[str, Any] | None = None,
    ) -> None:
        """`evaluate(final)` is called every TEST.EVAL_PERIOD steps and at the end. `state` is a checkpoint's."""
        super().__init__()
        self.cfg, self.model, self.evaluate = cfg, model.train(), evaluate
        self.parallel: nn.Module = model
        if comm.get_world_size() > 1:
            devices = [comm.get_local_rank()] if model.device.type == "cuda" else None
            self.parallel = DistributedDataParallel(model, devices, broadcast_buffers=False)
        self.optimizer, self.schedule = build_optimizer(cfg, model), Schedule(cfg.SOLVER, len(records))
        self.steps = range(state["steps"] if state else 0, self.schedule.steps)
        self.skipped, self.skipped_in_a_row = state["skipped"] if state else 0, 0
        if state:
            self.optimizer.load_state_dict(state["optimizer"])
        self.batches = iter(training_batches(cfg, records, self.steps))

    def run(self) -> None:
        if not self.steps:
            logger.info(f"The schedule's {self.schedule.steps} steps are done already")
            self.evaluate(True)
            return
        self.register_hooks([hooks.IterationTimer(), hooks.CallbackHook(after_step=Trainer._save_and_evaluate)])
        if comm.is_main_process():
            self.register_hooks([hooks.PeriodicWriter(default_writers(self.cfg.OUTPUT_DIR, self.steps.stop))])
        logging.getLogger(TrainerBase.__module__).addFilter(_is_not_a_mistake)
        self.train(self.steps.start, self.steps.stop)

    def accumulate(self, batch: list[Record]) -> dict[str, Tensor]:
        """Leave the gradient of the whole step's loss in the model. Returns this process's losses."""
        self.optimizer.zero_grad()
        counts, size = self.model.count(batch), self.cfg.SOLVER.IMS_PER_FORWARD
        totals: dict[str, Tensor] = {}
        for start in range(0, len(batch), size):
            more = start + size < len(batch)
            with (
                self.parallel.no_sync()
                if more and isinstance(self.parallel, DistributedDataParallel)
                else nullcontext()
            ):
                with mixed_precision(self.model.device, self.cfg.SOLVER.AMP.ENABLED):
                    losses = self.parallel(batch[start : start + size], counts)
                torch.stack(list(losses.values())).sum().backward()
            totals = {name: loss.detach() + totals.get(name, 0) for name, loss in losses.items()}
        return totals

    def run_step(self) -> None:
        start = time.perf_counter()
        batch = next(self.batches)
        self.storage.put_scalar("data_time", time.perf_counter() - start)
        losses = self.accumulate(batch)
        clipping = self.cfg.SOLVER.CLIP_GRADIENTS
        parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        norm = nn.utils.clip_grad_norm_(parameters, clipping.CLIP_VALUE if clipping.ENABLED else math.inf, foreach=True)

        figures = torch.stack([*losses.values(), norm]) / comm.get_world_size()
        if comm.get_world_size() > 1:
            dist.all_reduce(figures)  # so all processes also agree on whether the step is finite
        values = dict(zip([*losses, "gradient_norm"], figures.tolist(), strict=True))
        if not all(map(math.isfinite, values.values())):
            self._skip(values, batch)
            return
        self.skipped_in_a_row, rates = 0, self.schedule.rates(self.iter)
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate
        self.optimizer.step()
        self.storage.put_scalars(total_loss=sum(values[name] for name in losses), **values)
        self.storage.put_scalar("lr", rates[0], smoothing_hint=False)

    def _skip(self, values: dict[str, float], batch: list[Record]) -> None:
        self.skipped, self.skipped_in_a_row = self.skipped + 1, self.skipped_in_a_row + 1
        self.storage.put_scalar("skipped_steps", self.skipped, smoothing_hint=False)
        diagnosis = f"step {self.iter} is not finite: {values}, on images {[sample['image_id'] for sample in batch]}"
        if self.skipped_in_a_row >= min(MOST_SKIPS_IN_A_ROW, len(self.steps)):
            raise PsgError(
                f"{diagnosis}; that is {self.skipped_in_a_row} in a row. Check SOLVER.BASE_LR and the weights"
            )
        logger.warning(f"Skipped, as {diagnosis}")

    def _save_and_evaluate(self) -> None:
        done, final = self.iter + 1, self.iter + 1 == self.steps.stop
        if comm.is_main_process() and (final or _due(done, self.cfg.SOLVER.CHECKPOINT_PERIOD)):
            path = Path(self.cfg.OUTPUT_DIR, "model_final.pth" if final else f"model_{self.iter:07d}.pth")
            state = {"steps": done, "skipped": self.skipped, "optimizer": self.optimizer.state_dict()}
            save_checkpoint(path, self.model, self.cfg, state)
            path.with_name("last_checkpoint").write_text(path.name)
            logger.info(f"Saved {path}")
        if final or _due(done, self.cfg.TEST.EVAL_PERIOD):
            self.storage.put_scalars(**self.evaluate(final), smoothing_hint=False)


def _due(done: int, period: int) -> bool:
    return period > 0 and done % period == 0


def _is_not_a_mistake(record: logging.LogRecord) -> bool:
    """TrainerBase logs a traceback for any error, and a user's mistake needs none."""
    return not (record.exc_info and isinstance(record.exc_info[1], PsgError))
