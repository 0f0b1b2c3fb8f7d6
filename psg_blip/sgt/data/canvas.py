"""A photo on a wider canvas: the input of the layout and image stages.

Boxes are XYXY, as fractions of the canvas's width and height. N: nodes
"""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from detectron2.config import CfgNode

from psg_blip.data.images import fitted_size, resize_photo
from psg_blip.data.records import Record
from psg_blip.structures import SceneGraph
from psg_blip.structures.masks import IdMap

SIZE_DIVISOR = 16  # the sides of a resized canvas are multiples of this
PER_NODE_KEYS = ("is_new", "visible_boxes", "colours", "boxes")


class Margins(NamedTuple):
    """The pixels that the canvas adds on each side of the photo."""

    left: int
    top: int
    right: int
    bottom: int

    def canvas_size(self, photo_shape: tuple[int, ...]) -> tuple[int, int]:
        """The height and width of the canvas around a photo of this shape."""
        return self.top + photo_shape[0] + self.bottom, self.left + photo_shape[1] + self.right

    def window(self, canvas_shape: tuple[int, ...]) -> tuple[slice, slice]:
        """The rows and the columns of the photo on a canvas of this shape."""
        rows = slice(self.top, canvas_shape[0] - self.bottom)
        columns = slice(self.left, canvas_shape[1] - self.right)
        return rows, columns

    def repeat_border(self, photo: np.ndarray) -> np.ndarray:
        """The canvas, with the photo's outermost pixels repeated over the margins."""
        return cv2.copyMakeBorder(
            photo, self.top, self.bottom, self.left, self.right, cv2.BORDER_REPLICATE
        )

    def box_scale(self, photo_shape: tuple[int, ...]) -> np.ndarray:
        """(4,): multiply a box by it to turn fractions of the canvas into pixels."""
        height, width = self.canvas_size(photo_shape)
        return np.array([width, height, width, height])


def canvas_sample(
    photo: np.ndarray, graph: SceneGraph, margins: Margins, input_cfg: CfgNode
) -> Record:
    """Put a photo on its canvas, and resize both for a model.

    Args:
        photo: (height, width, 3) uint8 RGB.
        graph: its masks are in the photo's pixels. A node with no pixel lies beyond the frame.
        margins: in the photo's pixels.
        input_cfg: the config's INPUT, whose test sizes give the model's H and W.

    Returns:
        A sample with these keys:
            "image": (3, H, W) uint8, with the photo's border repeated over the margins. It is an
                array, as a loader's worker would spend a file descriptor on a tensor.
            "image_margins": the margins in the pixels of "image".
            "window": (4,), the box of the photo.
            "aspect": (2,), the canvas's width and height, divided by its short side.
            "graph": the graph, with its masks at (H, W).
            "is_new": (N,) bool, the nodes that the photo does not show.
            "visible_boxes": (N, 4), the box of what the photo shows of a node; 0 for a new one.
            "colours": (N, 3), a node's mean colour in −1…1; 0 for a new one.
    """
    canvas_size = margins.canvas_size(photo.shape)
    box_scale = margins.box_scale(photo.shape)
    offset = np.array([margins.left, margins.top, margins.left, margins.top])
    window = (offset + (0, 0, photo.shape[1], photo.shape[0])) / box_scale

    height, width = _input_size(canvas_size, input_cfg)
    x0, y0, x1, y1 = _to_whole_pixels(window, height, width)
    image_margins = Margins(x0, y0, width - x1, height - y1)
    resized_photo = resize_photo(photo, (y1 - y0, x1 - x0))

    num_nodes = len(graph.labels)
    masks = graph.masks.run_lengths()
    id_map = masks.paint(resized_photo.shape[:2])
    canvas_id_map = np.pad(id_map, ((y0, height - y1), (x0, width - x1)))
    is_new = masks.areas() == 0
    visible_boxes = (masks.boxes() + offset) / box_scale * ~is_new[:, None]
    return {
        "image": image_margins.repeat_border(resized_photo).transpose(2, 0, 1),
        "image_margins": image_margins,
        "window": window.astype(np.float32),
        "aspect": np.array(canvas_size[::-1], np.float32) / min(canvas_size),
        "graph": replace(graph, masks=IdMap(canvas_id_map, np.arange(1, num_nodes + 1))),
        "is_new": is_new,
        "visible_boxes": visible_boxes.astype(np.float32),
        "colours": _mean_colours(resized_photo, id_map, num_nodes),
    }


def select_nodes(sample: Record, nodes: np.ndarray) -> Record:
    """A canvas sample with only these nodes."""
    selected = {key: sample[key][nodes] for key in PER_NODE_KEYS if key in sample}
    return sample | selected | {"graph": sample["graph"].select_nodes(nodes)}


def reaches_beyond(boxes: np.ndarray, window: np.ndarray) -> np.ndarray:
    """(N,) bool: whether each of the (N, 4) boxes reaches out of the window."""
    starts_before = boxes[:, :2] < window[:2] - 1e-5
    ends_after = boxes[:, 2:] > window[2:] + 1e-5
    return (starts_before | ends_after).any(1)


def _input_size(canvas_size: tuple[int, int], input_cfg: CfgNode) -> list[int]:
    short_side = input_cfg.MIN_SIZE_TEST or min(canvas_size)
    size = fitted_size(canvas_size, short_side, input_cfg.MAX_SIZE_TEST)
    return [max(1, round(side / SIZE_DIVISOR)) * SIZE_DIVISOR for side in size]


def _to_whole_pixels(box: np.ndarray, height: int, width: int) -> list[int]:
    """The box in the pixels of an image of this size. It keeps at least one pixel."""
    size = np.array([width, height])
    top_left = np.minimum(np.rint(box[:2] * size), size - 1)
    bottom_right = np.maximum(np.rint(box[2:] * size), top_left + 1)
    return np.concatenate([top_left, bottom_right]).astype(int).tolist()


def _mean_colours(photo: np.ndarray, id_map: np.ndarray, num_nodes: int) -> np.ndarray:
    """(N, 3) in −1…1. In `id_map`, node i has the id i + 1."""
    ids = id_map.ravel()
    areas = np.bincount(ids, minlength=num_nodes + 1)
    channels = photo.reshape(-1, 3).T / 127.5 - 1
    sums = np.column_stack([np.bincount(ids, channel, num_nodes + 1) for channel in channels])
    return (sums / np.maximum(areas, 1)[:, None])[1:].astype(np.float32)
