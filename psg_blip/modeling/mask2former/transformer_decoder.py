"""Mask2Former's masked decoder: one for Mask2Former, or CATQ's three (subject, object, relation) side by side.

T: decoders   E: those that predict a class and a mask   B: images   Q: slots   N: a level's tokens   D: channels
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from psg_blip.layers import stacked

from .pixel_decoder import LEVELS, sine_positions, to_tokens
from .targets import Predictions


class DecoderLayer(nn.Module):
    def __init__(self, copies: int, dim: int, heads: int, ffn_dim: int) -> None:
        super().__init__()
        self.cross_attention = stacked.CrossAttention(copies, dim, heads)
        self.self_attention = stacked.Attention(copies, dim, heads)
        self.ffn = stacked.MLP(copies, dim, ffn_dim, dim)
        self.cross_norm, self.self_norm, self.ffn_norm = (
            stacked.LayerNorm(copies, dim) for _ in range(3)
        )

    def forward(
        self, x: Tensor, positions: Tensor, source: Sequence[Tensor], allowed: Tensor
    ) -> Tensor:
        x = self.cross_norm(x + self.cross_attention(x + positions, *source, allowed))
        placed = x + positions
        x = self.self_norm(x + self.self_attention(placed, placed, x))
        return self.ffn_norm(x + self.ffn(x))


class MaskedDecoder(nn.Module):
    @configurable
    def __init__(
        self,
        *,
        triplets: bool,
        soag: bool,
        classes: int,
        slots: int,
        dim: int,
        layers: int,
        heads: int,
        ffn_dim: int,
    ) -> None:
        super().__init__()
        self.copies, self.ends = (3, 2) if triplets else (1, 1)
        self.slots, self.soag = slots, soag
        self.queries = nn.Parameter(torch.randn(self.copies, slots, dim))
        self.positions = nn.Parameter(torch.randn(self.copies, slots, dim))
        self.level_embed = nn.Parameter(torch.randn(self.copies, len(LEVELS), dim))
        self.layers = nn.ModuleList(
            DecoderLayer(self.copies, dim, heads, ffn_dim) for _ in range(layers)
        )
        self.norm = stacked.LayerNorm(self.copies, dim)
        self.class_head = stacked.Linear(self.ends, dim, classes + 1)
        self.mask_head = stacked.MLP(self.ends, dim, dim, dim, dim)

    @classmethod
    def from_config(cls, cfg: CfgNode, classes: int, triplets: bool) -> dict[str, Any]:
        own = cfg.MODEL.DECODER
        return {
            "triplets": triplets,
            "soag": cfg.MODEL.CATQ.SOAG,
            "classes": classes,
            "slots": own.SLOTS,
            "dim": cfg.MODEL.DIM,
            "layers": own.LAYERS,
            "heads": own.HEADS,
            "ffn_dim": own.FFN_DIM,
        }

    def forward(
        self, levels: list[Tensor], mask_features: Tensor, shared_positions: Tensor | float = 0
    ) -> list[Tensor]:
        """The slots' states, (T, B, Q, D), before the first layer and after each."""
        sources = []
        for level, embedding in zip(levels, self.level_embed.unbind(1), strict=True):
            _, dim, height, width = level.shape
            values = to_tokens(level)
            # Resizing commutes with the mask product, so no layer needs a mask at full size.
            resized = F.interpolate(
                mask_features.detach(), (height, width), mode="bilinear"
            ).flatten(2)
            sources.append(
                (
                    values + sine_positions(height, width, dim, level.device),
                    values,
                    embedding,
                    resized,
                )
            )

        positions = (self.positions + shared_positions)[:, None]
        states = [self.queries[:, None].expand(-1, len(mask_features), -1, -1)]
        for index, layer in enumerate(self.layers):
            *source, resized = sources[index % len(sources)]
            states.append(
                layer(states[-1], positions, source, self.attention_masks(states[-1], resized))
            )
        return states

    def read(self, states: list[Tensor], mask_features: Tensor) -> tuple[Predictions, Tensor]:
        """The heads' outputs, in fp32, and the normalised states. Inference reads only the last layer's."""
        normed = self.norm(torch.stack(states if self.training else states[-1:], dim=2))
        classes, masks = (
            head(normed[: self.ends]).float().movedim(0, 2)
            for head in (self.class_head, self.mask_head)
        )
        return Predictions(classes, masks, mask_features), normed

    @torch.no_grad()
    def attention_masks(self, state: Tensor, mask_features: Tensor) -> Tensor:
        """(T, B, Q, N): a slot attends within its mask, or everywhere if that is empty. mask_features: (B, D, N)."""
        inside = (
            torch.einsum(
                "ebqd,bdn->ebqn", self.mask_head(self.norm(state)[: self.ends]), mask_features
            )
            >= 0
        )
        if (
            self.copies > self.ends
        ):  # SOAG: the relation's mask is the union of its subject's and its object's
            union = inside[:1] | inside[1:]
            inside = torch.cat([inside, union if self.soag else torch.ones_like(union)])
        return inside | (
            inside.view(torch.uint8).amax(-1, keepdim=True) == 0
        )  # any() is slow on the CPU
