"""ML-GCN (Chen, Wei, Wang and Guo, CVPR 2019): which classes, or which predicates, a photo shows.

B: images   L: tags
"""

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
from psg_blip.layers.casting import full_precision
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
    """A multi-label classifier on the max-pooled res5. Its graphs have tags, and no nodes.

    Args:
        mode: "object_tags" or "predicate_tags".
        classifier: from the (B, channels) pooled features to (B, L) logits.
        **kwargs: those of `ImageModel`.
    """

    class_heads = ("tags.classes.",)
    predicate_heads = ("tags.predicates.",)

    config_keys = config.ML_GCN_KEYS

    @configurable
    def __init__(self, *, mode: str, classifier: nn.Module, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.mode = mode
        self.kind = TAGGED[mode]  # "classes" or "predicates"
        self.tag_names = getattr(self.vocabulary, self.kind)
        self.tags = nn.ModuleDict({self.kind: classifier})
        self.prior = nn.Buffer(torch.zeros(len(self.tag_names)))  # each tag's log-odds in training

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        parts = cls.base_parts(cfg, ["res5"])
        mode = cls.modes(cfg)[0]
        num_tags = len(getattr(parts["vocabulary"], TAGGED[mode]))
        channels = parts["backbone"].output_shape()["res5"].channels
        classifier = label_classifier(cfg.MODEL, TAGGED[mode], num_tags, channels, none=False)

        # Start from the prior alone. A rare tag's few examples would not undo a random start.
        last_layer = classifier if isinstance(classifier, nn.Linear) else classifier.graph.second
        nn.init.zeros_(last_layer.weight)
        return parts | {"mode": mode, "classifier": classifier}

    @classmethod
    def modes(cls, cfg: CfgNode) -> tuple[str, ...]:
        """The one kind of tag that MODEL.GCN.TAGS names."""
        tags = one_of("MODEL.GCN.TAGS", cfg.MODEL.GCN.TAGS, ("objects", "predicates"))
        return ("object_tags" if tags == "objects" else "predicate_tags",)

    @classmethod
    def task(cls, cfg: CfgNode) -> Task:
        """It learns from whole photos, and mAP chooses its best checkpoint."""
        return photo_task(["tags/mAP"])

    def read_statistics(self, statistics: LabelStatistics) -> None:
        """Also count each tag's prior, smoothed by half an image."""
        super().read_statistics(statistics)
        is_present = statistics.in_images(self.kind) > 0  # (images, L)
        frequencies = (is_present.sum(0) + 0.5) / (len(is_present) + 1)
        self.prior.copy_(torch.from_numpy(frequencies).logit())

    def label_buffers(self) -> tuple[str, ...]:
        """The prior comes from the training set too."""
        return (*super().label_buffers(), "prior")

    def logits(self, batch: list[Record]) -> Tensor:
        """(B, L), in fp32."""
        pooled = self.features(self.images(batch))["res5"].amax((2, 3)).float()
        with full_precision(self.device):
            return self.tags[self.kind](F.layer_norm(pooled, pooled.shape[1:])) + self.prior

    def losses(self, batch: list[Record], counts: StepCounts) -> dict[str, Tensor]:
        """Binary cross-entropy, averaged over the tags."""
        targets = np.zeros((len(batch), len(self.tag_names)), np.float32)
        for index, sample in enumerate(batch):
            present = sample["graph"].labels if self.kind == "classes" else sample["predicates"]
            targets[index, present] = 1
        logits = self.logits(batch)
        losses = F.binary_cross_entropy_with_logits(
            logits, to_device(targets, self.device), reduction="none"
        )
        return {"loss_tags": losses.mean(1).sum() / counts.images}

    def infer(self, batch: list[Record]) -> list[Record]:
        """Each output's "graph" has every tag with its probability, best first."""
        logits = self.logits(batch)
        require_finite([logits])
        outputs = []
        for sample, probs in zip(batch, logits.double().sigmoid().cpu().numpy(), strict=True):
            graph = SceneGraph.empty(self.vocabulary, photo_size(sample))
            graph.mode = self.mode
            for label in np.argsort(-probs, kind="stable"):
                graph.tags.setdefault(self.tag_names[label], float(probs[label]))
            outputs.append({"graph": graph})
        return outputs
