"""The image stage's error on the unseen region, beside that of repeating the photo's border pixels."""

import cv2
import numpy as np

from psg_blip.data.records import Record

from .scoring import Rows, StageEvaluator, Table


class ImageEvaluator(StageEvaluator):
    def rows(self, sample: Record, output: Record) -> Rows:
        pictures = {
            "model": output["picture"],
            "border": sample["margins"].repeat_border(sample["photo"]),
        }
        sums = {
            name: cv2.norm(picture, sample["truth"], cv2.NORM_L1)
            for name, picture in pictures.items()
        }
        return {
            k: np.array([v])
            for k, v in (sums | {"unseen": sample["truth"].size - sample["photo"].size}).items()
        }

    def table(self, rows: Rows) -> Table:
        model, border = (
            float(rows[name].sum() / max(rows["unseen"].sum(), 1)) for name in ("model", "border")
        )
        gain = 100 * (border - model) / max(border, 1e-6)
        return {"unseen": {"L1": model, "gain": gain}, "unseen_border_repeated": {"L1": border}}
