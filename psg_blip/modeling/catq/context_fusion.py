"""The Context Fusion Block, where the subject, object and relation queries exchange what they saw.

B: images   L: supervised layers   Q: queries   D: channels
"""

from typing import NamedTuple

from detectron2.config import CfgNode
from torch import Tensor, nn

from psg_blip.layers import stacked
from psg_blip.layers.casting import to_autocast_dtype
from psg_blip.modeling.base.registries import CONTEXT_FUSION_REGISTRY


class Context(NamedTuple):
    """The normalised queries of each supervised layer. Only the last layer's have been fused."""

    subject: Tensor  # (B, L, Q, D)
    object: Tensor  # (B, L, Q, D)
    relation: Tensor  # (B, L, Q, D)

    def last_layer(self) -> "Context":
        """The paper's subject, object and relation contexts, each (B, Q, D)."""
        return Context(*(queries[:, -1] for queries in self))


class TripletAttention(stacked.Attention):
    """Attention among the three queries of each triplet."""

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, attn_mask: Tensor | None
    ) -> Tensor:
        # Each is (3, B, Q, heads, D / heads).
        queries, keys, values = (
            x.unflatten(-1, (self.num_heads, -1)) for x in (queries, keys, values)
        )
        scores = (queries[:, None] * keys).sum(-1, keepdim=True) * queries.shape[-1] ** -0.5
        return (scores.softmax(1) * values).sum(1).flatten(-2)


class ContextFusionLayer(nn.Module):
    """Attention within each triplet, then across the triplets, then a feed-forward network.

    It starts as the identity, so that a pretrained decoder's masks survive.
    """

    def __init__(self, dim: int, num_heads: int, ffn_dim: int) -> None:
        super().__init__()
        self.within = TripletAttention(3, dim, num_heads)
        self.across = stacked.Attention(3, dim, num_heads)
        self.ffn = stacked.MLP(3, dim, ffn_dim, dim)
        self.within_norm = stacked.LayerNorm(3, dim)
        self.across_norm = stacked.LayerNorm(3, dim)
        self.ffn_norm = stacked.LayerNorm(3, dim)
        for branch in (self.within, self.across, self.ffn):
            nn.init.zeros_(branch.out.weight)

    def forward(self, x: Tensor) -> Tensor:
        """From (3, B, Q, D) subject, object and relation queries to the same shape."""
        normalised = to_autocast_dtype(self.within_norm(x))
        x = x + self.within(normalised, normalised, normalised)
        normalised = to_autocast_dtype(self.across_norm(x))
        x = x + self.across(normalised, normalised, normalised)
        return x + self.ffn(self.ffn_norm(x))


@CONTEXT_FUSION_REGISTRY.register()
class ContextFusion(nn.Sequential):
    """MODEL.CATQ.FUSION_LAYERS of `ContextFusionLayer`, on (3, B, Q, D) queries."""

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        decoder = cfg.MODEL.DECODER
        for _ in range(cfg.MODEL.CATQ.FUSION_LAYERS):
            self.append(ContextFusionLayer(cfg.MODEL.DIM, decoder.HEADS, decoder.FFN_DIM))
