"""The image stage's error beyond the crop, beside that of repeating the crop's border pixels."""

import cv2
import numpy as np

from psg_blip.data.records import Record

from .evaluator import Measurements, ScoreTable, StageEvaluator


class ImageEvaluator(StageEvaluator):
    """The mean absolute error on the margins, in levels of 255."""

    def measure(self, sample: Record, output: Record) -> Measurements:
        """The summed errors of one image. Both pictures are exact on the crop itself."""
        truth = sample["whole_photo"]
        baseline = sample["margins"].repeat_border(sample["photo"])
        return {
            "model_error": np.array([cv2.norm(output["picture"], truth, cv2.NORM_L1)]),
            "baseline_error": np.array([cv2.norm(baseline, truth, cv2.NORM_L1)]),
            "num_values": np.array([truth.size - sample["photo"].size]),
        }

    def summarise(self, measurements: Measurements) -> ScoreTable:
        """Both errors, and the model's gain over the baseline in percent."""
        num_values = max(measurements["num_values"].sum(), 1)
        model_l1 = float(measurements["model_error"].sum() / num_values)
        baseline_l1 = float(measurements["baseline_error"].sum() / num_values)
        gain = 100 * (baseline_l1 - model_l1) / max(baseline_l1, 1e-6)
        return {
            "unseen": {"L1": model_l1, "gain": gain},
            "unseen_border_repeated": {"L1": baseline_l1},
        }
