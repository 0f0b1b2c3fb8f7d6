"""CATQ's Context Fusion Block. States are (3, B, Q, D): subject, object and relation; images; slots; channels."""

from torch import Tensor, nn

from psg_blip.layers import stacked


class SlotAttention(stacked.Attention):
    """Attention among the three tokens of each slot."""

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, allowed: Tensor | None
    ) -> Tensor:
        q, k, v = (x.unflatten(-1, (self.heads, -1)) for x in (queries, keys, values))
        weights = ((q[:, None] * k).sum(-1, keepdim=True) * q.shape[-1] ** -0.5).softmax(1)
        return (weights * v).sum(1).flatten(-2)


class ContextFusion(nn.Module):
    """Mixes each slot's three tokens, then each stream across slots. It starts as the identity."""

    def __init__(self, dim: int, heads: int, ffn_dim: int) -> None:
        super().__init__()
        self.within, self.across = SlotAttention(3, dim, heads), stacked.Attention(3, dim, heads)
        self.ffn = stacked.MLP(3, dim, ffn_dim, dim)
        self.within_norm, self.across_norm, self.ffn_norm = (
            stacked.LayerNorm(3, dim) for _ in range(3)
        )
        for branch in (self.within, self.across, self.ffn):
            nn.init.zeros_(branch.out.weight)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.within(*[self.within_norm(x)] * 3)
        x = x + self.across(*[self.across_norm(x)] * 3)
        return x + self.ffn(self.ffn_norm(x))
