"""The two forms of a graph's masks: run lengths, which may overlap, and an id map, which cannot.

N, M: masks   H, W: their height and width

Run lengths count the pixels down the columns, as COCO's do: pixel (y, x) has position x * H + y.
The runs are outside and inside the mask in turn, and the first is outside.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as coco

Rle = Any  # COCO's {"size": [H, W], "counts": the compressed run lengths, as bytes}


@dataclass(frozen=True)
class RunLengths:
    """N masks as COCO's run lengths. They may overlap.

    Attributes:
        rles: the masks, as pycocotools encodes them.
        size: (H, W).
    """

    rles: list[Rle]
    size: tuple[int, int]

    @classmethod
    def from_dense(cls, masks: Iterable[np.ndarray], size: tuple[int, int]) -> "RunLengths":
        """Encode masks one at a time, so that a generator needs the memory of only one.

        Args:
            masks: (H, W) arrays, which are not zero inside the mask.
            size: (H, W).
        """
        column_major = (row_major((mask != 0).T).T for mask in masks)
        return cls([coco.encode(mask) for mask in column_major], size)

    @classmethod
    def from_boundaries(
        cls, boundaries: Iterable[np.ndarray], size: tuple[int, int]
    ) -> "RunLengths":
        """Encode masks from the positions at which their runs change.

        Args:
            boundaries: for each mask, the rising positions at which it starts or stops.
            size: (H, W).
        """
        height, width = size
        rles = []
        for positions in boundaries:
            bounds = np.concatenate([[0], positions, [height * width]])
            runs = bounds[1:] - bounds[:-1]
            if runs[-1] == 0:  # the mask holds the last pixel
                runs = runs[:-1]
            uncompressed: Rle = {"size": [height, width], "counts": runs}
            rles.append(coco.frPyObjects(uncompressed, height, width))
        return cls(rles, size)

    def __getitem__(self, index: np.ndarray) -> "RunLengths":
        return RunLengths([self.rles[i] for i in index], self.size)

    def run_lengths(self) -> "RunLengths":
        """These masks. `IdMap` has the same method, so a caller need not know the form."""
        return self

    def areas(self) -> np.ndarray:
        """(N,) int64, in pixels."""
        return self._areas

    @cached_property
    def _areas(self) -> np.ndarray:
        return np.array([coco.area(rle) for rle in self.rles], np.int64)

    def boxes(self) -> np.ndarray:
        """(N, 4) float64 XYXY. An empty mask's box is all zeros."""
        boxes = np.array([coco.toBbox(rle) for rle in self.rles]).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        return boxes

    def dense(self, index: int) -> np.ndarray:
        """One mask, as (H, W) bool."""
        return _expand_runs(_runs_of(self.rles[index])).reshape(self.size, order="F")

    def paint(self, size: tuple[int, int] | None = None) -> np.ndarray:
        """Draw the masks as one map. Where they overlap, the later mask lies on top.

        Args:
            size: the map's height and width, if not the masks'. Each of its pixels takes the
                nearest pixel's value, and no mask is decoded at a larger size than this.

        Returns:
            An int32 map in which mask i has the value i + 1, and a pixel of no mask has 0.
        """
        size = size or self.size
        # An enlargement repeats rows and columns. Each is drawn once, and copied at the end.
        rows, row_copies = np.unique(_nearest(size[0], self.size[0]), return_inverse=True)
        columns, column_copies = np.unique(_nearest(size[1], self.size[1]), return_inverse=True)
        positions = (columns[:, None] * self.size[0] + rows).ravel()

        values = np.zeros(len(positions), np.int32)
        for value, rle in enumerate(self.rles, 1):
            run_stops = np.searchsorted(positions, _runs_of(rle).cumsum(dtype=np.int32))
            values[_expand_runs(np.diff(run_stops, prepend=0))] = value

        transposed = values.reshape(len(columns), len(rows))
        if transposed.shape != size[::-1]:
            transposed = transposed[column_copies][:, row_copies]
        return np.ascontiguousarray(transposed.T)

    def enlarged(self, size: tuple[int, int]) -> "RunLengths":
        """Resize the masks by the nearest pixel, without drawing them at the new size.

        Args:
            size: the new height and width. Neither may be smaller than the old.
        """
        if size == self.size:
            return self
        masks = (self.dense(index) for index in range(len(self.rles)))
        boundaries = (_enlarged_boundaries(mask, size) for mask in masks)
        return RunLengths.from_boundaries(boundaries, size)

    def intersections(self, other: "RunLengths") -> np.ndarray:
        """(N, M) int64: the pixels that each of these masks shares with each of the other's."""
        if not self.rles or not other.rles:
            return np.zeros((len(self.rles), len(other.rles)), np.int64)
        # Against a "crowd", pycocotools divides the intersection by the first mask's area.
        is_crowd = [True] * len(other.rles)
        shares = np.asarray(coco.iou(self.rles, other.rles, is_crowd))
        return np.rint(shares * self.areas()[:, None]).astype(np.int64)

    @cached_property
    def disjoint(self) -> bool:
        """Whether no pixel is in two masks."""
        if not self.rles:
            return True
        return bool(coco.area(coco.merge(self.rles)) == self.areas().sum())


