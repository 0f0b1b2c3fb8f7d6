"""Finds the things of a fine-tuned model's new classes, which DETR does not know.

The patch classifier shows where such a class is, but not where one thing ends and the next begins.
So SAM is prompted at the likeliest patch, and its largest mask that is mostly of that class becomes
a thing. The patches under that mask are then cleared, and the next likeliest patch is tried.

H, W: the working size   K: the new classes of things   h, w: the size of SAM's logits
"""

import cv2
import numpy as np
from torch import Tensor

from .morphology import mask_mean, patch_coverage
from .networks import Things
from .sam import BoxSegmenter
from .thing_masks import stack_things, thing_mask

MAX_PROMPTS = 32  # in one photo
MIN_PROMPT_PROB = 0.5
MIN_SCORE = 0.45  # the class's mean probability under a mask
MIN_MASK_IOU = 0.3  # by SAM's own estimate, which is low for a prompt of one point
MAX_TAKEN_SHARE = 0.5  # a mask of which earlier things cover more is a duplicate
MIN_CLEARED_SHARE = 0.05  # of a patch: if a thing covers more, the patch is not tried
WHOLE_PHOTO = np.array([0.0, 0.0, 1.0, 1.0])


def find_new_things(
    sam: BoxSegmenter, embedding: list[Tensor], probs: np.ndarray, is_found: np.ndarray
) -> Things:
    """Outline each thing that the patches' probabilities show.

    Args:
        sam: draws the masks.
        embedding: SAM's, of the photo.
        probs: (rows, columns, K) from the patch classifier.
        is_found: (H, W) bool: the pixels of the new classes' things that are already known.

    Returns:
        The things, whose labels are from 0 to K - 1.
    """
    rows, columns, _ = probs.shape
    size = is_found.shape[0], is_found.shape[1]
    is_found = is_found.copy()
    untried = probs.max(-1)
    masks = []
    labels = []
    scores = []
    for _ in range(MAX_PROMPTS):
        untried[patch_coverage(is_found, probs.shape) > MIN_CLEARED_SHARE] = 0
        if untried.max() < MIN_PROMPT_PROB:
            break
        row, column = _peak(untried)
        untried[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2] = 0

        label = probs[row, column].argmax()
        point = np.array([(column + 0.5) / columns, (row + 0.5) / rows])
        logits, ious = sam.decode_point(embedding, point)
        if chosen := _largest_fitting(logits[ious >= MIN_MASK_IOU], probs[..., label], is_found):
            best_logits, score = chosen
            masks.append(thing_mask(best_logits, WHOLE_PHOTO, size))
            labels.append(label)
            scores.append(score)
            is_found |= masks[-1]
    return Things(stack_things(masks, size), np.array(labels, np.int64), np.array(scores))


def _peak(probs: np.ndarray) -> tuple[int, int]:
    """The row and column of the likely patch that has the likeliest neighbours."""
    smoothed = cv2.blur(probs, (3, 3)) * (probs >= MIN_PROMPT_PROB)
    row, column = np.unravel_index(smoothed.argmax(), probs.shape)
    return int(row), int(column)


def _largest_fitting(
    candidates: np.ndarray, class_probs: np.ndarray, is_found: np.ndarray
) -> tuple[np.ndarray, float] | None:
    """Choose among SAM's masks for one point, which may be a shirt, its wearer and a crowd.

    Args:
        candidates: (masks, h, w) logits.
        class_probs: (rows, columns) of the point's class.
        is_found: (H, W) bool: the pixels of earlier things.

    Returns:
        The logits and the score of the largest mask that is new and mostly of the class, if any is.
    """
    found_share = patch_coverage(is_found, candidates.shape[1:])
    for logits in sorted(candidates, key=lambda logits: -np.count_nonzero(logits > 0)):
        mask = logits > 0
        score = float(mask_mean(class_probs, mask))
        if score >= MIN_SCORE and found_share[mask].mean() < MAX_TAKEN_SHARE:
            return logits, score
    return None
