"""From SAM's logits to clean masks of things that do not overlap.

H, W: the working size   N: things
A segment map is (H, W) uint8, in which 0 is void and 1 to N are the things.
"""

import cv2
import numpy as np

from .morphology import connected_components, fill_from_nearest

MASK_THRESHOLD = -0.7  # of a logit. SAM draws a little inside an object, and COCO does not
BOX_MARGIN = 0.05  # of a box's side: how far a mask may reach beyond it
MIN_VISIBLE_SHARE = 0.4  # a thing that smaller ones cover further is a duplicate
MIN_COMPONENT_SHARE = 0.05  # of a thing's largest component: a smaller one is a speck
MAX_HOLE_SHARE = 0.25  # of a thing's area: a smaller hole is filled, as COCO's outlines fill it
MAX_CRACK_SHARE = 0.0005  # of the photo: a smaller gap between things is closed
CRACK_RADIUS = 3  # in pixels: so is a gap that is this near to two things


def thing_mask(logits: np.ndarray, box: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """One thing's mask, with no specks and no pinholes.

    Args:
        logits: (h, w), which span the photo.
        box: (4,) XYXY, as shares of the photo's width and height.
        size: (H, W).

    Returns:
        (H, W) bool.
    """
    sides = np.array(size[::-1])
    margin = BOX_MARGIN * (box[2:] - box[:2]) * sides + 1
    left, top = np.maximum(box[:2] * sides - margin, 0).astype(int)
    right, bottom = np.ceil(box[2:] * sides + margin).astype(int)
    window = np.s_[top:bottom, left:right]

    full_logits = cv2.resize(logits, size[::-1], interpolation=cv2.INTER_LINEAR)
    inside = _without_specks(full_logits[window] > MASK_THRESHOLD)
    mask = np.zeros(size, bool)
    mask[window] = _without_holes(inside, MAX_HOLE_SHARE * np.count_nonzero(inside))
    return mask


def _without_specks(mask: np.ndarray) -> np.ndarray:
    """An (H, W) bool mask without the components that are far smaller than its largest."""
    components, areas = connected_components(mask)
    return (areas > MIN_COMPONENT_SHARE * areas.max()).take(components)


def _without_holes(mask: np.ndarray, max_area: float) -> np.ndarray:
    """An (H, W) bool mask in which the holes of at most this area are filled."""
    components, areas = connected_components(np.pad(~mask, 1, constant_values=True))
    is_filled = areas <= max_area
    is_filled[components[0, 0]] = False  # the outside
    return is_filled.take(components[1:-1, 1:-1])


def stack_things(masks: list[np.ndarray], size: tuple[int, int]) -> np.ndarray:
    """Make overlapping masks disjoint. The smaller lies on top, and a duplicate is dropped.

    Args:
        masks: N of (H, W) bool.
        size: (H, W).

    Returns:
        The segment map, in which mask i has the value i + 1.
    """
    segments = np.zeros(size, np.uint8)
    areas = [np.count_nonzero(mask) for mask in masks]
    for thing in np.argsort(areas, kind="stable"):
        visible = masks[thing] & (segments == 0)
        visible_area = np.count_nonzero(visible)
        if visible_area < MIN_VISIBLE_SHARE * areas[thing]:
            continue
        if visible_area < areas[thing]:
            visible = _without_specks(visible)
        segments[visible] = thing + 1
    return _without_cracks(segments)


def _without_cracks(segments: np.ndarray) -> np.ndarray:
    """Give a small or thin gap between things to the nearest of them."""
    is_gap = segments == 0
    window = np.ones((2 * CRACK_RADIUS + 1,) * 2, np.uint8)
    highest = cv2.dilate(segments, window)
    lowest = cv2.erode(segments - np.uint8(1), window)  # a gap wraps round to 255
    is_near_two = highest > lowest.astype(np.int16) + 1
    is_wide = cv2.morphologyEx(is_gap.view(np.uint8), cv2.MORPH_OPEN, window).view(bool)
    is_crack = is_gap & is_near_two & ~is_wide

    components, areas = connected_components(is_gap & ~is_crack)
    is_small = (areas > 0) & (areas < MAX_CRACK_SHARE * segments.size)
    is_crack |= is_small.take(components)
    if not is_crack.any():
        return segments
    return np.where(is_crack, fill_from_nearest(segments, ~is_gap), segments)
