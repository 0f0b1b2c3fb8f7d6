"""A run from start to end."""

import argparse
import logging
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from detectron2.utils import comm

from psg_blip.config.nodes import assign, flatten
from psg_blip.data.trained_on import TrainedOn
from psg_blip.layers.inference import optimise_for_inference
from psg_blip.settings.effects import effective_config
from psg_blip.settings.resuming import forbidden_changes
from psg_blip.utils.errors import PsgError, exit_on_mistake
from psg_blip.utils.files import written_whole
from psg_blip.utils.user_code import import_user_modules

from .arguments import Plan, argument_parser, make_plan
from .datasets import RunData, load_run_data
from .evaluation import evaluate
from .hooks import CheckpointHook
from .launch import launch
from .leakage import require_unseen, trained_on_by
from .log import logging_to
from .model import build_run_model
from .output import CONFIG, checkpoints, sole_writer, steps_of
from .results import Scored
from .solver import Schedule
from .summary import summarise
from .trainer import Trainer

logger = logging.getLogger(__name__)


def main(argv: Sequence[str] | None = None, trainer_class: type[Trainer] = Trainer) -> None:
    """Train or evaluate, as tools/train_net.py does. A user's mistake exits with one line.

    Args:
        argv: the flags and the KEY VALUE overrides. By default, the process's own.
        trainer_class: a subclass of `Trainer`. For several processes, define it at the top level
            of a module or of your script.
    """
    with exit_on_mistake():
        args = argument_parser().parse_args(argv)
        import_user_modules(args.imports)
        start(args, trainer_class)


def start(args: argparse.Namespace, trainer_class: type[Trainer] = Trainer) -> None:
    """Like `main`, for parsed arguments. A user's mistake raises `PsgError`."""
    plan = make_plan(args)
    launch(partial(run, plan, trainer_class), plan.cfg.MODEL.DEVICE, plan.cluster)


def run(plan: Plan, trainer_class: type[Trainer] = Trainer) -> None:
    """What each process does."""
    folder = plan.cfg.OUTPUT_DIR
    lock = nullcontext() if plan.eval_only else sole_writer(Path(folder))
    with lock, logging_to(folder):
        data = load_run_data(plan.cfg, training=not plan.eval_only)
        plan.read_weights()
        plan.fix_seed()
        if plan.eval_only:
            _score(plan, data)
        else:
            _train(plan, data, trainer_class)


def _score(plan: Plan, data: RunData) -> None:
    for key, value in plan.overruled.items():
        logger.warning(f"The checkpoint gives the architecture, so {key} is not {value!r}")
    trained_on = trained_on_by(plan.weights, data)
    require_unseen(data, trained_on, plan.cfg.MODEL.WEIGHTS)
    logger.info(summarise(plan, data))

    cfg, model = build_run_model(plan, data.vocabulary)
    optimise_for_inference(model, cfg.TEST.AMP)
    steps = steps_of(plan.weights) if plan.weights else None
    scored = Scored(cfg.MODEL.WEIGHTS, steps, by_its_run=False)
    evaluate(cfg, model, data, trained_on, scored)


def _train(plan: Plan, data: RunData, trainer_class: type[Trainer]) -> None:
    require_same_run(plan, data)
    trained_on = trained_on_by(plan.weights, data)
    require_unseen(data, trained_on, plan.cfg.MODEL.WEIGHTS)
    trained_on |= TrainedOn.of(data.training, data.vocabulary)

    cfg, model = build_run_model(plan, data.vocabulary)
    if not plan.resumed_from:
        model.read_labels(data.training)
    model.prepare_training()
    if comm.is_main_process():
        with written_whole(Path(cfg.OUTPUT_DIR, CONFIG)) as file:
            file.write(effective_config(plan.cfg).dump().encode())

    provenance = {
        "settings": {"asked": flatten(plan.cfg), "from_files": plan.from_files},
        "data_digest": data.digest(),
        "trained_on": trained_on.encode(),
    }
    trainer = trainer_class(cfg, model, data.training, plan.trainer_state)
    logger.info(summarise(plan, data, trainer.ims_per_forward))
    # The model and the loader now hold their own copies.
    plan.weights = None
    data.training.clear()
    evaluate_model = partial(evaluate, cfg, model, data, trained_on)
    trainer.run(
        CheckpointHook(evaluate_model, list(data.validation), provenance, plan.resumed_from)
    )


def require_same_run(plan: Plan, data: RunData) -> None:
    """Refuse to mix two runs in one folder. Every process must call this."""
    folder = Path(plan.cfg.OUTPUT_DIR)
    names = comm.all_gather(plan.resumed_from.name if plan.resumed_from else "")
    if len(set(names)) > 1:
        raise PsgError(
            f"the machines see different checkpoints in {folder}; "
            "copy the first one's to the others"
        )
    if plan.trainer_state is None:
        if checkpoints(folder):  # it ended between this run's plan and its lock
            raise PsgError(f"another run has just trained into {folder}; give another OUTPUT_DIR")
        return

    earlier_cfg = plan.cfg.clone()
    assign(earlier_cfg, plan.earlier)
    earlier_steps = Schedule(earlier_cfg.SOLVER, len(data.training)).steps
    steps = Schedule(plan.cfg.SOLVER, len(data.training)).steps
    changes = forbidden_changes(plan.cfg, plan.earlier, is_longer=steps > earlier_steps)
    if plan.trainer_state.get("data_digest") not in (None, data.digest()):
        changes.append("the images or the labels that it trains and validates on")
    if changes:
        raise PsgError(
            f"--resume would make the run in {folder} another run, as it changes "
            f"{'; '.join(changes)}. Undo that, or give another OUTPUT_DIR"
        )