@dataclass(frozen=True)
class IdMap:
    """N disjoint masks in one array: mask i is `pixels == ids[i]`.

    Attributes:
        pixels: (H, W) int32. A pixel whose value is not among the ids is void.
        ids: (N,) each mask's value.
    """

    pixels: np.ndarray
    ids: np.ndarray

    def __getitem__(self, index: np.ndarray) -> "IdMap":
        return IdMap(self.pixels, self.ids[index])

    @property
    def size(self) -> tuple[int, int]:
        """(H, W)."""
        return self.pixels.shape[0], self.pixels.shape[1]

    def dense(self, index: int) -> np.ndarray:
        """One mask, as (H, W) bool."""
        return self.pixels == self.ids[index]

    def painted_ids(self) -> np.ndarray:
        """The values that occur in the map, sorted."""
        flat = self.pixels.ravel()
        return np.unique(flat[_run_starts(flat)])

    def run_lengths(self) -> RunLengths:
        """The same masks as run lengths. It takes one pass over the pixels for all of them."""
        flat = self.pixels.ravel(order="F")
        starts = _run_starts(flat)
        stops = np.append(starts[1:], flat.size)
        spans = np.stack([starts, stops], axis=1)
        values = flat[starts]
        boundaries = (spans[values == segment_id].ravel() for segment_id in self.ids)
        return RunLengths.from_boundaries(boundaries, self.size)


def row_major(mask: np.ndarray) -> np.ndarray:
    """An (H, W) bool mask as uint8, stored row by row. `RunLengths.dense` stores it by columns."""
    values = mask.view(np.uint8)
    if values.flags.c_contiguous or not values.flags.f_contiguous:
        return np.ascontiguousarray(values)
    return cv2.transpose(values.T)  # on a large photo, this is several times as fast as NumPy


def decode_counts(texts: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Decode and check COCO's compressed run lengths. pycocotools has no function for either.

    Args:
        texts: the "counts" of N masks; at least one.

    Returns:
        runs: (R,) int64, the run lengths of all the masks, one mask after another.
        first_runs: (N,) the index in `runs` at which each mask starts.

    Raises:
        ValueError: if pycocotools would misread a text.
    """
    # A character holds five bits of a number, low bits first. Its sixth says that more follow.
    codes = np.frombuffer(b"".join(texts), np.uint8) - np.uint8(ord("0"))
    text_stops = np.cumsum([len(text) for text in texts])
    if not all(texts) or codes.max() > 63 or codes[text_stops - 1].max() > 31:
        raise ValueError("not a COCO run-length string")
    last_characters = np.flatnonzero(codes < 32)
    runs = _decode_numbers(codes, last_characters)

    # From a mask's fourth number on, each is the difference from the run two before it.
    bounds = np.append(0, np.searchsorted(last_characters, text_stops))
    for start, stop in pairwise(bounds.tolist()):
        for alternate_runs in (runs[start + 1 : stop : 2], runs[start + 2 : stop : 2]):
            np.add.accumulate(alternate_runs, out=alternate_runs)

    # Only a mask's first run may be empty. pycocotools takes any other as the mask's end.
    first_runs = bounds[:-1]
    if runs.min() < 0 or np.count_nonzero(runs == 0) > np.count_nonzero(runs[first_runs] == 0):
        raise ValueError("a run is negative or empty")
    return runs, first_runs


def _decode_numbers(codes: np.ndarray, last_characters: np.ndarray) -> np.ndarray:
    """Join the groups of five bits into signed numbers, from each number's last group back."""
    lengths = np.diff(last_characters, prepend=-1)
    longest = lengths.max()
    if longest > 6:
        raise ValueError("a run is too long")
    # The last group's highest bit is the sign.
    numbers = (codes[last_characters] ^ 16).astype(np.int64) - 16
    for back in range(1, longest):
        longer = np.flatnonzero(lengths > back)
        bits = codes[last_characters[longer] - back] & 31
        numbers[longer] = (numbers[longer] << 5) | bits
    return numbers


def _runs_of(rle: Rle) -> np.ndarray:
    runs, _ = decode_counts([rle["counts"]])
    return runs


def _expand_runs(runs: np.ndarray) -> np.ndarray:
    """A bool for each position: whether it is inside the mask."""
    is_inside = np.arange(len(runs)) % 2 == 1
    return np.repeat(is_inside, runs)


def _run_starts(flat: np.ndarray) -> np.ndarray:
    """The positions at which the value changes, and 0."""
    return np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)


def _nearest(new_length: int, old_length: int) -> np.ndarray:
    """For each pixel along a resized axis, the old pixel under its centre."""
    return ((np.arange(new_length) + 0.5) * old_length / new_length).astype(np.int32)


def _first_copies(new_length: int, old_length: int) -> np.ndarray:
    """For each old pixel along an enlarged axis, the first new one. `new_length` comes last."""
    return np.ceil(np.arange(old_length + 1) * new_length / old_length - 0.5).astype(np.int64)


def _enlarged_boundaries(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The positions at which an (H, W) bool mask starts or stops, once it is enlarged."""
    new_rows = _first_copies(size[0], mask.shape[0])
    new_columns = _first_copies(size[1], mask.shape[1])

    # Find where each old column enters and leaves the mask.
    padded = np.pad(mask.T, ((0, 0), (1, 1)))
    changes = np.flatnonzero(padded[:, 1:] ^ padded[:, :-1])
    column, row = np.divmod(changes, len(new_rows))

    # Repeat each change in every copy of its column.
    copies = np.diff(new_columns)[column]
    copy_index = np.arange(copies.sum()) - np.repeat(copies.cumsum() - copies, copies)
    in_first_copy = new_columns[column] * size[0] + new_rows[row]
    positions = np.repeat(in_first_copy, copies) + copy_index * size[0]

    # Where a run goes on into the next column, it stops and starts at one position. Those cancel.
    positions, counts = np.unique(positions, return_counts=True)
    return positions[counts % 2 == 1]
