"""When a run saves, evaluates and stops."""

import logging
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import mean
from typing import Any

from detectron2.engine import HookBase
from detectron2.utils import comm

from psg_blip.checkpoint import save_checkpoint

from .output import BEST, FINAL, best_score, prune
from .results import Scored

logger = logging.getLogger(__name__)

# Takes the weights' place, whether the run has ended, and a way to ask whether it is stopping.
Evaluate = Callable[[Scored, bool, Callable[[], bool]], dict[str, float] | None]


def _due(done: int, period: int) -> bool:
    return period > 0 and done > 0 and done % period == 0


class CheckpointHook(HookBase):
    """Saves the checkpoints, and evaluates them.

    Args:
        evaluate: returns the figures, or None if it was stopped.
        validation: the splits whose mean score chooses the best checkpoint.
        record: joins the training state in each checkpoint.
        latest: the checkpoint that the run goes on from, if any.
    """

    def __init__(
        self,
        evaluate: Evaluate,
        validation: list[str],
        record: dict[str, Any],
        latest: Path | None = None,
    ) -> None:
        self.evaluate = evaluate
        self.validation = validation
        self.record = record
        self.latest = latest

    def before_train(self) -> None:
        # A kill may have come between a checkpoint and its evaluation.
        trainer = self.trainer
        if not trainer.steps or _due(trainer.steps.start, trainer.cfg.TEST.EVAL_PERIOD):
            self._evaluate(trainer.steps.start)

    def after_step(self) -> None:
        trainer = self.trainer
        done = trainer.iter + 1
        final = done == trainer.steps.stop
        evaluating = final or _due(done, trainer.cfg.TEST.EVAL_PERIOD)
        if evaluating or trainer.all_stopping or _due(done, trainer.cfg.SOLVER.CHECKPOINT_PERIOD):
            name = FINAL if final else f"model_{trainer.iter:07d}.pth"
            self.latest = Path(trainer.cfg.OUTPUT_DIR, name)
            self._save(self.latest, done)
        if trainer.all_stopping:
            self._stop(done)
        if evaluating:
            self._evaluate(done)

    def _evaluate(self, done: int) -> None:
        trainer = self.trainer
        scored = Scored(str(self.latest), done, by_its_run=True)
        figures = self.evaluate(scored, done >= trainer.steps.stop, trainer.stopping.is_set)
        if figures is None:
            self._stop(done)
        elif figures:
            trainer.storage.put_scalars(**figures, smoothing_hint=False)
            measure = trainer.cfg.TEST.BEST_BY
            scores = [figures[f"{name}/{measure}"] for name in self.validation]
            folder = Path(trainer.cfg.OUTPUT_DIR)
            if scores and mean(scores) > best_score(folder, measure):
                self._save(folder / BEST, done, scores={measure: mean(scores)})

    def _save(self, path: Path, done: int, **more: object) -> None:
        if not comm.is_main_process():
            return
        trainer = self.trainer
        state = {
            "steps": done,
            "skipped": trainer.skipped,
            "in_a_row": trainer.skipped_in_a_row,
            "optimizer": trainer.optimizer.state_dict(),
        }
        save_checkpoint(path, trainer.model, trainer.cfg, state | self.record | more)
        skipped = f"; {trainer.skipped} steps were skipped" if trainer.skipped else ""
        logger.info(f"Saved {path}{skipped}")
        if path.name != BEST:
            prune(path, trainer.cfg.SOLVER.CHECKPOINTS_KEPT)

    def _stop(self, done: int) -> None:
        logger.info(f"Stopped after {done} steps. Add --resume to go on")
        # No process ends, and so has the others killed, before the checkpoint is whole.
        comm.synchronize()
        sys.exit(self.trainer.stopping.exit_status)
