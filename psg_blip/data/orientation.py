"""Turns masks and boxes from a photo's stored pixels to the upright photo.

An `orientation` is the value of the photo's EXIF tag, from 1 to 8. 1 means no turn.
"""

import numpy as np

# What each orientation does to the photo, for messages.
TURNS = {
    2: "mirrors it",
    3: "turns it by 180°",
    4: "mirrors it",
    5: "turns and mirrors it",
    6: "turns it by 90°",
    7: "turns and mirrors it",
    8: "turns it by 90°",
}
# The axes are swapped first, if at all. Then these orientations reverse x, and these reverse y.
REVERSES_X = (2, 3, 6, 7)
REVERSES_Y = (3, 4, 7, 8)


def swaps_axes(orientation: int) -> bool:
    """Whether the upright photo's height is the stored photo's width."""
    return orientation > 4


def upright_pixels(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Turn a two-dimensional array of stored pixels upright."""
    if swaps_axes(orientation):
        pixels = pixels.T
    if orientation in REVERSES_X:
        pixels = pixels[:, ::-1]
    if orientation in REVERSES_Y:
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)


def upright_box(box: list[float], orientation: int, height: int, width: int) -> list[float]:
    """Turn a box upright.

    Args:
        box: XYXY, in the stored pixels.
        orientation: the photo's EXIF tag.
        height: of the upright photo.
        width: of the upright photo.

    Returns:
        XYXY, in the upright photo.
    """
    left, top, right, bottom = box
    x_span = [top, bottom] if swaps_axes(orientation) else [left, right]
    y_span = [left, right] if swaps_axes(orientation) else [top, bottom]
    if orientation in REVERSES_X:
        x_span = [width - x for x in reversed(x_span)]
    if orientation in REVERSES_Y:
        y_span = [height - y for y in reversed(y_span)]
    return [x_span[0], y_span[0], x_span[1], y_span[1]]
