"""The layout stage: boxes for the new nodes, and the full extent of those that the frame cuts.

Inputs are as `canvas_sample` makes them. Boxes are XYXY, as fractions of the canvas.

B: graphs   N: nodes, padded   S: the four sides of the photo   D: channels
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor, nn

from psg_blip.data.records import Record
from psg_blip.layers.casting import full_precision
from psg_blip.layers.linear import mlp
from psg_blip.modeling.base.counts import StepCounts
from psg_blip.modeling.base.image_model import ImageModel
from psg_blip.modeling.base.model import require_finite
from psg_blip.modeling.base.task import Task
from psg_blip.modeling.crf.regions import Regions, pool_regions
from psg_blip.sgt import boxes as box_ops
from psg_blip.sgt import config, tasks
from psg_blip.sgt.data.canvas import select_nodes
from psg_blip.sgt.data.subgraphs import max_nodes_of, partition

from .batching import pad_key, predicate_matrix, stack_key
from .embedding import GraphEmbedding
from .transformer import GraphTransformer

NUM_SIDES = 4
NUM_BOX_FEATURES = 18
OUTPUTS_PER_SIDE = (1, 2, 2)  # a new node's logit for that side, its position there, and its size
TYPICAL_LENGTH = 0.2  # in short sides of the canvas; an output of 0 gives this length
SIDE_LOSS_WEIGHT = 0.2
DISPARITY_LOSS_WEIGHT = 0.2
DUPLICATE_IOU = 0.7  # over this, two new nodes of one class would look like one
DUPLICATE_PENALTY = 100  # on the logit of a side at which that would happen


class LayoutInputs(NamedTuple):
    """The geometry of a batch of canvas samples."""

    visible_boxes: Tensor  # (B, N, 4)
    is_new: Tensor  # (B, N) bool
    window: Tensor  # (B, 1, 4)
    aspect: Tensor  # (B, 1, 2)
    touched_sides: Tensor  # (B, N, S) bool

    @classmethod
    def of(cls, batch: list[Record], device: torch.device) -> "LayoutInputs":
        """Pad and stack the samples' arrays."""
        visible_boxes = pad_key(batch, "visible_boxes", device)
        window = stack_key(batch, "window", device)[:, None]
        return cls(
            visible_boxes=visible_boxes,
            is_new=pad_key(batch, "is_new", device),
            window=window,
            aspect=stack_key(batch, "aspect", device)[:, None],
            touched_sides=box_ops.touched_sides(visible_boxes, window),
        )


class LayoutPrediction(NamedTuple):
    """Every field has a value for every node. Which ones apply depends on the node."""

    full_boxes: Tensor  # (B, N, 4) the whole extent of a node that the photo shows
    is_cut: Tensor  # (B, N) bool: it touches the frame; the others keep their visible box
    side_logits: Tensor  # (B, N, S) on which side a new node lies
    side_boxes: Tensor  # (B, N, S, 4) its box on each side
    side_sizes: Tensor  # (B, N, S, 2) its width and height there, before the margin limits them
    disparities: Tensor  # (B, N, N, 4)


