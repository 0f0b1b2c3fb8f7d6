"""The layout stage's scores, beside those of each class's mean box and of leaving a cut box as it is."""

from pathlib import Path

import numpy as np
import torch
from detectron2.config import CfgNode

from psg_blip.data.records import Record, Split

from . import boxes as geometry
from .framing import beyond, true_boxes
from .scoring import Rows, StageEvaluator, Table, mean, training_records


def mean_boxes(records: list[Record], classes: int) -> np.ndarray:
    """(classes, 4). A class that training never shows gets the mean of all boxes."""
    labels = np.array(
        [segment["category_id"] for record in records for segment in record["segments_info"]]
    )
    boxes = np.concatenate([true_boxes(record) for record in records if record["segments_info"]])
    return np.stack(
        [(boxes[labels == label] if label in labels else boxes).mean(0) for label in range(classes)]
    )


def into_largest_margin(boxes: torch.Tensor, window: torch.Tensor) -> torch.Tensor:
    """Each box moved as little as can be to lie in the canvas's largest margin, and shrunk if it must."""
    margin = geometry.margin_boxes(window)[geometry.room(window).argmax()]
    size = torch.minimum(geometry.sizes(boxes), geometry.sizes(margin))
    corner = (geometry.centres(boxes) - size / 2).clamp(margin[:2], margin[2:] - size)
    return torch.cat([corner, corner + size], -1)


class LayoutEvaluator(StageEvaluator):
    def __init__(self, cfg: CfgNode, split: Split, folder: Path) -> None:
        super().__init__(cfg, split, folder)
        self.means = mean_boxes(training_records(cfg, split), len(split.vocabulary.classes))

    def rows(self, sample: Record, output: Record) -> Rows:
        true, new, means = sample["boxes"], sample["new"], self.means[sample["graph"].labels]
        cut = ~new & beyond(true, sample["window"])
        sides = {
            "new_boxes": (output["boxes"], new),
            "new_boxes_class_mean": (means, new),
            "new_boxes_class_mean_moved": (
                into_largest_margin(*map(torch.tensor, (means, sample["window"]))),
                new,
            ),
            "cut_boxes": (output["boxes"], cut),
            "cut_boxes_class_mean": (means, cut),
            "cut_boxes_as_seen": (sample["seen"], cut),
        }
        return {
            name: geometry.iou(torch.as_tensor(boxes), torch.as_tensor(true)).numpy()[counted]
            for name, (boxes, counted) in sides.items()
        }

    def table(self, rows: Rows) -> Table:
        table: Table = {
            name: {"mIoU": mean(ious), "boxes": len(ious)} for name, ious in rows.items()
        }
        both = np.concatenate([rows["new_boxes"], rows["cut_boxes"]])
        return table | {"new_and_cut_boxes": {"mIoU": mean(both) or 0, "boxes": len(both)}}
