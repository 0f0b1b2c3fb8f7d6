"""Reading and resizing photos and panoptic PNGs."""

from pathlib import Path

import cv2
import numpy as np

from ..errors import PsgError


def read_photo(path: str | Path, flags: int = cv2.IMREAD_COLOR_RGB) -> np.ndarray:
    """(H, W, 3) uint8 RGB, turned upright as its EXIF says."""
    try:
        image = cv2.imdecode(np.fromfile(path, np.uint8), flags)
    except OSError as error:
        raise PsgError(f"cannot read {path}: {error.strerror}") from None
    except cv2.error:
        image = None
    if image is None:
        raise PsgError(f"cannot read {path}: not an image, or cut short")
    return image


def read_id_map(path: str | Path) -> np.ndarray:
    """(H, W) int32 segment ids: R + 256 G + 65536 B."""
    rgb = read_photo(path, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
    # Four bytes from each pixel's start, less the last, which is the next pixel's.
    return np.ndarray(rgb.shape[:2], "<i4", np.append(rgb, np.uint8(0)), strides=rgb.strides[:2]) & 0xFFFFFF


def fitted_size(size: tuple[int, ...], short_side: int, long_limit: float = np.inf) -> tuple[int, int]:
    """The (height, width) with this short side, or smaller if the long side would pass its limit."""
    height, width = size[:2]
    scale = min(short_side / min(height, width), long_limit / max(height, width))
    return max(1, int(height * scale + 0.5)), max(1, int(width * scale + 0.5))


def resize_photo(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    shrinking = size[0] < image.shape[0]
    return cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)


def resize_id_map(ids: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return cv2.resize(ids, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