@META_ARCH_REGISTRY.register()
class SGTLayout(ImageModel):
    """A graph transformer on the labels, the visible boxes and the appearance of the nodes.

    In training each input also has the true (N, 4) "boxes". In inference each output has them.

    Args:
        embedding: makes the first states from the labels.
        transformer: updates them.
        channels: the backbone's, summed over its levels.
        max_nodes: a larger graph is laid out in parts.
        **kwargs: those of `ImageModel`.
    """

    predicate_heads = ("embedding.predicates.table.",)

    outpainting_stage = "layout"
    is_predictor = False
    usage = "outpaint PHOTO --weights PREDICTOR EXPANSION FOLDER IMAGE --output DIR"
    config_keys = config.LAYOUT_KEYS

    @configurable
    def __init__(
        self,
        *,
        embedding: GraphEmbedding,
        transformer: GraphTransformer,
        channels: int,
        max_nodes: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.embedding = embedding
        self.transformer = transformer
        self.max_nodes = max_nodes
        dim = embedding.dim
        self.looks = nn.Linear(channels, dim)  # projects the appearance features
        nn.init.zeros_(self.looks.weight)
        self.box_encoder = mlp(NUM_BOX_FEATURES, 2 * dim, dim)
        self.disparity_encoder = mlp(4, dim, dim)
        # The first outputs say how far each side of a cut box grows.
        self.box_head = mlp(dim, 2 * dim, NUM_SIDES + NUM_SIDES * sum(OUTPUTS_PER_SIDE))
        self.disparity_head = nn.Linear(dim, 4)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        parts = cls.base_parts(cfg)
        return parts | {
            "embedding": GraphEmbedding(cfg, parts["vocabulary"]),
            "transformer": GraphTransformer(cfg.MODEL.SGT),
            "channels": sum(shape.channels for shape in parts["backbone"].output_shape().values()),
            "max_nodes": max_nodes_of(cfg),
        }

    @classmethod
    def task(cls, cfg: CfgNode) -> Task:
        """It learns from crops, and is scored by the IoU of its boxes."""
        return tasks.LAYOUT_TASK

    def predict(self, batch: list[Record]) -> LayoutPrediction:
        """Run the model on B samples, none of which is over the node limit."""
        graphs = [sample["graph"] for sample in batch]
        image_sizes = [sample["image"].shape[1:] for sample in batch]
        feature_maps = list(self.features(self.images(batch)).values())
        with full_precision(self.device):
            regions = pool_regions(feature_maps, [graph.masks for graph in graphs], image_sizes)
            inputs = LayoutInputs.of(batch, self.device)
            is_visible = ~inputs.is_new[..., None]

            nodes, edges = self.embedding(graphs)
            nodes = nodes + self.box_encoder(_box_features(inputs, regions))
            nodes = nodes + self.looks(regions.features) * is_visible
            disparities = self.disparity_encoder(box_ops.disparities(inputs.visible_boxes))
            edges = edges + disparities * (is_visible[:, :, None] & is_visible[:, None])

            nodes, edges = self.transformer(nodes, edges, regions.is_valid)
            return self._forward_heads(nodes, edges, inputs, regions.is_valid)

    def _forward_heads(
        self, nodes: Tensor, edges: Tensor, inputs: LayoutInputs, is_valid: Tensor
    ) -> LayoutPrediction:
        outputs = self.box_head(nodes)
        log_growth = outputs[..., :NUM_SIDES]
        per_side = outputs[..., NUM_SIDES:].unflatten(-1, (NUM_SIDES, -1))
        side_logits, positions, log_sizes = per_side.split(OUTPUTS_PER_SIDE, -1)

        # Lengths are predicted in short sides of the canvas, so a shape does not stretch with it.
        growth = _to_length(log_growth - 1) / inputs.aspect.tile(2)
        side_sizes = _to_length(log_sizes) / inputs.aspect[:, None]

        is_cut = inputs.touched_sides.any(-1) & ~inputs.is_new & is_valid
        grown_boxes = box_ops.grow(inputs.visible_boxes, growth)
        has_margin = box_ops.border_distances(inputs.window) > 0
        margins = box_ops.margin_boxes(inputs.window)
        return LayoutPrediction(
            full_boxes=torch.where(is_cut[..., None], grown_boxes, inputs.visible_boxes),
            is_cut=is_cut,
            side_logits=side_logits[..., 0] + torch.where(has_margin, 0, -1e4),
            side_boxes=box_ops.place_within(margins, positions.sigmoid(), side_sizes),
            side_sizes=side_sizes,
            disparities=self.disparity_head(edges),
        )

    def losses(self, batch: list[Record], counts: StepCounts) -> dict[str, Tensor]:
        """CIoU on the new and the cut boxes, and L1 on the disparities of related pairs."""
        batch = [self._random_part(sample) for sample in batch]
        prediction = self.predict(batch)
        true_boxes = pad_key(batch, "boxes", self.device)
        is_new = pad_key(batch, "is_new", self.device)
        is_related = predicate_matrix([sample["graph"] for sample in batch], self.device).any(-1)

        # A new node's true side is the margin that holds most of its box.
        margins = box_ops.margin_boxes(stack_key(batch, "window", self.device))
        true_sides = box_ops.intersection(true_boxes[:, :, None], margins[:, None]).argmax(-1)
        side_index = true_sides[..., None, None]
        new_boxes = prediction.side_boxes.take_along_dim(side_index, 2)[:, :, 0]
        new_sizes = prediction.side_sizes.take_along_dim(side_index, 2)[:, :, 0]

        # Unsure of the place, CIoU alone would stretch a box along the whole margin.
        size_losses = (new_sizes / box_ops.sizes(true_boxes)).log().abs().mean(-1)
        side_losses = F.cross_entropy(prediction.side_logits.mT, true_sides, reduction="none")
        disparity_losses = (prediction.disparities - box_ops.disparities(true_boxes)).abs().mean(-1)
        losses = {
            "loss_new": box_ops.ciou_loss(new_boxes, true_boxes) * is_new,
            "loss_size": size_losses * is_new,
            "loss_cut": box_ops.ciou_loss(prediction.full_boxes, true_boxes) * prediction.is_cut,
            "loss_side": SIDE_LOSS_WEIGHT * side_losses * is_new,
            "loss_disparity": DISPARITY_LOSS_WEIGHT * disparity_losses * is_related,
        }
        return {name: loss.sum() / counts.images for name, loss in losses.items()}

    def infer(self, batch: list[Record]) -> list[Record]:
        """Each output has the (N, 4) "boxes" of its input's nodes."""
        return [{"boxes": self._lay_out(sample)} for sample in batch]

    def _random_part(self, sample: Record) -> Record:
        """Of a graph over the node limit, training takes the part that the sample's seed picks."""
        parts = partition(sample["graph"], self.max_nodes)
        if len(parts) <= 1:
            return sample
        return select_nodes(sample, parts[sample["seed"] % len(parts)])

    def _lay_out(self, sample: Record) -> np.ndarray:
        """A new node takes its best side, of those where no other of its class lies already."""
        boxes = torch.tensor(sample["visible_boxes"])
        labels = sample["graph"].labels
        for nodes in partition(sample["graph"], self.max_nodes):
            prediction = self.predict([select_nodes(sample, nodes)])
            require_finite(prediction)
            boxes[nodes] = prediction.full_boxes[0].cpu()
            side_logits = prediction.side_logits[0].cpu()
            side_boxes = prediction.side_boxes[0].cpu()
            for index in np.flatnonzero(sample["is_new"][nodes]):
                node = nodes[index]
                same_class = boxes[sample["is_new"] & (labels == labels[node])]
                ious = box_ops.iou(side_boxes[index, :, None], same_class)
                is_taken = (ious > DUPLICATE_IOU).any(-1)
                side = (side_logits[index] - DUPLICATE_PENALTY * is_taken).argmax()
                boxes[node] = side_boxes[index, side]
        return boxes.numpy()


def _box_features(inputs: LayoutInputs, regions: Regions) -> Tensor:
    """(B, N, NUM_BOX_FEATURES). The constants bring each feature to about unit scale."""
    sizes = box_ops.sizes(inputs.visible_boxes) * inputs.aspect
    squareness = sizes.amin(-1, keepdim=True) / sizes.amax(-1, keepdim=True)
    visible_features = [
        4 * inputs.visible_boxes - 2,
        sizes.log() + 1.5,
        2 * inputs.touched_sides - 1,
        4 * regions.fill_ratios[..., None] - 3,
        2 * squareness - 1,
        torch.ones_like(squareness),
    ]
    is_new = inputs.is_new[..., None]
    margins = 5 * box_ops.border_distances(inputs.window).expand_as(inputs.visible_boxes)
    return torch.cat([torch.cat(visible_features, -1) * ~is_new, margins, is_new], -1)


def _to_length(log_length: Tensor) -> Tensor:
    return (log_length.clamp(-9, 5) + math.log(TYPICAL_LENGTH)).exp()
