"""Checkpoints, and what a model takes from them or from the official Mask2Former file. See docs/formats.md."""

import logging
import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import msgspec
import torch
import yaml
from detectron2.config import CfgNode, get_cfg

from psg_blip.config import add_psg_config, check_model_names, model_kinds, set_vocabulary
from psg_blip.data.coco import COCO
from psg_blip.data.trained_on import TrainedOn
from psg_blip.modeling import CATQ
from psg_blip.modeling.base.model import BaseModel
from psg_blip.modeling.blip2.weights import is_public, tokenizer_source
from psg_blip.modeling.mask2former.convert import from_official
from psg_blip.structures import Vocabulary
from psg_blip.utils.errors import PsgError
from psg_blip.utils.files import written_whole
from psg_blip.utils.weight_files import State, is_under, load_exactly, read_file, tensors_of

from .packed import is_packed, read_packed

logger = logging.getLogger(__name__)

FORMAT, VERSION = "psg-blip checkpoint", 1
SEGMENTER = {"backbone", "pixel_decoder", "decoder"}
BACKBONE_BOUND = ("backbone.", "pixel_decoder.input_proj.", "pixel_decoder.adapter_1.")


def save_checkpoint(
    path: Path, model: BaseModel, cfg: CfgNode, trainer: dict[str, Any] | None = None
) -> None:
    """The file appears whole or not at all."""
    cfg, state, left_out = cfg.clone(), model.state_dict(), None
    cfg.defrost()
    set_vocabulary(cfg, model.vocabulary)
    if isinstance(model, CATQ) and model.blip2 is not None:
        own = cfg.MODEL.BLIP2
        own.merge_from_other_cfg(CfgNode(model.blip2.shape))
        if is_public(own):
            state, left_out = (
                {k: v for k, v in state.items() if not k.startswith("blip2.")},
                own.WEIGHTS,
            )
        else:
            own.TOKENIZER, own.WEIGHTS, own.VIT_WEIGHTS = tokenizer_source(own), "", ""
    content = {
        "format": FORMAT,
        "version": VERSION,
        "config": cfg.dump(),
        "vocabulary": asdict(model.vocabulary),
        "blip2_left_out": left_out,
        "model": state,
        "trainer": trainer,
    }
    with written_whole(path) as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # PyTorch hides a failed write behind an error of its own
            raise error.__context__ or error from None


