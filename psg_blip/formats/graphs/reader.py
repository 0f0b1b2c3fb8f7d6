"""Reads graphs.jsonl, and refuses whatever could give a wrong score.

The private functions raise ValueError. `_read_line` turns it into a PsgError that names the line.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TextIO

import msgspec
import numpy as np

from psg_blip.data.photos import MAX_PIXELS
from psg_blip.structures import SceneGraph, Suggestions, Vocabulary
from psg_blip.structures.masks import RunLengths, decode_counts
from psg_blip.utils.errors import PsgError

from .schema import (
    MAX_LINE_BYTES,
    VERSION,
    Edge,
    Line,
    Mask,
    Node,
    Suggested,
    SuggestedNode,
    Unmerged,
    Versioned,
)


class Entry(NamedTuple):
    """One image's graph in a file of results."""

    place: str  # the file and the line or record, for error messages
    image_id: str
    file_name: str | None  # the photo's path, if the file gives it
    graph: SceneGraph


def read_graphs(path: str | Path, vocabulary: Vocabulary | None = None) -> Iterator[Entry]:
    """Read a graphs.jsonl, one line at a time.

    Args:
        path: the file.
        vocabulary: the names that the labels must agree with. Without it, each graph has the
            names that its line shows.

    Yields:
        Each line's graph, with its image's id and its photo's path.
    """
    seen_ids = set()
    with _open_text(path) as file:
        lines = iter(lambda: file.readline(MAX_LINE_BYTES + 1), "")
        for number, text in enumerate(lines, 1):
            if text.isspace() and len(text) <= MAX_LINE_BYTES:
                continue
            entry = _read_line(text, vocabulary, f"{path}, line {number}")
            if entry.image_id in seen_ids:
                raise PsgError(
                    f"{entry.place}: an earlier line has image_id {entry.image_id!r} too"
                )
            seen_ids.add(entry.image_id)
            yield entry


def load_graph(path: Path) -> SceneGraph:
    """Read the file that `SceneGraph.save` wrote."""
    with _open_text(path) as file:
        return _read_line(file.read(MAX_LINE_BYTES + 1), None, str(path)).graph


def require_best_first(entry: Entry) -> None:
    """Refuse edges that are not sorted by their scores, because the top K are the first K."""
    for prefix, graph in (("", entry.graph), ("unmerged.", entry.graph.unmerged)):
        if graph is None:
            continue
        rises = np.flatnonzero(np.diff(graph.edge_scores) > 0)
        if len(rises):
            raise PsgError(
                f"{entry.place}: {prefix}edges[{rises[0] + 1}] scores more than the edge before "
                "it, but the edges must be sorted with the best first"
            )


def mask_fault(masks: list[Mask], size: tuple[int, int]) -> str:
    """Check run lengths before pycocotools, which checks nothing, gets them.

    Args:
        masks: the masks of one image.
        size: the image's height and width.

    Returns:
        What is wrong, in words that can follow "has". It is empty if nothing is.
    """
    if not masks:
        return ""
    try:
        runs, first_runs = decode_counts([mask.counts.encode() for mask in masks])
    except ValueError as error:
        return f"a malformed mask: {error}"
    for mask, pixels in zip(masks, np.add.reduceat(runs, first_runs), strict=True):
        if mask.size != size or pixels != size[0] * size[1]:
            return f"a mask of size {mask.size} with {pixels} pixels, in an image of {size}"
    return ""


@contextmanager
def _open_text(path: str | Path) -> Iterator[TextIO]:
    """Bytes that are not UTF-8 pass here, so that `_read_line` can name their line."""
    try:
        with Path(path).open(encoding="utf-8-sig", errors="surrogateescape") as file:
            yield file
    except OSError as error:
        raise PsgError(f"cannot read {path}: {error.strerror}") from None


def _read_line(text: str, vocabulary: Vocabulary | None, place: str) -> Entry:
    try:
        line = _parse_line(text)
        graph = _whole_graph(line, _choose_vocabulary(line, vocabulary))
    except UnicodeError:
        raise PsgError(f"{place}: not UTF-8 text") from None
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise PsgError(f"{place}: {error}") from None
    return Entry(place, str(line.image_id), line.file_name, graph)


def _parse_line(text: str) -> Line:
    if len(text) > MAX_LINE_BYTES:
        raise ValueError(f"a graph is over the limit of {MAX_LINE_BYTES >> 20} MiB")
    # Not strict, because some tools write a whole number as 480.0.
    version = msgspec.json.decode(text, type=Versioned, strict=False).version
    if version != VERSION:
        raise ValueError(f"format version {version}, but this psg-blip reads version {VERSION}")
    line = msgspec.json.decode(text, type=Line, strict=False)
    if line.height * line.width > MAX_PIXELS:
        raise ValueError(
            f"{line.width}×{line.height} is over the limit of {MAX_PIXELS // 10**6} megapixels"
        )
    # A score that is written as text may be "nan".
    if not np.isfinite(list(line.tags.values())).all():
        raise ValueError("a tag's score is not a finite number")
    return line


def _choose_vocabulary(line: Line, expected: Vocabulary | None) -> Vocabulary:
    if expected is None:
        return line.vocabulary or _names_in(line)
    if line.vocabulary and (difference := line.vocabulary.difference(expected)):
        raise ValueError(f"it is of another vocabulary: {difference}")
    return expected


