"""What the rest of the package needs of any model, and detectron2's calling convention."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import reduce

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from psg_blip.config import Keys
from psg_blip.config.models import scored_mode
from psg_blip.data.records import Record
from psg_blip.data.statistics import LabelStatistics
from psg_blip.layers.device import seeded
from psg_blip.structures import SceneGraph, Vocabulary
from psg_blip.utils.errors import PsgError

from .counts import StepCounts
from .label_table import LabelTable
from .predicate_loss import CrossEntropyLoss
from .task import RECALLS, Task, photo_task
from .weights import ModelWeights


class BaseModel(ModelWeights, nn.Module, ABC):
    """The base of all models. A subclass writes `group_of`, `losses` and `infer`.

    Nothing outside a model asks for its type or its name. It asks these attributes and methods,
    and those of `ModelWeights`.

    Args:
        vocabulary: the names of its classes and predicates.

    Attributes:
        config_keys: the config keys that it reads, besides those of its base classes.
        num_queries: the most segments or triplets that it can match in one image; 0 if it has no
            queries.
        finds_masks: whether it finds the masks in a photo, and so can serve as a segmenter.
        uses_default_segmenter: whether `Predictor` gives it the default segmenter's masks.
        is_predictor: whether `Predictor` can run it.
        usage: the command that runs a packed folder of it, for its card and for messages.
    """

    config_keys: Keys = {}
    num_queries = 0
    finds_masks = False
    uses_default_segmenter = False
    is_predictor = True
    usage = "predict PHOTOS --weights FOLDER --output DIR"

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.vocabulary = vocabulary

    @classmethod
    def modes(cls, cfg: CfgNode) -> tuple[str, ...]:
        """Those of "sgdet", "sgcls" and "predcls" that it can do. It is trained in the first."""
        return ("sgdet",)

    @classmethod
    def task(cls, cfg: CfgNode) -> Task:
        """How the model's samples are made, and how it is scored."""
        if scored_mode(cfg) == "sgdet":
            return photo_task([*RECALLS, "panoptic/PQ"])
        return photo_task(RECALLS)

    @classmethod
    def is_segmenter_only(cls) -> bool:
        """Whether it finds masks and no relations, so an official Mask2Former file is all of it."""
        return cls.finds_masks and not cls.predicate_heads

    @property
    def device(self) -> torch.device:
        """Where its parameters are."""
        return next(self.parameters()).device

    @property
    def predicate_loss(self) -> CrossEntropyLoss | None:
        """The loss that is told each step's counts of the predicates, if the model has one."""
        return None

    def prepare_training(self) -> None:
        """Called once before the first step, when the weights are loaded and on their device."""

    def read_labels(self, records: list[Record]) -> None:
        """Before training: fill the word vectors and label graphs from the training records."""
        self.read_statistics(LabelStatistics(records, self.vocabulary))

    def read_statistics(self, statistics: LabelStatistics) -> None:
        """Like `read_labels`, from counts that are already made."""
        for module in self.modules():
            if isinstance(module, LabelTable):
                module.fill(statistics)

    def label_buffers(self) -> tuple[str, ...]:
        """The names of the tensors that `read_labels` fills, which no other model's file gives."""
        names = []
        for prefix, module in self.named_modules():
            if isinstance(module, LabelTable):
                names += [name for name, _ in module.named_buffers(prefix)]
        return tuple(names)

    def forward(
        self, batch: list[Record], counts: StepCounts | None = None
    ) -> dict[str, Tensor] | list[Record]:
        """Compute the losses in training mode, and the predictions in evaluation mode.

        Args:
            batch: the mapper's samples. In training each has its true "graph".
            counts: what the losses are divided by, if a step takes several calls. By default
                the batch is the whole step.

        Returns:
            In training, each scalar loss by its name. Otherwise a dict for each sample, in order,
            with its predicted "graph".
        """
        groups = defaultdict(list)
        for index, sample in enumerate(batch):
            groups[self.group_of(sample)].append(index)
        if self.training:
            return self._summed_losses(batch, list(groups.values()), counts or self.count(batch))
        return self._ordered_outputs(batch, list(groups.values()))

    def _summed_losses(
        self, batch: list[Record], groups: list[list[int]], counts: StepCounts
    ) -> dict[str, Tensor]:
        batch = [_with_seed(sample) for sample in batch]
        parts = defaultdict(list)
        for group in groups:
            samples = [batch[index] for index in group]
            # The seed makes a resumed run repeat the draws of dropout and of stochastic depth.
            with seeded(self.device, samples[0]["seed"]):
                losses = self.losses(samples, counts)
            for name, loss in losses.items():
                parts[name].append(loss)
        return {name: reduce(torch.add, per_group) for name, per_group in parts.items()}

    @torch.no_grad()
    def _ordered_outputs(self, batch: list[Record], groups: list[list[int]]) -> list[Record]:
        outputs: dict[int, Record] = {}
        for group in groups:
            group_outputs = self.infer([batch[index] for index in group])
            outputs.update(zip(group, group_outputs, strict=True))
        return [outputs[index] for index in range(len(batch))]

    def count(self, batch: list[Record]) -> StepCounts:
        """Count a step's targets. Call it once a step on each process, before any loss.

        Args:
            batch: all of this process's samples in the step.

        Returns:
            What the losses are divided by.
        """
        graphs = [sample["graph"] for sample in batch]
        counts = StepCounts.of(graphs, self.num_queries, self.device)
        if self.predicate_loss is not None:
            self.predicate_loss.observe(counts.predicates)
        return counts

    def for_reading(self, graph: SceneGraph) -> SceneGraph:
        """One of this model's graphs, less any edges that a reader would not want."""
        return graph

    @abstractmethod
    def group_of(self, sample: Record) -> Hashable:
        """Samples for which this is equal go through the model together."""

    @abstractmethod
    def losses(self, batch: list[Record], counts: StepCounts) -> dict[str, Tensor]:
        """One group's part of the step's losses.

        Args:
            batch: the group's samples, each with its true "graph" and a "seed".
            counts: the whole step's counts. Divide sums by these, so that the gradient does not
                depend on how the step is split.

        Returns:
            Each weighted scalar loss by its name.
        """

    @abstractmethod
    def infer(self, batch: list[Record]) -> list[Record]:
        """For each sample of one group, a dict with its predicted "graph"."""


def _with_seed(sample: Record) -> Record:
    """Our loader gives each sample the seed of its random draws. detectron2's loader does not."""
    if "seed" in sample:
        return sample
    return sample | {"seed": int(torch.randint(2**31, ()))}


def require_finite(outputs: Iterable[Tensor]) -> None:
    """Raise a `PsgError` if any of the tensors holds NaN or an infinity."""
    sums = torch.stack([output.sum().float() for output in outputs])
    if not sums.isfinite().all():
        raise PsgError("the model's output is not finite, so its weights are damaged")
