"""The name that benchmarks/completing.py imports."""

from .data.masking import empty_masks as no_masks

__all__ = ["no_masks"]
