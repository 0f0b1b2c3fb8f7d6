"""Writes graphs as lines of graphs.jsonl."""

import sys
from pathlib import Path
from typing import cast

import msgspec

from psg_blip.structures import SceneGraph, Suggestions, Vocabulary
from psg_blip.structures.modes import Mode
from psg_blip.utils.files import written_whole

from .schema import VERSION, Edge, Line, Mask, Node, Suggested, SuggestedNode, Unmerged


def save_graph(graph: SceneGraph, path: Path) -> None:
    """Write one graph, with its vocabulary, as a file of its own."""
    with written_whole(path) as file:
        file.write(encode_graph(graph, path.stem, None, graph.vocabulary))


def encode_graph(
    graph: SceneGraph, image_id: str, file_name: str | None, vocabulary: Vocabulary | None = None
) -> bytes:
    """Encode a graph as a line of graphs.jsonl.

    Args:
        graph: the graph, with its masks at the photo's size.
        image_id: the image's id in its dataset, or the photo's path if it is in none.
        file_name: the photo's path.
        vocabulary: if given, the line holds all its names, and not only those that it uses.

    Returns:
        UTF-8 JSON, with its newline.
    """
    height, width = graph.masks.size
    line = Line(
        version=VERSION,
        image_id=image_id,
        file_name=file_name,
        height=height,
        width=width,
        nodes=_nodes(graph),
        edges=_edges(graph, graph.vocabulary),
        vocabulary=vocabulary,
        # msgspec leaves a default value out only if it is the same object.
        mode=cast(Mode, sys.intern(graph.mode)),
        tags=graph.tags,
    )
    if graph.unmerged:
        line.unmerged = Unmerged(_nodes(graph.unmerged), _edges(graph.unmerged, graph.vocabulary))
    if graph.suggestions:
        line.suggestions = _suggested(graph.suggestions, graph.vocabulary)
    return msgspec.json.encode(line) + b"\n"


def _nodes(graph: SceneGraph) -> list[Node]:
    masks = graph.masks.run_lengths()
    classes = graph.vocabulary.classes
    scores = graph.scores.tolist()
    boxes = masks.boxes().tolist()
    return [
        Node(
            category_id=label,
            label=classes[label],
            score=scores[node],
            bbox=boxes[node],
            mask=Mask(masks.size, masks.rles[node]["counts"].decode()),
            iscrowd=bool(graph.crowd[node]),
        )
        for node, label in enumerate(graph.labels.tolist())
    ]


def _edges(part: SceneGraph | Suggestions, vocabulary: Vocabulary) -> list[Edge]:
    rows = zip(part.edges.tolist(), part.edge_scores.tolist(), strict=True)
    return [
        Edge(
            subject=subject,
            object=object_,
            predicate_id=predicate,
            predicate=vocabulary.predicates[predicate],
            score=score,
        )
        for (subject, object_, predicate), score in rows
    ]


def _suggested(suggestions: Suggestions, vocabulary: Vocabulary) -> Suggested:
    rows = zip(suggestions.labels.tolist(), suggestions.scores.tolist(), strict=True)
    nodes = [SuggestedNode(label, vocabulary.classes[label], score) for label, score in rows]
    return Suggested(nodes, _edges(suggestions, vocabulary))
