"""The random draws of scoring."""

import numpy as np

from psg_blip.data.records import Record


def scoring_rng(record: Record) -> np.random.Generator:
    """Seeded by the image's id, so that every run scores the same crop and the same swaps."""
    return np.random.default_rng(list(record["image_id"].encode()))
