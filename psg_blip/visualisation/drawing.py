"""What a page needs to draw a photo: its JPEG, and its masks as SVG outlines."""

from collections.abc import Iterator, Sequence

import cv2
import msgspec
import numpy as np

from psg_blip.structures.masks import RunLengths

from .segments import preview_id_map

JPEG_QUALITY = 70


class Region(msgspec.Struct):
    """One node's mask, in the pixels of the preview."""

    node: int
    outline: str  # an SVG path
    x: int  # x and y are the point that lies deepest inside the mask
    y: int


class Drawing(msgspec.Struct):
    jpeg: bytes  # JSON holds it as base64
    regions: list[list[Region]]  # of each panel, the largest first, so that none hides another


def make_drawing(photo: np.ndarray, panel_masks: Sequence[RunLengths]) -> Drawing:
    """Encode a photo and its masks.

    Args:
        photo: (H, W, 3) uint8 RGB, at the masks' preview size.
        panel_masks: the masks of each panel. They may overlap.

    Returns:
        The drawing. It leaves out the masks that are too small to have a pixel in the preview.
    """
    bgr = cv2.cvtColor(photo, cv2.COLOR_RGB2BGR)
    _, jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
    return Drawing(jpeg.tobytes(), [_regions(masks) for masks in panel_masks])


def _regions(masks: RunLengths) -> list[Region]:
    regions = [_region(node, mask) for node, mask in _preview_masks(masks) if mask.any()]
    areas = masks.areas()
    return sorted(regions, key=lambda region: -areas[region.node])


def _preview_masks(masks: RunLengths) -> Iterator[tuple[int, np.ndarray]]:
    """Each node, with its (H, W) bool mask at the preview size."""
    nodes = range(len(masks.rles))
    if masks.disjoint:
        id_map = preview_id_map(masks)
        for node in nodes:
            yield node, id_map == node + 1
    else:
        for node in nodes:
            yield node, preview_id_map(masks[np.array([node])]) == 1


def _region(node: int, mask: np.ndarray) -> Region:
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    crop = mask[top : top + height, left : left + width].view(np.uint8)

    contours, _ = cv2.findContours(
        crop, cv2.RETR_LIST, cv2.CHAIN_APPROX_TC89_L1, offset=(left, top)
    )
    polygons = [" ".join(map(str, contour.ravel().tolist())) for contour in contours]
    outline = "".join(f"M{polygon}Z" for polygon in polygons)

    # A label needs only a rough centre, so a large mask is sampled.
    step = 1 + min(width, height) // 64
    samples = crop[::step, ::step]
    if not samples.any():
        step = 1
        samples = crop
    depths = cv2.distanceTransform(np.pad(samples, 1), cv2.DIST_L2, 3)[1:-1, 1:-1]
    rows, columns = np.nonzero(depths == depths.max())
    middle = len(rows) // 2  # a rectangle has a whole ridge of deepest points
    return Region(node, outline, left + step * int(columns[middle]), top + step * int(rows[middle]))
