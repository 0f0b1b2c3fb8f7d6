"""The work of `psg-blip complete`: tables of suggestions and of doubtful relations."""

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
from psg_blip.utils.spreadsheets import as_text

from .completer import Completer
from .data.masking import label_graph

TRIPLET_COLUMNS = ["subject", "subject class", "predicate", "object", "object class"]
SUGGESTION_COLUMNS = ["image_id", "suggested", *TRIPLET_COLUMNS, "score"]
DOUBT_COLUMNS = [
    "image_id",
    "relation",
    *TRIPLET_COLUMNS,
    "probability",
    "likeliest predicate",
    "its probability",
]
NUM_DOUBTS_PRINTED = 10

Row = dict[str, Any]


def write_suggestion_tables(
    file: Path,
    completer: Completer,
    output: Path,
    *,
    objects: int,
    relations: int,
    top_k: int,
    threshold: float,
) -> None:
    """Complete each graph of a file, and write suggestions.csv and doubts.csv.

    Args:
        file: an annotation file, or a .jsonl of predictions. For predictions, graphs.jsonl is
            written too, with the suggestions in it.
        completer: the model.
        output: the folder to write to.
        objects: how many objects to suggest for each graph.
        relations: how many relations to suggest between each graph's own nodes.
        top_k: the most edges of a prediction that the model reads.
        threshold: the lowest score of a predicted edge that it reads.
    """
    is_prediction = file.suffix.lower() == ".jsonl"
    read_entries = read_graphs if is_prediction else _read_annotated_graphs
    entries = read_entries(file, completer.vocabulary)

    suggestions: list[Row] = []
    doubts: list[Row] = []
    with written_whole(output / "graphs.jsonl") if is_prediction else nullcontext() as graph_file:
        for entry in tqdm(entries, "completing", disable=None):
            edge_indices = np.arange(len(entry.graph.edges))
            if is_prediction:
                edge_indices = edge_indices[entry.graph.edge_scores >= threshold][:top_k]
            graph = entry.graph.select_edges(edge_indices)
            completed = completer(graph, objects, relations)

            for row in _suggestion_rows(completed):
                suggestions.append(row | {"image_id": entry.image_id})
            for index, row in zip(edge_indices, _doubt_rows(graph, completer), strict=True):
                doubts.append(row | {"image_id": entry.image_id, "relation": index})
            if graph_file is not None:
                saved = replace(entry.graph, suggestions=completed.suggestions)
                graph_file.write(encode_graph(saved, entry.image_id, entry.file_name))

    doubts.sort(key=itemgetter("probability"))
    _write_csv(output / "suggestions.csv", SUGGESTION_COLUMNS, suggestions)
    _write_csv(output / "doubts.csv", DOUBT_COLUMNS, doubts)
    if doubts:
        print(_format_doubts(doubts[:NUM_DOUBTS_PRINTED]), end="\n\n")
    print(
        f"Wrote {len(suggestions)} suggestions, "
        f"and {len(doubts)} relations from the least likely up, to {output}"
    )


def _read_annotated_graphs(path: Path, vocabulary: Vocabulary) -> Iterator[Entry]:
    annotations = read_annotations(path)
    if difference := annotations.vocabulary.difference(vocabulary):
        raise PsgError(f"{path} has another vocabulary than the model was trained on: {difference}")
    for image in annotations.data:
        record = to_record(image, Path(), vocabulary)
        graph = label_graph(record, vocabulary)
        yield Entry(str(path), record["image_id"], record["file_name"], graph)


def _triplet_cells(graph: SceneGraph, edge: int) -> Row:
    subject, object_, predicate = graph.edges[edge].tolist()
    return {
        "subject": subject,
        "subject class": graph.vocabulary.classes[graph.labels[subject]],
        "predicate": graph.vocabulary.predicates[predicate],
        "object": object_,
        "object class": graph.vocabulary.classes[graph.labels[object_]],
    }


def _suggestion_rows(graph: SceneGraph) -> Iterator[Row]:
    whole = graph.joined(graph.suggestions)
    for node in range(len(graph.labels), len(whole.labels)):
        yield {
            "suggested": "object",
            "subject": node,
            "subject class": whole.vocabulary.classes[whole.labels[node]],
            "score": float(whole.scores[node]),
        }
    for edge in range(len(graph.edges), len(whole.edges)):
        has_new_node = whole.edges[edge, :2].max() >= len(graph.labels)
        yield _triplet_cells(whole, edge) | {
            "suggested": "relation of a new object" if has_new_node else "relation",
            "score": float(whole.edge_scores[edge]),
        }


def _doubt_rows(graph: SceneGraph, completer: Completer) -> Iterator[Row]:
    for edge, probs in enumerate(completer.predicate_probabilities(graph)):
        yield _triplet_cells(graph, edge) | {
            "probability": float(probs[graph.edges[edge, 2]]),
            "likeliest predicate": graph.vocabulary.predicates[probs.argmax()],
            "its probability": float(probs.max()),
        }


def _format_doubts(doubts: list[Row]) -> str:
    rows = [
        {
            "image_id": row["image_id"],
            "relation": row["relation"],
            "least likely": f"{row['subject class']} {row['predicate']} {row['object class']}",
            "probability": f"{row['probability']:.2g}",
            "likeliest predicate": row["likeliest predicate"],
        }
        for row in doubts
    ]
    return tabulate(rows, headers="keys", disable_numparse=True)


def _format_cell(value: object) -> object:
    if isinstance(value, str):
        return as_text(value)
    return f"{value:.6f}" if isinstance(value, float) else value


def _write_csv(path: Path, columns: list[str], rows: list[Row]) -> None:
    # With every cell quoted, a spreadsheet that splits at semicolons finds no formula inside one.
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow(columns)
    for row in rows:
        writer.writerow(_format_cell(row.get(column, "")) for column in columns)
    with written_whole(path) as file:
        file.write(text.getvalue().encode("utf-8-sig"))
