"""The two forms that a graph's masks take: one id map where they are disjoint, run lengths where they may overlap."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from pycocotools import mask as coco

Rle = Any  # COCO's {"size": [height, width], "counts": compressed run lengths, column by column}


@dataclass(frozen=True)
class RunLengths:
    """Masks as COCO run lengths."""

    rles: list[Rle]
    size: tuple[int, int]

    @classmethod
    def from_ends(cls, ends: Iterable[np.ndarray], size: tuple[int, int]) -> "RunLengths":
        """For each mask, the rising places, counted down the columns, at which it turns on or off."""
        rles = []
        for places in ends:
            bounds = np.concatenate([[0], places, [size[0] * size[1]]])
            counts = bounds[1:] - bounds[:-1]
            uncompressed: Rle = {
                "size": list(size),
                "counts": counts if counts[-1] else counts[:-1],
            }
            rles.append(coco.frPyObjects(uncompressed, *size))
        return cls(rles, size)

    def __getitem__(self, index: np.ndarray) -> "RunLengths":
        return RunLengths([self.rles[i] for i in index], self.size)

    def run_lengths(self) -> "RunLengths":
        return self

    def areas(self) -> np.ndarray:
        """(N,) pixels."""
        return self._areas

    @cached_property
    def _areas(self) -> np.ndarray:
        return np.array([coco.area(rle) for rle in self.rles], np.int64)

    def boxes(self) -> np.ndarray:
        """(N, 4) XYXY."""
        boxes = np.array([coco.toBbox(rle) for rle in self.rles]).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        return boxes

    def dense(self, index: int) -> np.ndarray:
        """(H, W) bool."""
        runs, _ = decode_counts([self.rles[index]["counts"]])
        return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(self.size, order="F")

    def paint(self, size: tuple[int, int] | None = None) -> np.ndarray:
        """(H, W) int32: each pixel's mask + 1, or 0. Given a smaller size, no mask is ever made in full."""
        size = size or self.size
        y, x = (
            ((np.arange(new) + 0.5) * old / new).astype(np.int32)
            for new, old in zip(size, self.size, strict=True)
        )
        (y, rows), (x, columns) = (
            np.unique(axis, return_inverse=True) for axis in (y, x)
        )  # an enlargement repeats
        places = (x[:, None] * self.size[0] + y).ravel()
        pixels = np.zeros(len(places), np.int32)
        for number, rle in enumerate(self.rles, 1):
            ends = np.searchsorted(places, decode_counts([rle["counts"]])[0].cumsum(dtype=np.int32))
            pixels[np.repeat(np.arange(len(ends)) % 2 == 1, np.diff(ends, prepend=0))] = number
        grid = pixels.reshape(len(x), len(y))
        return np.ascontiguousarray(
            (grid if grid.shape == size[::-1] else grid[columns][:, rows]).T
        )

    def enlarged(self, size: tuple[int, int]) -> "RunLengths":
        """The masks at a size that is no smaller, by the nearest pixel. No pixel is ever drawn."""
        if size == self.size:
            return self
        # The first new row and the first new column of each old one, and then the end.
        rows, columns = (
            np.ceil(np.arange(old + 1) * new / old - 0.5).astype(np.int64)
            for new, old in zip(size, self.size, strict=True)
        )
        ends = []
        for index in range(len(self.rles)):
            padded = np.pad(self.dense(index).T, ((0, 0), (1, 1)))
            column, row = np.divmod(np.flatnonzero(padded[:, 1:] ^ padded[:, :-1]), len(rows))
            copies = np.diff(columns)[column]
            offsets = np.arange(copies.sum()) - np.repeat(copies.cumsum() - copies, copies)
            places = np.repeat(columns[column] * size[0] + rows[row], copies) + offsets * size[0]
            # Two ends at one pixel, as where a run goes on into the next column, cancel out.
            places, times = np.unique(places, return_counts=True)
            ends.append(places[times % 2 == 1])
        return RunLengths.from_ends(ends, size)

    def intersections(self, other: "RunLengths") -> np.ndarray:
        """(N, M) pixels that each of these masks shares with each of the other's."""
        if not self.rles or not other.rles:
            return np.zeros((len(self.rles), len(other.rles)), np.int64)
        # Against a "crowd", pycocotools divides the intersection by the first mask's area.
        shares = np.asarray(coco.iou(self.rles, other.rles, [True] * len(other.rles)))
        return np.rint(shares * self.areas()[:, None]).astype(np.int64)

    @cached_property
    def disjoint(self) -> bool:
        return not self.rles or bool(coco.area(coco.merge(self.rles)) == self.areas().sum())


@dataclass(frozen=True)
class IdMap:
    """Disjoint masks: mask i is `pixels == ids[i]`. A pixel with any other value is void."""

    pixels: np.ndarray  # (H, W) int32
    ids: np.ndarray  # (N,)

    def __getitem__(self, index: np.ndarray) -> "IdMap":
        return IdMap(self.pixels, self.ids[index])

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]

    def dense(self, index: int) -> np.ndarray:
        """(H, W) bool."""
        return self.pixels == self.ids[index]

    def painted_ids(self) -> np.ndarray:
        """The values that occur in the map."""
        flat = self.pixels.ravel()
        return np.unique(flat[_run_starts(flat)])

    def run_lengths(self) -> RunLengths:
        flat = self.pixels.ravel(order="F")
        starts = _run_starts(flat)
        values, spans = flat[starts], np.stack([starts, np.append(starts[1:], flat.size)], axis=1)
        return RunLengths.from_ends(
            (spans[values == segment].ravel() for segment in self.ids), self.size
        )


def _run_starts(flat: np.ndarray) -> np.ndarray:
    return np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)


def decode_counts(texts: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """COCO's compressed counts as run lengths, mask after mask, and where each mask's runs start.

    Raises ValueError on text that pycocotools would misread.
    """
    codes, stops = (
        np.frombuffer(b"".join(texts), np.uint8) - np.uint8(48),
        np.cumsum([len(text) for text in texts]),
    )
    if not all(texts) or codes.max() > 63 or codes[stops - 1].max() > 31:
        raise ValueError("not a COCO run-length string")
    # A number is five bits a character, low bits first; bit 5 says that more follow, and the last bit 4 is the sign.
    last = np.flatnonzero(codes < 32)
    lengths, runs = np.diff(last, prepend=-1), (codes[last] ^ 16).astype(np.int64) - 16
    if (longest := lengths.max()) > 6:
        raise ValueError("a run is too long")
    for back in range(1, longest):
        longer = np.flatnonzero(lengths > back)
        runs[longer] = runs[longer] << 5 | codes[last[longer] - back] & 31
    # From the fourth on, a number is the difference from the run two before.
    bounds = np.append(0, np.searchsorted(last, stops))
    for start, stop in pairwise(bounds.tolist()):
        for chain in (runs[start + 1 : stop : 2], runs[start + 2 : stop : 2]):
            np.add.accumulate(chain, out=chain)
    # pycocotools takes an empty run, but for a mask's first, as the mask's end.
    if runs.min() < 0 or np.count_nonzero(runs == 0) > np.count_nonzero(runs[bounds[:-1]] == 0):
        raise ValueError("a run is negative or empty")
    return runs, bounds[:-1]
