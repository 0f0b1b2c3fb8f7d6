"""The boxes that keep a picture's labels apart. A box is (x0, y0, x1, y1), in pixels."""

import numpy as np

Size = tuple[float, float]  # width, height


def box_at(centres: np.ndarray, sizes: np.ndarray | Size) -> np.ndarray:
    """The (..., 4) boxes that have these (..., 2) centres and sizes."""
    half_sizes = np.divide(sizes, 2)
    return np.concatenate([centres - half_sizes, centres + half_sizes], axis=-1)


def overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether each of the (..., 4) boxes meets each of the (N, 4) others, as (..., N)."""
    x0, y0, x1, y1 = np.moveaxis(boxes, -1, 0)[..., None]
    meets_in_x = (x0 < others[:, 2]) & (others[:, 0] < x1)
    meets_in_y = (y0 < others[:, 3]) & (others[:, 1] < y1)
    return meets_in_x & meets_in_y
