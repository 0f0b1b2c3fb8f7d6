"""`psg-blip complete`: tables of suggestions and of doubtful relations, for a dataset or for saved predictions."""

import csv
import io
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate
from tqdm import tqdm

from psg_blip.data.annotations import read_annotations
from psg_blip.data.records import to_record
from psg_blip.formats.graphs.reader import Entry, read_graphs
from psg_blip.formats.graphs.writer import encode_graph
from psg_blip.structures import SceneGraph, Vocabulary
from psg_blip.utils.errors import PsgError
from psg_blip.utils.files import written_whole

from .completion import Completer
from .questions import label_graph

TRIPLET = ["subject", "subject class", "predicate", "object", "object class"]
SUGGESTIONS = ["image_id", "suggested", *TRIPLET, "score"]
DOUBTS = ["image_id", "relation", *TRIPLET, "probability", "likeliest predicate", "its probability"]
SHOWN = 10


def complete(
    file: Path,
    completer: Completer,
    output: Path,
    objects: int,
    relations: int,
    top_k: int,
    threshold: float,
) -> None:
    """Of a prediction, the model reads the `top_k` edges that reach `threshold`."""
    predicted, words = file.suffix.lower() == ".jsonl", completer.vocabulary
    entries = read_graphs(file, words) if predicted else _annotated(file, words)
    suggestions: list[list[Any]] = []
    doubts: list[list[Any]] = []
    with written_whole(output / "graphs.jsonl") if predicted else nullcontext() as lines:
        for _, image_id, file_name, graph in tqdm(entries, "completing", disable=None):
            edges = (
                [e for e, s in enumerate(graph.edge_scores) if s >= threshold][:top_k]
                if predicted
                else None
            )
            read = graph if edges is None else graph.select_edges(np.array(edges, int))
            completed = completer(read, objects, relations)
            suggestions += ([image_id, *row] for row in _suggestions(completed))
            doubts += (
                [image_id, edges[e] if edges else e, *row]
                for e, row in enumerate(_doubts(read, completer))
            )
            if lines:
                lines.write(
                    encode_graph(
                        replace(graph, suggestions=completed.suggestions), image_id, file_name
                    )
                )
    doubts.sort(key=itemgetter(DOUBTS.index("probability")))
    write_table(output / "suggestions.csv", SUGGESTIONS, suggestions)
    write_table(output / "doubts.csv", DOUBTS, doubts)
    if doubts:
        rows = [
            [row[0], row[1], f"{row[3]} {row[4]} {row[6]}", f"{row[7]:.2g}", row[8]]
            for row in doubts[:SHOWN]
        ]
        print(
            tabulate(
                rows, ["image_id", "relation", "least likely", *DOUBTS[7:9]], disable_numparse=True
            ),
            end="\n\n",
        )
    print(
        f"Wrote {len(suggestions)} suggestions, and {len(doubts)} relations from the least likely up, to {output}"
    )


def _annotated(path: Path, vocabulary: Vocabulary) -> Iterator[Entry]:
    file = read_annotations(path)
    if difference := file.vocabulary.difference(vocabulary):
        raise PsgError(f"{path} has another vocabulary than the model was trained on: {difference}")
    for record in (to_record(image, Path(), vocabulary) for image in file.data):
        yield Entry(
            str(path), record["image_id"], record["file_name"], label_graph(record, vocabulary)
        )


def _triplet(graph: SceneGraph, s: int, o: int, predicate: int) -> list[Any]:
    classes = graph.vocabulary.classes
    return [
        s,
        classes[graph.labels[s]],
        graph.vocabulary.predicates[predicate],
        o,
        classes[graph.labels[o]],
    ]


def _suggestions(graph: SceneGraph) -> Iterator[list[Any]]:
    whole, nodes, edges = graph.joined(graph.suggestions), len(graph.labels), len(graph.edges)
    for node in range(nodes, len(whole.labels)):
        yield [
            "object",
            node,
            whole.vocabulary.classes[whole.labels[node]],
            "",
            "",
            "",
            float(whole.scores[node]),
        ]
    for (s, o, p), score in zip(
        whole.edges[edges:].tolist(), whole.edge_scores[edges:].tolist(), strict=True
    ):
        yield [
            "relation" if max(s, o) < nodes else "relation of a new object",
            *_triplet(whole, s, o, p),
            score,
        ]


def _doubts(graph: SceneGraph, completer: Completer) -> Iterator[list[Any]]:
    for (s, o, p), expected in zip(
        graph.edges.tolist(), completer.predicate_probabilities(graph), strict=True
    ):
        likeliest = graph.vocabulary.predicates[expected.argmax()]
        yield [*_triplet(graph, s, o, p), float(expected[p]), likeliest, float(expected.max())]


def _cell(value: object) -> object:
    """A spreadsheet would run text that begins like a formula; an apostrophe keeps it text."""
    if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")):
        return "'" + value
    return f"{value:.6f}" if isinstance(value, float) else value


def write_table(path: Path, headings: list[str], rows: list[list[Any]]) -> None:
    # With every text quoted, a spreadsheet that splits at semicolons or tabs finds no formula inside one either.
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL).writerows(
        [headings, *(map(_cell, row) for row in rows)]
    )
    with written_whole(path) as file:
        file.write(text.getvalue().encode("utf-8-sig"))
