"""expanded.json: a photo's graph with its suggestions, for a person to edit. docs/formats.md describes it."""

import json
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from psg_blip.formats.graphs.reader import mask_fault
from psg_blip.formats.graphs.writer import MOST_LINE_BYTES, MOST_NODES, Mask, Versioned
from psg_blip.structures import SceneGraph, Suggestions, Vocabulary
from psg_blip.structures.masks import RunLengths
from psg_blip.utils.errors import PsgError
from psg_blip.utils.files import written_whole

VERSION = 1


class Node(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    id: int
    label: str
    suggested: bool = False
    mask: str | None = None


class Edge(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    subject: int
    predicate: str
    object: int
    suggested: bool = False


class Expanded(Versioned, forbid_unknown_fields=True):
    height: int
    width: int
    nodes: Annotated[list[Node], msgspec.Meta(max_length=MOST_NODES)]
    edges: list[Edge]


def save_expanded(graph: SceneGraph, path: Path) -> None:
    """One node or edge a line. The ids are the numbers in the pictures."""
    whole, masks, words = (
        graph.joined(graph.suggestions),
        graph.masks.run_lengths(),
        graph.vocabulary,
    )
    counts = [rle["counts"].decode() for rle in masks.rles] + [None] * (
        len(whole.labels) - len(graph.labels)
    )
    nodes = [
        Node(i + 1, words.classes[label], not counts[i], counts[i])
        for i, label in enumerate(whole.labels)
    ]
    edges = [
        Edge(s + 1, words.predicates[p], o + 1, i >= len(graph.edges))
        for i, (s, o, p) in enumerate(whole.edges.tolist())
    ]
    lists = (
        ",".join("\n  " + json.dumps(row, ensure_ascii=False) for row in msgspec.to_builtins(rows))
        for rows in (nodes, edges)
    )
    text = '{{"version": {}, "height": {}, "width": {},\n "nodes": [{}\n ],\n "edges": [{}\n ]}}\n'
    with written_whole(path) as file:
        file.write(text.format(VERSION, *masks.size, *lists).encode())


def load_expanded(path: Path, vocabulary: Vocabulary, size: tuple[int, ...]) -> SceneGraph:
    """For a photo of this height and width. A node with no mask, and each edge of one, is a suggestion."""
    try:
        if path.stat().st_size > MOST_LINE_BYTES:
            raise ValueError(f"it is over the limit of {MOST_LINE_BYTES >> 20} MiB")
        text = path.read_text(encoding="utf-8-sig")
        content = json.loads(text)  # which names the line of a fault
        if (version := msgspec.convert(content, Versioned).version) != VERSION:
            raise ValueError(f"format version {version}, but this psg-blip reads version {VERSION}")
        file = msgspec.convert(content, Expanded, strict=False)
        if (file.height, file.width) != size:
            raise ValueError(
                f"it is for a photo of {file.width}×{file.height}, and not of {size[1]}×{size[0]}"
            )
        return _graph(file, vocabulary)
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


def _index(name: str, names: tuple[str, ...], place: str) -> int:
    plain, wanted = (
        [" ".join(known.casefold().split()) for known in names],
        " ".join(name.casefold().split()),
    )
    if wanted not in plain:
        near = get_close_matches(wanted, plain, 3, cutoff=0)
        raise ValueError(
            f"{place}: the models do not know {name!r}; the nearest are {', '.join(map(repr, near))}"
        )
    return names.index(name) if name in names else plain.index(wanted)


def _graph(file: Expanded, words: Vocabulary) -> SceneGraph:
    nodes, size = sorted(file.nodes, key=lambda node: node.mask is None), (file.height, file.width)
    number, rles = {node.id: index for index, node in enumerate(nodes)}, []
    for index, node in enumerate(nodes):
        if number[node.id] != index:
            raise ValueError(f"two nodes have the id {node.id}")
        if node.mask is not None:
            if fault := mask_fault([Mask(size, node.mask)], size):
                raise ValueError(f"node {node.id} has {fault}")
            rles.append({"size": list(size), "counts": node.mask.encode()})
    labels = np.array(
        [_index(node.label, words.classes, f"node {node.id}") for node in nodes], np.int64
    )
    edges = np.zeros((len(file.edges), 3), np.int64)
    for row, edge in zip(edges, file.edges, strict=True):
        place = f"the edge from {edge.subject} to {edge.object}"
        if absent := {edge.subject, edge.object} - number.keys():
            raise ValueError(f"{place}: no node has the id {absent.pop()}")
        row[:] = (
            number[edge.subject],
            number[edge.object],
            _index(edge.predicate, words.predicates, place),
        )
    seen = len(rles)
    suggested = np.array([edge.suggested for edge in file.edges], bool) | (
        edges[:, :2] >= seen
    ).any(1)
    suggestions = Suggestions(
        labels[seen:], np.ones(len(labels) - seen), edges[suggested], np.ones(suggested.sum())
    )
    return SceneGraph(
        words, labels[:seen], RunLengths(rles, size), edges[~suggested], suggestions=suggestions
    )
