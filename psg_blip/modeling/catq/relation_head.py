"""The relation head, which classifies each query's predicate.

B: images   L: supervised layers   Q: queries   K: BLIP-2's tokens   W: their width   P: predicates
"""

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from psg_blip.modeling.base.registries import RELATION_HEAD_REGISTRY
from psg_blip.modeling.ml_gcn.classifier import label_classifier

from .context_fusion import Context


@RELATION_HEAD_REGISTRY.register()
class MLPRelationHead(nn.Sequential):
    """A perceptron on a triplet's three queries.

    It reads all three, because SOAG's union does not tell the relation query which is the subject.

    Args:
        cfg: gives the width, and whether the last layer is ML-GCN's classifier.
        num_predicates: P.
    """

    def __init__(self, cfg: CfgNode, num_predicates: int) -> None:
        dim = cfg.MODEL.DIM
        super().__init__(
            nn.Linear(3 * dim, dim),
            nn.ReLU(),
            label_classifier(cfg.MODEL, "predicates", num_predicates, dim, none=True),
        )

    def forward(  # type: ignore[override]
        self, context: Context, image_tokens: Tensor | None
    ) -> Tensor:
        """Classify.

        Args:
            context: the subject, object and relation queries, each (B, L, Q, D).
            image_tokens: BLIP-2's (B, K, W), or None without BLIP-2. This head does not read them.

        Returns:
            (B, L, Q, P + 1) logits. The last is for "no relation".
        """
        return super().forward(torch.cat(list(context), dim=-1))
