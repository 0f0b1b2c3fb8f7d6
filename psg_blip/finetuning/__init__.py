"""Fine-tuning of the ready-made model on a dataset. docs/fine-tuning.md describes it."""

from .report import format_report
from .run import finetune

__all__ = ["finetune", "format_report"]
