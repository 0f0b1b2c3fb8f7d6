"""`psg-blip outpaint`: the wider photo, with a picture of each step."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from psg_blip.data.images import PREVIEW_SIDE, fitted_size, resize_photo, shrunk_for_pictures
from psg_blip.data.photos import read_photo
from psg_blip.structures import SceneGraph
from psg_blip.utils.files import written_whole
from psg_blip.visualisation import draw_picture, encode_png, stack_pictures
from psg_blip.visualisation.canvas import RADIUS, WHITE, Canvas, node_colour
from psg_blip.visualisation.picture import MARGIN, draw_tags
from psg_blip.visualisation.segments import tag_places

from .expanded_file import load_expanded, save_expanded
from .framing import Margins
from .outpainting import Outpainter

WIDER, UNSEEN_GREY = 0.25, 70


def outpaint(
    path: Path,
    outpainter: Outpainter,
    output: Path,
    shares: dict[str, float],
    objects: int,
    edited: Path | None,
) -> None:
    """`shares` are the margins, by side; by default WIDER left and right. An `edited` graph replaces two steps."""
    photo = read_photo(path)
    margins = outpainter.margins(photo, **shares or {"left": WIDER, "right": WIDER})
    graph = (
        load_expanded(edited, outpainter.vocabulary, photo.shape[:2])
        if edited
        else outpainter.expand(photo, margins, objects)
    )
    graph.photo = shrunk_for_pictures(photo)
    boxes = outpainter.lay_out(photo, graph, margins)
    wider = outpainter.paint(photo, graph, margins, boxes)

    steps = {
        "1_graph": draw_picture(replace(graph, suggestions=None)),
        "2_expanded": draw_picture(graph),
        "3_layout": draw_layout(graph, margins, boxes),
    }
    shown = resize_photo(wider, fitted_size(wider.shape, PREVIEW_SIDE, PREVIEW_SIDE))
    framed = cv2.copyMakeBorder(shown, *(MARGIN,) * 4, cv2.BORDER_CONSTANT, value=WHITE)
    save_expanded(graph, output / "expanded.json")
    for name, picture in (
        steps | {"4_outpainted": wider, "steps": stack_pictures([*steps.values(), framed])}
    ).items():
        with written_whole(output / f"{name}.png") as file:
            file.write(encode_png(picture))
    print(
        graph,
        f"Wrote {output / '4_outpainted.png'}; {output / 'steps.png'} shows each step",
        sep="\n\n",
    )


def draw_layout(graph: SceneGraph, margins: Margins, boxes: np.ndarray) -> np.ndarray:
    """The photo on its canvas, under each node's box and number."""
    height, width = np.add(
        graph.masks.size, (margins.top + margins.bottom, margins.left + margins.right)
    )
    size = fitted_size((height, width), PREVIEW_SIDE, PREVIEW_SIDE)
    scale = max(size) / max(height, width)
    canvas = Canvas(max(size[1], PREVIEW_SIDE) + 2 * MARGIN, size[0] + 2 * MARGIN)
    canvas.pixels[MARGIN:, MARGIN:][: size[0], : size[1]] = UNSEEN_GREY
    if graph.photo is not None:
        rows, columns = (max(1, round(side * scale)) for side in graph.masks.size)
        corner = canvas.pixels[
            MARGIN + int(margins.top * scale) :, MARGIN + int(margins.left * scale) :
        ]
        corner[:rows, :columns] = resize_photo(graph.photo, (rows, columns))
    boxes = boxes * scale + MARGIN
    for node, (x0, y0, x1, y1) in enumerate(boxes):
        canvas.line(
            np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1), (x0, y0)]), node_colour(node), 3
        )
    corners = boxes[:, :2] + RADIUS
    draw_tags(
        canvas, corners, tag_places(corners, np.full(len(boxes), np.inf), canvas.pixels.shape)
    )
    return canvas.finish()
