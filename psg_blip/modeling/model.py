"""What every model shares: a backbone, and detectron2's calling convention."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.modeling import build_backbone
from torch import Tensor, nn

from ..data.catalog import model_vocabulary
from ..data.records import Record
from ..data.statistics import LabelStatistics
from ..errors import PsgError
from ..structures import Vocabulary
from .counts import StepCounts
from .label_table import LabelTable
from .ops import send, speed_up
from .predicate_loss import Softmax
from .timm_backbone import TimmBackbone

PADDING = 32


class Model(nn.Module, ABC):
    slots = 0
    modes: tuple[str, ...] = ("sgdet",)  # in which it can be run

    def __init__(
        self, *, vocabulary: Vocabulary, backbone: nn.Module, pixel_mean: Sequence[float], pixel_std: Sequence[float]
    ) -> None:
        super().__init__()
        self.vocabulary, self.backbone = vocabulary, backbone
        self.pixel_mean = nn.Buffer(torch.tensor(pixel_mean)[:, None, None], persistent=False)
        self.pixel_std = nn.Buffer(torch.tensor(pixel_std)[:, None, None], persistent=False)

    @staticmethod
    def base_parts(cfg: CfgNode) -> dict[str, Any]:
        if cfg.INPUT.FORMAT != "RGB":
            raise PsgError("the models take RGB: set INPUT.FORMAT RGB, or start from one of the shipped configs")
        return {
            "vocabulary": model_vocabulary(cfg),
            "backbone": TimmBackbone(cfg) if cfg.MODEL.TIMM.NAME else speed_up(build_backbone(cfg)),
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
        }

    @property
    def device(self) -> torch.device:
        return self.pixel_mean.device

    @property
    def predicate_loss(self) -> Softmax | None:
        return None

    def read_labels(self, records: list[Record]) -> None:
        """Before training: fill the word vectors and label graphs, if the model has any, from the training set."""
        self.read_statistics(LabelStatistics(records, self.vocabulary))

    def read_statistics(self, statistics: LabelStatistics) -> None:
        for module in self.modules():
            if isinstance(module, LabelTable):
                module.fill(statistics)

    def forward(self, batch: list[Record], counts: StepCounts | None = None) -> dict[str, Tensor] | list[Record]:
        """Each input has "image", (3, H, W) RGB in 0…255.

        In training each also has "graph", and the losses come back; `counts` is for a step of several calls.
        In inference each may have the photo's "height" and "width", and gets a "graph".
        """
        # Padding changes the result, so only images of one padded size go through together.
        groups = defaultdict(list)
        for index, sample in enumerate(batch):
            groups[tuple(-(-side // PADDING) for side in sample["image"].shape[1:])].append(index)
        if self.training:
            counts = counts or self.count(batch)
            batch = [
                sample if "seed" in sample else sample | {"seed": int(torch.randint(2**31, ()))} for sample in batch
            ]
            losses = [self.losses([batch[i] for i in group], counts) for group in groups.values()]
            return {name: torch.stack([part[name] for part in losses]).sum() for name in losses[0]}
        outputs: dict[int, Record] = {}
        with torch.no_grad():
            for group in groups.values():
                outputs.update(zip(group, self.infer([batch[i] for i in group]), strict=True))
        return [outputs[index] for index in range(len(batch))]

    def count(self, batch: list[Record]) -> StepCounts:
        counts = StepCounts.of([sample["graph"] for sample in batch], self.slots, self.device)
        if self.predicate_loss is not None:
            self.predicate_loss.observe(counts.predicates)
        return counts

    def images(self, batch: list[Record]) -> list[Tensor]:
        return [send(sample["image"], self.device) for sample in batch]

    def features(self, images: list[Tensor]) -> dict[str, Tensor]:
        """The backbone's, for images of one padded size."""
        normalised = ((image - self.pixel_mean) / self.pixel_std for image in images)
        padded = torch.stack([F.pad(x, (0, -x.shape[2] % PADDING, 0, -x.shape[1] % PADDING)) for x in normalised])
        return self.backbone(padded.contiguous(memory_format=torch.channels_last))

    @abstractmethod
    def losses(self, batch: list[Record], counts: StepCounts) -> dict[str, Tensor]:
        """This part of the step's losses, for images of one padded size."""

    @abstractmethod
    def infer(self, batch: list[Record]) -> list[Record]:
        """The outputs for images of one padded size."""


def photo_size(sample: Record) -> tuple[int, int]:
    _, height, width = sample["image"].shape
    return sample.get("height", height), sample.get("width", width)


def require_finite(outputs: Iterable[Tensor]) -> None:
    if not torch.stack([output.sum().float() for output in outputs]).isfinite().all():
        raise PsgError("the model's output is not finite, so its weights are damaged")
