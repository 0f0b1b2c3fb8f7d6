"""From mask logits at stride 4 to masks in the photo's own pixels, in bounded memory.

The logits are enlarged bilinearly, one strip of the photo's columns at a time.

N: masks   h, w: the logits' height and width   H, W: the photo's
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from psg_blip.structures.masks import RunLengths

STRIDE = 4
VALUES_AT_ONCE_ON_CPU = 2**20  # so that a strip stays in the cache
VALUES_AT_ONCE_ON_GPU = 2**26


@dataclass(frozen=True)
class Frame:
    """The (height, width) of the model's unpadded input, and of the photo."""

    resized: tuple[int, int]
    original: tuple[int, int]

    def unpadded(self, logits: Tensor) -> Tensor:
        """The part of (…, h, w) logits that covers the input."""
        height, width = (-(-side // STRIDE) for side in self.resized)
        return logits[..., :height, :width]

    def scale(self, axis: int) -> float:
        """The photo's pixels for each logit, along the rows (0) or the columns (1)."""
        return STRIDE * self.original[axis] / self.resized[axis]


def overlapping_masks(logits: Tensor, frame: Frame) -> RunLengths:
    """Where each of (N, h, w) logits, enlarged to the photo, is over 0.

    Down a column, the enlarged logits are linear between two rows of the small ones. So the pixel
    at which a run starts or ends is solved for, and no mask is made pixel by pixel.
    """
    height, width = frame.original
    num_masks, num_rows, _ = logits.shape
    if not num_masks:
        return RunLengths([], frame.original)

    mask_size = (width + 1) * height  # each mask's run ends get a range of numbers of their own
    crossings = []
    for first_column, strip in _strips(logits, frame, num_rows):
        is_inside = F.pad(strip > 0, (1, 1))
        column, mask, row = (is_inside[..., 1:] ^ is_inside[..., :-1]).nonzero(as_tuple=True)
        above = strip[column, mask, (row - 1).clamp(min=0)]
        below = strip[column, mask, row.clamp(max=num_rows - 1)]
        zero_at = (row - 0.5 + above / (above - below)) * frame.scale(0) - 0.5
        y = zero_at.nan_to_num().ceil().clamp(0, height).long()
        y = y.masked_fill(row == 0, 0).masked_fill(row == num_rows, height)
        crossings.append(mask * mask_size + (first_column + column) * height + y)

    # Two crossings at one pixel cancel out, as where a run goes on into the next column.
    positions, repeats = np.unique(torch.cat(crossings).cpu().numpy(), return_counts=True)
    mask_of_end, run_ends = np.divmod(positions[repeats % 2 == 1], mask_size)
    per_mask = np.split(run_ends, np.searchsorted(mask_of_end, np.arange(1, num_masks)))
    return RunLengths.from_boundaries(per_mask, frame.original)


def best_masks(logits: Tensor, scores: Tensor, frame: Frame) -> tuple[Tensor, Tensor]:
    """For each pixel of the photo, the mask with the highest score × probability.

    Args:
        logits: (N, h, w), with N > 0.
        scores: (N,).
        frame: the sizes.

    Returns:
        The (W, H) index of that mask, and (W, H) whether its own probability is 0.5 or more.
    """
    height, width = frame.original
    winners = logits.new_empty(width, height, dtype=torch.int32)
    is_confident = logits.new_empty(width, height, dtype=torch.bool)
    for first_column, strip in _strips(logits, frame, height):
        columns = slice(first_column, first_column + len(strip))
        weighted = _enlarge_rows(strip, frame).sigmoid_().mul_(scores[:, None])
        best, winner = weighted.max(1)
        winners[columns] = winner
        is_confident[columns] = 2 * best >= scores[winner]
    return winners, is_confident


def _neighbours(logits: Tensor, size: int, frame: Frame, axis: int) -> tuple[Tensor, ...]:
    """For each pixel along an axis: the logits before and after it, and the latter's weight."""
    pixels = torch.arange(frame.original[axis], device=logits.device)
    positions = ((pixels + 0.5) / frame.scale(axis) - 0.5).clamp(0, size - 1)
    before = positions.long()
    return before, (before + 1).clamp(max=size - 1), positions.frac()


def _strips(logits: Tensor, frame: Frame, height: int) -> Iterator[tuple[int, Tensor]]:
    """The logits enlarged in width only: each strip's first column, and its (columns, N, h) values.

    `height` is how many values the caller will make of a column, which sets the strips' width.
    """
    num_masks, num_rows, num_columns = logits.shape
    columns = logits.permute(2, 0, 1).contiguous()
    left, right, right_weight = _neighbours(logits, num_columns, frame, axis=1)
    budget = VALUES_AT_ONCE_ON_CPU if logits.is_cpu else VALUES_AT_ONCE_ON_GPU
    strip_width = max(1, budget // (num_masks * max(height, num_rows)))
    for start in range(0, len(left), strip_width):
        strip = slice(start, start + strip_width)
        left_values = columns.index_select(0, left[strip])
        right_values = columns.index_select(0, right[strip])
        yield start, left_values.lerp_(right_values, right_weight[strip, None, None])


def _enlarge_rows(strip: Tensor, frame: Frame) -> Tensor:
    """From (columns, N, h) to (columns, N, H)."""
    if not strip.is_cpu:  # a GPU's linear resizing would loop over the channels
        above, below, below_weight = _neighbours(strip, strip.shape[2], frame, axis=0)
        return strip[..., above].lerp_(strip[..., below], below_weight)
    height = frame.original[0]
    scale = frame.scale(0) * (1 + 1e-6 / height)  # so that rounding leaves it no pixel short
    return F.interpolate(strip, scale_factor=scale, mode="linear")[..., :height]
