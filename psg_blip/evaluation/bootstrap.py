"""The paired bootstrap over images.

B: resamples   I: images
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95
MIN_IMAGES = 10  # fewer give no interval, as it would be far too narrow
RESAMPLES_AT_ONCE = 250


class Difference(NamedTuple):
    """One score less another, with its 95% interval if there are enough images for one."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def excludes_zero(self) -> bool:
        """Whether the interval supports a difference."""
        return self.low is not None and self.high is not None and (self.low > 0 or self.high < 0)


def resample_weights(num_images: int, resamples: int, seed: int) -> Iterator[np.ndarray]:
    """How often each resample draws each image: (B, I), a few hundred rows at a time."""
    rng = np.random.default_rng(seed)
    for start in range(0, resamples, RESAMPLES_AT_ONCE):
        count = min(RESAMPLES_AT_ONCE, resamples - start)
        draws = rng.integers(num_images, size=(count, num_images))
        counts = [np.bincount(draw, minlength=num_images) for draw in draws]
        yield np.array(counts, float, order="F")  # the order that sparse products read


def with_interval(value: float, resampled: np.ndarray, num_images: int) -> Difference:
    """Student's t interval, with the bootstrap's standard error.

    The resamples' own percentiles are too narrow for mR, where a few rare predicates skew them.

    Args:
        value: the difference on all the images, in percent.
        resampled: (B,) the difference on each resample, or NaN where it has nothing to count.
        num_images: how many images the score is a mean over.

    Returns:
        The difference with its interval.
    """
    if num_images < MIN_IMAGES:
        return Difference(float(value))
    standard_error = np.nanstd(resampled) * np.sqrt(num_images / (num_images - 1))
    margin = stdtrit(num_images - 1, (1 + CONFIDENCE) / 2) * standard_error
    low, high = np.clip([value - margin, value + margin], -100, 100)
    return Difference(float(value), float(low), float(high))