def _names_in(line: Line) -> Vocabulary:
    """The names that a line uses. It does not say which classes are stuff, so all are things."""
    classes: dict[int, str | None] = {}
    predicates: dict[int, str | None] = {}
    for part in (line, line.unmerged, line.suggestions):
        if part:
            classes.update((node.category_id, node.label) for node in part.nodes)
            predicates.update((edge.predicate_id, edge.predicate) for edge in part.edges)
    return Vocabulary(_fill_gaps(classes, "class"), (), _fill_gaps(predicates, "predicate"))


def _fill_gaps(names: dict[int, str | None], kind: str) -> tuple[str, ...]:
    """A label with no name is called "class 7" or "predicate 7"."""
    count = max(names, default=-1) + 1
    return tuple(names.get(label) or f"{kind} {label}" for label in range(count))


def _whole_graph(line: Line, vocabulary: Vocabulary) -> SceneGraph:
    size = (line.height, line.width)
    graph = _graph(line, size, vocabulary, prefix="")
    if not graph.masks.run_lengths().disjoint:
        raise ValueError("the masks of `nodes` overlap; overlapping masks belong in `unmerged`")
    graph.mode = line.mode
    graph.tags = dict(sorted(line.tags.items(), key=lambda tag: -tag[1]))
    if line.unmerged:
        graph.unmerged = _graph(line.unmerged, size, vocabulary, prefix="unmerged.")
    if line.suggestions:
        graph.suggestions = _suggestions(line.suggestions, vocabulary, len(line.nodes))
    return graph


def _graph(
    part: Line | Unmerged, size: tuple[int, int], vocabulary: Vocabulary, prefix: str
) -> SceneGraph:
    labels, scores = _node_arrays(part.nodes, vocabulary, prefix)
    edges, edge_scores = _edge_arrays(part.edges, vocabulary, prefix, len(part.nodes))
    return SceneGraph(
        vocabulary,
        labels=labels,
        masks=_run_lengths([node.mask for node in part.nodes], size, prefix),
        edges=edges,
        scores=scores,
        edge_scores=edge_scores,
        crowd=np.array([bool(node.iscrowd) for node in part.nodes]),
    )


def _suggestions(part: Suggested, vocabulary: Vocabulary, graph_nodes: int) -> Suggestions:
    prefix = "suggestions."
    labels, scores = _node_arrays(part.nodes, vocabulary, prefix)
    edges, edge_scores = _edge_arrays(part.edges, vocabulary, prefix, graph_nodes + len(labels))
    return Suggestions(labels, scores, edges, edge_scores)


def _run_lengths(masks: list[Mask], size: tuple[int, int], prefix: str) -> RunLengths:
    # Checking all together is faster. They are checked one by one only to name the bad one.
    if mask_fault(masks, size):
        for index, mask in enumerate(masks):
            if fault := mask_fault([mask], size):
                raise ValueError(f"{prefix}nodes[{index}] has {fault}")
    rles = [{"size": list(size), "counts": mask.counts.encode()} for mask in masks]
    return RunLengths(rles, size)


def _node_arrays(
    nodes: Sequence[Node | SuggestedNode], vocabulary: Vocabulary, prefix: str
) -> tuple[np.ndarray, np.ndarray]:
    """The (N,) labels and the (N,) scores."""
    classes = vocabulary.classes
    for index, node in enumerate(nodes):
        if fault := _label_fault(node.category_id, node.label, classes):
            raise ValueError(f"{prefix}nodes[{index}] {fault}")
    labels = np.array([node.category_id for node in nodes], np.int64)
    scores = [1 if node.score is None else node.score for node in nodes]
    return labels, _finite(scores, f"{prefix}nodes")


def _edge_arrays(
    edges: list[Edge], vocabulary: Vocabulary, prefix: str, num_nodes: int
) -> tuple[np.ndarray, np.ndarray]:
    """The (E, 3) rows of subject, object and predicate, and the (E,) scores."""
    for index, edge in enumerate(edges):
        if fault := _label_fault(edge.predicate_id, edge.predicate, vocabulary.predicates):
            raise ValueError(f"{prefix}edges[{index}] {fault}")
        if edge.subject >= num_nodes or edge.object >= num_nodes:
            node = max(edge.subject, edge.object)
            raise ValueError(f"{prefix}edges[{index}] names node {node}, but there are {num_nodes}")
    rows = [(edge.subject, edge.object, edge.predicate_id) for edge in edges]
    scores = [edge.score for edge in edges]
    return np.array(rows, np.int64).reshape(-1, 3), _finite(scores, f"{prefix}edges")


def _finite(scores: list[float], place: str) -> np.ndarray:
    array = np.array(scores)
    if not np.isfinite(array).all():
        raise ValueError(f"{place} has a score that is not a finite number")
    return array


def _label_fault(label: int, name: str | None, names: tuple[str, ...]) -> str:
    """How a label or its name does not fit the vocabulary. It is empty if both do."""
    if label >= len(names):
        return f"has label {label}, but the vocabulary has {len(names)}, counted from 0"
    expected = names[label]
    if name is None or name == expected or name.strip().casefold() == expected.strip().casefold():
        return ""
    return f"is of another vocabulary: it calls label {label} {name!r}, not {expected!r}"
