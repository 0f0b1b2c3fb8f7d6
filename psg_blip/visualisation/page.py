"""Writes index.html, an offline page of photos and triplets. Its script and style are in web/.

The page ends with its data, as JSON Lines: the settings, and then one `_Photo` a line. The script
filters those, and builds only the few photos that are shown. So a page of many photos opens fast.
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from string import Template

import msgspec
import numpy as np

from psg_blip.structures.masks import RunLengths

from .canvas import node_colour
from .drawing import Drawing, make_drawing

WEB_FOLDER = Path(__file__).with_name("web")
SCRIPTS = ("filter.js", "section.js", "pointing.js", "main.js")
DATA_START = b'<script id="data" type="application/x-ndjson">\n'
DATA_END = b"</script>\n"
NUM_COLOURS = 500  # of nodes; later nodes repeat them

# A page of this many photos is one file. Later photos go into files that load on demand.
MAX_EMBEDDED_PHOTOS = 100
DETAILS_FOLDER = "index_files"


class Counterpart(msgspec.Struct, array_like=True):
    """The indices of what corresponds to a triplet in the other panel, or None for nothing."""

    subject: int | None
    object: int | None
    triplet: int | None


class Triplet(msgspec.Struct, array_like=True):
    """A row that highlights two masks. The subject and the object are indices of nodes."""

    subject: int
    predicate: str
    object: int
    note: str = ""  # small text at its end, such as the score
    outcome: str = ""  # "hit", or the cause of a miss
    counterpart: Counterpart | None = None


class Panel(msgspec.Struct, kw_only=True):
    """The text of one graph. A photo has one panel, or two that are compared."""

    heading: str = ""
    classes: list[str]  # of each node
    triplets: list[Triplet]
    lines: list[tuple[str, str]] = []  # the text and the note of each row that has no masks
    ranked: bool = False  # whether the triplets are numbered


class _Details(msgspec.Struct):
    """What the page needs only once a photo is shown."""

    drawing: Drawing
    second_panel: Panel | None


class _Photo(msgspec.Struct, omit_defaults=True):
    title: str
    height: int
    width: int
    panel: Panel
    details: _Details | str  # or the path of the script that holds them
    link: str = ""
    note: str = ""
    recall: float | None = None


class Page:
    """Writes folder/index.html. It is whole after each photo, so a stopped run leaves a usable one.

    Args:
        folder: where to write. It is made if it does not exist.
        title: the page's heading.
        outcomes: all that a triplet's `outcome` may be. Given these, the page shows two panels
            side by side, has menus to filter by predicate, class and outcome, and sorts by recall.

    Attributes:
        path: of index.html.
        count: the number of photos so far.
    """

    def __init__(self, folder: Path, title: str, outcomes: Sequence[str] = ()) -> None:
        self.path = folder / "index.html"
        self.count = 0
        colours = [f"#{bytes(node_colour(node)).hex()}" for node in range(NUM_COLOURS)]
        settings = {"title": title, "outcomes": outcomes, "colours": colours}
        markup = Template(_read_web_file("page.html")).substitute(
            style=_read_web_file("page.css"),
            script="\n".join(_read_web_file(name) for name in SCRIPTS),
        )
        folder.mkdir(parents=True, exist_ok=True)
        self.path.write_bytes(markup.encode() + DATA_START + _json_line(settings) + DATA_END)

    def add(
        self,
        title: str,
        photo: np.ndarray,
        panels: Sequence[tuple[Panel, RunLengths]],
        *,
        link: str = "",
        note: str = "",
        recall: float | None = None,
    ) -> None:
        """Add a photo to the end of the page.

        Args:
            title: the photo's heading.
            photo: (H, W, 3) uint8 RGB, at the masks' preview size.
            panels: one or two, each with the masks of its nodes. The filters look at the first.
            link: the relative URL that the title opens.
            note: small text after the title.
            recall: what the page sorts by.
        """
        details = _Details(
            drawing=make_drawing(photo, [masks for _, masks in panels]),
            second_panel=panels[1][0] if len(panels) > 1 else None,
        )
        height, width = photo.shape[:2]
        entry = _Photo(
            title=title,
            height=height,
            width=width,
            panel=panels[0][0],
            details=details if self.count < MAX_EMBEDDED_PHOTOS else self._save(details),
            link=link,
            note=note,
            recall=recall,
        )
        with self.path.open("r+b") as file:
            file.seek(-len(DATA_END), os.SEEK_END)
            file.write(_json_line(entry) + DATA_END)
        self.count += 1

    def _save(self, details: _Details) -> str:
        """Write the next photo's details as a script, and return its path from the page."""
        name = f"{DETAILS_FOLDER}/{self.count + 1:04d}.js"
        path = self.path.parent / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(b"document.currentScript.details = " + _json_line(details))
        return name


def _read_web_file(name: str) -> str:
    return (WEB_FOLDER / name).read_text(encoding="utf-8")


def _json_line(value: object) -> bytes:
    """One line of JSON with no "<" in it, so that no user's text can end the script element."""
    # Unlike msgspec, `json` takes a file name that is not valid UTF-8.
    text = json.dumps(msgspec.to_builtins(value), separators=(",", ":"))
    return text.replace("<", r"\u003c").encode() + b"\n"
