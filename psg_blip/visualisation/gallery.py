"""A folder with a picture of each graph, and a page that shows them all."""

import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from psg_blip.data.images import encode_png
from psg_blip.structures import SceneGraph

from .page import Page, Panel, Triplet
from .picture import draw_picture
from .segments import preview_photo

MAX_NAME_LENGTH = 50


class Gallery:
    """Writes what `psg-blip predict` and `psg-blip show` draw: PNG pictures, and index.html.

    Args:
        folder: where to write. It is made if it does not exist.

    Attributes:
        page: the page, with its `path` and its `count` of photos.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.page = Page(folder, "Scene graphs")

    def add(self, title: str, graph: SceneGraph) -> None:
        """Write a graph's picture, and add the graph to the page.

        Args:
            title: its heading on the page, usually the photo's path. It also names the picture.
            graph: the graph. If it has no `photo`, the masks are drawn on grey.
        """
        stem = re.sub(r"[^\w-]+", "_", Path(title).stem)[:MAX_NAME_LENGTH]
        name = f"{self.page.count + 1:04d}_{stem}.png"
        (self.folder / name).write_bytes(encode_png(draw_picture(graph)))
        panels = [(graph_panel(graph), graph.masks.run_lengths())]
        self.page.add(title, preview_photo(graph), panels, link=quote(name))


def image_title(image_id: str, file_name: str) -> str:
    """An image's heading on a page. The graphs of `psg-blip predict` have the name as their id."""
    return file_name if file_name == image_id else f"{file_name} (image_id {image_id})"


def graph_panel(graph: SceneGraph) -> Panel:
    """A graph's text for the page: its nodes, triplets, tags and suggestions."""
    has_scores = (graph.edge_scores != 1).any()  # annotations have none
    triplets = []
    for edge, score in zip(graph.edges.tolist(), graph.edge_scores.tolist(), strict=True):
        subject, object_, predicate = edge
        note = f"{score:.2f}" if has_scores else ""
        triplets.append(Triplet(subject, graph.vocabulary.predicates[predicate], object_, note))

    lines = [(name, f"{score:.2f}") for name, score in graph.tags.items()]
    only_suggestions = replace(graph.select_edges(slice(0)), tags={})
    lines += [(line, "") for line in str(only_suggestions).splitlines()]
    return Panel(classes=graph.class_names(), triplets=triplets, lines=lines)
