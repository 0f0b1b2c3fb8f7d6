"""Reads graphs.jsonl, and refuses whatever could give a wrong score."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from psg_blip.data.photos import MOST_PIXELS
from psg_blip.structures import SceneGraph, Suggestions, Vocabulary
from psg_blip.structures.masks import RunLengths, decode_counts
from psg_blip.utils.errors import PsgError

from .writer import (
    MOST_LINE_BYTES,
    VERSION,
    Line,
    Mask,
    Node,
    Suggested,
    SuggestedNode,
    Unmerged,
    Versioned,
)


class Entry(NamedTuple):
    place: str  # for error messages
    image_id: str
    file_name: str | None
    graph: SceneGraph


def read_graphs(path: str | Path, vocabulary: Vocabulary | None = None) -> Iterator[Entry]:
    """Each line's graph, checked against the vocabulary. Given none, a graph has the names that its line shows."""
    seen = set()
    try:
        with Path(path).open(encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, text in enumerate(iter(lambda: file.readline(MOST_LINE_BYTES + 1), ""), 1):
                if len(text) > MOST_LINE_BYTES or text.strip():
                    entry = _decode_line(text, vocabulary, f"{path}, line {number}")
                    if entry.image_id in seen:
                        raise PsgError(
                            f"{entry.place}: an earlier line has image_id {entry.image_id!r} too"
                        )
                    seen.add(entry.image_id)
                    yield entry
    except OSError as error:
        raise PsgError(f"cannot read {path}: {error.strerror}") from None


def require_best_first(entry: Entry) -> None:
    """The top K are a graph's first K edges, so scores in another order would mislead."""
    for prefix, graph in (("", entry.graph), ("unmerged.", entry.graph.unmerged)):
        rises = np.flatnonzero(np.diff(graph.edge_scores) > 0) if graph else np.zeros(0)
        if len(rises):
            raise PsgError(
                f"{entry.place}: {prefix}edges[{rises[0] + 1}] scores more than the edge before "
                "it, but the edges must be sorted with the best first"
            )


def load_graph(path: Path) -> SceneGraph:
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            return _decode_line(file.read(MOST_LINE_BYTES + 1), None, str(path)).graph
    except OSError as error:
        raise PsgError(f"cannot read {path}: {error.strerror}") from None


def _decode_line(text: str, vocabulary: Vocabulary | None, place: str) -> Entry:
    try:
        if len(text) > MOST_LINE_BYTES:
            raise ValueError(f"a graph is over the limit of {MOST_LINE_BYTES >> 20} MiB")
        if (version := msgspec.json.decode(text, type=Versioned).version) != VERSION:
            raise ValueError(f"format version {version}, but this psg-blip reads version {VERSION}")
        line = msgspec.json.decode(text, type=Line)
        if line.height * line.width > MOST_PIXELS:
            raise ValueError(
                f"{line.width}×{line.height} is over the limit of {MOST_PIXELS // 10**6} megapixels"
            )
        if (
            vocabulary
            and line.vocabulary
            and (difference := line.vocabulary.difference(vocabulary))
        ):
            raise ValueError(f"it is of another vocabulary: {difference}")
        size, vocabulary = (
            (line.height, line.width),
            vocabulary or line.vocabulary or _names_shown(line),
        )
        graph = _graph(line, size, vocabulary, "")
        if not graph.masks.run_lengths().disjoint:
            raise ValueError("the masks of `nodes` overlap; overlapping masks belong in `unmerged`")
        graph.mode, graph.tags = line.mode, dict(sorted(line.tags.items(), key=lambda tag: -tag[1]))
        if line.unmerged:
            graph.unmerged = _graph(line.unmerged, size, vocabulary, "unmerged.")
        if line.suggestions:
            graph.suggestions = Suggestions(
                **_labels(line.suggestions, vocabulary, "suggestions.", len(line.nodes))
            )
    except UnicodeError:
        raise PsgError(f"{place}: not UTF-8 text") from None
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise PsgError(f"{place}: {error}") from None
    return Entry(place, str(line.image_id), line.file_name, graph)


def _names_shown(line: Line) -> Vocabulary:
    """A line does not say which classes are stuff, so all stand as things."""
    parts: list[Any] = [part for part in (line, line.unmerged, line.suggestions) if part]
    classes = {node.category_id: node.label for part in parts for node in part.nodes}
    predicates = {edge.predicate_id: edge.predicate for part in parts for edge in part.edges}
    things, relations = (
        tuple(names.get(index) or f"{kind} {index}" for index in range(max(names, default=-1) + 1))
        for kind, names in (("class", classes), ("predicate", predicates))
    )
    return Vocabulary(things, (), relations)


def _graph(
    part: Line | Unmerged, size: tuple[int, int], vocabulary: Vocabulary, prefix: str
) -> SceneGraph:
    labels, masks = _labels(part, vocabulary, prefix), [node.mask for node in part.nodes]
    for i, mask in enumerate(
        masks if mask_fault(masks, size) else ()
    ):  # one by one only to name the fault
        if fault := mask_fault([mask], size):
            raise ValueError(f"{prefix}nodes[{i}] has {fault}")
    rles = [{"size": list(size), "counts": mask.counts.encode()} for mask in masks]
    crowd = np.array([bool(node.iscrowd) for node in part.nodes])
    return SceneGraph(vocabulary, masks=RunLengths(rles, size), crowd=crowd, **labels)


def _labels(
    part: Line | Unmerged | Suggested, vocabulary: Vocabulary, prefix: str, before: int = 0
) -> dict[str, Any]:
    """All but the masks. `before` other nodes are numbered ahead of the part's own."""
    nodes: Sequence[Node | SuggestedNode] = part.nodes
    for i, node in enumerate(nodes):
        _check_label(node.category_id, node.label, vocabulary.classes, f"{prefix}nodes[{i}]")
    for i, edge in enumerate(part.edges):
        _check_label(
            edge.predicate_id, edge.predicate, vocabulary.predicates, f"{prefix}edges[{i}]"
        )
        if (end := max(edge.subject, edge.object)) >= before + len(part.nodes):
            raise ValueError(
                f"{prefix}edges[{i}] names node {end}, but there are {before + len(part.nodes)}"
            )
    return {
        "labels": np.array([node.category_id for node in part.nodes], np.int64),
        "scores": np.array([1 if node.score is None else node.score for node in part.nodes]),
        "edges": np.array(
            [(e.subject, e.object, e.predicate_id) for e in part.edges], np.int64
        ).reshape(-1, 3),
        "edge_scores": np.array([edge.score for edge in part.edges]),
    }


def mask_fault(masks: list[Mask], size: tuple[int, int]) -> str:
    try:
        totals = (
            np.add.reduceat(*decode_counts([mask.counts.encode() for mask in masks]))
            if masks
            else ()
        )
    except ValueError as error:
        return f"a malformed mask: {error}"
    for mask, pixels in zip(masks, totals, strict=True):
        if mask.size != size or pixels != size[0] * size[1]:
            return f"a mask of size {mask.size} with {pixels} pixels, in an image of {size}"
    return ""


def _check_label(index: int, name: str | None, names: tuple[str, ...], where: str) -> None:
    if index >= len(names):
        raise ValueError(
            f"{where} has label {index}, but the vocabulary has {len(names)}, counted from 0"
        )
    if (
        name is not None
        and name != names[index]
        and name.strip().casefold() != names[index].strip().casefold()
    ):
        raise ValueError(
            f"{where} is of another vocabulary: it calls label {index} {name!r}, not {names[index]!r}"
        )
