"""Recall, its causes and PQ. docs/evaluation.md defines them.

matching.py turns each image into a row for each true triplet. recall.py, causes.py and
comparison.py compute everything else from those rows, and scorer.py ties them together.
"""

from .evaluator import SceneGraphEvaluator
from .matching import RecallOptions
from .plots import save_causes_plot, save_recall_plot
from .report import format_scores
from .saved import score_file
from .scorer import Scorer

__all__ = [
    "RecallOptions",
    "SceneGraphEvaluator",
    "Scorer",
    "format_scores",
    "save_causes_plot",
    "save_recall_plot",
    "score_file",
]
