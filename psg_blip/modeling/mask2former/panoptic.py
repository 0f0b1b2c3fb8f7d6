"""From mask logits at stride 4 to masks in the photo's own pixels."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from psg_blip.structures.masks import IdMap, RunLengths

STRIDE = 4
VALUES_AT_ONCE = {
    True: 2**20,
    False: 2**26,
}  # on the CPU, whose cache they should fit, and elsewhere


@dataclass(frozen=True)
class Frame:
    """The (height, width) of the model's unpadded input, and of the photo."""

    resized: tuple[int, int]
    original: tuple[int, int]

    def unpadded(self, logits: Tensor) -> Tensor:
        return logits[..., : -(-self.resized[0] // STRIDE), : -(-self.resized[1] // STRIDE)]

    def scale(self, axis: int) -> float:
        """The photo's pixels for each logit."""
        return STRIDE * self.original[axis] / self.resized[axis]

    def strips(self, logits: Tensor, height: int) -> Iterator[tuple[int, Tensor]]:
        """(N, h, w) logits, enlarged across only. Gives each strip's first column, and its (columns, N, h) values.

        `height` is how many values the caller will make of a column, which sets the strips' width.
        """
        columns, last = logits.permute(2, 0, 1).contiguous(), logits.shape[2] - 1
        places = (
            (torch.arange(self.original[1], device=logits.device) + 0.5) / self.scale(1) - 0.5
        ).clamp(0, last)
        left, shares = places.long(), places.frac()[:, None, None]
        right = (left + 1).clamp(max=last)
        step = max(1, VALUES_AT_ONCE[logits.is_cpu] // (len(logits) * max(height, logits.shape[1])))
        for start in range(0, len(places), step):
            strip = slice(start, start + step)
            ends = (columns.index_select(0, side[strip]) for side in (left, right))
            yield start, next(ends).lerp_(next(ends), shares[strip])


def overlapping_masks(logits: Tensor, frame: Frame) -> RunLengths:
    """Where each of (N, h, w) logits, enlarged bilinearly, is over 0.

    Down a column the enlargement is linear between two logits, so a run's end is solved for, and no pixel is made.
    """
    (height, width), (count, rows, _) = frame.original, logits.shape
    if not count:
        return RunLengths([], frame.original)
    found = []
    for start, strip in frame.strips(logits, rows):
        inside = F.pad(strip > 0, (1, 1))
        column, mask, row = _nonzero(inside[..., 1:] ^ inside[..., :-1])
        above, below = (
            strip[column, mask, (row - 1).clamp(min=0)],
            strip[column, mask, row.clamp(max=rows - 1)],
        )
        y = (
            ((row - 0.5 + above / (above - below)) * frame.scale(0) - 0.5)
            .nan_to_num()
            .ceil()
            .clamp(0, height)
            .long()
        )
        y = y.masked_fill(row == 0, 0).masked_fill(row == rows, height)
        found.append((mask * (width + 1) + start + column) * height + y)
    # Two ends at one pixel, as where a run goes on into the next column, cancel out.
    ends, times = np.unique(torch.cat(found).cpu().numpy(), return_counts=True)
    mask, ends = np.divmod(ends[times % 2 == 1], (width + 1) * height)
    return RunLengths.from_ends(
        np.split(ends, np.searchsorted(mask, np.arange(1, count))), frame.original
    )


def _nonzero(flags: Tensor) -> tuple[Tensor, ...]:
    if not flags.is_cpu:
        return flags.nonzero(as_tuple=True)
    return tuple(
        map(torch.from_numpy, np.unravel_index(np.flatnonzero(flags), flags.shape))
    )  # several times faster


def _owners(logits: Tensor, scores: np.ndarray, frame: Frame) -> Iterator[tuple[int, np.ndarray]]:
    """Strips of (columns, H): each pixel's best candidate + 1, negative where that one's own mask is off."""
    height, count, weights = frame.original[0], len(scores), torch.from_numpy(scores).to(logits)
    ranks = torch.arange(count, 0, -1).to(logits)[:, None]
    scale = frame.scale(0) * (
        1 + 1e-6 / height
    )  # the nudge keeps rounding from leaving the result a pixel short
    for start, strip in frame.strips(logits, height) if count else ():
        tall = F.interpolate(strip.flatten(0, 1)[None], scale_factor=scale, mode="linear")[
            0, :, :height
        ]
        claims = tall.unflatten(0, (-1, count)).sigmoid_().mul_(weights[:, None])
        best = claims.amax(1, keepdim=True)
        winner = count - claims.eq_(best).mul_(ranks).amax(1).long().clamp(
            min=1
        )  # argmax is slow on the CPU
        yield (
            start,
            torch.where(2 * best[:, 0] >= weights[winner], winner + 1, -1 - winner)
            .int()
            .cpu()
            .numpy(),
        )


def panoptic_segments(
    logits: Tensor,
    labels: np.ndarray,
    scores: np.ndarray,
    things: int,
    overlap_threshold: float,
    frame: Frame,
) -> tuple[IdMap, np.ndarray, np.ndarray]:
    """Mask2Former's rule: each pixel goes to the best score × mask, a mask that loses too much goes, stuff merges.

    Returns the segments, the best candidate of each, and each candidate's segment (-1 if it went).
    """
    count, owners = len(labels), np.zeros(frame.original[::-1], np.int32)
    tally = np.zeros(2 * count + 1, np.int64)
    for start, strip in _owners(logits, scores, frame):
        owners[start : start + len(strip)] = strip.clip(min=0)
        tally += np.bincount((strip + count).ravel(), minlength=len(tally))
    kept, won = tally[count + 1 :], tally[count + 1 :] + tally[:count][::-1]
    own = overlapping_masks(logits, frame).areas()

    segment_of = np.full(count, -1, np.int32)
    leaders: dict[int, int] = {}  # by class for stuff, and by a key of its own for a thing
    for index in np.argsort(-scores, kind="stable"):
        if kept[index] and won[index] >= overlap_threshold * own[index]:
            key = labels[index] if labels[index] >= things else -1 - index
            leaders.setdefault(key, index)
            segment_of[index] = list(leaders).index(key)
    pixels = np.append(0, segment_of + 1).astype(np.int32)[owners].T
    masks = IdMap(pixels, np.arange(1, len(leaders) + 1, dtype=np.int32))
    return masks, np.array(list(leaders.values()), np.int64), segment_of
