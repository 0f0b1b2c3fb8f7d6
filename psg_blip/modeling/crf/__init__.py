"""The multilinear CRF."""

from .model import CRF, Mask2FormerCRF

__all__ = ["CRF", "Mask2FormerCRF"]
