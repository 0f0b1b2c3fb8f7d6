"""Starts a training run from another model's tensors.

A part starts fresh only for a reason that the log gives. Any other missing tensor is an error.
"""

import logging
import re

import torch
from detectron2.config import CfgNode

from psg_blip.config.models import keys_of_model
from psg_blip.config.nodes import value_of
from psg_blip.modeling.base.model import BaseModel
from psg_blip.modeling.base.part_keys import PART_TENSORS, user_predicate_parts
from psg_blip.structures import Vocabulary
from psg_blip.utils.errors import PsgError
from psg_blip.utils.weight_files import State, is_under, load_exactly

logger = logging.getLogger(__name__)

# If the model has one of these parts, the file must have it too.
SEGMENTER = {"backbone", "pixel_decoder", "decoder"}
# The tensors whose shapes follow from the backbone.
BACKBONE_BOUND = ("backbone.", "pixel_decoder.input_proj.", "pixel_decoder.adapter_1.")
# Tensors of a head that have no row for each label: a GCN's own weights, and its "none" row.
_NO_LABEL_ROWS = re.compile(r"\.graph\.|\.free$")


def parts_of(state: State) -> set[str]:
    """The top-level modules that the tensors belong to."""
    return {name.split(".")[0] for name in state}


def transfer(
    state: State,
    model: BaseModel,
    cfg: CfgNode,
    *,
    source: str,
    stored_cfg: CfgNode | None,
    stored_vocabulary: Vocabulary,
    holds_backbone: bool,
) -> None:
    """Load what fits of a file's tensors.

    Args:
        state: the file's tensors, in this package's names.
        model: the model to train.
        cfg: its config.
        source: the file's name.
        stored_cfg: the file's config, or None for an official Mask2Former file.
        stored_vocabulary: the file's classes and predicates.
        holds_backbone: whether the model's backbone is the file's.
    """
    state = model.adapt_pretrained(state, cfg)
    fresh = _unshared_parts(state, model, cfg, source)
    fresh += _replaced_parts(cfg, stored_cfg, source)
    fresh += model.label_buffers()

    unusable: tuple[str, ...] = ()  # the file has these, but for other inputs or other labels
    if not holds_backbone:
        logger.info(
            f"The backbone is timm's, so that of {source}, and the layers that read it, "
            "are not used"
        )
        unusable += BACKBONE_BOUND
    for kind, heads in (("classes", model.class_heads), ("predicates", model.predicate_heads)):
        old = getattr(stored_vocabulary, kind)
        new = getattr(model.vocabulary, kind)
        if old == new or not any(name.startswith(heads) for name in state):
            continue
        if sorted(old) == sorted(new):
            logger.warning(
                f"{source} has the dataset's {kind} in another order, so its heads are reordered"
            )
            order = [old.index(label) for label in new]
            state = _reordered(state, heads, order, skip=fresh + user_predicate_parts(cfg))
        else:
            logger.info(
                f"The {kind} are not those of {source}, so the model gets new heads for them"
            )
            unusable += heads
    # We cannot tell which tensors of a user's own part have a row for each predicate.
    if stored_vocabulary.predicates != model.vocabulary.predicates:
        for prefix in user_predicate_parts(cfg):
            if prefix not in fresh and any(name.startswith(prefix) for name in state):
                logger.info(f"The predicates differ from {source}'s, so {prefix}* starts fresh")
            fresh += (prefix,)

    _require_trainable(model, unusable, source)
    load_exactly(model, state, source, type(model).__name__, fresh + unusable)


def _unshared_parts(state: State, model: BaseModel, cfg: CfgNode, source: str) -> tuple[str, ...]:
    """The parts that only the file has or only the model has, and those from another file."""
    in_file = parts_of(state)
    in_model = parts_of(model.state_dict())
    fetched = set(model.fetched_parts(cfg))
    added = in_model - in_file - SEGMENTER - fetched
    if added:
        logger.info(f"Not in {source}, and so at their initial values: {', '.join(sorted(added))}")
    return tuple(f"{part}." for part in added | fetched | (in_file - in_model))


def _replaced_parts(cfg: CfgNode, stored_cfg: CfgNode | None, source: str) -> tuple[str, ...]:
    """The prefixes of the parts for which the config names another class than the file does."""
    keys = keys_of_model(cfg)
    prefixes: tuple[str, ...] = ()
    for name in sorted(PART_TENSORS.keys() & keys.keys()):
        old = value_of(stored_cfg, name) if stored_cfg else keys[name].default
        new = value_of(cfg, name)
        if new != old:
            logger.info(f"{name} is {new}, which {source} does not hold, so that part starts fresh")
            prefixes += PART_TENSORS[name]
    return prefixes


def _reordered(
    state: State, heads: tuple[str, ...], order: list[int], skip: tuple[str, ...]
) -> State:
    """The heads' rows in this order. A last row, for no object or no relation, stays last."""
    state = dict(state)
    rows = torch.tensor([*order, len(order)])
    for name, tensor in state.items():
        if not name.startswith(heads) or _NO_LABEL_ROWS.search(name) or is_under(name, skip):
            continue
        axis = 1 if "decoder.class_head." in name else 0  # a decoder's axis 0 is num_decoders
        state[name] = tensor.index_select(axis, rows[: tensor.shape[axis]])
    return state


def _require_trainable(model: BaseModel, unusable: tuple[str, ...], source: str) -> None:
    """A frozen parameter that the file cannot give would stay random."""
    for name, parameter in model.named_parameters():
        is_random = is_under(name, unusable) and not name.startswith("backbone.")
        if is_random and not parameter.requires_grad:
            raise PsgError(
                f"{name} is frozen, but that of {source} is for other classes or another backbone"
            )
