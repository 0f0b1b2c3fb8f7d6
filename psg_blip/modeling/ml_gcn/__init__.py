"""ML-GCN."""

from .model import MLGCN

__all__ = ["MLGCN"]
