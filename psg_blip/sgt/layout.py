"""The layout stage: boxes for the new nodes, and the full extent of those that the frame cuts.

B: graphs   N: nodes, padded   S: the four sides of the photo. Inputs are as `framing.on_canvas` makes them.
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
from psg_blip.layers.device import to_device
from psg_blip.layers.linear import mlp
from psg_blip.modeling.base.counts import StepCounts
from psg_blip.modeling.base.image_model import ImageModel
from psg_blip.modeling.base.model import require_finite
from psg_blip.modeling.base.task import Task
from psg_blip.modeling.crf.regions import pool_regions

from . import boxes as geometry
from . import config
from .embedding import GraphEmbedding, node_limit, padded, relation_cells
from .framing import with_nodes
from .parts import parts
from .tasks import TASKS
from .transformer import GraphTransformer

SAME_PLACE = 0.7  # the IoU over which two new nodes of one class would look like one


class Proposal(NamedTuple):
    whole: Tensor  # (B, N, 4) the boxes of the nodes that the photo shows
    cut: Tensor  # (B, N) bool: those that touch the frame; the others keep their box
    sides: Tensor  # (B, N, S) logits of the side on which a new node lies
    places: Tensor  # (B, N, S, 4) its box on each
    lengths: Tensor  # (B, N, S, 2) its width and height there, before it is fitted into the margin
    disparities: Tensor  # (B, N, N, 4)


@META_ARCH_REGISTRY.register()
class SGTLayout(ImageModel):
    """In inference each input gets "boxes", (N, 4)."""

    predicate_heads = ("embedding.predicates.table.",)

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
        limit: int,
        **rest: Any,
    ) -> None:
        """`channels` are the backbone's, over all its levels."""
        super().__init__(**rest)
        self.embedding, self.transformer, self.limit, dim = (
            embedding,
            transformer,
            limit,
            len(embedding.empty),
        )
        self.looks = nn.Linear(channels, dim)
        nn.init.zeros_(self.looks.weight)
        self.box_encoder, self.disparity_encoder = mlp(18, 2 * dim, dim), mlp(4, dim, dim)
        self.box_head, self.disparity_head = mlp(dim, 2 * dim, 4 + 4 * 5), nn.Linear(dim, 4)

    @classmethod
    def task(cls, cfg: CfgNode) -> Task:
        return TASKS["SGTLayout"]

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        own = cls.base_parts(cfg)
        embedding, transformer = (
            GraphEmbedding(cfg, own["vocabulary"]),
            GraphTransformer(cfg.MODEL.SGT),
        )
        channels = sum(shape.channels for shape in own["backbone"].output_shape().values())
        return own | {
            "embedding": embedding,
            "transformer": transformer,
            "channels": channels,
            "limit": node_limit(cfg),
        }

    def propose(self, batch: list[Record]) -> Proposal:
        graphs, maps = (
            [sample["graph"] for sample in batch],
            list(self.features(self.images(batch)).values()),
        )
        with torch.autocast(self.device.type, enabled=False):
            regions = pool_regions(
                maps, [g.masks for g in graphs], [sample["image"].shape[1:] for sample in batch]
            )
            seen, new = (
                padded([sample[key] for sample in batch], self.device) for key in ("seen", "new")
            )
            window, stretch = (
                to_device(np.stack([sample[key] for sample in batch]), self.device)[:, None]
                for key in ("window", "stretch")
            )
            shown, touching = ~new[..., None], geometry.touches(seen, window)
            size = geometry.sizes(seen) * stretch
            facts = [
                4 * seen - 2,
                size.log() + 1.5,
                2 * touching - 1,
                4 * regions.fills[..., None] - 3,
            ]
            facts += [
                2 * size.amin(-1, keepdim=True) / size.amax(-1, keepdim=True) - 1,
                torch.ones_like(size[..., :1]),
            ]
            frame = 5 * geometry.room(window).expand_as(seen)
            nodes, edges = self.embedding(graphs)
            nodes = nodes + self.box_encoder(
                torch.cat([torch.cat(facts, -1) * shown, frame, ~shown], -1)
            )
            nodes = nodes + self.looks(regions.features) * shown
            pairs = self.disparity_encoder(geometry.disparities(seen)) * (
                shown[:, :, None] & shown[:, None]
            )
            nodes, edges = self.transformer(nodes, edges + pairs, regions.present)

            # Lengths are in short sides of the canvas, so a shape is not stretched with it.
            growth, options = self.box_head(nodes).split([4, 4 * 5], -1)
            sides, places, lengths = options.unflatten(-1, (4, 5)).split([1, 2, 2], -1)
            cut, lengths = (
                touching.any(-1) & ~new & regions.present,
                _length(lengths) / stretch[:, None],
            )
            return Proposal(
                torch.where(
                    cut[..., None],
                    geometry.grown(seen, _length(growth - 1) / stretch.tile(2)),
                    seen,
                ),
                cut,
                sides[..., 0] + torch.where(geometry.room(window) > 0, 0, -1e4),
                geometry.placed(geometry.margin_boxes(window), places.sigmoid(), lengths),
                lengths,
                self.disparity_head(edges),
            )

    def losses(self, batch: list[Record], counts: StepCounts) -> dict[str, Tensor]:
        batch = [self._some_part(sample) for sample in batch]
        proposal, graphs = self.propose(batch), [sample["graph"] for sample in batch]
        true, new = (
            padded([sample[key] for sample in batch], self.device) for key in ("boxes", "new")
        )
        margins = geometry.margin_boxes(
            to_device(np.stack([sample["window"] for sample in batch]), self.device)
        )
        side = geometry.shared_area(true[:, :, None], margins[:, None]).argmax(-1)
        placed, lengths = (
            x.take_along_dim(side[..., None, None], 2)[:, :, 0]
            for x in (proposal.places, proposal.lengths)
        )
        wrong = (proposal.disparities - geometry.disparities(true)).abs().mean(-1)
        losses = {
            "loss_new": geometry.ciou_loss(placed, true) * new,
            # Unsure of the place, CIoU alone would stretch a box along the whole margin, to be sure of some overlap.
            "loss_size": (lengths / geometry.sizes(true)).log().abs().mean(-1) * new,
            "loss_cut": geometry.ciou_loss(proposal.whole, true) * proposal.cut,
            "loss_side": 0.2 * F.cross_entropy(proposal.sides.mT, side, reduction="none") * new,
            "loss_disparity": 0.2 * wrong * relation_cells(graphs, self.device).any(-1),
        }
        return {name: loss.sum() / counts.images for name, loss in losses.items()}

    def _some_part(self, sample: Record) -> Record:
        own = parts(sample["graph"], self.limit)
        return with_nodes(sample, own[sample["seed"] % len(own)]) if len(own) > 1 else sample

    def infer(self, batch: list[Record]) -> list[Record]:
        return [{"boxes": self._lay_out(sample)} for sample in batch]

    def _lay_out(self, sample: Record) -> np.ndarray:
        """A new node goes on its likeliest side, of those where another of its class does not lie already."""
        boxes, labels = torch.tensor(sample["seen"]), sample["graph"].labels
        for nodes in parts(sample["graph"], self.limit):
            require_finite(proposal := self.propose([with_nodes(sample, nodes)]))
            boxes[nodes], sides, places = (
                x[0].cpu() for x in (proposal.whole, proposal.sides, proposal.places)
            )
            for index in np.flatnonzero(sample["new"][nodes]):
                twins = boxes[sample["new"] & (labels == labels[nodes[index]])]
                taken = (geometry.iou(places[index, :, None], twins) > SAME_PLACE).any(-1)
                boxes[nodes[index]] = places[index, (sides[index] - 100 * taken).argmax()]
        return boxes.numpy()


def _length(logs: Tensor) -> Tensor:
    return (logs.clamp(-9, 5) + math.log(0.2)).exp()
