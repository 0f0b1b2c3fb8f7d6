"""Scores as pictures. matplotlib is slow to import, so it is imported only to draw."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from psg_blip.utils.files import written_whole

from .causes import CAUSES
from .long_tail import GROUPS
from .report import protocols_in
from .scorer import Scores

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_LABEL_LENGTH = 30
MAX_CONFUSED_PREDICATES = 60  # the matrix shows the commonest
MAX_NUMBERED_PREDICATES = 20  # a larger matrix has no room for its counts


def save_recall_plot(path: Path, scores: Scores) -> None:
    """Write a PNG of each predicate's recall at the first K, under its count in training."""
    per_predicate = scores["per_predicate"]
    names = sorted(per_predicate, key=lambda name: -per_predicate[name]["training_count"])
    rows = [per_predicate[name] for name in names]
    positions = np.arange(len(names))
    figure = _new_figure(width=float(np.clip(1.5 + 0.2 * len(names), 6, 60)), height=5.5)
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[1, 2])

    for group, shade in zip(GROUPS, ("0.25", "0.5", "0.75"), strict=True):
        counts = [row["training_count"] if row["group"] == group else 0 for row in rows]
        top.bar(positions, counts, color=shade, label=group)
    top.set(yscale="symlog", ylabel="count in training")

    measure = f"R@{scores['options']['ks'][0]}"
    for shift, protocol in zip((-0.2, 0.2), protocols_in(scores), strict=False):
        recalls = [row[protocol][measure] for row in rows]
        bottom.bar(positions + shift, recalls, 0.4, label=protocol)
    bottom.set(ylim=(0, 100), ylabel=f"{measure} (%)")
    _name_columns(bottom, names)
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    _save(figure, path, scores)


def save_causes_plot(path: Path, scores: Scores) -> None:
    """Write a PNG of what each cause costs at the first K, above the predicates' confusion.

    It shows the `single_mask` protocol, if the scores have it.
    """
    protocol = protocols_in(scores)[-1]
    k = scores["options"]["ks"][0]
    names, counts = _confusion_matrix(scores["confusion"][protocol])
    rows, columns = np.minimum(counts.shape, MAX_CONFUSED_PREDICATES)
    matrix_height = max(4, 2 + 0.22 * rows)
    figure = _new_figure(width=max(9, 3 + 0.22 * columns), height=3 + matrix_height)
    grid = figure.add_gridspec(2, height_ratios=[3, matrix_height])
    top = figure.add_subfigure(grid[0])
    bottom = figure.add_subfigure(grid[1])

    for axes, measure in zip(top.subplots(1, 2, sharey=True), (f"R@{k}", f"mR@{k}"), strict=True):
        _draw_causes(axes, scores["causes"][protocol], measure, scores[protocol][measure])
    top.legend(*axes.get_legend_handles_labels(), loc="outside lower right", ncols=2, frameon=False)
    top.suptitle(f"Where the recall is lost, under {protocol}")
    _draw_confusion(bottom.subplots(), names, counts)
    _save(figure, path, scores)


def _draw_causes(axes: "Axes", causes: Scores, measure: str, recall: float) -> None:
    positions = -np.arange(len(CAUSES))
    lost = [causes[cause]["lost"][measure] for cause in CAUSES]
    gained = [causes[cause]["mended"][measure] - recall for cause in CAUSES]
    for shift, points, label in ((0.2, lost, "lost"), (-0.2, gained, "gained by mending it alone")):
        bars = axes.barh(positions + shift, points, 0.4, label=label)
        axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=8)
    axes.set_yticks(positions, list(CAUSES.values()))
    axes.set(xlabel=f"points of {measure}, which is {recall:.1f}", xlim=(0, 1.2 * max(*lost, 1)))


def _confusion_matrix(confusion: dict[str, dict[str, int]]) -> tuple[list[str], np.ndarray]:
    """C names, with the R true predicates first and commonest first; and (R, C) counts."""
    true_names = sorted(confusion, key=lambda name: -sum(confusion[name].values()))
    predicted_names = [name for true in true_names for name in confusion[true]]
    names = list(dict.fromkeys(true_names + predicted_names))
    counts = np.zeros((len(true_names), len(names)), int)
    for row, true in enumerate(true_names):
        counts[row] = [confusion[true].get(name, 0) for name in names]
    return names, counts


def _draw_confusion(axes: "Axes", names: list[str], counts: np.ndarray) -> None:
    if not names:
        axes.set_axis_off()
        axes.set_title("No true pair was proposed, so no predicates were confused")
        return
    shown = slice(MAX_CONFUSED_PREDICATES)
    shares = (100 * counts / counts.sum(1, keepdims=True))[shown, shown]
    names = names[shown]

    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, aspect="auto")
    axes.figure.colorbar(image, ax=axes, label="% of the row")
    axes.set(title="Predicates of the true pairs that were proposed")
    axes.set(xlabel="predicted", ylabel="true")
    axes.set_yticks(range(len(shares)), _shortened(names[: len(shares)]), parse_math=False)
    _name_columns(axes, names)
    if len(names) <= MAX_NUMBERED_PREDICATES:
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 50 else "black"
            count = str(counts[row, column])
            axes.text(column, row, count, color=colour, ha="center", va="center", fontsize=7)


def _new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def _shortened(names: list[str]) -> list[str]:
    return [name[:MAX_LABEL_LENGTH] for name in names]


def _name_columns(axes: "Axes", names: list[str]) -> None:
    axes.set_xticks(
        range(len(names)),
        _shortened(names),
        rotation=60,
        ha="right",
        rotation_mode="anchor",
        parse_math=False,
    )


def _save(figure: "Figure", path: Path, scores: Scores) -> None:
    """Say what was scored, in a caption and in the PNG's metadata."""
    source = scores.get("source", {})
    if source:
        scored = Path(source.get("checkpoint") or source.get("predictions") or "random weights")
        steps = f" after {source['steps']} steps" if source.get("steps") else ""
        caption = f"{Path(*scored.parts[-2:])}{steps}, on {source['dataset']}"
        figure.supxlabel(caption, fontsize=8, parse_math=False)
    with written_whole(path) as file:
        figure.savefig(file, format="png", dpi=130, metadata={"Source": json.dumps(source)})
