"""Resizes photos, and reads and writes panoptic PNGs. A `size` is (height, width)."""

from pathlib import Path

import cv2
import numpy as np

from .photos import open_image

PREVIEW_SIDE = 800


def fitted_size(
    size: tuple[int, ...], short_side: int, long_limit: float = np.inf
) -> tuple[int, int]:
    """Scale a size as detectron2's `ResizeShortestEdge` does.

    Args:
        size: a size, or an image's shape.
        short_side: the length that the shorter side should get.
        long_limit: if the longer side would pass this, both get smaller.
    """
    height, width = size[:2]
    scale = min(short_side / min(height, width), long_limit / max(height, width))
    return max(1, int(height * scale + 0.5)), max(1, int(width * scale + 0.5))


def size_within(size: tuple[int, ...], max_side: int) -> tuple[int, int]:
    """Shrink a size, or an image's shape, until no side is over `max_side`. It never grows."""
    return min((size[0], size[1]), fitted_size(size, max_side, max_side))


def resize_photo(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize an (H, W, 3) image: by the mean of areas if it shrinks, and otherwise bilinearly."""
    is_shrinking = size < image.shape[:2]
    interpolation = cv2.INTER_AREA if is_shrinking else cv2.INTER_LINEAR
    return cv2.resize(image, size[::-1], interpolation=interpolation)


def resize_id_map(ids: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize an (H, W) map of ids by the nearest pixel."""
    return cv2.resize(ids, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def shrunk_for_pictures(photo: np.ndarray) -> np.ndarray:
    """A copy of an (H, W, 3) photo with no side over `PREVIEW_SIDE`. It is never enlarged."""
    return resize_photo(photo, size_within(photo.shape, PREVIEW_SIDE))


def read_id_map(path: str | Path) -> np.ndarray:
    """Read a panoptic PNG as (H, W) int32 segment ids. A pixel's id is R + 256 G + 65536 B."""
    # OpenCV decodes faster. `open_image` checks the size first, and names a file that is broken.
    with open_image(path):
        flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
        rgb = cv2.imdecode(np.fromfile(path, np.uint8), flags)
        if rgb is None:
            raise ValueError
    # R, G, B and A, read as one little-endian integer, are the id plus 2**24 A.
    rgba = cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA)
    return rgba.view("<i4")[..., 0] & 0xFFFFFF


def write_id_map(path: Path, ids: np.ndarray) -> None:
    """Write (H, W) int32 segment ids as a panoptic PNG, and make its folder if need be."""
    rgb = np.dstack([ids, ids >> 8, ids >> 16]).astype(np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_png(rgb))


def encode_png(picture: np.ndarray) -> bytes:
    """The PNG file of an (H, W, 3) uint8 RGB picture."""
    _, encoded = cv2.imencode(".png", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))
    return encoded.tobytes()
