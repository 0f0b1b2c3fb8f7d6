"""Recall against how common each predicate is in training."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

GROUPS = ("head", "body", "tail")


def frequency_groups(counts: Sequence[int]) -> list[str | None]:
    """Cut the predicates into thirds by their counts in training.

    Args:
        counts: of each predicate.

    Returns:
        Each predicate's group. One that is never seen is in the tail. With no training images,
        all are None.
    """
    groups: list[str | None] = ["tail" if any(counts) else None] * len(counts)
    commonest_first = np.argsort(np.negative(counts), kind="stable")
    seen = commonest_first[: np.count_nonzero(counts)]
    for name, members in zip(GROUPS, np.array_split(seen, len(GROUPS)), strict=True):
        for predicate in members:
            groups[predicate] = name
    return groups


def group_recalls(rows: list[dict[str, Any]], protocol: str) -> dict[str, dict[str, float | None]]:
    """mR@K within the head, the body and the tail.

    Args:
        rows: the values of a metrics file's "per_predicate".
        protocol: whose recalls to average.

    Returns:
        For each group, mR at each K. It is None if none of the group's predicates occurs.
    """
    means: dict[str, dict[str, float | None]] = {group: {} for group in GROUPS}
    for group in GROUPS:
        for name in rows[0][protocol]:
            recalls = [row[protocol][name] for row in rows if row["group"] == group]
            means[group][f"m{name}"] = fmean(recalls) if recalls else None
    return means
