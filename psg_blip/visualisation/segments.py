"""A graph's masks over its photo.

An id map is (H, W) int32. It holds each pixel's node index plus 1, or 0 where there is no mask.
"""

import cv2
import numpy as np

from psg_blip.data.images import PREVIEW_SIDE, fitted_size, resize_id_map, resize_photo
from psg_blip.structures import SceneGraph
from psg_blip.structures.masks import RunLengths

from .boxes import box_at, overlaps
from .canvas import RADIUS, node_colour

TAG_SPACING = 2 * RADIUS - 2  # between the centres of two tags that touch
MAX_TAG_STEPS = 12  # how far a tag may move from its mask, in half spacings
NO_PHOTO_GREY = 200
NO_MASK_COLOUR = (128, 128, 128)


def preview_size(size: tuple[int, int]) -> tuple[int, int]:
    """The height and width in which a photo of this height and width is shown."""
    return fitted_size(size, PREVIEW_SIDE, PREVIEW_SIDE)


def preview_photo(graph: SceneGraph) -> np.ndarray:
    """The graph's photo at the preview size, as (H, W, 3) RGB. It is grey if there is none."""
    size = preview_size(graph.masks.size)
    if graph.photo is None:
        return np.full((*size, 3), NO_PHOTO_GREY, np.uint8)
    return resize_photo(graph.photo, size)


def preview_id_map(masks: RunLengths) -> np.ndarray:
    """The masks' id map at the preview size. Large masks are never drawn at their full size."""
    size = preview_size(masks.size)
    return resize_id_map(masks.paint(min(size, masks.size)), size)


def overlay_masks(photo: np.ndarray, id_map: np.ndarray) -> np.ndarray:
    """Tint each mask with its node's colour, and draw a white line between the masks.

    Args:
        photo: (H, W, 3) uint8 RGB.
        id_map: (H, W).

    Returns:
        (H, W, 3) uint8 RGB.
    """
    grey = cv2.cvtColor(cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    pale = cv2.addWeighted(photo, 0.4, grey, 0.6, 0)
    palette = np.array([NO_MASK_COLOUR, *map(node_colour, range(id_map.max()))], np.uint8)
    tinted = cv2.addWeighted(pale, 0.66, palette.take(id_map, axis=0), 0.4, 0)

    blurred_borders = cv2.GaussianBlur(_borders(id_map).astype(np.float32), (0, 0), 0.9)
    line_opacity = (3 * blurred_borders - 0.4).clip(0, 0.95)
    white = np.full_like(tinted, 255)
    return cv2.blendLinear(tinted, white, 1 - line_opacity, line_opacity)


def mask_centres(id_map: np.ndarray, num_nodes: int) -> np.ndarray:
    """Find the point of each mask that is farthest from its border.

    Args:
        id_map: (H, W).
        num_nodes: N.

    Returns:
        (N, 2) x and y. They are NaN for a mask that has no pixel in the map.
    """
    interior = np.pad(~_borders(id_map), 1).view(np.uint8)  # the photo's edge is a border too
    depths = cv2.distanceTransform(interior, cv2.DIST_L2, 3)[1:-1, 1:-1].ravel()
    ids = id_map.ravel()
    max_depths = np.zeros(num_nodes + 1, np.float32)
    np.maximum.at(max_depths, ids, depths)

    deepest_pixels = np.flatnonzero(depths == max_depths[ids])
    pixel_of_id = np.full(num_nodes + 1, np.nan)
    pixel_of_id[ids[deepest_pixels]] = deepest_pixels
    pixels = pixel_of_id[1:]
    width = id_map.shape[1]
    return np.column_stack([pixels % width, pixels // width])


def tag_places(centres: np.ndarray, areas: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Place each node's numbered tag as near its mask's centre as the other tags allow.

    Small masks choose first. A tag goes beside a mask that it would hide.

    Args:
        centres: (N, 2) x and y.
        areas: (N,) of the masks, in pixels.
        size: the photo's height and width.

    Returns:
        (N, 2) x and y. They are NaN for a tag that has no room.
    """
    height, width = size[:2]
    low = TAG_SPACING / 2
    high = np.maximum(low, np.array([width, height]) - low)

    steps = slice(-MAX_TAG_STEPS, MAX_TAG_STEPS + 1)
    offsets = np.mgrid[steps, steps].reshape(2, -1).T * TAG_SPACING / 2
    offsets = offsets[np.argsort(np.hypot(*offsets.T), kind="stable")]  # the nearest first

    small_masks = box_at(centres[areas < 2 * TAG_SPACING**2], (8, 8))
    places = np.full_like(centres, np.nan)
    for node in np.argsort(areas, kind="stable"):
        candidates = (centres[node] + offsets).clip(low, high)
        boxes = box_at(candidates, (TAG_SPACING - 1, TAG_SPACING - 1))
        taken = np.vstack([small_masks, box_at(places, (TAG_SPACING, TAG_SPACING))])
        is_free = ~overlaps(boxes, taken).any(axis=-1)
        if is_free.any():
            places[node] = candidates[is_free.argmax()]
    return places


def _borders(id_map: np.ndarray) -> np.ndarray:
    """(H, W) bool: the pixels that have a neighbour in another mask."""
    kernel = np.ones((2, 2), np.uint8)
    return cv2.morphologyEx(id_map.astype(np.uint16), cv2.MORPH_GRADIENT, kernel) > 0
