"""One graph's picture: numbered masks over the photo, beside a node-link diagram in the same colours."""

from collections.abc import Sequence

import numpy as np

from psg_blip.data.images import PREVIEW_SIDE
from psg_blip.structures import SceneGraph

from . import segments
from .canvas import GREY, INK, ORANGE, RADIUS, WHITE, Canvas, chip_size, shortened, text_size
from .layout import Layout, lay_out

MOST_EDGES, MARGIN, LEAST_HEIGHT = 30, 20, 120


def draw_picture(graph: SceneGraph) -> np.ndarray:
    """(H, W, 3) RGB."""
    return compose(graph).finish()


def _shown_names(graph: SceneGraph) -> list[str]:
    """Its nodes', and then its suggested nodes', which end in a question mark."""
    names = graph.joined(graph.suggestions).class_names()
    return [shortened(name) + "?" * (node >= len(graph.labels)) for node, name in enumerate(names)]


def compose(graph: SceneGraph) -> Canvas:
    """The nodes that none of the first MOST_EDGES edges joins are listed under the photo."""
    photo, ids = segments.preview(graph)
    anchors = segments.anchors(ids, len(names := _shown_names(graph)))
    suggested = (
        [(*edge, 1) for edge in graph.suggestions.edges.tolist()] if graph.suggestions else []
    )
    distinct = list(dict.fromkeys(suggested + [(*edge, 0) for edge in graph.edges.tolist()]))
    edges = np.array(distinct[:MOST_EDGES], int).reshape(
        -1, 4
    )  # the last column marks a suggestion
    linked, pairs = np.unique(edges[:, :2], return_inverse=True)
    words = [
        shortened(graph.vocabulary.predicates[predicate]) + "?" * marked
        for predicate, marked in edges[:, 2:].tolist()
    ]
    layout = Layout(np.zeros((0, 2)), [], np.zeros((0, 2)), np.array([150, 30]))
    tags = [f"{shortened(name)}  {score:.2f}" for name, score in graph.tags.items()][:MOST_EDGES]
    if tags and not words:
        rows = np.array([text_size(tag) for tag in tags])
        centres = np.column_stack([rows[:, 0] / 2, 30 * np.arange(len(tags)) + 15])
        layout = Layout(layout.nodes, [], centres, np.array([rows[:, 0].max(), 30 * len(tags)]))
    if words:
        sizes = (
            np.array([chip_size(names[node]) for node in linked]),
            np.array(list(map(text_size, words))),
        )
        layout = lay_out(sizes[0], pairs, sizes[1], np.nan_to_num(anchors[linked]))
    words = words or tags

    # A thin photo gets room beside it, for its tags.
    frame = np.maximum(ids.shape[::-1], (PREVIEW_SIDE // 2, LEAST_HEIGHT))
    others = np.setdiff1d(np.arange(len(names)), linked)
    listed = _in_rows([chip_size(names[node])[0] for node in others], frame[0]) + (
        MARGIN,
        frame[1] + MARGIN + 10,
    )
    height = max(frame[1] + MARGIN, *(listed[:, 1] + RADIUS), layout.size[1] + MARGIN)
    more = f"and {len(distinct) - MOST_EDGES} more relations" if len(distinct) > MOST_EDGES else ""
    canvas = Canvas(
        int(frame[0] + layout.size[0]) + 4 * MARGIN, int(height) + MARGIN + 30 * bool(more)
    )
    corner = np.array([frame[0] + 3 * MARGIN, (height + MARGIN - layout.size[1]) / 2])

    canvas.pixels[MARGIN:, MARGIN:][: ids.shape[0], : ids.shape[1]] = (
        segments.tinted(photo, ids) if names else photo
    )
    areas = np.bincount(ids.ravel(), minlength=len(names) + 1)[1:]
    draw_tags(
        canvas, anchors + MARGIN, segments.tag_places(anchors, areas, tuple(frame[::-1])) + MARGIN
    )
    for arrow, marked in zip(layout.arrows, edges[:, 3], strict=True):
        canvas.arrow(arrow + corner, ORANGE if marked else GREY)
    for node, centre in zip([*linked, *others], [*(layout.nodes + corner), *listed], strict=True):
        canvas.chip(centre, node, names[node])
    for word, centre in zip(words, layout.labels + corner, strict=True):
        canvas.text(centre, word)
    if more or not words:
        canvas.text(
            corner + layout.size * (0.5, 1 if more else 0.5) + (0, 25 * bool(more)),
            more or "no relations",
        )
    return canvas


def draw_tags(canvas: Canvas, anchors: np.ndarray, places: np.ndarray) -> None:
    for anchor, place in zip(anchors, places, strict=True):
        if np.hypot(*(anchor - place)) > RADIUS / 2:
            for colour, width in ((WHITE, 3), (INK, 1)):
                canvas.line(np.array([anchor, place]), colour, width)
    for node in np.flatnonzero(np.isfinite(places[:, 0])):
        canvas.tag(places[node], int(node))


def _in_rows(widths: list[float], room: float) -> np.ndarray:
    """(N, 2) centres of chips, set like words."""
    centres, x, y = [], 0.0, RADIUS
    for width in widths:
        if x and x + width > room:
            x, y = 0, y + 2 * RADIUS + 6
        centres.append((x + width / 2, y))
        x += width + 6
    return np.array(centres).reshape(-1, 2)


def stack_pictures(pictures: Sequence[np.ndarray]) -> np.ndarray:
    width = max(picture.shape[1] for picture in pictures)
    return np.vstack(
        [
            np.pad(p, ((0, 0), (0, width - p.shape[1]), (0, 0)), constant_values=255)
            for p in pictures
        ]
    )
