"""The fields of a line of graphs.jsonl, and the format's limits. docs/formats.md describes them."""

from typing import Annotated

import msgspec

from psg_blip.structures import Vocabulary
from psg_blip.structures.modes import Mode

VERSION = 1
MAX_LINE_BYTES = 2**26
MAX_NODES = 2000
MAX_LABELS = 100_000

Index = Annotated[int, msgspec.Meta(ge=0, lt=MAX_LABELS)]
Side = Annotated[int, msgspec.Meta(gt=0)]


class Mask(msgspec.Struct):
    """A mask as COCO's compressed run lengths."""

    size: tuple[int, int]  # height, width
    counts: str


class Node(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A segment."""

    category_id: Index
    label: str | None = None
    score: float | None = None
    bbox: list[float] | None = None  # XYXY; it is written for other programs, and never read
    mask: Mask
    iscrowd: bool | int = False


class Edge(msgspec.Struct, kw_only=True):
    """A relation. Its subject and object are indices of nodes."""

    subject: Index
    object: Index
    predicate_id: Index
    predicate: str | None = None
    score: float = 1.0


class Unmerged(msgspec.Struct):
    """A triplet model's raw output, whose masks may overlap."""

    nodes: Annotated[list[Node], msgspec.Meta(max_length=MAX_NODES)]
    edges: list[Edge]


class SuggestedNode(msgspec.Struct):
    """An object that a graph may lack. It has no mask."""

    category_id: Index
    label: str | None = None
    score: float = 1.0


class Suggested(msgspec.Struct):
    """What a graph may lack. These nodes are numbered after the graph's."""

    nodes: Annotated[list[SuggestedNode], msgspec.Meta(max_length=MAX_NODES)]
    edges: list[Edge]


class Versioned(msgspec.Struct):
    """The one field that every version of a format has. It is read before the others."""

    version: int


class Line(Versioned, kw_only=True, omit_defaults=True):
    """One image's graph."""

    image_id: str | int
    file_name: str | None = None
    height: Side
    width: Side
    nodes: Annotated[list[Node], msgspec.Meta(max_length=MAX_NODES)]
    edges: list[Edge]
    unmerged: Unmerged | None = None
    vocabulary: Vocabulary | None = None
    mode: Mode = "sgdet"
    tags: Annotated[dict[str, float], msgspec.Meta(max_length=MAX_LABELS)] = {}
    suggestions: Suggested | None = None
