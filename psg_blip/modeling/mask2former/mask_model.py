"""What the models that find masks share: the encoder, and the steps after their predictions."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from psg_blip.data.records import Record
from psg_blip.layers.casting import (
    CastableLayer,
    castable_layers,
    full_precision,
    weights_cast_together,
)
from psg_blip.layers.mask_resizing import Frame
from psg_blip.modeling.base.counts import StepCounts
from psg_blip.modeling.base.image_model import ImageModel, photo_size
from psg_blip.modeling.base.model import require_finite
from psg_blip.modeling.base.predicate_loss import CrossEntropyLoss
from psg_blip.structures import SceneGraph
from psg_blip.structures.masks import IdMap
from psg_blip.utils.errors import PsgError

from . import config
from .criterion import Criterion
from .pixel_decoder import PixelDecoder
from .predictions import Predictions
from .transformer_decoder import MaskedDecoder


class MaskModel(ImageModel):
    """The base of Mask2Former and CATQ. A subclass writes `predict` and `postprocess`.

    In training, `forward` calls `predict` and the criterion. In inference it calls `predict` and
    `postprocess`, and gives each image a "graph" and detectron2's "panoptic_seg".

    Args:
        pixel_decoder: reads the backbone's levels.
        decoder: the transformer decoder, with its class and mask heads.
        criterion: gives the losses.
        parts: the arguments of `ImageModel`.
    """

    class_heads: tuple[str, ...] = ("decoder.class_head.",)
    finds_masks = True
    config_keys = config.MASK_MODEL_KEYS

    def __init__(
        self,
        *,
        pixel_decoder: PixelDecoder,
        decoder: MaskedDecoder,
        criterion: Criterion,
        **parts: Any,
    ) -> None:
        super().__init__(**parts)
        self.pixel_decoder = pixel_decoder
        self.decoder = decoder
        self.criterion = criterion
        self.num_queries = decoder.num_queries
        self.register_load_state_dict_pre_hook(_refuse_official_names)

    @classmethod
    def encoder_parts(cls, cfg: CfgNode) -> dict[str, Any]:
        """The constructor's arguments, except the decoder and the criterion."""
        parts = cls.base_parts(cfg)
        parts["pixel_decoder"] = PixelDecoder(cfg, parts["backbone"].output_shape())
        return parts

    @property
    def predicate_loss(self) -> CrossEntropyLoss | None:
        return self.criterion.predicate_loss

    @abstractmethod
    def predict(
        self, images: list[Tensor], graphs: Sequence[SceneGraph] = ()
    ) -> tuple[Predictions, dict[str, Tensor]]:
        """Run the network.

        Args:
            images: each (3, H, W), RGB from 0 to 255.
            graphs: the truth, in training.

        Returns:
            The predictions, and any losses beyond the criterion's, summed over the images.
        """

    @abstractmethod
    def postprocess(self, predictions: Predictions, index: int, frame: Frame) -> SceneGraph:
        """The graph of the batch's image `index`, in its photo's pixels."""

    def encode(self, images: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        """The pixel decoder's three levels and its mask features, for (3, H, W) images."""
        return self.pixel_decoder(self.features(images))

    def group_of(self, sample: Record) -> Hashable:
        """Training pads a batch to its largest image, as detectron2 does. Inference never does."""
        return None if self.training else super().group_of(sample)

    def losses(self, batch: list[Record], counts: StepCounts) -> dict[str, Tensor]:
        graphs = [sample["graph"] for sample in batch]
        with weights_cast_together(self._castable_parts):
            predictions, further_losses = self.predict(self.images(batch), graphs)
        losses = self.criterion_losses(predictions, batch, counts)
        return losses | {name: loss / counts.images for name, loss in further_losses.items()}

    def criterion_losses(
        self, predictions: Predictions, batch: list[Record], counts: StepCounts
    ) -> dict[str, Tensor]:
        """The losses of the queries against the targets that they are matched to."""
        return self.criterion(predictions, batch, counts)

    def infer(self, batch: list[Record]) -> list[Record]:
        with weights_cast_together(self._castable_parts):
            predictions, _ = self.predict(self.images(batch))
        require_finite(predictions.tensors())
        outputs = []
        with full_precision(self.device):
            for index, sample in enumerate(batch):
                frame = Frame(tuple(sample["image"].shape[1:]), photo_size(sample))
                graph = self.postprocess(predictions, index, frame)
                outputs.append({"graph": graph, "panoptic_seg": _panoptic_seg(graph)})
        return outputs

    @cached_property
    def _castable_parts(self) -> list[list[CastableLayer]]:
        trained = [part for part in self.children() if _has_trained_weights(part)]
        return [castable_layers(part) for part in trained]


def _has_trained_weights(module: nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())


def _refuse_official_names(model: nn.Module, state: dict[str, Tensor], *_: Any) -> None:
    """detectron2's checkpointer would take only the official file's backbone, and only warn."""
    if any(key.startswith("sem_seg_head.") for key in state):
        raise PsgError(
            "load the official Mask2Former file with psg_blip.Weights(path).initialise(model, cfg)"
        )


def _panoptic_seg(graph: SceneGraph) -> tuple[Tensor, list[Record]]:
    """The graph's nodes, as detectron2's panoptic models give them."""
    assert isinstance(graph.masks, IdMap)
    segments = []
    for segment_id, label, score in zip(graph.masks.ids, graph.labels, graph.scores, strict=True):
        segments.append(
            {
                "id": int(segment_id),
                "category_id": int(label),
                "isthing": bool(label < len(graph.vocabulary.things)),
                "score": float(score),
            }
        )
    return torch.from_numpy(graph.masks.pixels), segments
