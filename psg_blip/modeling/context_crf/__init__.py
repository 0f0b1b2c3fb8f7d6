"""The multilinear CRF, grown to learn from boxes alone. It is the ready-made relation model."""

from .fine_tuned import FineTunedCRF
from .model import ContextCRF

__all__ = ["ContextCRF", "FineTunedCRF"]
