"""Pictures of scene graphs: numbered masks over the photo, beside the triplets in the same colours."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .data.catalog import distinct_colour
from .data.images import fitted_size, resize_id_map, resize_photo
from .structures import SceneGraph

SIDE = 512  # the photo is drawn with this long side
ROWS = 10  # of triplets


def save_picture(path: str | Path, examples: Sequence[tuple[np.ndarray, SceneGraph]], columns: int = 1) -> None:
    """Draw each RGB photo with its graph's segments and first ten edges."""
    rows = -(-len(examples) // columns)
    figure = Figure(figsize=(8 * columns, 3.6 * rows))
    axes = figure.subplots(rows, 2 * columns, width_ratios=[4, 5] * columns, squeeze=False).reshape(-1, 2)
    figure.subplots_adjust(0.01, 0.02, 0.99, 0.98, 0.03, 0.05)
    for axis in axes.flat:
        axis.set_axis_off()
    for (left, right), (photo, graph) in zip(axes, examples, strict=False):
        _draw_masks(left, photo, graph)
        _draw_triplets(right, graph)
    figure.savefig(path, dpi=110)


def _tag(axis: Axes, x: float, y: float, text: str, node: int, align: str) -> None:
    box = {"boxstyle": "round,pad=0.25", "facecolor": distinct_colour(node), "linewidth": 0.5}
    axis.text(x, y, text, ha=align, va="center", fontsize=9, bbox=box, parse_math=False)


def _draw_masks(axis: Axes, photo: np.ndarray, graph: SceneGraph) -> None:
    size = fitted_size(photo.shape, SIDE, SIDE)
    grey = cv2.cvtColor(resize_photo(photo, size), cv2.COLOR_RGB2GRAY)
    canvas = np.dstack([grey] * 3) / 255
    for node in range(len(graph.labels)):
        mask = resize_id_map(graph.masks.dense(node).astype(np.uint8), size)
        depth = cv2.distanceTransform(np.pad(mask, 1), cv2.DIST_L2, 3)[1:-1, 1:-1]
        canvas[depth > 0] = 0.45 * canvas[depth > 0] + 0.55 * np.array(distinct_colour(node))
        canvas[(depth > 0) & (depth < 1.5)] = 1
        if depth.any():
            y, x = divmod(int(depth.argmax()), size[1])
            _tag(axis, x, y, str(node + 1), node, "center")
    axis.imshow(canvas)


def _draw_triplets(axis: Axes, graph: SceneGraph) -> None:
    names = [f"{node + 1} {graph.vocabulary.classes[label]}" for node, label in enumerate(graph.labels)]
    axis.set(xlim=(0, 1), ylim=(ROWS, -1))
    for row, ((s, o, p), score) in enumerate(zip(graph.edges[:ROWS], graph.edge_scores, strict=False)):
        _tag(axis, 0.32, row, names[s], s, "right")
        _tag(axis, 0.66, row, names[o], o, "left")
        axis.annotate("", (0.64, row + 0.15), (0.34, row + 0.15), arrowprops={"arrowstyle": "->", "color": "grey"})
        text = f"{graph.vocabulary.predicates[p]} {score:.2f}"
        axis.text(0.49, row + 0.05, text, ha="center", va="bottom", fontsize=9, parse_math=False)
