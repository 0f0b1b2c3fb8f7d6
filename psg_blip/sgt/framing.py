"""A photo on a wider canvas: the input of the layout and image stages. Training pairs come from cropping.

Boxes are XYXY, as shares of the canvas's width and height. N: nodes
"""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from detectron2.config import CfgNode

from psg_blip.data.box_mapper import record_boxes
from psg_blip.data.catalog import model_vocabulary
from psg_blip.data.images import fitted_size, resize_photo
from psg_blip.data.mapper import flips, handed_predicates
from psg_blip.data.records import Record, Split, record_id_map, record_photo, true_graph
from psg_blip.structures import SceneGraph
from psg_blip.structures.masks import IdMap
from psg_blip.utils.errors import PsgError

from .scoring import rng_for

GRID = 16  # a canvas is resized to a multiple of this
PER_NODE = ("seen", "new", "colours", "boxes")


class Margins(NamedTuple):
    """The pixels that the canvas adds on each side of the photo."""

    left: int
    top: int
    right: int
    bottom: int

    def canvas(self, photo: np.ndarray) -> tuple[int, int]:
        return self.top + photo.shape[0] + self.bottom, self.left + photo.shape[1] + self.right

    def window(self, canvas: tuple[int, ...]) -> tuple[slice, slice]:
        return slice(self.top, canvas[0] - self.bottom), slice(self.left, canvas[1] - self.right)

    def repeat_border(self, photo: np.ndarray) -> np.ndarray:
        return cv2.copyMakeBorder(
            photo, self.top, self.bottom, self.left, self.right, cv2.BORDER_REPLICATE
        )


def on_canvas(photo: np.ndarray, graph: SceneGraph, margins: Margins, sides: CfgNode) -> Record:
    """The graph's masks are in the photo's pixels, and a node with no pixel is "new". `sides` is the config's INPUT."""
    canvas, masks = margins.canvas(photo), graph.masks.run_lengths()
    height, width = (
        max(1, round(s / GRID)) * GRID
        for s in fitted_size(canvas, sides.MIN_SIZE_TEST or min(canvas), sides.MAX_SIZE_TEST)
    )
    corner, scale = np.array(margins[:2] * 2), np.array(canvas[::-1] * 2)
    window = (corner + (0, 0, photo.shape[1], photo.shape[0])) / scale
    x0, y0 = (
        np.minimum(np.rint(window[:2] * (width, height)), (width - 1, height - 1))
        .astype(int)
        .tolist()
    )
    x1, y1 = (
        np.maximum(np.rint(window[2:] * (width, height)), (x0 + 1, y0 + 1)).astype(int).tolist()
    )
    small, owners = resize_photo(photo, (y1 - y0, x1 - x0)), masks.paint((y1 - y0, x1 - x0))
    count, new = len(graph.labels), masks.areas() == 0
    sums = [
        np.bincount(owners.ravel(), c, count + 1)[1:]
        for c in (None, *(small.reshape(-1, 3).T / 127.5 - 1))
    ]
    resized = Margins(x0, y0, width - x1, height - y1)
    owners = np.pad(owners, ((y0, resized.bottom), (x0, resized.right)))
    return {
        # An array, as a worker would spend a file on a tensor.
        "image": resized.repeat_border(small).transpose(2, 0, 1),
        "unseen": resized,  # the margins, in its pixels
        "window": window.astype(np.float32),
        "stretch": np.array(canvas[::-1], np.float32)
        / min(canvas),  # its width and height, in short sides
        "graph": replace(graph, masks=IdMap(owners, np.arange(1, count + 1))),
        "new": new,
        "seen": ((masks.boxes() + corner) / scale * ~new[:, None]).astype(
            np.float32
        ),  # (N, 4) what the photo shows
        "colours": (np.column_stack(sums[1:]) / np.maximum(sums[0], 1)[:, None]).astype(
            np.float32
        ),  # (N, 3) means
    }


def with_nodes(sample: Record, nodes: np.ndarray) -> Record:
    own = {key: sample[key][nodes] for key in PER_NODE if key in sample}
    return sample | own | {"graph": sample["graph"].select_nodes(nodes)}


def true_boxes(record: Record) -> np.ndarray:
    """(N, 4): the annotated ones or, if there are none, the masks'."""
    sides = (record["width"], record["height"]) * 2
    return (record_boxes(record) / sides).clip(0, 1).astype(np.float32)


class CropMapper:
    """Puts a random crop of a photo on a canvas that is the whole photo, and adds the true "boxes" and "whole" image.

    Given a `split`, it is for scoring: nothing is flipped, and an image's crop is always the same.
    """

    def __init__(self, cfg: CfgNode, split: Split | None = None) -> None:
        self.vocabulary, self.input = model_vocabulary(cfg), cfg.INPUT
        self.flip, self.handed = flips(cfg) and split is None, handed_predicates(self.vocabulary)
        if not 0 < cfg.INPUT.CROP.LEAST_SHARE <= 0.9:
            raise PsgError(
                f"INPUT.CROP.LEAST_SHARE must be over 0 and at most 0.9, not {cfg.INPUT.CROP.LEAST_SHARE}"
            )

    def __call__(self, record: Record, rng: np.random.Generator | None = None) -> Record:
        scoring, rng = rng is None, rng or rng_for(record)
        whole, masks, boxes = record_photo(record), record_id_map(record), true_boxes(record)
        ids = masks.pixels
        if (
            self.flip
            and rng.random() < 0.5
            and self.handed.isdisjoint(p for _, _, p in record["relations"])
        ):
            whole, ids = cv2.flip(whole, 1), cv2.flip(ids, 1)
            boxes[:, ::2] = 1 - boxes[:, 2::-2]
        margins = self._margins(ids.shape, rng)
        window = margins.window(ids.shape)
        graph = true_graph(record, self.vocabulary, IdMap(ids[window], masks.ids))
        sample = on_canvas(whole[window], graph, margins, self.input) | {
            "image_id": record["image_id"],
            "boxes": boxes,
        }
        sample["whole"] = resize_photo(whole, sample["image"].shape[1:]).transpose(2, 0, 1)
        sample["seed"] = int(rng.integers(2**31))
        if scoring:
            sample |= {"photo": whole[window], "margins": margins, "truth": whole}
        # A node that others cover entirely is not beyond the frame, and an empty box cannot be learned.
        covered = sample["new"] & ~beyond(boxes, sample["window"])
        return with_nodes(sample, np.flatnonzero(~covered & (boxes[:, 2:] > boxes[:, :2]).all(1)))

    def _margins(self, size: tuple[int, ...], rng: np.random.Generator) -> Margins:
        """Half the crops lose width, a sixth height, and a third both; a third of the time from one side only."""
        cut = np.array([(1, 0), (0, 1), (1, 1)][rng.choice(3, p=[1 / 2, 1 / 6, 1 / 3])])
        lost = (cut * (1 - rng.uniform(self.input.CROP.LEAST_SHARE, 0.9, 2)) * size[::-1]).astype(
            int
        )
        first = np.rint(lost * rng.uniform(-0.25, 1.25, 2).clip(0, 1)).astype(int)
        return Margins(*first.tolist(), *(lost - first).tolist())


def beyond(boxes: np.ndarray, window: np.ndarray) -> np.ndarray:
    """(N,): whether a box reaches out of the window."""
    return (boxes[:, :2] < window[:2] - 1e-5).any(1) | (boxes[:, 2:] > window[2:] + 1e-5).any(1)
