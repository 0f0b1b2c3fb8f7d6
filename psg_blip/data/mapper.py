"""From a dataset record to a model's input, with the paper's augmentation."""

import re
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode, configurable

from psg_blip.config.models import scored_mode
from psg_blip.structures import Vocabulary
from psg_blip.structures.masks import IdMap
from psg_blip.structures.modes import GIVEN_MASKS
from psg_blip.utils.errors import PsgError

from .catalog import model_vocabulary
from .images import fitted_size, resize_id_map, resize_photo
from .records import Record, record_id_map, record_photo, true_graph


def _tensor(photo: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.ascontiguousarray(photo)).permute(2, 0, 1)


def handed_predicates(vocabulary: Vocabulary) -> set[int]:
    """A mirror would falsify these, so an image that has one is never flipped."""
    words = [re.split("[^a-z]+", name.lower()) for name in vocabulary.predicates]
    return {index for index, name in enumerate(words) if "left" in name or "right" in name}


def flips(cfg: CfgNode) -> bool:
    if cfg.INPUT.RANDOM_FLIP not in ("horizontal", "none"):
        raise PsgError(
            f"INPUT.RANDOM_FLIP must be 'horizontal' or 'none', not {cfg.INPUT.RANDOM_FLIP!r}"
        )
    return cfg.INPUT.RANDOM_FLIP == "horizontal"


class InferenceMapper:
    """Resizes the photo. It passes on the true "masks" in SGCls, their "labels" too in PredCls, and nothing else."""

    @configurable
    def __init__(self, *, short_side: int, long_limit: int, mode: str = "sgdet") -> None:
        self.short_side, self.long_limit, self.mode = short_side, long_limit, mode

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {
            "short_side": cfg.INPUT.MIN_SIZE_TEST,
            "long_limit": cfg.INPUT.MAX_SIZE_TEST,
            "mode": scored_mode(cfg),
        }

    def __call__(self, record: Record) -> Record:
        sample = {
            "image_id": record["image_id"],
            "file_name": record["file_name"],
            **self.prepare(record_photo(record)),
        }
        if self.mode in GIVEN_MASKS:
            sample["masks"] = record_id_map(record).run_lengths()
        if self.mode == "predcls":
            sample["labels"] = [segment["category_id"] for segment in record["segments_info"]]
        return sample

    def prepare(self, photo: np.ndarray) -> Record:
        """From (H, W, 3) uint8 RGB. A short side of 0 keeps the size, as in detectron2."""
        size = fitted_size(photo.shape, self.short_side or min(photo.shape[:2]), self.long_limit)
        return {
            "image": _tensor(resize_photo(photo, size)),
            "height": photo.shape[0],
            "width": photo.shape[1],
        }


class TrainingMapper:
    """Flips, crops and resizes. Gives "image" (3, H, W) uint8 RGB, its "graph", and a "seed" for the loss's draws.

    The graph shows one predicate on a pair, and "predicates" lists them all.
    """

    @configurable
    def __init__(
        self,
        *,
        vocabulary: Vocabulary,
        short_sides: Sequence[int],
        long_limit: int,
        flip: bool,
        crop_short_sides: Sequence[int] = (),
        crop_range: tuple[int, int] = (384, 600),
    ) -> None:
        self.vocabulary, self.short_sides, self.long_limit, self.flip = (
            vocabulary,
            short_sides,
            long_limit,
            flip,
        )
        self.crop_short_sides, self.crop_range = crop_short_sides, crop_range
        self.handed = handed_predicates(vocabulary)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        sides = cfg.INPUT.MIN_SIZE_TRAIN
        return {
            "vocabulary": model_vocabulary(cfg),
            "short_sides": range(sides[0], sides[-1] + 1)
            if cfg.INPUT.MIN_SIZE_TRAIN_SAMPLING == "range"
            else sides,
            "long_limit": cfg.INPUT.MAX_SIZE_TRAIN,
            "flip": flips(cfg),
            "crop_short_sides": cfg.INPUT.CROP.SHORT_SIDES if cfg.INPUT.CROP.ENABLED else (),
            "crop_range": cfg.INPUT.CROP.SIDE_RANGE,
        }

    def __call__(self, record: Record, rng: np.random.Generator | None = None) -> Record:
        """Without `rng`, as under detectron2's loaders, the draws follow NumPy's global seed."""
        rng = rng or np.random.default_rng(np.random.randint(2**31))
        photo, masks = record_photo(record), record_id_map(record)
        ids = masks.pixels
        if (
            self.flip
            and rng.random() < 0.5
            and self.handed.isdisjoint(p for _, _, p in record["relations"])
        ):
            photo, ids = cv2.flip(photo, 1), cv2.flip(ids, 1)
        if self.crop_short_sides and rng.random() < 0.5:
            size = fitted_size(photo.shape, int(rng.choice(self.crop_short_sides)))
            window = self._span(size[0], rng), self._span(size[1], rng)
            photo, ids = resize_photo(photo, size)[window], resize_id_map(ids, size)[window]
        size = fitted_size(photo.shape, int(rng.choice(self.short_sides)), self.long_limit)
        photo, masks = resize_photo(photo, size), IdMap(resize_id_map(ids, size), masks.ids)

        graph = true_graph(record, self.vocabulary, masks).select_nodes(
            np.isin(masks.ids, masks.painted_ids())
        )
        return {
            **{key: record[key] for key in ("image_id", "file_name", "height", "width")},
            "image": _tensor(photo),
            "graph": graph.select_edges(rng.permutation(len(graph.edges))).one_edge_per_pair(),
            "predicates": np.unique(graph.edges[:, 2]),
            "seed": int(rng.integers(2**31)),
        }

    def _span(self, side: int, rng: np.random.Generator) -> slice:
        length = rng.integers(
            min(side, self.crop_range[0]), min(side, self.crop_range[1]), endpoint=True
        )
        start = rng.integers(side - length, endpoint=True)
        return slice(start, start + length)
