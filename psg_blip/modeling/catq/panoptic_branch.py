"""A grounded CATQ's fourth decoder. It is ours, and not in the paper."""

from detectron2.config import CfgNode
from torch import Tensor, nn

from psg_blip.data.records import Record
from psg_blip.modeling.base.counts import StepCounts
from psg_blip.modeling.mask2former.criterion import Criterion
from psg_blip.modeling.mask2former.predictions import Predictions
from psg_blip.modeling.mask2former.transformer_decoder import MaskedDecoder


class PanopticBranch(nn.Module):
    """Mask2Former's own decoder, which learns all the segments, whether related or not.

    Args:
        cfg: gives the decoder's shape, and the weight of its losses.
        num_classes: without "no object".
    """

    def __init__(self, cfg: CfgNode, num_classes: int) -> None:
        super().__init__()
        self.decoder = MaskedDecoder(cfg, num_classes)
        self.criterion = Criterion(cfg, None)
        self.weight = cfg.MODEL.CATQ.PANOPTIC_WEIGHT

    def forward(self, levels: list[Tensor], mask_features: Tensor) -> Predictions:
        """Predict segments from the pixel decoder's outputs."""
        queries = self.decoder(levels, mask_features)
        predictions, _ = self.decoder.forward_heads(queries, mask_features)
        return predictions

    def losses(
        self, predictions: Predictions, batch: list[Record], counts: StepCounts
    ) -> dict[str, Tensor]:
        """Mask2Former's losses, weighted, with "_panoptic" at the end of their names."""
        losses = self.criterion(predictions, batch, counts)
        return {f"{name}_panoptic": self.weight * loss for name, loss in losses.items()}
