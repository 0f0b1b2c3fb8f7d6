"""When a run saves, evaluates and stops."""

import logging
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import mean
from typing import Any, NoReturn

from detectron2.engine import HookBase
from detectron2.utils import comm

from psg_blip.checkpoint import save_checkpoint

from .output import BEST, FINAL, best_score, prune
from .results import Scored

logger = logging.getLogger(__name__)

# `evaluation.evaluate`, from its argument `scored` on.
Evaluate = Callable[[Scored, bool, Callable[[], bool]], dict[str, float] | None]


class CheckpointHook(HookBase):
    """Saves the checkpoints, evaluates them, and ends the run when it is asked to stop.

    Args:
        evaluate: returns the headline scores, or None if it was stopped.
        validation: the names of the splits whose mean score chooses the best checkpoint.
        provenance: the run's settings and data, which each checkpoint records.
        latest: the checkpoint that the run goes on from, if any.
    """

    def __init__(
        self,
        evaluate: Evaluate,
        validation: list[str],
        provenance: dict[str, Any],
        latest: Path | None = None,
    ) -> None:
        self.evaluate = evaluate
        self.validation = validation
        self.provenance = provenance
        self.latest = latest

    def before_train(self) -> None:
        # A kill may have come between a checkpoint and its evaluation.
        steps_done = self.trainer.steps.start
        if self._is_time_to_evaluate(steps_done):
            self._evaluate(steps_done)

    def after_step(self) -> None:
        trainer = self.trainer
        steps_done = trainer.iter + 1
        evaluates = self._is_time_to_evaluate(steps_done)
        is_periodic = _is_due(steps_done, trainer.cfg.SOLVER.CHECKPOINT_PERIOD)
        if evaluates or is_periodic or trainer.all_stopping:
            name = FINAL if self._is_final(steps_done) else f"model_{trainer.iter:07d}.pth"
            self.latest = Path(trainer.cfg.OUTPUT_DIR, name)
            self._save(self.latest, steps_done)
        if trainer.all_stopping:
            self._stop(steps_done)
        if evaluates:
            self._evaluate(steps_done)

    def _is_final(self, steps_done: int) -> bool:
        return steps_done >= self.trainer.steps.stop

    def _is_time_to_evaluate(self, steps_done: int) -> bool:
        return self._is_final(steps_done) or _is_due(steps_done, self.trainer.cfg.TEST.EVAL_PERIOD)

    def _evaluate(self, steps_done: int) -> None:
        scored = Scored(str(self.latest), steps_done, by_its_run=True)
        scores = self.evaluate(scored, self._is_final(steps_done), self.trainer.stopping.is_set)
        if scores is None:
            self._stop(steps_done)
        if scores:  # only the main process has them
            self.trainer.storage.put_scalars(**scores, smoothing_hint=False)
            self._save_if_best(scores, steps_done)

    def _save_if_best(self, scores: dict[str, float], steps_done: int) -> None:
        if not self.validation:
            return
        metric = self.trainer.cfg.TEST.BEST_BY
        score = mean(scores[f"{name}/{metric}"] for name in self.validation)
        folder = Path(self.trainer.cfg.OUTPUT_DIR)
        if score > best_score(folder, metric):
            self._save(folder / BEST, steps_done, scores={metric: score})

    def _save(self, path: Path, steps_done: int, **extra: object) -> None:
        if not comm.is_main_process():
            return
        trainer = self.trainer
        state = {"steps": steps_done} | trainer.training_state() | self.provenance | extra
        save_checkpoint(path, trainer.model, trainer.cfg, state)
        skipped = f"; {trainer.skipped} steps were skipped" if trainer.skipped else ""
        logger.info(f"Saved {path}{skipped}")
        if path.name != BEST:
            prune(path, trainer.cfg.SOLVER.CHECKPOINTS_KEPT)

    def _stop(self, steps_done: int) -> NoReturn:
        logger.info(f"Stopped after {steps_done} steps. Add --resume to go on")
        # The first process to end gets the others killed, so all wait for the checkpoint.
        comm.synchronize()
        sys.exit(self.trainer.stopping.exit_status)


def _is_due(steps_done: int, period: int) -> bool:
    return period > 0 and steps_done > 0 and steps_done % period == 0