class Weights:
    """A psg-blip checkpoint or the official Mask2Former file (a path or URL), or a packed model."""

    def __init__(self, source: str) -> None:
        content: dict[str, Any]
        if is_packed(source):
            content = read_packed(source) | {"format": FORMAT, "version": VERSION}
        else:
            content = read_file(source)
        self.source, self.state, self.trainer = source, tensors_of(content), content.get("trainer")
        self.config: CfgNode | None = None
        self.vocabulary = COCO
        self.trained_on: TrainedOn | None = None
        if content.get("format") == FORMAT:
            if content.get("version") != VERSION:
                raise PsgError(
                    f"{source} has format version {content.get('version')}; this psg-blip reads {VERSION}"
                )
            try:
                self.vocabulary = msgspec.convert(content["vocabulary"], Vocabulary)
                self.config = get_cfg()
                add_psg_config(self.config)
                _copy_known(yaml.safe_load(content["config"]), self.config)
                set_vocabulary(self.config, self.vocabulary)
                if record := (self.trainer or content).get("trained_on"):
                    self.trained_on = TrainedOn.decode(record)
            except (
                KeyError,
                TypeError,
                AttributeError,
                ValueError,
                RecursionError,
                yaml.YAMLError,
            ) as error:
                raise PsgError(f"{source} has a damaged config or vocabulary: {error!r}") from None
        self.holds_blip2 = any(key.startswith("blip2.") for key in self.state)

    def apply_to_cfg(self, cfg: CfgNode) -> None:
        """Set the config's MODEL and INPUT to those that the checkpoint was trained with."""
        kinds = model_kinds(cfg)
        if self.config is None and ("Mask2Former" not in kinds or "Mask2FormerCRF" in kinds):
            name = cfg.MODEL.META_ARCHITECTURE
            raise PsgError(
                f"{self.source} holds no trained {name}. To score a Mask2Former, use mask2former_R50.yaml"
            )
        if self.config is not None:
            device = cfg.MODEL.DEVICE
            _copy_known(self.config.MODEL, cfg.MODEL)
            _copy_known(self.config.INPUT, cfg.INPUT)
            cfg.MODEL.DEVICE, cfg.MODEL.WEIGHTS, cfg.MODEL.TIMM.WEIGHTS = device, self.source, ""
            check_model_names(cfg, f"{self.source}: ")
            blip2 = cfg.MODEL.BLIP2
            if "CATQ" not in model_kinds(cfg) or not blip2.ENABLED:
                blip2.WEIGHTS = blip2.VIT_WEIGHTS = ""
            if blip2.VIT_WEIGHTS or (blip2.WEIGHTS and not is_public(blip2)):
                raise PsgError(
                    f"{self.source} names a BLIP-2 that is neither the default nor on the hub: "
                    f"{blip2.VIT_WEIGHTS or blip2.WEIGHTS}"
                )

    def holds_backbone(self, cfg: CfgNode) -> bool:
        """Whether the config's backbone is to come from this file: it is, unless it names another of timm's."""
        return cfg.MODEL.TIMM.NAME in ("", self.config.MODEL.TIMM.NAME if self.config else "")

    def give_parts(self, cfg: CfgNode, resuming: bool = False) -> None:
        """Spare the download of a backbone that the file holds, and describe its BLIP-2 if the config names none."""
        if self.holds_backbone(cfg):
            cfg.MODEL.TIMM.WEIGHTS = ""
        own = cfg.MODEL.BLIP2
        is_gone = resuming and not Path(own.WEIGHTS).exists()  # the run's local file
        if self.config is not None and self.holds_blip2 and (not own.WEIGHTS or is_gone):
            enabled, tokenizer = own.ENABLED, own.TOKENIZER
            _copy_known(self.config.MODEL.BLIP2, own)
            own.ENABLED, own.TOKENIZER = enabled, tokenizer or own.TOKENIZER
            # Whatever address the file gives, it holds the weights itself.
            own.WEIGHTS = own.VIT_WEIGHTS = ""

    def restore(self, model: BaseModel, cfg: CfgNode) -> None:
        """Load every tensor of the model, to score it or to resume."""
        theirs = self.vocabulary
        if self.config is None or not any(
            key.startswith(model.predicate_heads) for key in self.state
        ):
            theirs = replace(theirs, predicates=model.vocabulary.predicates)
        if difference := theirs.difference(model.vocabulary):
            raise PsgError(
                f"{self.source} was trained on another vocabulary than the dataset's: {difference}"
            )
        leave = ("blip2.",) if cfg.MODEL.BLIP2.WEIGHTS and not self.holds_blip2 else ()
        load_exactly(model, self._own_state(cfg), self.source, type(model).__name__, leave)

    def initialise(self, model: BaseModel, cfg: CfgNode) -> None:
        """Start a training run: the segmenter must fit; parts that the file's model lacks start afresh."""
        state, wanted = self._own_state(cfg), model.state_dict()
        if isinstance(model, CATQ) and not any(key.startswith("predicate_head.") for key in state):
            state = _for_each_decoder(state, wanted, cfg.MODEL.CATQ.SHIFT_OBJECT_SLOTS)
        theirs, ours = ({key.split(".")[0] for key in keys} for keys in (state, wanted))
        named_blip2 = {"blip2"} if cfg.MODEL.BLIP2.WEIGHTS else set()
        leave = tuple(f"{part}." for part in (theirs ^ ours) - (SEGMENTER & ours) | named_blip2)
        leave += model.label_buffers()
        if not self.holds_backbone(cfg):
            logger.info(
                f"The backbone is timm's, so that of {self.source}, and the layers that read it, are not used"
            )
            leave += BACKBONE_BOUND
        if fresh := ours - theirs - named_blip2:
            logger.info(
                f"Not in {self.source}, and so at their initial values: {', '.join(sorted(fresh))}"
            )
        for kind, heads in (("classes", model.class_heads), ("predicates", model.predicate_heads)):
            old, new = getattr(self.vocabulary, kind), getattr(model.vocabulary, kind)
            if old == new or not any(key.startswith(heads) for key in state):
                continue
            if sorted(old) == sorted(new):
                logger.warning(
                    f"{self.source} has the dataset's {kind} in another order, so its heads are reordered"
                )
                state = _reordered(state, heads, [old.index(name) for name in new])
            else:
                logger.info(
                    f"The {kind} are not those of {self.source}, so the model gets new heads for them"
                )
                leave += heads
        for name, parameter in model.named_parameters():
            if (
                is_under(name, leave)
                and not name.startswith(("backbone.", "blip2."))
                and not parameter.requires_grad
            ):
                raise PsgError(
                    f"{name} is frozen, but that of {self.source} is for other classes or another backbone"
                )
        load_exactly(model, state, self.source, type(model).__name__, leave)

    def _own_state(self, cfg: CfgNode) -> State:
        return from_official(self.state, cfg, self.source) if self.config is None else self.state


def _reordered(state: State, heads: tuple[str, ...], order: list[int]) -> State:
    """The heads' rows in this order. A last row, for no object or no relation, stays last."""
    state = dict(state)
    for key in [
        key for key in state if key.startswith(heads) and not re.search(r"\.graph\.|\.free$", key)
    ]:
        axis = int("decoder.class_head." in key)  # whose first axis is the decoders
        state[key] = state[key].index_select(
            axis, torch.tensor([*order, len(order)][: state[key].shape[axis]])
        )
    return state


def _for_each_decoder(state: State, wanted: State, shift_objects: bool) -> State:
    """Copy a Mask2Former's decoder into each of CATQ's."""
    fourth = {
        f"panoptic.{key}": value for key, value in state.items() if f"panoptic.{key}" in wanted
    }
    state = fourth | {
        key: torch.cat([value] * len(wanted[key]))
        if key.startswith("decoder.") and key in wanted
        else value
        for key, value in state.items()
    }
    # Unshifted, every slot starts as a self-loop, until the two decoders' different targets draw them apart.
    for key in {"decoder.queries", "decoder.positions"} & state.keys() if shift_objects else ():
        state[key][1] = state[key][1].roll(1, 0)
    logger.info("Each decoder starts from the file's decoder")
    return state


def _copy_known(source: dict[str, Any], target: CfgNode) -> None:
    """Copy the keys that both have. Versions of detectron2 differ in keys that no model here reads."""
    for key in source.keys() & target.keys():
        if isinstance(target[key], CfgNode):
            _copy_known(source[key], target[key])
        elif isinstance(target[key], list | tuple):
            target[key] = type(target[key])(source[key])
        elif target[key] is None or isinstance(source[key], str) == isinstance(target[key], str):
            target[key] = source[key]
        else:
            raise TypeError(f"{key} is {source[key]!r:.40}")
