"""From a dataset's record to a model's input."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable

from psg_blip.config.models import scored_mode
from psg_blip.structures import Vocabulary
from psg_blip.structures.masks import IdMap
from psg_blip.structures.modes import GIVEN_MASKS

from .augmentation import Augment, Detectron2Augmentations, FlipCropResize, handed_predicates
from .catalog import model_vocabulary
from .images import fitted_size, resize_photo
from .records import Record, record_id_map, record_photo, true_graph

MAX_DRAWS = 10  # of an augmentation, until one keeps a relation


class InferenceMapper:
    """Resizes the photo, and passes on only as much of the truth as the mode allows.

    It is built as `InferenceMapper(cfg)`.

    Args:
        short_side: of the resized photo. 0 keeps the size, as in detectron2.
        long_limit: the limit of its long side.
        mode: in "sgcls" the true "masks" are passed on, and in "predcls" their "labels" too.
    """

    @configurable
    def __init__(self, *, short_side: int, long_limit: int, mode: str = "sgdet") -> None:
        self.short_side = short_side
        self.long_limit = long_limit
        self.mode = mode

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {
            "short_side": cfg.INPUT.MIN_SIZE_TEST,
            "long_limit": cfg.INPUT.MAX_SIZE_TEST,
            "mode": scored_mode(cfg),
        }

    def __call__(self, record: Record) -> Record:
        """The record's "image_id" and "file_name", with what `prepare` makes of its photo."""
        sample = {"image_id": record["image_id"], "file_name": record["file_name"]}
        sample |= self.prepare(record_photo(record))
        if self.mode in GIVEN_MASKS:
            sample["masks"] = record_id_map(record).run_lengths()
        if self.mode == "predcls":
            sample["labels"] = [segment["category_id"] for segment in record["segments_info"]]
        return sample

    def prepare(self, photo: np.ndarray) -> Record:
        """From (H, W, 3) uint8 RGB to its "height" and "width", and a (3, h, w) "image"."""
        height, width, _ = photo.shape
        size = fitted_size(photo.shape, self.short_side or min(height, width), self.long_limit)
        return {"image": _as_tensor(resize_photo(photo, size)), "height": height, "width": width}


class TrainingMapper:
    """Augments a photo and its masks, and drops the nodes and the edges that a crop leaves out.

    `TrainingMapper(cfg)` flips, crops and resizes as the paper does.
    `TrainingMapper(cfg, augmentations=[…])` applies a list of detectron2's transforms instead.

    Args:
        vocabulary: the dataset's.
        augmentations: a list of detectron2's, or a function such as `FlipCropResize`.
    """

    @configurable
    def __init__(self, *, vocabulary: Vocabulary, augmentations: Sequence[Any] | Augment) -> None:
        self.vocabulary = vocabulary
        self.handed = handed_predicates(vocabulary)
        self.augment: Augment
        if isinstance(augmentations, Sequence):
            self.augment = Detectron2Augmentations(augmentations)
        else:
            self.augment = augmentations

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {
            "vocabulary": model_vocabulary(cfg),
            "augmentations": FlipCropResize.from_config(cfg),
        }

    def __call__(self, record: Record, rng: np.random.Generator | None = None) -> Record:
        """Make one sample.

        Args:
            record: from a dataset.
            rng: for all the draws. detectron2's loaders give none, and then NumPy's global seed
                decides.

        Returns:
            The record's "image_id", "file_name", "height" and "width", and:
            "image": (3, H, W) uint8 RGB.
            "graph": the truth, with one predicate for each pair, drawn at random.
            "predicates": all the predicates that the image shows.
            "seed": for the draws of the model and of its losses.
        """
        rng = rng or np.random.default_rng(np.random.randint(2**31))
        whole_photo = record_photo(record)
        whole_masks = record_id_map(record)
        may_flip = self.handed.isdisjoint(predicate for _, _, predicate in record["relations"])

        for _ in range(MAX_DRAWS):
            photo, ids = self.augment(whole_photo, whole_masks.pixels, may_flip, rng)
            masks = IdMap(ids, whole_masks.ids)
            is_visible = np.isin(masks.ids, masks.painted_ids())
            graph = true_graph(record, self.vocabulary, masks).select_nodes(is_visible)
            if len(graph.edges) or not record["relations"]:
                break

        shuffled = graph.select_edges(rng.permutation(len(graph.edges)))
        return {
            **{key: record[key] for key in ("image_id", "file_name", "height", "width")},
            "image": _as_tensor(photo),
            "graph": shuffled.one_edge_per_pair(),
            "predicates": np.unique(graph.edges[:, 2]),
            "seed": int(rng.integers(2**31)),
        }


def _as_tensor(photo: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.ascontiguousarray(photo)).permute(2, 0, 1)
