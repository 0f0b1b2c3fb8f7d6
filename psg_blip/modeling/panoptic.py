"""From mask logits at stride 4 to masks in the photo's own pixels."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from pycocotools import mask as coco
from torch import Tensor

from ..masks import IdMap, RunLengths

STRIDE = 4
PIXELS_AT_ONCE = 2**22


@dataclass(frozen=True)
class Frame:
    """The (height, width) of the model's unpadded input, and of the photo."""

    resized: tuple[int, int]
    original: tuple[int, int]

    def unpadded(self, logits: Tensor) -> Tensor:
        return logits[..., : -(-self.resized[0] // STRIDE), : -(-self.resized[1] // STRIDE)]

    def enlarged(self, logits: Tensor) -> Iterator[Tensor]:
        """(N, h, w) logits at the photo's size, a few at a time, and transposed: (n, W, H) is COCO's pixel order."""
        (height, width), (rows, columns) = self.original, self.resized
        # The nudge keeps rounding from leaving the result a pixel short.
        scales = STRIDE * (width + 1e-6) / columns, STRIDE * (height + 1e-6) / rows
        step = max(1, PIXELS_AT_ONCE // (height * width))
        for start in range(0, len(logits), step):
            chunk = logits[start : start + step, None].mT.contiguous()
            yield F.interpolate(chunk, scale_factor=scales, mode="bilinear")[:, 0, :width, :height]


def overlapping_masks(logits: Tensor, frame: Frame) -> RunLengths:
    chunks = ((chunk > 0).contiguous().cpu().numpy().view(np.uint8).T for chunk in frame.enlarged(logits))
    return RunLengths([rle for chunk in chunks for rle in coco.encode(chunk)], frame.original)


def panoptic_segments(
    logits: Tensor, labels: np.ndarray, scores: np.ndarray, things: int, overlap_threshold: float, frame: Frame
) -> tuple[IdMap, np.ndarray, np.ndarray]:
    """Mask2Former's rule: each pixel goes to the best score × mask, a mask that loses too much goes, stuff merges.

    Returns the segments, the best candidate of each, and each candidate's segment (-1 if it went).
    """
    best = logits.new_zeros(frame.original[::-1])
    owner = torch.zeros_like(best, dtype=torch.int32)  # candidate + 1; negative where the winner's own mask is off
    areas = []
    for index, mask in enumerate(mask for chunk in frame.enlarged(logits) for mask in chunk):
        claim, inside = mask.sigmoid() * float(scores[index]), mask >= 0
        owner = torch.where(claim > best, (2 * inside.int() - 1) * (index + 1), owner)
        best = torch.maximum(best, claim)
        areas.append(inside.sum())
    count, owners = len(labels), owner.cpu().numpy()
    tally = np.bincount((owners + count).ravel(), minlength=2 * count + 1)
    kept, won = tally[count + 1 :], tally[count + 1 :] + tally[:count][::-1]
    own = torch.stack(areas).cpu().numpy() if areas else np.zeros(0)

    segment_of = np.full(count, -1, np.int32)
    leaders: dict[int, int] = {}  # by class for stuff, and by a key of its own for a thing
    for index in np.argsort(-scores, kind="stable"):
        if kept[index] and won[index] / own[index] >= overlap_threshold:
            key = labels[index] if labels[index] >= things else -1 - index
            leaders.setdefault(key, index)
            segment_of[index] = list(leaders).index(key)
    pixels = np.append(0, segment_of + 1).astype(np.int32)[owners.clip(min=0)].T
    masks = IdMap(pixels, np.arange(1, len(leaders) + 1, dtype=np.int32))
    return masks, np.array(list(leaders.values()), np.int64), segment_of
