"""A run from start to end."""

import argparse
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from detectron2.utils.logger import setup_logger

from psg_blip.checkpoint import Weights
from psg_blip.config import set_vocabulary
from psg_blip.data.trained_on import TrainedOn
from psg_blip.modeling.base.model import BaseModel
from psg_blip.settings.effects import effective_config, why_no_effect
from psg_blip.settings.layers import assign, flatten
from psg_blip.settings.resuming import forbidden_changes
from psg_blip.utils.errors import PsgError, exit_on_mistake
from psg_blip.utils.files import written_whole
from psg_blip.utils.precision import has_bf16

from .arguments import Plan, argument_parser, make_plan
from .datasets import RunData, load_run_data
from .evaluation import evaluate
from .hooks import CheckpointHook
from .launch import launch
from .leakage import require_unseen, trained_on_by
from .output import CONFIG, sole_writer
from .results import Scored
from .solver import Schedule
from .trainer import Trainer

logger = logging.getLogger(__name__)


def main(argv: Sequence[str] | None = None) -> None:
    with exit_on_mistake():
        start(argument_parser().parse_args(argv))


def start(args: argparse.Namespace) -> None:
    plan = make_plan(args)
    writes_checkpoints = not args.eval_only and not args.machine_rank
    with sole_writer(Path(plan.cfg.OUTPUT_DIR)) if writes_checkpoints else nullcontext():
        launch(partial(run, plan), plan.cfg.MODEL.DEVICE, args)


def run(plan: Plan) -> None:
    """What each process does."""
    with _logged(plan.cfg.OUTPUT_DIR):
        data = load_run_data(plan.cfg, training=not plan.eval_only)
        source = str(plan.resumed_from or plan.cfg.MODEL.WEIGHTS)
        if plan.weights is None and source:
            plan.weights = Weights(source)
        if plan.cfg.SEED < 0:
            plan.cfg.SEED = int(comm.shared_random_seed())
        (_score if plan.eval_only else _train)(plan, data)


@contextmanager
def _logged(folder: str) -> Iterator[None]:
    """Log to the terminal and to log.txt. An error that ends the run goes to the file too."""
    for name in ("detectron2", "psg_blip"):
        logging.getLogger(name).handlers.clear()  # an earlier run's
        setup_logger.__wrapped__(folder, comm.get_rank(), name=name, abbrev_name=name)
    try:
        yield
    except Exception as error:
        # Whoever catches the error shows it on the terminal.
        *terminal, _ = logging.getLogger("psg_blip").handlers
        for handler in terminal:
            logging.getLogger("psg_blip").removeHandler(handler)
        logger.error(f"The run ended: {error}", exc_info=not isinstance(error, PsgError))
        raise


def _score(plan: Plan, data: RunData) -> None:
    for key, value in plan.overruled.items():
        logger.warning(f"The checkpoint gives the architecture, so {key} is not {value!r}")
    trained_on = trained_on_by(plan.weights, data)
    require_unseen(data, trained_on, plan.cfg.MODEL.WEIGHTS)
    cfg, model = _build(plan, data)
    steps = (plan.weights.trainer or {}).get("steps") if plan.weights else None
    evaluate(cfg, model, data, trained_on, Scored(cfg.MODEL.WEIGHTS, steps, by_its_run=False))


def _train(plan: Plan, data: RunData) -> None:
    if len(set(comm.all_gather(plan.resumed_from and plan.resumed_from.name))) > 1:
        raise PsgError(
            f"the machines see different checkpoints in {plan.cfg.OUTPUT_DIR}; "
            "copy the first one's to the others"
        )
    state = None
    if plan.resumed_from and plan.weights:
        _require_same_run(plan, plan.weights, data)
        state = plan.weights.trainer
    inherited = trained_on_by(plan.weights, data)
    require_unseen(data, inherited, plan.cfg.MODEL.WEIGHTS)
    trained_on = inherited | TrainedOn.of(data.training, data.vocabulary)

    cfg, model = _build(plan, data)
    if state is None:
        model.read_labels(data.training)
    if comm.is_main_process():
        with written_whole(Path(cfg.OUTPUT_DIR, CONFIG)) as file:
            file.write(effective_config(plan.cfg).dump().encode())
    record = {
        "settings": {"asked": flatten(plan.cfg), "from_files": plan.from_files},
        "data_digest": data.digest(),
        "trained_on": trained_on.encode(),
    }
    trainer = Trainer(cfg, model, data.training, state)
    del plan.weights, state, data.training[:]  # the model and the loader hold their own copies
    scorer = partial(evaluate, cfg, model, data, trained_on)
    trainer.run(CheckpointHook(scorer, list(data.validation), record, plan.resumed_from))


