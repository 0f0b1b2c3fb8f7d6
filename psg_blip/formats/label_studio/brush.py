"""Label Studio's brush masks, which are RGBA pixels in its own run-length code."""

import io
from contextlib import redirect_stdout
from functools import cache
from types import ModuleType

import cv2
import numpy as np

from psg_blip.structures.masks import row_major
from psg_blip.utils.errors import PsgError

CHANNELS = 4
# The library's dependencies would replace Pillow or OpenCV. Its brush module needs only NumPy.
INSTALL_COMMAND = "pip install --no-deps label-studio-sdk==2.1.6"


@cache
def _library() -> ModuleType:
    try:
        # On import, it prints the names of the packages that its other converters lack.
        with redirect_stdout(io.StringIO()):
            from label_studio_sdk.converter import brush
    except ImportError:
        raise PsgError(f"brush masks need Label Studio's library: run {INSTALL_COMMAND}") from None
    return brush


def encode_brush(mask: np.ndarray) -> list[int]:
    """The `rle` of a brush region, from an (H, W) bool mask."""
    rgba = cv2.merge([row_major(mask) * 255] * CHANNELS)
    return _library().encode_rle(rgba.ravel())


def decode_brush(rle: list[int], size: tuple[int, int]) -> np.ndarray:
    """Decode a brush region.

    Args:
        rle: its bytes.
        size: the photo's height and width.

    Returns:
        (H, W) bool. A stroke has soft edges, and a pixel is inside if it is at least half opaque.

    Raises:
        ValueError: if the bytes are damaged, or are for another size.
    """
    height, width = size
    # The first four bytes are the number of values, for which the library allocates memory.
    if int.from_bytes(bytes(rle[:4])) != height * width * CHANNELS:
        raise ValueError(f"its brush mask is not of the photo's size, {width}×{height}")
    try:
        values = _library().decode_rle(rle)
    except (ValueError, IndexError, OverflowError):
        raise ValueError("its brush mask is damaged or cut short") from None
    opacity = cv2.extractChannel(values.reshape(height, width, CHANNELS), CHANNELS - 1)
    return opacity > opacity.max() // 2
