"""CATQ and CATQ+."""

from .model import CATQ

__all__ = ["CATQ"]
