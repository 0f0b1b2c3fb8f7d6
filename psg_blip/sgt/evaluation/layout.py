"""The layout stage's scores, beside those of each class's mean box and of the visible boxes."""

from pathlib import Path

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor

from psg_blip.data.records import Record, Split
from psg_blip.sgt import boxes as box_ops
from psg_blip.sgt.data.canvas import reaches_beyond
from psg_blip.sgt.data.crop_mapper import true_boxes

from .evaluator import Measurements, ScoreTable, StageEvaluator, training_records


class LayoutEvaluator(StageEvaluator):
    """The mean IoU of the new nodes' boxes, and of the boxes that the crop cuts."""

    def __init__(self, cfg: CfgNode, split: Split, folder: Path) -> None:
        super().__init__(cfg, split, folder)
        self.class_means = mean_boxes(training_records(cfg, split), len(split.vocabulary.classes))

    def measure(self, sample: Record, output: Record) -> Measurements:
        """The IoU of each new and each cut box, for the model and for each baseline."""
        is_new = sample["is_new"]
        is_cut = ~is_new & reaches_beyond(sample["boxes"], sample["window"])
        means = torch.tensor(self.class_means[sample["graph"].labels])
        moved_means = into_largest_margin(means, torch.tensor(sample["window"]))

        def ious(boxes: np.ndarray | Tensor) -> np.ndarray:
            return box_ops.iou(torch.as_tensor(boxes), torch.as_tensor(sample["boxes"])).numpy()

        return {
            "new_boxes": ious(output["boxes"])[is_new],
            "new_boxes_class_mean": ious(means)[is_new],
            "new_boxes_class_mean_moved": ious(moved_means)[is_new],
            "cut_boxes": ious(output["boxes"])[is_cut],
            "cut_boxes_class_mean": ious(means)[is_cut],
            "cut_boxes_as_seen": ious(sample["visible_boxes"])[is_cut],
        }

    def summarise(self, measurements: Measurements) -> ScoreTable:
        """Each mean IoU in percent, with its number of boxes."""
        table = {name: _mean_iou(ious) for name, ious in measurements.items()}
        both = np.concatenate([measurements["new_boxes"], measurements["cut_boxes"]])
        # This score chooses the best checkpoint, so it always has a value.
        table["new_and_cut_boxes"] = _mean_iou(both, default=0)
        return table


def mean_boxes(records: list[Record], num_classes: int) -> np.ndarray:
    """(num_classes, 4) in 0…1. A class that the records never show gets the mean of all boxes."""
    records = [record for record in records if record["segments_info"]]
    segments = [segment for record in records for segment in record["segments_info"]]
    labels = np.array([segment["category_id"] for segment in segments])
    boxes = np.concatenate([true_boxes(record) for record in records])
    means = np.tile(boxes.mean(0), (num_classes, 1))
    for label in np.unique(labels):
        means[label] = boxes[labels == label].mean(0)
    return means


def into_largest_margin(boxes: Tensor, window: Tensor) -> Tensor:
    """Move (N, 4) boxes the shortest way into the largest margin, and shrink them to fit."""
    margin = box_ops.margin_boxes(window)[box_ops.border_distances(window).argmax()]
    sizes = torch.minimum(box_ops.sizes(boxes), box_ops.sizes(margin))
    top_left = (box_ops.centres(boxes) - sizes / 2).clamp(margin[:2], margin[2:] - sizes)
    return torch.cat([top_left, top_left + sizes], -1)


def _mean_iou(ious: np.ndarray, default: float | None = None) -> dict[str, float | None]:
    return {"mIoU": 100 * float(ious.mean()) if len(ious) else default, "boxes": len(ious)}
