"""From the stuff probabilities of patches to masks that fill the space between the things.

H, W: the working size   N: things   S: stuff classes
A segment map is (H, W) uint8: 0 is void, 1 to N are the things, and the stuff segments follow.
"""

import math

import cv2
import numpy as np

from .morphology import connected_components, fill_from_nearest, patch_coverage

MIN_STUFF_SHARE = 0.015  # of the photo, for all of a stuff class
MIN_COMPONENT_SHARE = 0.002  # of the photo, for one connected component of stuff or of void
MIN_STUFF_SCORE = 0.5
VOID_WEIGHT = 1.5  # a stuff class must be so many times as likely as no class
CONTEXT_POWER = 0.5  # how strongly a patch leans to the classes that cover much of the photo
HALO_SHARE = 0.012  # of the photo's long side: void that is thinner than twice this is filled
FILTER_STRIDE = 4  # the guided filter's coefficients are computed at this stride
FILTER_RADIUS_SHARE = 0.04  # of the photo's long side
FILTER_EPSILON = 1e-3


def add_stuff(
    segments: np.ndarray, num_things: int, probs: np.ndarray, photo: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the pixels between the things to stuff.

    Args:
        segments: a segment map of the things alone.
        num_things: N.
        probs: (rows, columns, S + 1) for each patch. The last is for a thing, or for no class.
        photo: (H, W, 3) uint8 RGB, whose edges the stuff's borders follow.

    Returns:
        The whole segment map, and the class (from 0 to S - 1) and score of each stuff segment.
    """
    if probs.shape[-1] == 1:  # a dataset may have no stuff
        return segments, np.zeros(0, np.int64), np.zeros(0)
    is_free = segments == 0
    free_share = patch_coverage(is_free, probs.shape)
    probs = _favour_large_classes(probs, free_share)
    probs = _extend_under_things(probs, free_share)
    classes, scores = _present_stuff(probs, free_share)
    if not len(classes):
        return segments, classes, scores

    class_probs = np.dstack([VOID_WEIGHT * probs[..., -1], probs[..., classes]])
    winners = _guided_argmax(class_probs, photo)
    winners = _fill_gaps(winners, is_free)
    return np.where(is_free & (winners > 0), winners + num_things, segments), classes, scores


def _favour_large_classes(probs: np.ndarray, free_share: np.ndarray) -> np.ndarray:
    """A patch that could be either of two classes leans to the one that the photo has more of."""
    stuff = probs[..., :-1]
    areas = np.tensordot(free_share, stuff, 2) + 1e-6
    favoured = stuff * areas**CONTEXT_POWER
    favoured *= stuff.sum(-1, keepdims=True) / (favoured.sum(-1, keepdims=True) + 1e-12)
    return np.dstack([favoured, probs[..., -1]])


def _extend_under_things(probs: np.ndarray, free_share: np.ndarray) -> np.ndarray:
    """Patches on a found thing take their free neighbours' probabilities, so no halo is left."""
    weights = free_share[..., None] ** 4 + 1e-4
    blurred = cv2.GaussianBlur(probs * weights, (0, 0), 1.0)
    nearby = blurred / blurred.sum(-1, keepdims=True)
    return weights * probs + (1 - weights) * nearby


def _present_stuff(probs: np.ndarray, free_share: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The stuff classes that are large and sure enough, with their mean probabilities."""
    probs = probs.reshape(free_share.size, -1)
    winners = probs[:, :-1].argmax(1)
    winner_probs = probs[:, :-1].max(1)
    weights = free_share.ravel() * (winner_probs > VOID_WEIGHT * probs[:, -1])
    areas = np.bincount(winners, weights)
    scores = np.bincount(winners, weights * winner_probs) / np.maximum(areas, 1e-6)
    is_present = (areas >= MIN_STUFF_SHARE * free_share.size) & (scores >= MIN_STUFF_SCORE)
    classes = np.flatnonzero(is_present)
    return classes, scores[classes]


def _guided_argmax(class_probs: np.ndarray, photo: np.ndarray) -> np.ndarray:
    """(H, W) uint8: the best of (rows, columns, K) classes, after a guided filter (He et al.)."""
    height, width = photo.shape[:2]
    guide = cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY).astype(np.float32) / 255
    coarse_size = (math.ceil(width / FILTER_STRIDE), math.ceil(height / FILTER_STRIDE))
    coarse_guide = cv2.resize(guide, coarse_size, interpolation=cv2.INTER_AREA)
    window = (2 * round(FILTER_RADIUS_SHARE * max(coarse_size)) + 1,) * 2
    guide_mean = cv2.blur(coarse_guide, window)
    guide_variance = cv2.blur(coarse_guide**2, window) - guide_mean**2

    winners = np.zeros((height, width), np.uint8)
    best = np.full((height, width), -np.inf, np.float32)
    for index in range(class_probs.shape[-1]):
        prob = cv2.resize(class_probs[..., index], coarse_size, interpolation=cv2.INTER_CUBIC)
        mean = cv2.blur(prob, window)
        covariance = cv2.blur(prob * coarse_guide, window) - mean * guide_mean
        slope = covariance / (guide_variance + FILTER_EPSILON)
        offset = mean - slope * guide_mean
        fine_slope = cv2.resize(cv2.blur(slope, window), (width, height))
        fine_offset = cv2.resize(cv2.blur(offset, window), (width, height))
        prob = fine_slope * guide + fine_offset
        np.putmask(winners, prob > best, index)
        np.maximum(best, prob, out=best)
    return cv2.medianBlur(winners, 5)


def _fill_gaps(winners: np.ndarray, is_free: np.ndarray) -> np.ndarray:
    """Specks of stuff, and thin or small void, go to the nearest region that is large enough."""
    radius = max(1, round(HALO_SHARE * max(winners.shape)))
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
    is_reliable = np.zeros(winners.shape, bool)
    for winner in range(winners.max() + 1):
        mask = (winners == winner) & is_free
        if winner == 0:
            mask = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, disc).view(bool)
        components, areas = connected_components(mask)
        is_reliable |= (areas >= MIN_COMPONENT_SHARE * winners.size).take(components)
    return fill_from_nearest(winners, is_reliable)
