"""A graph's masks over its photo."""

import cv2
import numpy as np

from psg_blip.data.images import PREVIEW_SIDE, fitted_size, resize_id_map, resize_photo
from psg_blip.structures import SceneGraph

from .canvas import RADIUS, box_at, node_colour, overlaps

PITCH = 2 * RADIUS - 2  # between two tags


def preview(graph: SceneGraph) -> tuple[np.ndarray, np.ndarray]:
    """The photo, or grey if the graph has none, and each pixel's node + 1, at the size that they are shown in."""
    size = fitted_size(graph.masks.size, PREVIEW_SIDE, PREVIEW_SIDE)
    ids = resize_id_map(graph.masks.run_lengths().paint(min(size, graph.masks.size)), size)
    if graph.photo is None:
        return np.full((*size, 3), 200, np.uint8), ids
    return resize_photo(graph.photo, size), ids


def _borders(ids: np.ndarray) -> np.ndarray:
    return (
        cv2.morphologyEx(ids.astype(np.uint16), cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)) > 0
    )


def tinted(photo: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """The photo, paled, under each mask's colour, with a smooth white line between the masks."""
    colours = np.array([(128, 128, 128), *map(node_colour, range(ids.max()))], np.uint8)
    grey = cv2.cvtColor(cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    paled = cv2.addWeighted(photo, 0.4, grey, 0.6, 0)
    result = cv2.addWeighted(paled, 0.66, colours.take(ids, axis=0), 0.4, 0)
    line = cv2.GaussianBlur(_borders(ids).astype(np.float32), (0, 0), 0.9)
    line = (3 * line - 0.4).clip(0, 0.95)
    return cv2.blendLinear(result, np.full_like(result, 255), 1 - line, line)


def anchors(ids: np.ndarray, count: int) -> np.ndarray:
    """(count, 2): the x and y deepest inside each mask; NaN for one too small to show."""
    depth = cv2.distanceTransform(np.pad(~_borders(ids), 1).view(np.uint8), cv2.DIST_L2, 3)[
        1:-1, 1:-1
    ].ravel()
    deepest, places = np.zeros(count + 1, np.float32), np.full(count + 1, np.nan)
    np.maximum.at(deepest, ids.ravel(), depth)
    found = np.flatnonzero(depth == deepest[ids.ravel()])
    places[ids.ravel()[found]] = found
    return np.column_stack([places[1:] % ids.shape[1], places[1:] // ids.shape[1]])


def tag_places(wanted: np.ndarray, areas: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """(N, 2): each tag as near its anchor as the others allow, and beside a mask that it would hide; else NaN."""
    places, low, high = np.full_like(wanted, np.nan), PITCH / 2, np.array(size[1::-1]) - PITCH / 2
    steps = np.mgrid[-12:13, -12:13].reshape(2, -1).T * PITCH / 2
    steps = steps[np.argsort(np.hypot(*steps.T), kind="stable")]
    small = box_at(wanted[areas < 2 * PITCH**2], (8, 8))
    for node in np.argsort(areas, kind="stable"):
        options = (wanted[node] + steps).clip(low, np.maximum(low, high))
        taken = np.vstack([small, box_at(places, (PITCH, PITCH))])
        free = ~overlaps(box_at(options, (PITCH - 1, PITCH - 1)), taken).any(-1)
        places[node] = options[free.argmax()] if free.any() else np.nan
    return places
