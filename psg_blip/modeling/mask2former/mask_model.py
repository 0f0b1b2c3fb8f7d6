"""What the models that segment share: Mask2Former's encoder, and the steps from slots to losses or a graph."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from psg_blip.data.records import Record
from psg_blip.modeling.base.counts import StepCounts
from psg_blip.modeling.base.image_model import ImageModel, photo_size
from psg_blip.modeling.base.model import require_finite
from psg_blip.modeling.base.predicate_loss import CrossEntropyLoss
from psg_blip.structures import SceneGraph
from psg_blip.structures.masks import IdMap
from psg_blip.utils.errors import PsgError

from . import config
from .criterion import Criterion
from .panoptic import Frame
from .pixel_decoder import PixelDecoder
from .targets import Predictions
from .transformer_decoder import MaskedDecoder


class MaskModel(ImageModel):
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
        self.pixel_decoder, self.decoder, self.criterion, self.slots = (
            pixel_decoder,
            decoder,
            criterion,
            decoder.slots,
        )
        self.register_load_state_dict_pre_hook(_refuse_official_names)

    @classmethod
    def shared_parts(cls, cfg: CfgNode, triplets: bool) -> dict[str, Any]:
        parts = cls.base_parts(cfg)
        return parts | {
            "pixel_decoder": PixelDecoder(cfg, parts["backbone"].output_shape()),
            "decoder": MaskedDecoder(cfg, len(parts["vocabulary"].classes), triplets),
            "criterion": Criterion(cfg, len(parts["vocabulary"].predicates) if triplets else None),
        }

    @property
    def predicate_loss(self) -> CrossEntropyLoss | None:
        return self.criterion.predicate_loss

    def losses(self, batch: list[Record], counts: StepCounts) -> dict[str, Tensor]:
        predictions, extra = self.predict(self.images(batch), [sample["graph"] for sample in batch])
        losses = self.set_losses(predictions, batch, counts)
        return losses | {name: loss / counts.images for name, loss in extra.items()}

    def set_losses(
        self, predictions: Predictions, batch: list[Record], counts: StepCounts
    ) -> dict[str, Tensor]:
        return self.criterion(predictions, batch, counts)

    def infer(self, batch: list[Record]) -> list[Record]:
        """Each output also has a "panoptic_seg"."""
        predictions, _ = self.predict(self.images(batch))
        require_finite(predictions.tensors())
        outputs = []
        with torch.autocast(self.device.type, enabled=False):
            for index, sample in enumerate(batch):
                graph = self.postprocess(
                    predictions, index, Frame(tuple(sample["image"].shape[1:]), photo_size(sample))
                )
                outputs.append({"graph": graph, "panoptic_seg": _panoptic_seg(graph)})
        return outputs

    def encode(self, images: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        """The pixel decoder's levels and mask features, for images of one padded size."""
        return self.pixel_decoder(self.features(images))

    @abstractmethod
    def predict(
        self, images: list[Tensor], graphs: Sequence[SceneGraph] = ()
    ) -> tuple[Predictions, dict[str, Tensor]]:
        """The predictions and, given true graphs, any losses beyond the criterion's, summed over the images."""

    @abstractmethod
    def postprocess(self, predictions: Predictions, index: int, frame: Frame) -> SceneGraph:
        """The graph of the batch's image `index`."""


def _refuse_official_names(model: nn.Module, state: dict[str, Tensor], *_: Any) -> None:
    """detectron2's checkpointer would load the backbone alone from the official file, and only warn."""
    if any(key.startswith("sem_seg_head.") for key in state):
        raise PsgError(
            "load the official Mask2Former file with psg_blip.Weights(path).initialise(model, cfg)"
        )


def _panoptic_seg(graph: SceneGraph) -> tuple[Tensor, list[Record]]:
    """The graph's nodes as detectron2's panoptic models give them."""
    assert isinstance(graph.masks, IdMap)
    segments = [
        {
            "id": segment,
            "category_id": label,
            "isthing": label < len(graph.vocabulary.things),
            "score": score,
        }
        for segment, label, score in zip(
            *(x.tolist() for x in (graph.masks.ids, graph.labels, graph.scores)), strict=True
        )
    ]
    return torch.from_numpy(graph.masks.pixels), segments
