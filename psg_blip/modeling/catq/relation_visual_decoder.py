"""The Relation Visual Decoder (equation 1): the queries, as prompts, attend to BLIP-2's tokens.

B: images   Q: queries   D: channels   K: BLIP-2's tokens   W: their width   P: predicates
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from psg_blip.layers.linear import Linear
from psg_blip.layers.replace import speed_up
from psg_blip.modeling.blip2.model import Blip2
from psg_blip.modeling.ml_gcn.classifier import label_classifier
from psg_blip.utils.errors import PsgError

from .context_fusion import Context

PROMPTS = ("relation", "mean", "concat")


class RelationVisualDecoder(nn.Module):
    """Gives BLIP-2's share of the predicate logits, which is added to the relation head's.

    From a config it is built as `RelationVisualDecoder(cfg, blip2, num_predicates)`.

    Args:
        prompt: the "relation" context, or the "mean" or the "concat" of the other two (table 4).
        guided: whether text guidance will use `project`.
        dim: D.
        width: W.
        num_heads: of the attention.
        num_layers: of transformer decoder layers.
        classifier: makes the last layer, from W to P + 1.
    """

    @configurable
    def __init__(
        self,
        *,
        prompt: str,
        guided: bool,
        dim: int,
        width: int,
        num_heads: int,
        num_layers: int,
        classifier: Callable[[], nn.Module],
    ) -> None:
        super().__init__()
        if prompt not in PROMPTS:
            raise PsgError(f"MODEL.CATQ.PROMPT must be one of {', '.join(PROMPTS)}, not {prompt!r}")
        self.prompt = prompt
        if guided or prompt != "concat":
            self.lift = Linear(dim, width)  # the paper's projection F
        if prompt == "concat":
            self.lift_pair = Linear(2 * dim, width)  # F, for a prompt of twice the width
        self.layers = nn.ModuleList(
            nn.TransformerDecoderLayer(width, num_heads, 2 * width, dropout=0, batch_first=True)
            for _ in range(num_layers)
        )
        speed_up(self.layers)
        self.predicate_head = classifier()

    @classmethod
    def from_config(cls, cfg: CfgNode, blip2: Blip2, num_predicates: int) -> dict[str, Any]:
        classifier = partial(label_classifier, cfg.MODEL, "predicates", num_predicates, blip2.width)
        return {
            "prompt": cfg.MODEL.CATQ.PROMPT,
            "guided": cfg.MODEL.CATQ.GUIDANCE != "none",
            "dim": cfg.MODEL.DIM,
            "width": blip2.width,
            "num_heads": blip2.qformer.config.num_attention_heads,
            "num_layers": cfg.MODEL.CATQ.VISUAL_LAYERS,
            "classifier": partial(classifier, none=True, bias=False),
        }

    def forward(self, context: Context, image_tokens: Tensor) -> Tensor:
        """Decode.

        Args:
            context: the last layer's subject, object and relation contexts, each (B, Q, D).
            image_tokens: (B, K, W), from BLIP-2.

        Returns:
            (B, Q, P + 1) logits.
        """
        if self.prompt == "relation":
            x = self.project(context.relation)
        elif self.prompt == "mean":
            x = self.project((context.subject + context.object) / 2)
        else:
            x = self.lift_pair(torch.cat([context.subject, context.object], dim=-1))
        for layer in self.layers:
            x = layer(x, image_tokens)
        return self.predicate_head(x)

    def project(self, queries: Tensor) -> Tensor:
        """The paper's F, from (B, Q, D) to BLIP-2's (B, Q, W). Text guidance shares it."""
        return self.lift(queries)
