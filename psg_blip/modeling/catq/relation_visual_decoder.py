"""The Relation Visual Decoder (equation 1): slots, as prompts, attend to BLIP-2's tokens.

B: images   Q: slots   D: channels   K: BLIP-2's tokens   W: their width
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from psg_blip.utils.errors import PsgError

PROMPTS = ("relation", "mean", "concat")


class RelationVisualDecoder(nn.Module):
    def __init__(
        self,
        *,
        prompt: str,
        guided: bool,
        dim: int,
        width: int,
        heads: int,
        layers: int,
        classifier: Callable[[], nn.Module],
    ) -> None:
        super().__init__()
        if prompt not in PROMPTS:
            raise PsgError(f"MODEL.CATQ.PROMPT must be one of {', '.join(PROMPTS)}, not {prompt!r}")
        self.prompt = prompt
        # The paper's F. Text guidance shares it, so it is there for either; a concatenated prompt has its own.
        if guided or prompt != "concat":
            self.lift = nn.Linear(dim, width)
        if prompt == "concat":
            self.lift_pair = nn.Linear(2 * dim, width)
        self.layers = nn.ModuleList(
            nn.TransformerDecoderLayer(width, heads, 2 * width, dropout=0, batch_first=True)
            for _ in range(layers)
        )
        self.predicate_head = classifier()

    def forward(self, context: Tensor, tokens: Tensor) -> Tensor:
        """BLIP-2's share of the predicate logits. context: (3, B, Q, D). tokens: (B, K, W)."""
        subject, object_, relation = context
        if self.prompt == "concat":
            x = self.lift_pair(torch.cat([subject, object_], dim=-1))
        else:
            x = self.lift(relation if self.prompt == "relation" else (subject + object_) / 2)
        for layer in self.layers:
            x = layer(x, tokens)
        return self.predicate_head(x)
