"""Building a run's model, with the dataset's vocabulary and the plan's weights."""

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from detectron2.utils.env import seed_all_rng

from psg_blip.config import set_vocabulary
from psg_blip.modeling.base.model import BaseModel
from psg_blip.structures import Vocabulary
from psg_blip.utils.errors import PsgError

from .arguments import Plan


def build_run_model(plan: Plan, vocabulary: Vocabulary) -> tuple[CfgNode, BaseModel]:
    """Build the model on its device, and load its weights.

    Args:
        plan: with its weights read. Its config gets the vocabulary.
        vocabulary: the dataset's.

    Returns:
        The frozen config that the model was built from, and the model.
    """
    _require_same_names(plan, vocabulary)
    set_vocabulary(plan.cfg, vocabulary)
    cfg = plan.cfg.clone()
    if plan.weights:
        plan.weights.give_parts(cfg, resuming=bool(plan.resumed_from))
    cfg.freeze()
    seed_all_rng(cfg.SEED)
    torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK

    model = build_model(cfg)
    if plan.weights and plan.restores_weights:
        plan.weights.restore(model, cfg)
    elif plan.weights:
        plan.weights.initialise(model, cfg)
    return cfg, model


def _require_same_names(plan: Plan, vocabulary: Vocabulary) -> None:
    """Names that the user gave must be the dataset's. A checkpoint's are compared as it loads."""
    for kind in ("things", "stuff", "predicates"):
        names = tuple(plan.cfg.MODEL.VOCABULARY[kind.upper()])
        allowed = [(), getattr(vocabulary, kind)]
        if plan.weights and plan.restores_weights:
            allowed.append(getattr(plan.weights.vocabulary, kind))
        if names not in allowed:
            raise PsgError(
                f"MODEL.VOCABULARY.{kind.upper()} does not hold the dataset's names. "
                "Leave it empty, and they are taken from the dataset"
            )
