"""Mask2Former's masked decoder. CATQ runs three of them side by side, in one call.

S: stacked decoders: 1 in Mask2Former; 3 in CATQ, for the subject, the object and the relation
E: those that predict a class and a mask: 1 in Mask2Former, and the first 2 in CATQ
L: supervised layers: in training each layer and the initial queries (10), in inference the last (1)
B: images   Q: queries   N: pixels of a feature level   D: channels
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from psg_blip.layers import stacked
from psg_blip.layers.casting import to_autocast_dtype

from .pixel_decoder import LEVELS, to_tokens
from .position_encoding import sine_positions
from .predictions import Predictions


class Memory(NamedTuple):
    """One level of the pixel decoder, as the cross-attention reads it."""

    keys: Tensor  # (B, N, D), with the positions added
    values: Tensor  # (B, N, D)
    level_embed: Tensor  # (S, D), which each decoder adds to both
    mask_features: Tensor  # (B, D, h, w), resized to this level


class DecoderLayer(nn.Module):
    """Masked cross-attention, then self-attention, then a feed-forward network."""

    def __init__(self, num_decoders: int, dim: int, num_heads: int, ffn_dim: int) -> None:
        super().__init__()
        self.cross_attention = stacked.CrossAttention(num_decoders, dim, num_heads)
        self.self_attention = stacked.Attention(num_decoders, dim, num_heads)
        self.ffn = stacked.MLP(num_decoders, dim, ffn_dim, dim)
        self.cross_norm = stacked.LayerNorm(num_decoders, dim)
        self.self_norm = stacked.LayerNorm(num_decoders, dim)
        self.ffn_norm = stacked.LayerNorm(num_decoders, dim)

    def forward(self, x: Tensor, positions: Tensor, memory: Memory, attn_mask: Tensor) -> Tensor:
        """Update the queries.

        Args:
            x: (S, B, Q, D), the queries.
            positions: (S, 1, Q, D), their embeddings.
            memory: the level to attend to.
            attn_mask: (S, B, Q, N), True where a query may attend.

        Returns:
            (S, B, Q, D).
        """
        keys, values, level_embed, _ = memory
        attended = self.cross_attention(x + positions, keys, values, level_embed, attn_mask)
        x = self.cross_norm(x + attended)
        with_positions = to_autocast_dtype(x + positions)
        x = self.self_norm(x + self.self_attention(with_positions, with_positions, x))
        return self.ffn_norm(x + self.ffn(x))


class MaskedDecoder(nn.Module):
    """Learned queries attend to the levels in turn, each within the mask that it predicts so far.

    From a config it is built as `MaskedDecoder(cfg, num_classes)`.

    Args:
        num_classes: without "no object".
        num_queries: Q.
        dim: D.
        num_layers: of the decoder.
        num_heads: of its attention.
        ffn_dim: the width of its feed-forward networks.
    """

    num_decoders = 1  # S
    num_entities = 1  # E

    @configurable
    def __init__(
        self,
        *,
        num_classes: int,
        num_queries: int,
        dim: int,
        num_layers: int,
        num_heads: int,
        ffn_dim: int,
    ) -> None:
        super().__init__()
        self.num_queries = num_queries
        self.queries = nn.Parameter(torch.randn(self.num_decoders, num_queries, dim))
        self.positions = nn.Parameter(torch.randn(self.num_decoders, num_queries, dim))
        self.level_embed = nn.Parameter(torch.randn(self.num_decoders, len(LEVELS), dim))
        self.layers = nn.ModuleList(
            DecoderLayer(self.num_decoders, dim, num_heads, ffn_dim) for _ in range(num_layers)
        )
        self.norm = stacked.LayerNorm(self.num_decoders, dim)
        self.class_head = stacked.Linear(self.num_entities, dim, num_classes + 1)
        self.mask_head = stacked.MLP(self.num_entities, dim, dim, dim, dim)

    @classmethod
    def from_config(cls, cfg: CfgNode, num_classes: int) -> dict[str, Any]:
        settings = cfg.MODEL.DECODER
        return {
            "num_classes": num_classes,
            "num_queries": settings.SLOTS,
            "dim": cfg.MODEL.DIM,
            "num_layers": settings.LAYERS,
            "num_heads": settings.HEADS,
            "ffn_dim": settings.FFN_DIM,
        }

    def forward(
        self, levels: list[Tensor], mask_features: Tensor, shared_positions: Tensor | float = 0
    ) -> list[Tensor]:
        """Decode.

        Args:
            levels: the pixel decoder's, each (B, D, H / stride, W / stride).
            mask_features: (B, D, H / 4, W / 4).
            shared_positions: (Q, D), added to the queries' positions in all the decoders.

        Returns:
            The (S, B, Q, D) queries, before the first layer and after each.
        """
        memories = [
            self._memory(level, embedding, mask_features)
            for level, embedding in zip(levels, self.level_embed.unbind(1), strict=True)
        ]
        positions = (self.positions + shared_positions)[:, None]
        x = self.queries[:, None].expand(-1, len(mask_features), -1, -1)
        per_layer = [x]
        for index, layer in enumerate(self.layers):
            memory = memories[index % len(memories)]
            x = layer(x, positions, memory, self.attention_masks(x, memory.mask_features))
            per_layer.append(x)
        return per_layer

    def forward_heads(
        self, per_layer: list[Tensor], mask_features: Tensor
    ) -> tuple[Predictions, Tensor]:
        """Predict classes and masks: in training from every layer, and otherwise from the last.

        Args:
            per_layer: what `forward` gives.
            mask_features: (B, D, H / 4, W / 4).

        Returns:
            The predictions, in fp32, and the normalised (S, B, L, Q, D) queries.
        """
        supervised = per_layer if self.training else per_layer[-1:]
        queries = self.norm(torch.stack(supervised, dim=2))
        entities = to_autocast_dtype(queries[: self.num_entities])
        class_logits = self.class_head(entities).float().movedim(0, 2)
        mask_embeddings = self.mask_head(entities).float().movedim(0, 2)
        return Predictions(class_logits, mask_embeddings, mask_features), queries

    @torch.no_grad()
    def attention_masks(self, queries: Tensor, mask_features: Tensor) -> Tensor:
        """Where each query may attend: within its mask, or everywhere if that is empty.

        Args:
            queries: (S, B, Q, D).
            mask_features: (B, D, h, w), at the size of the level, so that N = h × w.

        Returns:
            (S, B, Q, N) booleans.
        """
        embeddings = self.mask_head(self.norm(queries)[: self.num_entities])
        masks = torch.einsum("ebqd,bdhw->ebqhw", embeddings, mask_features) >= 0
        attn_mask = self.masks_of_decoders(masks).flatten(3)
        is_empty = ~attn_mask.any(-1, keepdim=True)
        return attn_mask | is_empty

    def masks_of_decoders(self, masks: Tensor) -> Tensor:
        """From the (E, B, Q, h, w) predicted masks to (S, B, Q, h, w), one for each decoder."""
        return masks

    def _memory(self, level: Tensor, embedding: Tensor, mask_features: Tensor) -> Memory:
        _, dim, height, width = level.shape
        values = to_tokens(level)
        keys = values + sine_positions(height, width, dim, level.device)
        # Resizing commutes with the mask product, so no layer needs a mask at its full size.
        resized = F.interpolate(mask_features.detach(), (height, width), mode="bilinear")
        return Memory(*map(to_autocast_dtype, (keys, values, embedding, resized)))
