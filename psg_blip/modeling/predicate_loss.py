"""How predicate logits become probabilities and a loss: a plain softmax, or Seesaw. "No relation" is the last logit."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Softmax(nn.Module):
    def log_probabilities(self, logits: Tensor) -> Tensor:
        return logits.log_softmax(-1)

    def observe(self, histogram: Tensor) -> None:
        """Takes the number of each predicate in a step's whole batch, once a step."""

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Each slot's loss. logits: (…, P + 1). labels: (…)."""
        return -self.log_probabilities(logits).gather(-1, labels[..., None])[..., 0]


class Seesaw(Softmax):
    """Wang et al., CVPR 2021. The last logit alone says whether there is a relation; the others, which."""

    def __init__(self, predicates: int, p: float, q: float, eps: float) -> None:
        super().__init__()
        self.p, self.q, self.eps = p, q, eps
        self.counts = nn.Buffer(torch.zeros(predicates, dtype=torch.int64))

    def log_probabilities(self, logits: Tensor) -> Tensor:
        which, none = logits[..., :-1], logits[..., -1:]
        return torch.cat([which.log_softmax(-1) + F.logsigmoid(-none), F.logsigmoid(none)], dim=-1)

    def observe(self, histogram: Tensor) -> None:
        self.counts.add_(histogram)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        # The shift leaves the last logit alone, so a slot with no relation may borrow any predicate here.
        own = labels.clamp(max=len(self.counts) - 1)[..., None]
        seen, scores = self.counts.clamp(min=1).log(), logits[..., :-1].detach().softmax(-1)
        mitigation = self.p * (seen - seen[own]).clamp(max=0)
        compensation = self.q * (scores / scores.gather(-1, own).clamp(min=self.eps)).clamp(min=1).log()
        return super().forward(logits + F.pad(mitigation + compensation, (0, 1)), labels)
