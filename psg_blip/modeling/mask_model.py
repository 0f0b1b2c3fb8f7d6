"""What Mask2Former and CATQ share: the encoder, the decoder's heads, and detectron2's calling convention.

B: images   L: supervised layers   T: decoders   Q: slots   D: channels
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.modeling import build_backbone
from torch import Tensor, nn

from ..data.catalog import model_vocabulary
from ..data.records import Record
from ..errors import PsgError
from ..masks import IdMap
from ..structures import SceneGraph, Vocabulary
from .criterion import Criterion, StepCounts
from .decoder import MaskedDecoder
from .ops import send, speed_up
from .panoptic import Frame
from .pixel_decoder import PixelDecoder
from .targets import Predictions

PADDING = 32


class MaskModel(nn.Module, ABC):
    def __init__(
        self,
        *,
        vocabulary: Vocabulary,
        backbone: nn.Module,
        pixel_decoder: PixelDecoder,
        decoder: MaskedDecoder,
        criterion: Criterion,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
    ) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.backbone, self.pixel_decoder, self.decoder, self.criterion = backbone, pixel_decoder, decoder, criterion
        self.pixel_mean = nn.Buffer(torch.tensor(pixel_mean)[:, None, None], persistent=False)
        self.pixel_std = nn.Buffer(torch.tensor(pixel_std)[:, None, None], persistent=False)
        self.register_load_state_dict_pre_hook(_refuse_official_names)

    @staticmethod
    def shared_parts(cfg: CfgNode, triplets: bool) -> dict[str, Any]:
        if cfg.INPUT.FORMAT != "RGB":
            raise PsgError("the models take RGB: set INPUT.FORMAT RGB, or start from one of the shipped configs")
        vocabulary, backbone = model_vocabulary(cfg), speed_up(build_backbone(cfg))
        return {
            "vocabulary": vocabulary,
            "backbone": backbone,
            "pixel_decoder": PixelDecoder(cfg, backbone.output_shape()),
            "decoder": MaskedDecoder(cfg, len(vocabulary.classes), triplets),
            "criterion": Criterion(cfg, len(vocabulary.predicates) if triplets else None),
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
        }

    @property
    def device(self) -> torch.device:
        return self.pixel_mean.device

    def forward(self, batch: list[Record], counts: StepCounts | None = None) -> dict[str, Tensor] | list[Record]:
        """Each input has "image", (3, H, W) RGB in 0…255.

        In training each also has "graph", and the losses come back; `counts` is for a step of several calls.
        In inference each may have the photo's "height" and "width", and gets a "graph" and a "panoptic_seg".
        """
        # Padding changes the result, so only images of one padded size go through together.
        groups = defaultdict(list)
        for index, sample in enumerate(batch):
            groups[tuple(-(-side // PADDING) for side in sample["image"].shape[1:])].append(index)
        if self.training:
            counts = counts or self.count(batch)
            losses = [self._losses([batch[i] for i in group], counts) for group in groups.values()]
            return {name: torch.stack([part[name] for part in losses]).sum() for name in losses[0]}
        outputs: dict[int, Record] = {}
        for group in groups.values():
            outputs.update(zip(group, self._infer([batch[i] for i in group]), strict=True))
        return [outputs[index] for index in range(len(batch))]

    def count(self, batch: list[Record]) -> StepCounts:
        return self.criterion.count([sample["graph"] for sample in batch], self.device)

    def _losses(self, batch: list[Record], counts: StepCounts) -> dict[str, Tensor]:
        graphs = [sample["graph"] for sample in batch]
        seeds = [sample["seed"] if "seed" in sample else int(torch.randint(2**31, ())) for sample in batch]
        predictions, extra = self.predict(self._images(batch), graphs)
        losses = self.criterion(predictions, graphs, seeds, counts)
        return losses | {name: loss / counts.images for name, loss in extra.items()}

    @torch.no_grad()
    def _infer(self, batch: list[Record]) -> list[Record]:
        predictions, _ = self.predict(self._images(batch))
        outputs = []
        if not sum(x.sum() for x in vars(predictions).values() if x is not None).isfinite():  # type: ignore[union-attr]
            raise PsgError("the model's output is not finite, so its weights are damaged")
        with torch.autocast(self.device.type, enabled=False):
            for index, sample in enumerate(batch):
                _, height, width = sample["image"].shape
                frame = Frame((height, width), (sample.get("height", height), sample.get("width", width)))
                graph = self.postprocess(predictions, index, frame)
                outputs.append({"graph": graph, "panoptic_seg": _panoptic_seg(graph)})
        return outputs

    def _images(self, batch: list[Record]) -> list[Tensor]:
        return [send(sample["image"], self.device) for sample in batch]

    def encode(self, images: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        """The pixel decoder's levels and mask features, for images of one padded size."""
        normalised = ((image - self.pixel_mean) / self.pixel_std for image in images)
        padded = torch.stack([F.pad(x, (0, -x.shape[2] % PADDING, 0, -x.shape[1] % PADDING)) for x in normalised])
        return self.pixel_decoder(self.backbone(padded.contiguous(memory_format=torch.channels_last)))

    def read_states(self, states: list[Tensor], mask_features: Tensor) -> tuple[Predictions, Tensor]:
        """The heads' outputs, in fp32, and the normalised (T, B, L, Q, D) states. Inference reads the last layer's."""
        normed = self.decoder.norm(torch.stack(states if self.training else states[-1:], dim=2))
        ends = normed[: self.decoder.ends]
        classes, masks = (
            head(ends).float().movedim(0, 2) for head in (self.decoder.class_head, self.decoder.mask_head)
        )
        return Predictions(classes, masks, mask_features), normed

    @abstractmethod
    def predict(self, images: list[Tensor], graphs: Sequence[SceneGraph] = ()) -> tuple[Predictions, dict[str, Tensor]]:
        """The predictions and, given true graphs, any losses beyond the criterion's, summed over the images."""

    @abstractmethod
    def postprocess(self, predictions: Predictions, index: int, frame: Frame) -> SceneGraph:
        """The graph of the batch's image `index`."""


def _refuse_official_names(model: nn.Module, state: dict[str, Tensor], *_: Any) -> None:
    """detectron2's checkpointer would load the backbone alone from the official file, and only warn."""
    if any(key.startswith("sem_seg_head.") for key in state):
        raise PsgError("load the official Mask2Former file with psg_blip.Weights(path).initialise(model, cfg)")


def _panoptic_seg(graph: SceneGraph) -> tuple[Tensor, list[Record]]:
    """The graph's nodes as detectron2's panoptic models give them."""
    assert isinstance(graph.masks, IdMap)
    segments = [
        {"id": segment, "category_id": label, "isthing": label < len(graph.vocabulary.things), "score": score}
        for segment, label, score in zip(
            *(x.tolist() for x in (graph.masks.ids, graph.labels, graph.scores)), strict=True
        )
    ]
    return torch.from_numpy(graph.masks.pixels), segments
