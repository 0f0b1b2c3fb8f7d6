"""graphs.jsonl: predicted graphs, one image a line. docs/formats.md describes it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from .errors import PsgError
from .masks import RunLengths, decode_counts
from .structures import SceneGraph, Vocabulary

VERSION = 1
Index = Annotated[int, msgspec.Meta(ge=0)]
Side = Annotated[int, msgspec.Meta(gt=0)]


class Mask(msgspec.Struct):
    size: tuple[int, int]
    counts: str


class Node(msgspec.Struct, kw_only=True):
    category_id: Index
    label: str | None = None
    score: float = 1.0
    bbox: list[float] | None = None
    mask: Mask


class Edge(msgspec.Struct, kw_only=True):
    subject: Index
    object: Index
    predicate_id: Index
    predicate: str | None = None
    score: float = 1.0


class Unmerged(msgspec.Struct):
    nodes: list[Node]
    edges: list[Edge]


class Versioned(msgspec.Struct):
    version: int


class Line(Versioned, kw_only=True, omit_defaults=True):
    image_id: str | int
    file_name: str | None = None
    height: Side
    width: Side
    nodes: list[Node]
    edges: list[Edge]
    unmerged: Unmerged | None = None


def encode_graph(graph: SceneGraph, image_id: str, file_name: str) -> bytes:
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
    )
    return msgspec.json.encode(line) + b"\n"


def _nodes_and_edges(graph: SceneGraph) -> tuple[list[Node], list[Edge]]:
    masks, classes, predicates = graph.masks.run_lengths(), graph.vocabulary.classes, graph.vocabulary.predicates
    nodes = [
        Node(category_id=c, label=classes[c], score=score, bbox=box, mask=Mask(masks.size, rle["counts"].decode()))
        for c, score, box, rle in zip(
            graph.labels.tolist(), graph.scores.tolist(), masks.boxes().tolist(), masks.rles, strict=True
        )
    ]
    edges = [
        Edge(subject=s, object=o, predicate_id=p, predicate=predicates[p], score=score)
        for (s, o, p), score in zip(graph.edges.tolist(), graph.edge_scores.tolist(), strict=True)
    ]
    return nodes, edges


def read_graphs(path: str | Path, vocabulary: Vocabulary) -> Iterator[tuple[str, str, SceneGraph]]:
    """Yield each line's place (for error messages), image id and graph, checked against the vocabulary."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            for number, text in enumerate(file, 1):
                if text.strip():
                    place = f"{path}, line {number}"
                    yield place, *_decode_line(text, vocabulary, place)
    except (OSError, UnicodeError) as error:
        raise PsgError(f"cannot read {path} as UTF-8 text: {error}") from None


def _decode_line(text: str, vocabulary: Vocabulary, place: str) -> tuple[str, SceneGraph]:
    try:
        if (version := msgspec.json.decode(text, type=Versioned).version) != VERSION:
            raise ValueError(f"format version {version}, but this psg-blip reads version {VERSION}")
        line = msgspec.json.decode(text, type=Line)
        size = line.height, line.width
        graph = _graph(line, size, vocabulary, "")
        if not graph.masks.run_lengths().disjoint():
            raise ValueError("the masks of `nodes` overlap; overlapping masks belong in `unmerged`")
        if line.unmerged:
            graph.unmerged = _graph(line.unmerged, size, vocabulary, "unmerged.")
    except (ValueError, msgspec.DecodeError) as error:
        raise PsgError(f"{place}: {error}") from None
    return str(line.image_id), graph


def _graph(part: Line | Unmerged, size: tuple[int, int], vocabulary: Vocabulary, prefix: str) -> SceneGraph:
    rles = [{"size": list(size), "counts": node.mask.counts.encode()} for node in part.nodes]
    all_fit = not _mask_fault(part.nodes, size)  # one by one, which is slower, only to name the fault
    for i, node in enumerate(part.nodes):
        _check_label(node.category_id, node.label, vocabulary.classes, f"{prefix}nodes[{i}]")
        if not all_fit and (fault := _mask_fault([node], size)):
            raise ValueError(f"{prefix}nodes[{i}] has {fault}")
    for i, edge in enumerate(part.edges):
        _check_label(edge.predicate_id, edge.predicate, vocabulary.predicates, f"{prefix}edges[{i}]")
        if (end := max(edge.subject, edge.object)) >= len(rles):
            raise ValueError(f"{prefix}edges[{i}] names node {end}, but there are {len(rles)}")
    return SceneGraph(
        vocabulary,
        labels=np.array([node.category_id for node in part.nodes]),
        masks=RunLengths(rles, size),
        edges=np.array([(edge.subject, edge.object, edge.predicate_id) for edge in part.edges]),
        scores=np.array([node.score for node in part.nodes]),
        edge_scores=np.array([edge.score for edge in part.edges]),
    )


def _mask_fault(nodes: list[Node], size: tuple[int, int]) -> str:
    try:
        totals = np.add.reduceat(*decode_counts([node.mask.counts.encode() for node in nodes])) if nodes else ()
    except ValueError as error:
        return f"a malformed mask: {error}"
    for node, pixels in zip(nodes, totals, strict=True):
        if node.mask.size != size or pixels != size[0] * size[1]:
            return f"a mask of size {node.mask.size} with {pixels} pixels, in an image of {size}"
    return ""


def _check_label(index: int, name: str | None, names: tuple[str, ...], where: str) -> None:
    if index >= len(names):
        raise ValueError(f"{where} has label {index}, but the vocabulary has {len(names)}, counted from 0")
    if name is not None and name != names[index] and name.strip().casefold() != names[index].strip().casefold():
        raise ValueError(f"{where} is of another vocabulary: it calls label {index} {name!r}, not {names[index]!r}")
