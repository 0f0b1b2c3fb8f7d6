"""A folder of pictures, and index.html: one page that holds its photos and needs no network."""

import base64
import re
from dataclasses import replace
from html import escape
from pathlib import Path
from urllib.parse import quote

import cv2
import numpy as np

from psg_blip.data.images import encode_png
from psg_blip.structures import SceneGraph

from .canvas import node_colour
from .picture import draw_picture
from .segments import preview


class Gallery:
    """The page is whole after each photo, so a run that is stopped leaves a usable one."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.page, self.count = folder, folder / "index.html", 0
        self.page.write_bytes(Path(__file__).with_name("page.html").read_bytes())

    def add(self, title: str, graph: SceneGraph) -> None:
        self.count += 1
        name = f"{self.count:04d}_{re.sub(r'[^\w-]+', '_', Path(title).stem)[:50]}.png"
        (self.folder / name).write_bytes(encode_png(draw_picture(graph)))
        with self.page.open("a", encoding="utf-8") as page:
            page.write(_section(title, name, graph))


def _section(title: str, picture: str, graph: SceneGraph) -> str:
    photo, ids = preview(graph)
    jpeg = cv2.imencode(
        ".jpg", cv2.cvtColor(photo, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 70]
    )[1].tobytes()
    names, predicates = graph.node_names(), graph.vocabulary.predicates
    colours = [f"#{bytes(node_colour(node)).hex()}" for node in range(len(names))]
    chips = [
        f'<b style="background:{colour}">{escape(name)}</b>'
        for name, colour in zip(names, colours, strict=True)
    ]
    masks = (
        f'<path fill="{colour}" d="{_outline(ids == node + 1)}"/>'
        for node, colour in enumerate(colours)
    )
    scored = (graph.edge_scores != 1).any()
    triplets = (
        f'<li tabindex="0" data-nodes="{s} {o}"><span>{chips[s]} {escape(predicates[p])} {chips[o]}</span>'
        + (f" <small>{score:.2f}</small></li>" if scored else "</li>")
        for (s, o, p), score in zip(graph.edges.tolist(), graph.edge_scores, strict=True)
    )
    suggested = str(replace(graph.select_edges(slice(0)), tags={})).splitlines()
    more = (f'<li tabindex="0"><span>{escape(line)}</span></li>' for line in suggested)
    nodes = (
        f'<li tabindex="0" data-nodes="{node}"><span>{chip}</span></li>'
        for node, chip in enumerate(chips)
    )
    tags = (
        f'<li tabindex="0"><span>{escape(n)}</span> <small>{s:.2f}</small></li>'
        for n, s in graph.tags.items()
    )
    return (
        f'<section><h2><a href="{quote(picture)}">{escape(title)}</a></h2>'
        f'<svg viewBox="0 0 {ids.shape[1]} {ids.shape[0]}">'
        f'<image href="data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"/>{"".join(masks)}</svg>'
        f"<div><ol>{''.join([*triplets, *tags, *more])}</ol><ul>{''.join(nodes)}</ul></div></section>\n"
    )


def _outline(mask: np.ndarray) -> str:
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_TC89_L1)
    return "".join(f"M{' '.join(map(str, contour.ravel().tolist()))}Z" for contour in contours)
