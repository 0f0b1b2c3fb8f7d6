"""Augmentation of a photo together with its map of segment ids.

A photo is (H, W, 3) uint8 RGB, and a map of ids is (H, W) int32, with 0 for void.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import cv2
import numpy as np
from detectron2.config import CfgNode
from detectron2.data import transforms

from psg_blip.structures import Vocabulary

from .images import fitted_size, resize_id_map, resize_photo


class Augment(Protocol):
    """Changes a photo and its ids alike. Its draws come from `rng` alone."""

    def __call__(
        self, photo: np.ndarray, ids: np.ndarray, may_flip: bool, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]: ...


def handed_predicates(vocabulary: Vocabulary) -> set[int]:
    """The predicates that a mirror would make false. An image that has one is never flipped."""
    handed = set()
    for index, name in enumerate(vocabulary.predicates):
        if {"left", "right"} & set(re.split("[^a-z]+", name.lower())):
            handed.add(index)
    return handed


def flips(cfg: CfgNode) -> bool:
    """Whether training mirrors half of its photos."""
    return cfg.INPUT.RANDOM_FLIP == "horizontal"


@dataclass(frozen=True)
class FlipCropResize:
    """The paper's augmentation, which is DETR's.

    Args:
        short_sides: the photo is resized so that its short side is one of these.
        max_size: the limit of its long side.
        flip: whether half of the photos are mirrored.
        crop_short_sides: if any, half of the photos are first resized to one of these, and cropped.
        crop_range: the least and the most pixels of a crop's side.
    """

    short_sides: Sequence[int]
    max_size: int
    flip: bool
    crop_short_sides: Sequence[int] = ()
    crop_range: tuple[int, int] = (384, 600)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> Self:
        settings = cfg.INPUT
        short_sides = settings.MIN_SIZE_TRAIN
        if settings.MIN_SIZE_TRAIN_SAMPLING == "range":
            short_sides = range(short_sides[0], short_sides[-1] + 1)
        return cls(
            short_sides,
            max_size=settings.MAX_SIZE_TRAIN,
            flip=flips(cfg),
            crop_short_sides=settings.CROP.SHORT_SIDES if settings.CROP.ENABLED else (),
            crop_range=settings.CROP.SIDE_RANGE,
        )

    def __call__(
        self, photo: np.ndarray, ids: np.ndarray, may_flip: bool, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.flip and rng.random() < 0.5 and may_flip:
            photo = cv2.flip(photo, 1)
            ids = cv2.flip(ids, 1)
        if self.crop_short_sides and rng.random() < 0.5:
            size = fitted_size(photo.shape, int(rng.choice(self.crop_short_sides)))
            window = self._crop_span(size[0], rng), self._crop_span(size[1], rng)
            photo = resize_photo(photo, size)[window]
            ids = resize_id_map(ids, size)[window]
        size = fitted_size(photo.shape, int(rng.choice(self.short_sides)), self.max_size)
        return resize_photo(photo, size), resize_id_map(ids, size)

    def _crop_span(self, side: int, rng: np.random.Generator) -> slice:
        shortest, longest = (min(side, limit) for limit in self.crop_range)
        length = rng.integers(shortest, longest, endpoint=True)
        start = rng.integers(side - length, endpoint=True)
        return slice(start, start + length)


class Detectron2Augmentations:
    """Applies a list of detectron2's augmentations or transforms."""

    def __init__(self, augmentations: Sequence[Any]) -> None:
        self.augmentations = transforms.AugmentationList(list(augmentations))

    def __call__(
        self, photo: np.ndarray, ids: np.ndarray, may_flip: bool, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        # detectron2 resizes no int32, and pads with 0, 128 or 255. Negative floats survive both.
        segment_ids, index = np.unique(ids, return_inverse=True)
        sample = transforms.AugInput(photo, sem_seg=(-1 - index).astype(np.float32))

        global_state = np.random.get_state()  # which detectron2 draws from
        np.random.seed(rng.integers(2**32))
        try:
            applied = self.augmentations(sample)
        finally:
            np.random.set_state(global_state)

        photo = sample.image.clip(0, 255).astype(np.uint8)
        index = (-1 - sample.sem_seg).astype(np.int64)
        ids = np.where(index >= 0, segment_ids[index.clip(min=0)], 0).astype(np.int32)
        num_flips = sum(isinstance(step, transforms.HFlipTransform) for step in applied.transforms)
        if num_flips % 2 and not may_flip:
            return cv2.flip(photo, 1), cv2.flip(ids, 1)
        return photo, ids
