"""expanded.json: a photo's graph with its suggestions, for a person to edit.

docs/formats.md describes the format.
"""

import json
import unicodedata
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from psg_blip.formats.graphs.reader import mask_fault
from psg_blip.formats.graphs.schema import MAX_LINE_BYTES, MAX_NODES, Mask, Versioned
from psg_blip.structures import SceneGraph, Suggestions, Vocabulary
from psg_blip.structures.masks import RunLengths
from psg_blip.utils.errors import PsgError
from psg_blip.utils.files import written_whole

VERSION = 1


class Node(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A node of the file. Its id is its number in the pictures."""

    id: int
    label: str
    suggested: bool = False
    mask: str | None = None  # COCO's compressed run lengths


class Edge(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """An edge of the file, between the nodes with these ids."""

    subject: int
    predicate: str
    object: int
    suggested: bool = False


class ExpandedFile(Versioned, forbid_unknown_fields=True):
    """The whole file."""

    height: int
    width: int
    nodes: Annotated[list[Node], msgspec.Meta(max_length=MAX_NODES)]
    edges: list[Edge]


def save_expanded(graph: SceneGraph, path: Path) -> None:
    """Write a graph and its suggestions, with one node or edge on each line."""
    whole = graph.joined(graph.suggestions)
    masks = graph.masks.run_lengths()

    nodes = []
    for index, label in enumerate(whole.labels):
        is_suggested = index >= len(graph.labels)
        mask = None if is_suggested else masks.rles[index]["counts"].decode()
        nodes.append(Node(index + 1, graph.vocabulary.classes[label], is_suggested, mask))
    edges = []
    for index, (subject, object_, predicate) in enumerate(whole.edges.tolist()):
        name = graph.vocabulary.predicates[predicate]
        edges.append(Edge(subject + 1, name, object_ + 1, suggested=index >= len(graph.edges)))

    height, width = masks.size
    text = (
        f'{{"version": {VERSION}, "height": {height}, "width": {width},\n'
        f' "nodes": {_one_per_line(nodes)},\n'
        f' "edges": {_one_per_line(edges)}}}\n'
    )
    with written_whole(path) as file:
        file.write(text.encode())


def load_expanded(path: Path, vocabulary: Vocabulary, size: tuple[int, ...]) -> SceneGraph:
    """Read a file that a person may have edited.

    Args:
        path: the file.
        vocabulary: the models'. Letter case and spacing do not matter in the file's names.
        size: the height and width of the photo that it must be for.

    Returns:
        The graph. A node with no mask, and each edge of such a node, is among its `suggestions`.
    """
    try:
        file = _parse(path)
        if (file.height, file.width) != size:
            raise ValueError(
                f"it is for a photo of {file.width}×{file.height}, and not of {size[1]}×{size[0]}"
            )
        return _to_graph(file, vocabulary)
    except UnicodeError:
        raise PsgError(f"{path} is not UTF-8 text") from None
    except json.JSONDecodeError as error:
        raise PsgError(
            f"{path}: not valid JSON; is a comma missing, or one too many? {error}"
        ) from None
    except OSError as error:
        raise PsgError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise PsgError(f"{path}: {error}") from None


def _one_per_line(items: Sequence[Node | Edge]) -> str:
    lines = ["\n  " + json.dumps(item, ensure_ascii=False) for item in msgspec.to_builtins(items)]
    return "[" + ",".join(lines) + "\n ]"


def _parse(path: Path) -> ExpandedFile:
    if path.stat().st_size > MAX_LINE_BYTES:
        raise ValueError(f"it is over the limit of {MAX_LINE_BYTES // 2**20} MiB")
    # Unlike msgspec, json names the line of a syntax error.
    content = json.loads(path.read_text(encoding="utf-8-sig"))
    version = msgspec.convert(content, Versioned).version
    if version != VERSION:
        raise ValueError(f"format version {version}, but this psg-blip reads version {VERSION}")
    return msgspec.convert(content, ExpandedFile, strict=False)


def _to_graph(file: ExpandedFile, vocabulary: Vocabulary) -> SceneGraph:
    size = (file.height, file.width)
    nodes = sorted(file.nodes, key=lambda node: node.mask is None)  # suggestions last
    index_of_id: dict[int, int] = {}
    rles = []
    for index, node in enumerate(nodes):
        if node.id in index_of_id:
            raise ValueError(f"two nodes have the id {node.id}")
        index_of_id[node.id] = index
        if node.mask is not None:
            if fault := mask_fault([Mask(size, node.mask)], size):
                raise ValueError(f"node {node.id} has {fault}")
            rles.append({"size": list(size), "counts": node.mask.encode()})

    labels = np.zeros(len(nodes), np.int64)
    for index, node in enumerate(nodes):
        labels[index] = _find_name(node.label, vocabulary.classes, f"node {node.id}")

    edges = np.zeros((len(file.edges), 3), np.int64)
    for index, edge in enumerate(file.edges):
        place = f"the edge from {edge.subject} to {edge.object}"
        if unknown_ids := {edge.subject, edge.object} - index_of_id.keys():
            raise ValueError(f"{place}: no node has the id {unknown_ids.pop()}")
        predicate = _find_name(edge.predicate, vocabulary.predicates, place)
        edges[index] = (index_of_id[edge.subject], index_of_id[edge.object], predicate)

    num_visible = len(rles)
    is_suggested = np.array([edge.suggested for edge in file.edges], bool)
    is_suggested |= (edges[:, :2] >= num_visible).any(1)
    suggestions = Suggestions(
        labels=labels[num_visible:],
        scores=np.ones(len(labels) - num_visible),
        edges=edges[is_suggested],
        edge_scores=np.ones(is_suggested.sum()),
    )
    masks = RunLengths(rles, size)
    return SceneGraph(
        vocabulary, labels[:num_visible], masks, edges[~is_suggested], suggestions=suggestions
    )


def _normalised(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _find_name(name: str, names: tuple[str, ...], place: str) -> int:
    """The index of a name. `place` says where the file has it, for the error message."""
    if name in names:
        return names.index(name)
    normalised_names = [_normalised(known) for known in names]
    if _normalised(name) in normalised_names:
        return normalised_names.index(_normalised(name))
    nearest = get_close_matches(_normalised(name), normalised_names, n=3, cutoff=0)
    raise ValueError(
        f"{place}: the models do not know {name!r}; the nearest are {', '.join(map(repr, nearest))}"
    )
