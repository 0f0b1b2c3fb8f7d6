"""graphs.jsonl: predicted graphs, one image a line. docs/formats.md describes it."""

import sys
from pathlib import Path
from typing import Annotated, cast

import msgspec
import numpy as np

from psg_blip.structures import SceneGraph, Suggestions, Vocabulary
from psg_blip.structures.modes import Mode
from psg_blip.utils.files import written_whole

VERSION = 1
MOST_LINE_BYTES, MOST_NODES, MOST_LABELS = 2**26, 2000, 100_000
Index = Annotated[int, msgspec.Meta(ge=0, lt=MOST_LABELS)]
Side = Annotated[int, msgspec.Meta(gt=0)]


class Mask(msgspec.Struct):
    size: tuple[int, int]
    counts: str


class Node(msgspec.Struct, kw_only=True, omit_defaults=True):
    category_id: Index
    label: str | None = None
    score: float | None = None
    bbox: list[float] | None = None
    mask: Mask
    iscrowd: bool | int = False


class Edge(msgspec.Struct, kw_only=True):
    subject: Index
    object: Index
    predicate_id: Index
    predicate: str | None = None
    score: float = 1.0


class Unmerged(msgspec.Struct):
    nodes: Annotated[list[Node], msgspec.Meta(max_length=MOST_NODES)]
    edges: list[Edge]


class SuggestedNode(msgspec.Struct):
    category_id: Index
    label: str | None = None
    score: float = 1.0


class Suggested(msgspec.Struct):
    nodes: Annotated[list[SuggestedNode], msgspec.Meta(max_length=MOST_NODES)]
    edges: list[Edge]


class Versioned(msgspec.Struct):
    version: int


class Line(Versioned, kw_only=True, omit_defaults=True):
    image_id: str | int
    file_name: str | None = None
    height: Side
    width: Side
    nodes: Annotated[list[Node], msgspec.Meta(max_length=MOST_NODES)]
    edges: list[Edge]
    unmerged: Unmerged | None = None
    vocabulary: Vocabulary | None = None
    mode: Mode = "sgdet"
    tags: Annotated[dict[str, float], msgspec.Meta(max_length=MOST_LABELS)] = {}
    suggestions: Suggested | None = None


def save_graph(graph: SceneGraph, path: Path) -> None:
    with written_whole(path) as file:
        file.write(encode_graph(graph, path.stem, None, graph.vocabulary))


def encode_graph(
    graph: SceneGraph, image_id: str, file_name: str | None, words: Vocabulary | None = None
) -> bytes:
    """One line of the file, with its newline."""
    nodes, edges = _nodes_and_edges(graph)
    line = Line(
        version=VERSION,
        image_id=image_id,
        file_name=file_name,
        height=graph.masks.size[0],
        width=graph.masks.size[1],
        nodes=nodes,
        edges=edges,
        unmerged=Unmerged(*_nodes_and_edges(graph.unmerged)) if graph.unmerged else None,
        vocabulary=words,
        mode=cast(
            Mode, sys.intern(graph.mode)
        ),  # msgspec leaves a default out only if it is the same object
        tags=graph.tags,
        suggestions=_suggested(graph.suggestions, graph.vocabulary) if graph.suggestions else None,
    )
    return msgspec.json.encode(line) + b"\n"


def _nodes_and_edges(graph: SceneGraph) -> tuple[list[Node], list[Edge]]:
    masks, classes = graph.masks.run_lengths(), graph.vocabulary.classes
    nodes = [
        Node(
            category_id=c,
            label=classes[c],
            score=score,
            bbox=box,
            mask=Mask(masks.size, rle["counts"].decode()),
        )
        for c, score, box, rle in zip(
            graph.labels.tolist(),
            graph.scores.tolist(),
            masks.boxes().tolist(),
            masks.rles,
            strict=True,
        )
    ]
    for node in np.flatnonzero(graph.crowd):
        nodes[node].iscrowd = True
    return nodes, _edges(graph, graph.vocabulary)


def _edges(part: SceneGraph | Suggestions, words: Vocabulary) -> list[Edge]:
    return [
        Edge(subject=s, object=o, predicate_id=p, predicate=words.predicates[p], score=score)
        for (s, o, p), score in zip(part.edges.tolist(), part.edge_scores.tolist(), strict=True)
    ]


def _suggested(part: Suggestions, words: Vocabulary) -> Suggested:
    nodes = zip(part.labels.tolist(), part.scores.tolist(), strict=True)
    return Suggested(
        [SuggestedNode(label, words.classes[label], score) for label, score in nodes],
        _edges(part, words),
    )
