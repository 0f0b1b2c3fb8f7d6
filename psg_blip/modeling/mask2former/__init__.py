"""Mask2Former."""

from .model import Mask2Former

__all__ = ["Mask2Former"]
