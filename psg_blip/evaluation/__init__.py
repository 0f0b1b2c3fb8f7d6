"""R@K, mR@K and PQ. docs/evaluation.md defines them."""

from .evaluator import SceneGraphEvaluator
from .long_tail import save_recall_plot
from .report import format_scores
from .scorer import Scorer, score_file

__all__ = ["SceneGraphEvaluator", "Scorer", "format_scores", "save_recall_plot", "score_file"]
