"""A file of weights, and the ways that a model takes them. docs/formats.md describes the files."""

from dataclasses import replace
from typing import Any

import msgspec
import yaml
from detectron2.config import CfgNode

from psg_blip.config import model_class, set_vocabulary
from psg_blip.config.models import names_model
from psg_blip.data.coco import COCO
from psg_blip.data.trained_on import TrainedOn
from psg_blip.modeling.base.model import BaseModel
from psg_blip.modeling.base.part_keys import user_predicate_parts
from psg_blip.modeling.mask2former.convert import from_official, require_same_swin_model
from psg_blip.structures import Vocabulary
from psg_blip.utils.errors import PsgError
from psg_blip.utils.weight_files import State, load_exactly, read_file, tensors_of

from .packed import is_packed, read_packed
from .saving import FORMAT, VERSION
from .stored_config import apply_stored_config, parse_config
from .transfer import parts_of, transfer
from .transformers_mask2former import is_transformers_mask2former, read_transformers_mask2former

_DAMAGE = (AssertionError, AttributeError, KeyError, RecursionError, TypeError, ValueError)


class Weights:
    """A psg-blip checkpoint, a packed model, or a Mask2Former: an official file or transformers'.

    Args:
        source: a file's path or URL, or a model's folder or hub name.
        content: what `read_file(source)` returned, if the caller has already read it.

    Attributes:
        state: the tensors, by their names in the file.
        config: the config that the model was built from, or None if the file has none.
        vocabulary: its classes and predicates. A file with no config has COCO's.
        trainer: what its run needs to resume, or None.
        trained_on: the photos and classes that it has seen, if it records them.
    """

    def __init__(self, source: str, content: dict[str, Any] | None = None) -> None:
        if content is None:
            content = _read(source)
        self.source = source
        self.state = tensors_of(content)
        self.config: CfgNode | None = None
        self.vocabulary = COCO
        self.trainer: dict[str, Any] | None = None
        self.trained_on: TrainedOn | None = None
        if content.get("format") != FORMAT:
            return
        if content.get("version") != VERSION:
            raise PsgError(
                f"{source} has format version {content.get('version')}; "
                f"this psg-blip reads {VERSION}"
            )
        try:
            self.trainer = content.get("trainer")
            self.vocabulary = msgspec.convert(content["vocabulary"], Vocabulary)
            self.config = parse_config(content["config"])
            set_vocabulary(self.config, self.vocabulary)
            if record := (self.trainer or content).get("trained_on"):
                self.trained_on = TrainedOn.decode(record)
        except (*_DAMAGE, yaml.YAMLError) as error:
            raise PsgError(f"{source} has a damaged config or vocabulary: {error!r}") from None

    @property
    def is_official(self) -> bool:
        """Whether the tensors have the names of the official Mask2Former's code."""
        return any(name.startswith("sem_seg_head.") for name in self.state)

    def give_architecture(self, cfg: CfgNode) -> None:
        """Set MODEL, INPUT and the user's own keys in `cfg` to those that the checkpoint has."""
        if self.config is not None:
            apply_stored_config(self.config, cfg, self.source)
            return
        self._require_known_names()
        if not (names_model(cfg) and model_class(cfg).is_segmenter_only()):
            raise PsgError(
                f"{self.source} holds no trained {cfg.MODEL.META_ARCHITECTURE}. "
                "To score a Mask2Former, use its config, such as mask2former_R50.yaml"
            )

    def holds_backbone(self, cfg: CfgNode) -> bool:
        """Whether the backbone comes from here. It does, unless `cfg` names another of timm's."""
        stored_name = self.config.MODEL.TIMM.NAME if self.config else ""
        return cfg.MODEL.TIMM.NAME in ("", stored_name)

    def give_parts(self, cfg: CfgNode, resuming: bool = False) -> None:
        """Change a run's config so that building its model fetches nothing that this file holds.

        Args:
            cfg: changed in place.
            resuming: whether this is the run's own checkpoint.
        """
        if self.holds_backbone(cfg):
            cfg.MODEL.TIMM.WEIGHTS = ""
        if self.config is not None:
            model_class(cfg).use_stored_parts(cfg, self.config, parts_of(self.state), resuming)

    def restore(self, model: BaseModel, cfg: CfgNode) -> None:
        """Load every tensor of a model, to score it or to resume.

        Args:
            model: it must have just this file's tensors, and its vocabulary.
            cfg: the config that it was built from.
        """
        vocabulary = self.vocabulary
        heads = model.predicate_heads + user_predicate_parts(cfg)
        if self.config is None or not any(name.startswith(heads) for name in self.state):
            vocabulary = replace(vocabulary, predicates=model.vocabulary.predicates)
        if difference := vocabulary.difference(model.vocabulary):
            raise PsgError(
                f"{self.source} was trained on another vocabulary than the dataset's: {difference}"
            )
        left_out = tuple(model.fetched_parts(cfg).keys() - parts_of(self.state))
        load_exactly(model, self._converted(cfg), self.source, type(model).__name__, left_out)

    def initialise(self, model: BaseModel, cfg: CfgNode) -> None:
        """Start a training run from this file. The log says which parts start fresh, and why.

        Args:
            model: its backbone, pixel decoder and decoder must fit the file's. It may have other
                labels, and parts that are added or replaced.
            cfg: the config that it was built from.
        """
        if model.finds_masks and "pixel_decoder" in parts_of(self.state):
            require_same_swin_model(self.config, cfg, self.source)
        transfer(
            self._converted(cfg),
            model,
            cfg,
            source=self.source,
            stored_cfg=self.config,
            stored_vocabulary=self.vocabulary,
            holds_backbone=self.holds_backbone(cfg),
        )

    def _converted(self, cfg: CfgNode) -> State:
        """The tensors in this package's names."""
        self._require_known_names()
        return from_official(self.state, cfg, self.source) if self.is_official else self.state

    def _require_known_names(self) -> None:
        if self.config is None and not self.is_official:
            raise PsgError(
                f"{self.source} is neither a psg-blip checkpoint nor an official Mask2Former file. "
                "If detectron2's checkpointer saved it, make it one with "
                "`psg-blip pack FILE --config-file CONFIG --output DIR`"
            )


def _read(source: str) -> dict[str, Any]:
    if is_transformers_mask2former(source):
        return read_transformers_mask2former(source) | {"format": FORMAT, "version": VERSION}
    if is_packed(source):
        return read_packed(source) | {"format": FORMAT, "version": VERSION}
    return read_file(source)
