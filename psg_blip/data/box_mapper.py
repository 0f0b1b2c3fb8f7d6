"""From a record to the labels and boxes of a relation model. A record needs no photo and no PNG.

N: nodes   E: ordered pairs of two nodes, row by row   P: predicates
"""

from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode, configurable

from psg_blip.structures import SceneGraph, Vocabulary
from psg_blip.structures.masks import IdMap, RunLengths
from psg_blip.utils.errors import PsgError

from .augmentation import flips, handed_predicates
from .catalog import model_vocabulary
from .mapper import InferenceMapper
from .records import Record, record_id_map, record_labels, record_photo, true_graph

PHOTO_SIDE = 224  # the appearance encoders see no more
BOX_NOISE = 0.02  # the spread of a box's edges in training, as a share of its side
STRETCH_NOISE = 0.05  # the spread of the logarithm of each axis's scale


def record_boxes(record: Record) -> np.ndarray:
    """(N, 4) XYXY: the record's boxes or, if it has none, those of its masks."""
    if "annotations" in record:
        return np.array([annotation["bbox"] for annotation in record["annotations"]], float)
    if not Path(record["pan_seg_file_name"]).is_file():
        raise PsgError(
            f"image_id {record['image_id']!r} has no `annotations` with boxes, "
            f"and there is no PNG at {record['pan_seg_file_name']}"
        )
    return record_id_map(record).run_lengths().boxes()


def box_graph(record: Record, vocabulary: Vocabulary) -> SceneGraph:
    """A record's true graph. If it has no PNG, its boxes are painted, the smallest on top."""
    if Path(record["pan_seg_file_name"]).is_file():
        return true_graph(record, vocabulary)
    boxes = record_boxes(record).round().astype(int).clip(0)
    pixels = np.zeros((record["height"], record["width"]), np.int16)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    for node in np.argsort(-areas, kind="stable"):
        left, top, right, bottom = boxes[node]
        pixels[top:bottom, left:right] = node + 1
    return true_graph(record, vocabulary, IdMap(pixels, np.arange(1, len(boxes) + 1)).run_lengths())


class BoxMapper:
    """Makes a sample with "labels" (N,) and "boxes" (N, 4) from a record.

    The sample also has an "image", if the model reads pixels and the photo exists.

    Args:
        vocabulary: the dataset's.
        flip: whether training mirrors half the samples.
        resizer: prepares the "image". With None, no photo is read.
    """

    @configurable
    def __init__(
        self, *, vocabulary: Vocabulary, flip: bool, resizer: InferenceMapper | None
    ) -> None:
        self.vocabulary = vocabulary
        self.flip = flip
        self.resizer = resizer
        self.handed = handed_predicates(vocabulary)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        needs_pixels = cfg.MODEL.CONTEXT_CRF.APPEARANCE != "none"
        resizer = InferenceMapper(short_side=PHOTO_SIDE, long_limit=4 * PHOTO_SIDE)
        return {
            "vocabulary": model_vocabulary(cfg),
            "flip": flips(cfg),
            "resizer": resizer if needs_pixels else None,
        }

    def _sample(self, record: Record) -> Record:
        sample = {key: record[key] for key in ("image_id", "file_name", "height", "width")}
        sample["labels"] = np.array(record_labels(record))
        sample["boxes"] = record_boxes(record)
        if self.resizer and Path(record["file_name"]).is_file():
            sample["image"] = self.resizer.prepare(record_photo(record))["image"]
            sample["photo_boxes"] = sample["boxes"] / ([record["width"], record["height"]] * 2)
        return sample

    def for_inference(self, record: Record) -> Record:
        """Also gives the true "masks", which the predicted graph takes as its nodes."""
        return self._sample(record) | {"masks": box_graph(record, self.vocabulary).masks}

    def for_validation(self, record: Record) -> Record:
        """Also gives the targets of the loss: the true "graph" without masks, and two arrays.

        "is_listed" (E, P) marks the record's relations. "is_known" (E, P) is False where the
        source did not look for that relation, so that its absence says nothing.
        """
        sample = self._sample(record)
        labels = sample["labels"]
        edges = np.array(record["relations"], np.int64).reshape(-1, 3)

        shape = (len(labels), len(labels), len(self.vocabulary.predicates))
        is_listed = np.zeros(shape, bool)
        is_listed[tuple(edges.T)] = True
        is_known = np.full(shape, "annotated" not in record)
        for subjects, objects, predicates in record.get("annotated", ()):
            is_in_scope = subjects[labels, None] & objects[labels]
            is_known[is_in_scope] |= predicates

        is_pair = ~np.eye(len(labels), dtype=bool)
        no_masks = RunLengths([], (record["height"], record["width"]))
        return sample | {
            "graph": SceneGraph(self.vocabulary, labels, no_masks, edges),
            "is_listed": is_listed[is_pair],
            "is_known": is_known[is_pair],
        }

    def __call__(self, record: Record, rng: np.random.Generator | None = None) -> Record:
        """A training sample: that of `for_validation`, augmented, and with a "seed" for dropout."""
        rng = rng or np.random.default_rng(np.random.randint(2**31))
        sample = self.for_validation(record)
        may_flip = self.flip and self.handed.isdisjoint(sample["graph"].edges[:, 2].tolist())
        return _augmented(sample, may_flip, rng) | {"seed": int(rng.integers(2**31))}


def _augmented(sample: Record, may_flip: bool, rng: np.random.Generator) -> Record:
    """The sample with its frame mirrored and stretched, and noise on its boxes."""
    corners = sample["boxes"].reshape(-1, 2, 2).copy()
    if may_flip and rng.random() < 0.5:
        corners[..., 0] = sample["width"] - corners[:, ::-1, 0]
    sizes = corners[:, 1:] - corners[:, :1]
    corners += BOX_NOISE * sizes * rng.standard_normal(corners.shape)
    stretch = np.exp(STRETCH_NOISE * rng.standard_normal(2))
    return sample | {
        "boxes": (corners * stretch).reshape(-1, 4),
        "width": sample["width"] * stretch[0],
        "height": sample["height"] * stretch[1],
    }