def _require_same_run(plan: Plan, weights: Weights, data: RunData) -> None:
    before = plan.cfg.clone()
    assign(before, plan.earlier)
    old, new = (Schedule(cfg.SOLVER, len(data.training)).steps for cfg in (before, plan.cfg))
    changes = forbidden_changes(plan.cfg, plan.earlier, is_longer=new > old)
    state = weights.trainer or {}
    if state.get("data_digest") not in (None, data.digest()):
        changes.append("the images or the labels that it trains and validates on")
    if changes:
        raise PsgError(
            f"--resume would make the run in {plan.cfg.OUTPUT_DIR} another run, as it changes "
            f"{'; '.join(changes)}. Undo that, or give another OUTPUT_DIR"
        )
    logger.info(f"Going on from {weights.source}, after {state['steps']} steps")


def _build(plan: Plan, data: RunData) -> tuple[CfgNode, BaseModel]:
    """The model with its weights, and the config that it was built from."""
    _take_vocabulary(plan, data)
    cfg = plan.cfg.clone()
    if plan.weights:
        plan.weights.give_parts(cfg, resuming=bool(plan.resumed_from))
    cfg.freeze()
    seed_all_rng(cfg.SEED)
    torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK

    model = build_model(cfg)
    precision = "has" if has_bf16(model.device) else "lacks"
    logger.info(
        f"{comm.get_world_size()} process(es) on {model.device.type}, which {precision} bf16; "
        f"seed {cfg.SEED}"
    )
    if plan.weights is None:
        logger.info(f"MODEL.WEIGHTS is empty, so {_starting_point(cfg)}")
    elif plan.eval_only or plan.resumed_from:
        plan.weights.restore(model, cfg)
    else:
        plan.weights.initialise(model, cfg)
    return cfg, model


def _take_vocabulary(plan: Plan, data: RunData) -> None:
    """Names that the user gave must be the dataset's. A checkpoint's are compared as it loads."""
    restored = plan.weights if plan.eval_only or plan.resumed_from else None
    for kind in ("things", "stuff", "predicates"):
        names = tuple(plan.cfg.MODEL.VOCABULARY[kind.upper()])
        is_checkpoints = restored and names == getattr(restored.vocabulary, kind)
        if names and not is_checkpoints and names != getattr(data.vocabulary, kind):
            raise PsgError(
                f"MODEL.VOCABULARY.{kind.upper()} does not hold the dataset's names. "
                "Leave it empty, and they are taken from the dataset"
            )
    set_vocabulary(plan.cfg, data.vocabulary)


def _starting_point(cfg: CfgNode) -> str:
    pretrained = []
    if cfg.MODEL.TIMM.WEIGHTS and not why_no_effect("MODEL.TIMM.WEIGHTS", cfg):
        pretrained.append(
            f"the backbone is timm's {cfg.MODEL.TIMM.NAME} ({cfg.MODEL.TIMM.WEIGHTS})"
        )
    if cfg.MODEL.BLIP2.WEIGHTS and not why_no_effect("MODEL.BLIP2.WEIGHTS", cfg):
        pretrained.append(f"BLIP-2 is {cfg.MODEL.BLIP2.WEIGHTS}")
    if not pretrained:
        return "the weights are random"
    return f"{' and '.join(pretrained)}, and the other layers start untrained"
