"""How predicate logits become probabilities and a loss. The last logit is for "no relation".

To add a loss, subclass `CrossEntropyLoss`, override `forward`, register the class in
PREDICATE_LOSS_REGISTRY, and give its name as MODEL.PREDICATE_LOSS.NAME.

P: predicates
"""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from psg_blip.utils.errors import PsgError

from .registries import PREDICATE_LOSS_REGISTRY, build_part


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """The (…) losses of (…, classes) logits, given (…) labels."""
    return -logits.log_softmax(-1).gather(-1, labels[..., None])[..., 0]


@PREDICATE_LOSS_REGISTRY.register()
class CrossEntropyLoss(nn.Module):
    """Cross-entropy on one softmax over the predicates and "no relation".

    Args:
        num_predicates: P.
        adjustment: the strength of logit adjustment in inference, from 0 to 1.

    Attributes:
        counts: (P,) how often training has shown each predicate. Checkpoints keep it.
    """

    @configurable
    def __init__(self, num_predicates: int, adjustment: float = 0) -> None:
        super().__init__()
        self.adjustment = adjustment
        self.counts = nn.Buffer(torch.zeros(num_predicates, dtype=torch.int64))

    @classmethod
    def from_config(cls, cfg: CfgNode, num_predicates: int) -> dict[str, Any]:
        return {
            "num_predicates": num_predicates,
            "adjustment": cfg.MODEL.INFERENCE.LOGIT_ADJUSTMENT,
        }

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The loss of each query. The caller weighs and averages them.

        Args:
            logits: (…, P + 1).
            labels: (…), where P means "no relation".

        Returns:
            (…).
        """
        return -self.log_probabilities(logits).gather(-1, labels[..., None])[..., 0]

    def observe(self, histogram: Tensor) -> None:
        """Count the (P,) predicates of a step's whole batch. It is called once a step."""
        self.counts.add_(histogram)

    def log_probabilities(self, logits: Tensor) -> Tensor:
        """From (…, P + 1) logits to log-probabilities, which the matcher reads too."""
        return logits.log_softmax(-1)

    def probabilities(self, logits: Tensor) -> Tensor:
        """(…, P + 1) probabilities for inference, with logit adjustment (Menon et al., 2021).

        The probability of no relation stays as it is. A predicate that training never showed gains
        nothing.
        """
        log_probs = self.log_probabilities(logits)
        if not self.adjustment:
            return log_probs.exp()
        counts = torch.where(self.counts > 0, self.counts, self.counts.max()).clamp(min=1)
        adjusted = (log_probs[..., :-1] - self.adjustment * counts.log()).softmax(-1)
        log_no_relation = log_probs[..., -1:]
        related = -log_no_relation.expm1()
        return torch.cat([adjusted * related, log_no_relation.exp()], -1)


class SeesawLoss(CrossEntropyLoss):
    """Seesaw loss (Wang et al., CVPR 2021), which spares rare predicates their negative gradients.

    The last logit alone says whether there is a relation, and the others say which.

    Args:
        num_predicates: P.
        p: the exponent of the mitigation factor.
        q: the exponent of the compensation factor.
        eps: the least probability that the compensation factor divides by.
        adjustment: the strength of logit adjustment in inference, from 0 to 1.
    """

    @configurable
    def __init__(
        self, num_predicates: int, p: float, q: float, eps: float, adjustment: float = 0
    ) -> None:
        super().__init__(num_predicates, adjustment)
        self.p = p
        self.q = q
        self.eps = eps

    @classmethod
    def from_config(cls, cfg: CfgNode, num_predicates: int) -> dict[str, Any]:
        seesaw = cfg.MODEL.LOSS.SEESAW
        factors = {"p": seesaw.P, "q": seesaw.Q, "eps": seesaw.EPS}
        return super().from_config(cfg, num_predicates) | factors

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        # The factors leave the last logit alone, so "no relation" may borrow any predicate here.
        true_predicates = labels.clamp(max=len(self.counts) - 1)[..., None]

        log_counts = self.counts.clamp(min=1).log()
        log_mitigation = self.p * (log_counts - log_counts[true_predicates]).clamp(max=0)

        probs = logits[..., :-1].detach().softmax(-1)
        true_probs = probs.gather(-1, true_predicates).clamp(min=self.eps)
        log_compensation = self.q * (probs / true_probs).clamp(min=1).log()

        return super().forward(logits + F.pad(log_mitigation + log_compensation, (0, 1)), labels)

    def log_probabilities(self, logits: Tensor) -> Tensor:
        no_relation = logits[..., -1:]
        predicates = logits[..., :-1].log_softmax(-1) + F.logsigmoid(-no_relation)
        return torch.cat([predicates, F.logsigmoid(no_relation)], dim=-1)


def build_predicate_loss(cfg: CfgNode, num_predicates: int) -> CrossEntropyLoss:
    """Seesaw if MODEL.LOSS.SEESAW.ENABLED is set, and otherwise MODEL.PREDICATE_LOSS.NAME."""
    if not cfg.MODEL.LOSS.SEESAW.ENABLED:
        return build_part(PREDICATE_LOSS_REGISTRY, cfg, num_predicates)
    if cfg.MODEL.PREDICATE_LOSS.NAME != "CrossEntropyLoss":
        raise PsgError("MODEL.LOSS.SEESAW.ENABLED and MODEL.PREDICATE_LOSS.NAME each name a loss")
    return SeesawLoss(cfg, num_predicates)
