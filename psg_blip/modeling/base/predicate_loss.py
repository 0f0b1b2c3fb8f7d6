"""How predicate logits become probabilities and a loss: a plain softmax, or Seesaw. "No relation" is the last logit."""

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor, nn


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Each slot's loss. logits: (…, classes). labels: (…)."""
    return -logits.log_softmax(-1).gather(-1, labels[..., None])[..., 0]


class CrossEntropyLoss(nn.Module):
    def __init__(self, predicates: int, adjustment: float = 0) -> None:
        super().__init__()
        self.adjustment, self.counts = (
            adjustment,
            nn.Buffer(torch.zeros(predicates, dtype=torch.int64)),
        )

    def observe(self, histogram: Tensor) -> None:
        """Takes the number of each predicate in a step's whole batch, once a step."""
        self.counts.add_(histogram)

    def log_probabilities(self, logits: Tensor) -> Tensor:
        return logits.log_softmax(-1)

    def probabilities(self, logits: Tensor) -> Tensor:
        """For inference, with logit adjustment (Menon et al., ICLR 2021) among the predicates.

        The chance of no relation stays as it is. A predicate that training never showed gains nothing.
        """
        plain = self.log_probabilities(logits)
        if not self.adjustment:
            return plain.exp()
        seen = torch.where(self.counts > 0, self.counts, self.counts.max()).clamp(min=1)
        which, none = (plain[..., :-1] - self.adjustment * seen.log()).softmax(-1), plain[..., -1:]
        return torch.cat([which * -none.expm1(), none.exp()], -1)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Each slot's loss. logits: (…, P + 1). labels: (…)."""
        return -self.log_probabilities(logits).gather(-1, labels[..., None])[..., 0]


class SeesawLoss(CrossEntropyLoss):
    """Wang et al., CVPR 2021. The last logit alone says whether there is a relation; the others, which."""

    def __init__(
        self, predicates: int, p: float, q: float, eps: float, adjustment: float = 0
    ) -> None:
        super().__init__(predicates, adjustment)
        self.p, self.q, self.eps = p, q, eps

    def log_probabilities(self, logits: Tensor) -> Tensor:
        which, none = logits[..., :-1], logits[..., -1:]
        return torch.cat([which.log_softmax(-1) + F.logsigmoid(-none), F.logsigmoid(none)], dim=-1)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        # The shift leaves the last logit alone, so a slot with no relation may borrow any predicate here.
        own = labels.clamp(max=len(self.counts) - 1)[..., None]
        seen, scores = self.counts.clamp(min=1).log(), logits[..., :-1].detach().softmax(-1)
        mitigation = self.p * (seen - seen[own]).clamp(max=0)
        compensation = (
            self.q * (scores / scores.gather(-1, own).clamp(min=self.eps)).clamp(min=1).log()
        )
        return super().forward(logits + F.pad(mitigation + compensation, (0, 1)), labels)


def build_predicate_loss(cfg: CfgNode, predicates: int) -> CrossEntropyLoss:
    seesaw, adjustment = cfg.MODEL.LOSS.SEESAW, cfg.MODEL.INFERENCE.LOGIT_ADJUSTMENT
    if seesaw.ENABLED:
        return SeesawLoss(predicates, seesaw.P, seesaw.Q, seesaw.EPS, adjustment)
    return CrossEntropyLoss(predicates, adjustment)
