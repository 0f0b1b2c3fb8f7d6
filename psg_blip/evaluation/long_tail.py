"""Recall against how common each predicate is in training."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from psg_blip.utils.files import written_whole

GROUPS = ("head", "body", "tail")


def frequency_groups(counts: Sequence[int]) -> list[str | None]:
    """Each predicate's third, by its count in training; one that is never seen is in the tail. None with no counts."""
    groups: list[str | None] = ["tail" if any(counts) else None] * len(counts)
    seen = np.argsort(np.negative(counts), kind="stable")[: np.count_nonzero(counts)]
    for name, members in zip(GROUPS, np.array_split(seen, len(GROUPS)), strict=True):
        for predicate in members:
            groups[predicate] = name
    return groups


def group_recalls(rows: list[dict[str, Any]], protocol: str) -> dict[str, dict[str, float | None]]:
    """mR@K over each group's predicates that occur in the split. `rows` are those of "per_predicate"."""
    members = {group: [row[protocol] for row in rows if row["group"] == group] for group in GROUPS}
    return {
        group: {
            f"m{k}": float(np.mean([r[k] for r in recalls])) if recalls else None
            for k in rows[0][protocol]
        }
        for group, recalls in members.items()
    }


def save_recall_plot(path: Path, scores: dict[str, Any]) -> None:
    """Each predicate's R@20, commonest first, under its count in training."""
    from matplotlib.figure import Figure  # slow to import

    names = sorted(
        scores["per_predicate"], key=lambda name: -scores["per_predicate"][name]["training_count"]
    )
    rows, x = [scores["per_predicate"][name] for name in names], np.arange(len(names))
    figure = Figure(figsize=(min(max(6, 1.5 + 0.2 * len(names)), 60), 5.5), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[1, 2])
    for group, shade in zip(GROUPS, ("0.25", "0.5", "0.75"), strict=True):
        top.bar(
            x,
            [row["training_count"] * (row["group"] == group) for row in rows],
            color=shade,
            label=group,
        )
    top.set(yscale="symlog", ylabel="count in training")
    for shift, protocol in zip((-0.2, 0.2), scores["long_tail"], strict=True):
        bottom.bar(x + shift, [row[protocol]["R@20"] for row in rows], 0.4, label=protocol)
    bottom.set(ylim=(0, 100), ylabel="R@20 (%)")
    bottom.set_xticks(
        x,
        [name[:30] for name in names],
        rotation=60,
        ha="right",
        rotation_mode="anchor",
        parse_math=False,
    )
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    source = scores.get("source", {})
    if source:
        scored = Path(source.get("checkpoint") or source.get("predictions") or "random weights")
        steps = f" after {source['steps']} steps" if source.get("steps") else ""
        caption = f"{Path(*scored.parts[-2:])}{steps}, on {source['dataset']}"
        figure.supxlabel(caption, fontsize=8, parse_math=False)
    with written_whole(path) as file:
        figure.savefig(file, format="png", dpi=130, metadata={"Source": json.dumps(source)})
