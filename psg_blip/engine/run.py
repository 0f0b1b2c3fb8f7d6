"""A run from start to end."""

import argparse
import json
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.evaluation import inference_context
from detectron2.evaluation.testing import flatten_results_dict
from detectron2.modeling import build_model
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from detectron2.utils.logger import setup_logger
from tqdm import tqdm

from ..checkpoint import Weights
from ..config import set_vocabulary
from ..data.loader import inference_batches
from ..errors import PsgError, exit_on_mistake
from ..evaluation import SceneGraphEvaluator, format_scores
from ..modeling.mask_model import MaskModel
from ..precision import has_bf16, mixed_precision
from .datasets import RunData, load_run_data
from .launch import launch
from .settings import argument_parser, configure
from .trainer import Trainer, last_checkpoint

logger = logging.getLogger(__name__)


def main(argv: Sequence[str] | None = None) -> None:
    with exit_on_mistake():
        start(argument_parser().parse_args(argv))


def start(args: argparse.Namespace) -> None:
    cfg = configure(args)
    launch(run, cfg, args)


def run(cfg: CfgNode, args: argparse.Namespace) -> None:
    """What each process does."""
    for name in ("detectron2", "psg_blip"):
        setup_logger(cfg.OUTPUT_DIR, comm.get_rank(), name=name, abbrev_name=name)
    data = load_run_data(cfg, training=not args.eval_only)
    set_vocabulary(cfg, data.vocabulary)

    last = last_checkpoint(cfg) if args.resume and not args.eval_only else None
    if len(set(comm.all_gather(last and last.name))) > 1:
        raise PsgError(
            f"the machines see different checkpoints in {cfg.OUTPUT_DIR}; copy the first one's to the others"
        )
    source = str(last or cfg.MODEL.WEIGHTS)
    weights = Weights(source) if source else None
    if weights:
        weights.give_blip2(cfg)
    if cfg.SEED < 0:
        cfg.SEED = weights.config.SEED if last and weights and weights.config else int(comm.shared_random_seed())
    seed_all_rng(cfg.SEED)
    cfg.freeze()

    model = build_model(cfg)
    precision = "has" if has_bf16(model.device) else "lacks"
    logger.info(f"{comm.get_world_size()} process(es) on {model.device.type}, which {precision} bf16; seed {cfg.SEED}")
    if weights is None:
        logger.info("MODEL.WEIGHTS is empty, so the weights are random")
    elif args.eval_only or last:
        weights.restore(model, cfg)
    else:
        weights.initialise(model, cfg)

    if args.eval_only:
        evaluate(cfg, model, data, final=True)
        return
    if comm.is_main_process():
        Path(cfg.OUTPUT_DIR, "config.yaml").write_text(cfg.dump(), encoding="utf-8")
    state = weights.trainer if last and weights else None
    trainer = Trainer(cfg, model, data.training, partial(evaluate, cfg, model, data), state)
    del weights, state, data.training[:]  # the model and the loader hold their own copies
    trainer.run()


def evaluate(cfg: CfgNode, model: MaskModel, data: RunData, final: bool) -> dict[str, float]:
    """Score and report each split. Where there is a validation split, the test split waits for the end."""
    figures: dict[str, float] = {}
    for name, split in ((data.validation | data.test) if final else (data.validation or data.test)).items():
        evaluator = SceneGraphEvaluator(split, Path(cfg.OUTPUT_DIR, "inference", name))
        evaluator.reset()
        batches = tqdm(inference_batches(cfg, split.records), name, disable=None if comm.is_main_process() else True)
        with inference_context(model), torch.no_grad(), mixed_precision(model.device, cfg.TEST.AMP):
            for batch in batches:
                evaluator.process(batch, model(batch))
        if headline := evaluator.evaluate():
            Path(cfg.OUTPUT_DIR, f"metrics_{name}.json").write_text(json.dumps(evaluator.scores, indent=1))
            logger.info(f"Scores on {name}:\n\n{format_scores(evaluator.scores)}\n")
            figures |= flatten_results_dict({name: headline})
    return figures
