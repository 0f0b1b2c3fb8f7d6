"""The training loop, on detectron2's TrainerBase and hooks."""

import logging
import math
import time
from contextlib import nullcontext
from typing import Any

import torch
import torch.distributed as dist
from detectron2.config import CfgNode
from detectron2.engine import TrainerBase, default_writers, hooks
from detectron2.utils import comm
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from psg_blip.data.loader import training_batches
from psg_blip.data.records import Record
from psg_blip.modeling.base.model import BaseModel
from psg_blip.modeling.base.task import task_of
from psg_blip.utils.errors import PsgError
from psg_blip.utils.precision import mixed_precision

from .solver import Schedule, build_optimizer
from .stopping import StopRequest

logger = logging.getLogger(__name__)

MOST_SKIPS_IN_A_ROW = 10


class Trainer(TrainerBase):
    def __init__(
        self,
        cfg: CfgNode,
        model: BaseModel,
        records: list[Record],
        state: dict[str, Any] | None = None,
    ) -> None:
        """`state` is a checkpoint's."""
        super().__init__()
        self.cfg, self.model = cfg, model.train()
        self.stopping = StopRequest()
        self.all_stopping = False
        self.parallel: nn.Module = model
        if comm.get_world_size() > 1:
            # Given device_ids, it would move the inputs itself, and wait for each copy.
            self.parallel = DistributedDataParallel(model, broadcast_buffers=False)
        self.optimizer, self.schedule = (
            build_optimizer(cfg, model),
            Schedule(cfg.SOLVER, len(records)),
        )
        self.steps = range(state["steps"] if state else 0, self.schedule.steps)
        self.skipped, self.skipped_in_a_row = (
            state.get(key, 0) if state else 0 for key in ("skipped", "in_a_row")
        )
        if state:
            self.optimizer.load_state_dict(state["optimizer"])
        self.batches = iter(
            training_batches(cfg, records, self.steps, task_of(cfg).training_mapper(cfg))
        )

    def run(self, keeper: hooks.HookBase) -> None:
        if not self.steps:
            logger.info(f"The schedule's {self.schedule.steps} steps are done already")
        self.register_hooks([hooks.IterationTimer() if self.steps else None, keeper])
        if comm.is_main_process() and self.steps:
            self.register_hooks(
                [hooks.PeriodicWriter(default_writers(self.cfg.OUTPUT_DIR, self.steps.stop))]
            )
        logging.getLogger(TrainerBase.__module__).addFilter(_is_not_a_traceback)
        with self.stopping.listening():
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
        parameters = [
            parameter for group in self.optimizer.param_groups for parameter in group["params"]
        ]
        norm = nn.utils.clip_grad_norm_(
            parameters, clipping.CLIP_VALUE if clipping.ENABLED else math.inf, foreach=True
        )

        figures = (
            torch.stack([*losses.values(), norm, norm.new_full((), self.stopping.is_set())])
            / comm.get_world_size()
        )
        if comm.get_world_size() > 1:
            dist.all_reduce(
                figures
            )  # so all processes also agree on whether the step is finite, and whether to stop
        values = dict(zip([*losses, "gradient_norm", "stopping"], figures.tolist(), strict=True))
        self.all_stopping = values.pop("stopping") > 0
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
        images = [
            name
            for part in comm.all_gather([sample["image_id"] for sample in batch])
            for name in part
        ]
        diagnosis = f"step {self.iter} is not finite: {values}, on images {images}"
        if self.skipped_in_a_row >= min(MOST_SKIPS_IN_A_ROW, self.steps.stop):
            raise PsgError(
                f"{diagnosis}; that is {self.skipped_in_a_row} in a row. Check SOLVER.BASE_LR and the weights"
            )
        logger.warning(f"Skipped, as {diagnosis}")


def _is_not_a_traceback(record: logging.LogRecord) -> bool:
    """TrainerBase logs a traceback before it raises any error. A mistake needs none, and a fault needs just one."""
    return not record.exc_info
