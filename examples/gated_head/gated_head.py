"""A relation head for CATQ+, in which the subject and the object gate the relation query.

B: images   L: supervised decoder layers   Q: queries   D: channels   P: predicates
"""

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from psg_blip.config import register_config
from psg_blip.modeling import RELATION_HEAD_REGISTRY
from psg_blip.modeling.catq.context_fusion import Context


@register_config
def add_gated_head_config(cfg: CfgNode) -> None:
    cfg.MODEL.GATED_HEAD = CfgNode()
    cfg.MODEL.GATED_HEAD.HIDDEN = 256


@RELATION_HEAD_REGISTRY.register()
class GatedRelationHead(nn.Module):
    def __init__(self, cfg: CfgNode, num_predicates: int) -> None:
        super().__init__()
        dim = cfg.MODEL.DIM
        hidden = cfg.MODEL.GATED_HEAD.HIDDEN
        self.gate = nn.Linear(2 * dim, hidden)
        self.value = nn.Linear(dim, hidden)
        self.classifier = nn.Linear(hidden, num_predicates + 1)

    def forward(self, context: Context, image_tokens: Tensor | None) -> Tensor:
        """From three (B, L, Q, D) queries to (B, L, Q, P + 1) logits. The last is "no relation"."""
        pair = torch.cat([context.subject, context.object], dim=-1)
        gated = self.gate(pair).sigmoid() * self.value(context.relation)
        return self.classifier(gated)
