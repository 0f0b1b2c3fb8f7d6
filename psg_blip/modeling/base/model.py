"""What the trainer needs of any model, and detectron2's calling convention."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterable

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from psg_blip.config import Keys
from psg_blip.config.models import scored_mode
from psg_blip.data.records import Record
from psg_blip.data.statistics import LabelStatistics
from psg_blip.structures import SceneGraph, Vocabulary
from psg_blip.utils.errors import PsgError

from .counts import StepCounts
from .label_table import LabelTable
from .predicate_loss import CrossEntropyLoss
from .task import RECALLS, Task, photo_task


class BaseModel(nn.Module, ABC):
    slots = 0
    # How the names begin of the tensors that have a row for each label.
    class_heads: tuple[str, ...] = ()
    predicate_heads: tuple[str, ...] = ()
    # Whether Predictor finds this model's masks with the default segmenter, unless told otherwise.
    uses_default_segmenter = False
    # Whether it finds the masks in a photo, and so can serve as a segmenter.
    finds_masks = False
    # Whether `Predictor` can run it.
    is_predictor = True
    # The command that runs a packed folder of this model, for its card and for messages.
    usage = "predict PHOTOS --weights FOLDER --output DIR"
    # The config keys that it reads, besides those of its base classes.
    config_keys: Keys = {}

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.vocabulary = vocabulary

    @classmethod
    def modes(cls, cfg: CfgNode) -> tuple[str, ...]:
        """What the model can be given and asked for. The first is the mode that it is trained in."""
        return ("sgdet",)

    @classmethod
    def task(cls, cfg: CfgNode) -> Task:
        """How the model's samples are made, and how it is scored."""
        finds_masks = scored_mode(cfg) == "sgdet"
        return photo_task([*RECALLS, "panoptic/PQ"] if finds_masks else RECALLS)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def predicate_loss(self) -> CrossEntropyLoss | None:
        return None

    def read_labels(self, records: list[Record]) -> None:
        """Before training: fill the word vectors and label graphs, if the model has any, from the training set."""
        self.read_statistics(LabelStatistics(records, self.vocabulary))

    def read_statistics(self, statistics: LabelStatistics) -> None:
        for module in self.modules():
            if isinstance(module, LabelTable):
                module.fill(statistics)

    def label_buffers(self) -> tuple[str, ...]:
        """The names of the tensors that `read_labels` fills, which no other model's file gives."""
        return tuple(
            name
            for prefix, module in self.named_modules()
            if isinstance(module, LabelTable)
            for name, _ in module.named_buffers(prefix)
        )

    def forward(
        self, batch: list[Record], counts: StepCounts | None = None
    ) -> dict[str, Tensor] | list[Record]:
        """In training each input has a "graph", and the losses come back; `counts` is for a step of several calls."""
        groups = defaultdict(list)
        for index, sample in enumerate(batch):
            groups[self.group_of(sample)].append(index)
        if self.training:
            counts = counts or self.count(batch)
            batch = [
                sample if "seed" in sample else sample | {"seed": int(torch.randint(2**31, ()))}
                for sample in batch
            ]
            losses = [self.losses([batch[i] for i in group], counts) for group in groups.values()]
            return {name: torch.stack([part[name] for part in losses]).sum() for name in losses[0]}
        outputs: dict[int, Record] = {}
        with torch.no_grad():
            for group in groups.values():
                outputs.update(zip(group, self.infer([batch[i] for i in group]), strict=True))
        return [outputs[index] for index in range(len(batch))]

    def count(self, batch: list[Record]) -> StepCounts:
        """Called once a step, before any of its losses."""
        counts = StepCounts.of([sample["graph"] for sample in batch], self.slots, self.device)
        if self.predicate_loss is not None:
            self.predicate_loss.observe(counts.predicates)
        return counts

    def for_reading(self, graph: SceneGraph) -> SceneGraph:
        """One of this model's graphs, less any edges that a reader would not want."""
        return graph

    @abstractmethod
    def group_of(self, sample: Record) -> Hashable:
        """The samples of one group go through together."""

    @abstractmethod
    def losses(self, batch: list[Record], counts: StepCounts) -> dict[str, Tensor]:
        """One group's part of the step's losses."""

    @abstractmethod
    def infer(self, batch: list[Record]) -> list[Record]:
        """One group's outputs."""


def require_finite(outputs: Iterable[Tensor]) -> None:
    if not torch.stack([output.sum().float() for output in outputs]).isfinite().all():
        raise PsgError("the model's output is not finite, so its weights are damaged")
