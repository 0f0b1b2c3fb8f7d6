"""One graph's picture: numbered masks over the photo, beside a diagram in the same colours."""

from collections.abc import Sequence

import numpy as np

from psg_blip.data.images import PREVIEW_SIDE
from psg_blip.structures import SceneGraph

from .canvas import INK, RADIUS, WHITE, Canvas, chip_size, shortened
from .diagram import LINE_HEIGHT, Diagram
from .segments import mask_centres, overlay_masks, preview_id_map, preview_photo, tag_places

MARGIN = 20
CHIP_GAP = 6
# A thin photo gets this much room, so that its tags fit.
MIN_FRAME_WIDTH = PREVIEW_SIDE // 2
MIN_FRAME_HEIGHT = 120


def draw_picture(graph: SceneGraph) -> np.ndarray:
    """Draw a graph: its masks over its photo, and a node-link diagram of its first 30 edges.

    Args:
        graph: the graph to draw. If it has no `photo`, the masks are drawn on grey.

    Returns:
        (H, W, 3) uint8 RGB.
    """
    return compose(graph).finish()


def compose(graph: SceneGraph) -> Canvas:
    """The canvas of `draw_picture`. Nodes that the diagram lacks are listed under the photo."""
    names = _node_names(graph)
    photo = preview_photo(graph)
    id_map = preview_id_map(graph.masks.run_lengths())
    centres = mask_centres(id_map, len(names))
    diagram = Diagram(graph, names, centres)
    diagram_width, diagram_height = diagram.size

    photo_height, photo_width = id_map.shape
    frame_width = max(photo_width, MIN_FRAME_WIDTH)
    frame_height = max(photo_height, MIN_FRAME_HEIGHT)
    listed_nodes = np.setdiff1d(np.arange(len(names)), diagram.nodes)
    chip_centres = _wrap_chips([names[node] for node in listed_nodes], frame_width)
    chip_centres = chip_centres + (MARGIN, MARGIN + frame_height + 10)

    bottom = max(MARGIN + frame_height, MARGIN + diagram_height, *(chip_centres[:, 1] + RADIUS))
    footnote_height = LINE_HEIGHT if diagram.footnote else 0
    canvas = Canvas(
        width=int(frame_width + diagram_width) + 4 * MARGIN,
        height=int(bottom) + MARGIN + footnote_height,
    )

    if names:
        photo = overlay_masks(photo, id_map)
    canvas.pixels[MARGIN : MARGIN + photo_height, MARGIN : MARGIN + photo_width] = photo
    areas = np.bincount(id_map.ravel(), minlength=len(names) + 1)[1:]
    places = tag_places(centres, areas, (frame_height, frame_width))
    draw_tags(canvas, centres + MARGIN, places + MARGIN)
    for node, centre in zip(listed_nodes, chip_centres, strict=True):
        canvas.chip(centre, node, names[node])

    diagram_top = (bottom + MARGIN - diagram_height) / 2
    diagram.draw(canvas, np.array([frame_width + 3 * MARGIN, diagram_top]))
    return canvas


def draw_tags(canvas: Canvas, centres: np.ndarray, places: np.ndarray) -> None:
    """Draw each node's numbered tag, with a line to its mask if the tag had to move away.

    Args:
        canvas: where to draw.
        centres: (N, 2) x and y of the masks.
        places: (N, 2) x and y of the tags, from `tag_places`. A tag at NaN is left out.
    """
    for centre, place in zip(centres, places, strict=True):
        if np.hypot(*(centre - place)) > RADIUS / 2:
            line = np.array([centre, place])
            canvas.line(line, WHITE, 3)
            canvas.line(line, INK, 1)
    for node, place in enumerate(places):
        if np.isfinite(place).all():
            canvas.tag(place, node)


def stack_pictures(pictures: Sequence[np.ndarray]) -> np.ndarray:
    """Put (H, W, 3) pictures one below the other. White fills the right of the narrower ones."""
    width = max(picture.shape[1] for picture in pictures)
    padded = []
    for picture in pictures:
        padding = ((0, 0), (0, width - picture.shape[1]), (0, 0))
        padded.append(np.pad(picture, padding, constant_values=255))
    return np.vstack(padded)


def _node_names(graph: SceneGraph) -> list[str]:
    """The classes of the nodes, and then of the suggested nodes, with a question mark."""
    names = [shortened(name) for name in graph.joined(graph.suggestions).class_names()]
    num_nodes = len(graph.labels)
    return names[:num_nodes] + [f"{name}?" for name in names[num_nodes:]]


def _wrap_chips(names: list[str], row_width: float) -> np.ndarray:
    """(N, 2) centres of the chips with these names, which fill rows as words fill lines."""
    centres = []
    x = 0.0
    y = RADIUS
    for name in names:
        width, _ = chip_size(name)
        if x and x + width > row_width:
            x = 0.0
            y += 2 * RADIUS + CHIP_GAP
        centres.append((x + width / 2, y))
        x += width + CHIP_GAP
    return np.array(centres).reshape(-1, 2)
