"""The training loop, on detectron2's TrainerBase and hooks."""

import io
import logging
import math
import pickle
import time
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.distributed as dist
from detectron2.config import CfgNode
from detectron2.engine import HookBase, TrainerBase, default_writers, hooks
from detectron2.utils import comm
from detectron2.utils.events import EventWriter
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from psg_blip.data.loader import TrainingMapperFunction, training_batches
from psg_blip.data.records import Record
from psg_blip.modeling.base.model import BaseModel
from psg_blip.modeling.base.task import task_of
from psg_blip.utils.errors import PsgError
from psg_blip.utils.precision import mixed_precision

from .memory import TRAINING_ADVICE, explaining_out_of_memory, training_images_per_forward
from .solver import Schedule, build_adamw, clip_gradient
from .stopping import StopRequest

logger = logging.getLogger(__name__)

MAX_CONSECUTIVE_SKIPS = 10
# Of the training state in a checkpoint. One without a version did not group by aspect ratio.
STATE_VERSION = 2


class Trainer(TrainerBase):
    """Trains a model, with gradient accumulation, and skips any step that is not finite.

    To add hooks or writers, or to change the mapper or the optimiser, override a `build_` method
    and give the subclass to `psg_blip.engine.run.main`.

    Args:
        cfg: the run's config.
        model: on its device, with its weights.
        records: the training set.
        state: what `training_state` gave, with its "steps", to resume from it.

    Attributes:
        steps: the steps that are still to do.
        ims_per_forward: the most images in one forward pass.
        stopping: whether this process has been asked to stop.
        all_stopping: whether any process had been, at the end of the last step.
        skipped: the steps that were not finite, since the run began.
    """

    def __init__(
        self,
        cfg: CfgNode,
        model: BaseModel,
        records: list[Record],
        state: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.cfg = cfg
        self.model = model.train()
        self.parallel_model = _parallel(model)
        self.ims_per_forward = training_images_per_forward(cfg, model)
        self.stopping = StopRequest()
        self.all_stopping = False

        self.optimizer = self.build_optimizer(cfg, model)
        self.base_lrs = [group["lr"] for group in self.optimizer.param_groups]
        self.schedule = Schedule(cfg.SOLVER, len(records))
        if state:
            self.optimizer.load_state_dict(state["optimizer"])
        state = state or {}
        self.steps = range(state.get("steps", 0), self.schedule.steps)
        self.skipped = state.get("skipped", 0)
        self.consecutive_skips = state.get("in_a_row", 0)
        self._saved_hook_states = state.get("hooks", {})

        self.batches = iter(training_batches(cfg, records, self.steps, self.build_mapper(cfg)))

    @classmethod
    def build_mapper(cls, cfg: CfgNode) -> TrainingMapperFunction:
        """Build what makes a sample from a record and a NumPy generator, in a loader's worker."""
        return task_of(cfg).training_mapper(cfg)

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
        """Build the optimiser. The trainer clips the gradient, and scales each group's rate."""
        return build_adamw(cfg, model)

    def build_hooks(self) -> list[HookBase]:
        """Build each process's hooks. They run before a step's checkpoint is saved.

        A hook's `state_dict` is kept in the checkpoints, so it may hold only tensors and plain
        values.
        """
        return [hooks.IterationTimer()]

    def build_writers(self) -> list[EventWriter]:
        """Build the main process's writers: the terminal's, metrics.json's and TensorBoard's."""
        return default_writers(self.cfg.OUTPUT_DIR, self.steps.stop)

    def run(self, checkpoint_hook: HookBase) -> None:
        """Do the remaining steps. `checkpoint_hook` saves, evaluates and stops the run."""
        if self.steps:
            self.register_hooks(self.build_hooks())
            self.load_state_dict({"iteration": self.steps.start, "hooks": self._saved_hook_states})
        else:
            logger.info(f"The schedule's {self.schedule.steps} steps are done already")
        self._storable_hook_states()  # so that a bad one fails now, and not hours in
        self.register_hooks([checkpoint_hook])
        if self.steps and comm.is_main_process():
            self.register_hooks([hooks.PeriodicWriter(self.build_writers())])
        logging.getLogger(TrainerBase.__module__).addFilter(_is_not_a_traceback)
        with self.stopping.listening():
            self.train(self.steps.start, self.steps.stop)

    def run_step(self) -> None:
        """Take a batch and update the weights. The trainer waits for the device only once."""
        start = time.perf_counter()
        batch = next(self.batches)
        self.storage.put_scalar("data_time", time.perf_counter() - start)

        with explaining_out_of_memory(min(self.ims_per_forward, len(batch)), TRAINING_ADVICE):
            losses = self.accumulate(batch)
        gradient_norm = clip_gradient(self.cfg, self.optimizer)
        # These are shared, so all processes agree on whether to skip the step, and whether to stop.
        stopping = gradient_norm.new_full((), self.stopping.is_set())
        metrics = _mean_over_processes(
            losses | {"gradient_norm": gradient_norm, "stopping": stopping}
        )
        self.all_stopping = metrics.pop("stopping") > 0
        if not all(map(math.isfinite, metrics.values())):
            self._skip_step(metrics, batch)
            return

        self.consecutive_skips = 0
        factor = self.schedule.factor(self.iter)
        for group, base_lr in zip(self.optimizer.param_groups, self.base_lrs, strict=True):
            group["lr"] = factor * base_lr
        self.optimizer.step()
        self.storage.put_scalars(total_loss=sum(metrics[name] for name in losses), **metrics)
        self.storage.put_scalar("lr", factor * self.base_lrs[0], smoothing_hint=False)

    def accumulate(self, batch: list[Record]) -> dict[str, Tensor]:
        """Leave the gradient of the whole step's loss in the model.

        Args:
            batch: this process's samples. They go through `ims_per_forward` at a time.

        Returns:
            This process's losses, as detached scalars.
        """
        self.optimizer.zero_grad()
        counts = self.model.count(batch)
        totals = None
        for start in range(0, len(batch), self.ims_per_forward):
            stop = start + self.ims_per_forward
            with self._gradient_sync(enabled=stop >= len(batch)):
                with mixed_precision(self.model.device, self.cfg.SOLVER.AMP.ENABLED):
                    losses = self.parallel_model(batch[start:stop], counts)
                stacked = torch.stack(list(losses.values()))
                stacked.sum().backward()
            totals = stacked.detach() if totals is None else totals + stacked.detach()
        assert totals is not None
        return dict(zip(losses, totals.unbind(), strict=True))

    def training_state(self) -> dict[str, Any]:
        """What a checkpoint needs to resume, besides the weights and the number of steps done."""
        return {
            "version": STATE_VERSION,
            "skipped": self.skipped,
            "in_a_row": self.consecutive_skips,
            "optimizer": self.optimizer.state_dict(),
            "hooks": self._storable_hook_states(),
        }

    def _storable_hook_states(self) -> dict[str, Any]:
        """Checkpoints are read without running a pickle, so they must hold plain data only."""
        states = self.state_dict().get("hooks", {})
        for name, state in states.items():
            buffer = io.BytesIO()
            torch.save(state, buffer)
            buffer.seek(0)
            try:
                torch.load(buffer, map_location="cpu", weights_only=True)
            except pickle.UnpicklingError:
                raise PsgError(
                    f"{name}.state_dict() may hold only tensors, numbers, strings, lists and dicts"
                ) from None
        return states

    def _gradient_sync(self, enabled: bool) -> AbstractContextManager[None]:
        if not enabled and isinstance(self.parallel_model, DistributedDataParallel):
            return self.parallel_model.no_sync()
        return nullcontext()

    def _skip_step(self, metrics: dict[str, float], batch: list[Record]) -> None:
        self.skipped += 1
        self.consecutive_skips += 1
        self.storage.put_scalar("skipped_steps", self.skipped, smoothing_hint=False)
        image_ids = []
        for ids_of_process in comm.all_gather([sample["image_id"] for sample in batch]):
            image_ids += ids_of_process
        diagnosis = f"step {self.iter} is not finite: {metrics}, on images {image_ids}"
        if self.consecutive_skips >= min(MAX_CONSECUTIVE_SKIPS, self.steps.stop):
            raise PsgError(
                f"{diagnosis}; that is {self.consecutive_skips} in a row. "
                "Check SOLVER.BASE_LR and the weights"
            )
        logger.warning(f"Skipped, as {diagnosis}")


def _parallel(model: nn.Module) -> nn.Module:
    if comm.get_world_size() == 1:
        return model
    # Given device_ids, it would move the inputs itself, and wait for each copy. Bucket views save
    # a copy of each gradient.
    return DistributedDataParallel(model, broadcast_buffers=False, gradient_as_bucket_view=True)


def _mean_over_processes(scalars: dict[str, Tensor]) -> dict[str, float]:
    totals = torch.stack(list(scalars.values()))
    world_size = comm.get_world_size()
    if world_size > 1:
        dist.all_reduce(totals)
    return {name: total / world_size for name, total in zip(scalars, totals.tolist(), strict=True)}


def _is_not_a_traceback(record: logging.LogRecord) -> bool:
    """TrainerBase logs a traceback before it raises any error. Whoever catches it shows one."""
    return not record.exc_info
