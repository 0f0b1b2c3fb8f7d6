"""Mask2Former's rule that makes overlapping masks into a panoptic segmentation.

N: candidate masks   h, w: their height and width, at stride 4
"""

import numpy as np
import torch
from torch import Tensor

from psg_blip.layers.mask_resizing import Frame, best_masks, overlapping_masks
from psg_blip.structures.masks import IdMap


def panoptic_segments(
    logits: Tensor,
    labels: np.ndarray,
    scores: np.ndarray,
    num_things: int,
    overlap_threshold: float,
    frame: Frame,
) -> tuple[IdMap, np.ndarray, np.ndarray]:
    """Give each pixel to the candidate with the best score × mask, and merge stuff by class.

    Args:
        logits: (N, h, w).
        labels: (N,) classes.
        scores: (N,).
        num_things: the classes from this one on are stuff.
        overlap_threshold: a candidate that wins less than this share of its mask is dropped.
        frame: the sizes of the model's input and of the photo.

    Returns:
        The segments, in the photo's pixels; each segment's best candidate; and each candidate's
        segment, or -1 if it was dropped.
    """
    num_candidates = len(labels)
    segment_of = np.full(num_candidates, -1, np.int32)
    if not num_candidates:
        no_segments = IdMap(np.zeros(frame.original, np.int32), np.zeros(0, np.int32))
        return no_segments, np.zeros(0, np.int64), segment_of

    winners, is_confident = best_masks(logits, torch.from_numpy(scores).to(logits), frame)
    outcomes = winners.mul_(2).add_(is_confident).flatten()  # 2 × winner + whether it is confident
    tally = outcomes.bincount(minlength=2 * num_candidates).view(-1, 2).cpu().numpy()
    won_areas = tally.sum(1)
    has_pixels = tally[:, 1] > 0
    mask_areas = overlapping_masks(logits, frame).areas()
    is_kept = has_pixels & (won_areas >= overlap_threshold * mask_areas)

    best_candidates: list[int] = []
    segment_of_stuff: dict[int, int] = {}
    for candidate in np.argsort(-scores, kind="stable"):
        if not is_kept[candidate]:
            continue
        segment = len(best_candidates)
        if labels[candidate] >= num_things:
            segment = segment_of_stuff.setdefault(labels[candidate], segment)
        if segment == len(best_candidates):
            best_candidates.append(candidate)
        segment_of[candidate] = segment

    id_of_outcome = np.column_stack([np.zeros_like(segment_of), segment_of + 1]).ravel()
    pixels = torch.from_numpy(id_of_outcome).to(logits.device).index_select(0, outcomes)
    ids = np.arange(1, len(best_candidates) + 1, dtype=np.int32)
    masks = IdMap(pixels.view(winners.shape).cpu().numpy().T, ids)
    return masks, np.array(best_candidates, np.int64), segment_of
