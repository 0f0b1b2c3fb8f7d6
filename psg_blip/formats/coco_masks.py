"""Polygons, arrays and both kinds of COCO run lengths, as compressed run lengths.

A `size` is (height, width). Each function raises `ValueError` on input that pycocotools would
misread.
"""

from collections.abc import Sequence

import numpy as np
from pycocotools import mask as coco

from psg_blip.structures.masks import Rle, RunLengths, decode_counts

MIN_COORDINATES = 6  # three corners


def polygon_mask(polygons: Sequence[Sequence[float]], size: tuple[int, int]) -> Rle:
    """The union of polygons, each given as x0, y0, x1, y1, … in pixels.

    A polygon with fewer than three corners covers nothing.
    """
    longest_side = max(size)
    for polygon in polygons:
        if len(polygon) % 2:
            raise ValueError(f"a polygon has {len(polygon)} numbers, which are not x, y pairs")
        if not all(-longest_side <= number <= 2 * longest_side for number in polygon):
            raise ValueError(f"a polygon lies far outside its photo of {size[1]}×{size[0]}")

    # pycocotools would take four numbers for a box.
    outlines = [list(polygon) for polygon in polygons if len(polygon) >= MIN_COORDINATES]
    if not outlines:
        return run_length_mask([size[0] * size[1]], size)
    return coco.merge(coco.frPyObjects(outlines, *size))


def array_mask(mask: np.ndarray) -> Rle:
    """From an (H, W) array, which is not zero inside the mask."""
    height, width = mask.shape
    return RunLengths.from_dense([mask], (height, width)).rles[0]


def run_length_mask(counts: str | Sequence[int], size: tuple[int, int]) -> Rle:
    """From COCO's `counts`: a compressed string, or a list of runs that starts outside the mask."""
    if isinstance(counts, str):
        runs, _ = decode_counts([counts.encode()])
    else:
        runs = np.array(counts, np.int64)
    pixels = size[0] * size[1]
    if runs.sum() != pixels or runs.min() < 0:
        raise ValueError(f"the run lengths do not add up to {size[1]}×{size[0]} pixels")
    if isinstance(counts, str):
        return {"size": list(size), "counts": counts.encode()}

    # pycocotools stops at an empty run. The two changes on either side of one cancel out.
    positions, changes = np.unique(runs.cumsum(), return_counts=True)
    boundaries = positions[(changes % 2 == 1) & (positions < pixels)]
    return RunLengths.from_boundaries([boundaries], size).rles[0]
