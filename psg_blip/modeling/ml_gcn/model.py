"""ML-GCN (Chen, Wei, Wang and Guo, CVPR 2019): which classes, or which predicates, a photo shows."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor, nn

from psg_blip.config.models import one_of
from psg_blip.data.records import Record
from psg_blip.data.statistics import LabelStatistics
from psg_blip.layers.device import to_device
from psg_blip.modeling.base.counts import StepCounts
from psg_blip.modeling.base.image_model import ImageModel, photo_size
from psg_blip.modeling.base.model import require_finite
from psg_blip.modeling.base.task import Task, photo_task
from psg_blip.structures import SceneGraph
from psg_blip.structures.modes import TAGGED

from . import config
from .classifier import label_classifier


@META_ARCH_REGISTRY.register()
class MLGCN(ImageModel):
    """Its graphs have tags, and no nodes."""

    class_heads, predicate_heads = ("tags.classes.",), ("tags.predicates.",)

    config_keys = config.ML_GCN_KEYS

    @configurable
    def __init__(self, *, mode: str, classifier: nn.Module, **parts: Any) -> None:
        super().__init__(**parts)
        self.mode, self.kind = mode, TAGGED[mode]
        self.names = getattr(self.vocabulary, self.kind)
        self.tags = nn.ModuleDict({self.kind: classifier})
        self.prior = nn.Buffer(torch.zeros(len(self.names)))  # each tag's log-odds in training

    @classmethod
    def modes(cls, cfg: CfgNode) -> tuple[str, ...]:
        tags = one_of("MODEL.GCN.TAGS", cfg.MODEL.GCN.TAGS, ("objects", "predicates"))
        return ("object_tags" if tags == "objects" else "predicate_tags",)

    @classmethod
    def task(cls, cfg: CfgNode) -> Task:
        return photo_task(["tags/mAP"])

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        parts, mode = cls.base_parts(cfg, ["res5"]), cls.modes(cfg)[0]
        count, dim = (
            len(getattr(parts["vocabulary"], TAGGED[mode])),
            parts["backbone"].output_shape()["res5"].channels,
        )
        classifier = label_classifier(cfg.MODEL, TAGGED[mode], count, dim, none=False)
        # So that training starts from the prior alone. A rare tag's few examples would not undo a random start.
        nn.init.zeros_(
            (classifier if isinstance(classifier, nn.Linear) else classifier.graph.second).weight
        )
        return parts | {"mode": mode, "classifier": classifier}

    def read_statistics(self, statistics: LabelStatistics) -> None:
        super().read_statistics(statistics)
        shown = statistics.in_images(self.kind) > 0
        self.prior.copy_(torch.from_numpy((shown.sum(0) + 0.5) / (len(shown) + 1)).logit())

    def label_buffers(self) -> tuple[str, ...]:
        return (*super().label_buffers(), "prior")

    def logits(self, batch: list[Record]) -> Tensor:
        pooled = self.features(self.images(batch))["res5"].amax((2, 3)).float()
        with torch.autocast(self.device.type, enabled=False):
            return self.tags[self.kind](F.layer_norm(pooled, pooled.shape[1:])) + self.prior

    def losses(self, batch: list[Record], counts: StepCounts) -> dict[str, Tensor]:
        wanted = np.zeros((len(batch), len(self.names)), np.float32)
        for row, sample in zip(wanted, batch, strict=True):
            row[sample["graph"].labels if self.kind == "classes" else sample["predicates"]] = 1
        losses = F.binary_cross_entropy_with_logits(
            self.logits(batch), to_device(wanted, self.device), reduction="none"
        )
        return {"loss_tags": losses.mean(1).sum() / counts.images}

    def infer(self, batch: list[Record]) -> list[Record]:
        require_finite([logits := self.logits(batch)])
        outputs = []
        for sample, scores in zip(batch, logits.double().sigmoid().tolist(), strict=True):
            graph = SceneGraph.empty(self.vocabulary, photo_size(sample))
            graph.mode = self.mode
            for label in np.argsort(np.negative(scores), kind="stable"):
                graph.tags.setdefault(self.names[label], scores[label])
            outputs.append({"graph": graph})
        return outputs
