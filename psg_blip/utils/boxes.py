"""Boxes as (N, 4) XYXY arrays."""

import numpy as np


def box_ious(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The intersection over union of each box with each of the others.

    Args:
        boxes: (N, 4) XYXY.
        others: (M, 4) XYXY.

    Returns:
        (N, M). Two empty boxes give 0.
    """
    top_left = np.maximum(boxes[:, None, :2], others[:, :2])
    bottom_right = np.minimum(boxes[:, None, 2:], others[:, 2:])
    intersections = (bottom_right - top_left).clip(0).prod(axis=-1)
    unions = _areas(boxes)[:, None] + _areas(others) - intersections
    return intersections / np.maximum(unions, 1e-9)


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
