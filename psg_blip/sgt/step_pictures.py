"""The work of `psg-blip outpaint`: the wider photo, with a picture of each step."""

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

from .data.canvas import Margins
from .data.expanded_file import load_expanded, save_expanded
from .outpainter import Outpainter

DEFAULT_MARGIN = 0.25  # of the photo's width, on the left and on the right
EMPTY_CANVAS_GREY = 70
BOX_LINE_WIDTH = 3


def write_outpainting_steps(
    photo_path: Path,
    outpainter: Outpainter,
    output: Path,
    *,
    margin_fractions: dict[str, float],
    objects: int,
    graph_file: Path | None = None,
) -> None:
    """Widen a photo, and write the result, expanded.json and the pictures of the steps.

    Args:
        photo_path: the photo.
        outpainter: the models.
        output: the folder to write to.
        margin_fractions: by side, as `Outpainter.margins` takes them. If it is empty, the photo
            gets DEFAULT_MARGIN on the left and on the right.
        objects: how many objects to add.
        graph_file: an expanded.json, which takes the place of prediction and expansion.
    """
    photo = read_photo(photo_path)
    margin_fractions = margin_fractions or {"left": DEFAULT_MARGIN, "right": DEFAULT_MARGIN}
    margins = outpainter.margins(photo, **margin_fractions)
    if graph_file is None:
        graph = outpainter.expand(photo, margins, objects)
    else:
        graph = load_expanded(graph_file, outpainter.vocabulary, photo.shape[:2])
    graph.photo = shrunk_for_pictures(photo)
    boxes = outpainter.lay_out(photo, graph, margins)
    wider_photo = outpainter.paint(photo, graph, margins, boxes)

    pictures = {
        "1_graph": draw_picture(replace(graph, suggestions=None)),
        "2_expanded": draw_picture(graph),
        "3_layout": draw_layout(graph, margins, boxes),
    }
    pictures["steps"] = stack_pictures([*pictures.values(), _framed_preview(wider_photo)])
    pictures["4_outpainted"] = wider_photo
    save_expanded(graph, output / "expanded.json")
    for name, picture in pictures.items():
        with written_whole(output / f"{name}.png") as file:
            file.write(encode_png(picture))
    print(graph, end="\n\n")
    print(f"Wrote {output / '4_outpainted.png'}; {output / 'steps.png'} shows each step")


def draw_layout(graph: SceneGraph, margins: Margins, boxes: np.ndarray) -> np.ndarray:
    """Draw the photo on its canvas, under each node's box and number.

    Args:
        graph: the photo's. Its `photo` is drawn, if it has one.
        margins: in the photo's pixels.
        boxes: (nodes, 4) XYXY, in the wider photo's pixels.

    Returns:
        (H, W, 3) uint8 RGB.
    """
    full_size = margins.canvas_size(graph.masks.size)
    height, width = fitted_size(full_size, PREVIEW_SIDE, PREVIEW_SIDE)
    scale = max(height, width) / max(full_size)
    canvas = Canvas(max(width, PREVIEW_SIDE) + 2 * MARGIN, height + 2 * MARGIN)
    canvas.pixels[MARGIN : MARGIN + height, MARGIN : MARGIN + width] = EMPTY_CANVAS_GREY
    if graph.photo is not None:
        rows, columns = (max(1, round(side * scale)) for side in graph.masks.size)
        top = MARGIN + int(margins.top * scale)
        left = MARGIN + int(margins.left * scale)
        preview = resize_photo(graph.photo, (rows, columns))
        canvas.pixels[top : top + rows, left : left + columns] = preview

    boxes = boxes * scale + MARGIN
    for node, (x0, y0, x1, y1) in enumerate(boxes):
        outline = np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1), (x0, y0)])
        canvas.line(outline, node_colour(node), BOX_LINE_WIDTH)
    corners = boxes[:, :2] + RADIUS
    tag_positions = tag_places(corners, np.full(len(boxes), np.inf), canvas.pixels.shape)
    draw_tags(canvas, corners, tag_positions)
    return canvas.finish()


def _framed_preview(photo: np.ndarray) -> np.ndarray:
    """The photo at the size of the other pictures, with their white border."""
    preview = resize_photo(photo, fitted_size(photo.shape, PREVIEW_SIDE, PREVIEW_SIDE))
    border = (MARGIN, MARGIN, MARGIN, MARGIN)
    return cv2.copyMakeBorder(preview, *border, cv2.BORDER_CONSTANT, value=WHITE)
