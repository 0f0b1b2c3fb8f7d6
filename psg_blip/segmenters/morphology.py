"""Operations on masks that the things' and the stuff's post-processing share."""

import cv2
import numpy as np


def connected_components(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split a mask into its 4-connected components.

    Args:
        mask: (H, W) bool.

    Returns:
        (H, W) the component of each pixel, and (components,) their areas. Component 0 is the
        background, and its area is given as 0.
    """
    _, components, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=4)
    areas = stats[:, cv2.CC_STAT_AREA]
    areas[0] = 0
    return components, areas


def fill_from_nearest(values: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Give each unknown pixel the value of the nearest known pixel.

    Args:
        values: (H, W).
        is_known: (H, W) bool.

    Returns:
        (H, W). It is all zeros if no pixel is known.
    """
    if not is_known.any():
        return np.zeros_like(values)
    _, nearest = cv2.distanceTransformWithLabels(
        (~is_known).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    return values[is_known].take(nearest - 1)


def patch_coverage(mask: np.ndarray, grid: tuple[int, ...]) -> np.ndarray:
    """How much of each patch a mask covers.

    Args:
        mask: (H, W) bool.
        grid: a shape that starts with the rows and the columns of the patches.

    Returns:
        (rows, columns) float32, from 0 to 1.
    """
    return cv2.resize(mask.astype(np.float32), (grid[1], grid[0]), interpolation=cv2.INTER_AREA)


def mask_mean(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The (…) mean of (rows, columns, …) values of patches under an (H, W) bool mask."""
    weights = patch_coverage(mask, values.shape)
    return np.tensordot(weights, values, 2) / max(weights.sum(), 1e-6)
