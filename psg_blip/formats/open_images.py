"""Open Images' table of relations (Kuznetsova et al., 2020).

Each row has two boxes, as shares of the photo's sides, and their classes' ids. Another table has
the classes' names. A row whose predicate is "is" gives an attribute, and not a relation.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from psg_blip.utils.errors import PsgError
from psg_blip.utils.progress import with_progress

from .box_graph import BoxGraph
from .label_file import LabelFile
from .labels import Box, LabelFormat, LabelledObject, LabelledPhoto, Labels
from .table import TableRow, csv_rows

# The table gives no sizes, so each photo is taken to have the commonest one.
WIDTH = 1024
HEIGHT = 768
ATTRIBUTE = "is"
CLASSES = "*class*.csv"
ATTRIBUTES = "*attributes*.csv"
MAX_BYTES = 2**30
COLUMNS = (
    *("ImageID", "LabelName1", "LabelName2"),
    *("XMin1", "XMax1", "YMin1", "YMax1"),
    *("XMin2", "XMax2", "YMin2", "YMax2"),
    "RelationshipLabel",
)


class _Row(NamedTuple):
    image_id: str
    subject: tuple[str, Box]
    object: tuple[str, Box]
    predicate: str


def read_open_images(table: Path, classes: Path) -> Iterator[BoxGraph]:
    """Each photo's graph, with repeated boxes joined.

    Args:
        table: the CSV of relations.
        classes: the CSV of each class's id and name.
    """
    graphs: dict[str, BoxGraph] = {}
    for row in filter(None, _read_rows(table, classes)):
        graph = graphs.setdefault(row.image_id, BoxGraph(row.image_id, WIDTH, HEIGHT))
        subject = graph.find_or_add(*row.subject)
        object_ = graph.find_or_add(*row.object)
        graph.relations.append((subject, object_, row.predicate))
    return iter(graphs.values())


def read_open_images_labels(file: LabelFile) -> Labels:
    """Read the table for `psg-blip import`, which joins repeated boxes after it renames them."""
    photos: dict[str, LabelledPhoto] = {}
    nodes_of_photo: dict[str, dict[tuple[str, Box], int]] = {}
    num_attributes = 0
    for row in _read_rows(file.path, file.required_companion(CLASSES)):
        if row is None:
            num_attributes += 1
            continue
        if row.image_id not in photos:
            size = (HEIGHT, WIDTH)
            photos[row.image_id] = LabelledPhoto(row.image_id, f"{row.image_id}.jpg", size)
        nodes = nodes_of_photo.setdefault(row.image_id, {})
        subject = nodes.setdefault(row.subject, len(nodes))
        object_ = nodes.setdefault(row.object, len(nodes))
        photos[row.image_id].relations.append((subject, object_, row.predicate))
    for image_id, nodes in nodes_of_photo.items():
        photos[image_id].objects = [LabelledObject(name, box) for name, box in nodes]

    labels = Labels(
        file.path,
        list(photos.values()),
        has_repeated_boxes=True,
        has_nominal_sizes=True,
        needs_photos=False,
    )
    if num_attributes:
        labels.notices.append(
            f'{num_attributes} rows of {file.path} say "{ATTRIBUTE}", which gives an attribute, '
            "so they are left out"
        )
    return labels


def _read_rows(table: Path, classes: Path) -> Iterator[_Row | None]:
    """Each relation, or None for an attribute."""
    names = {row.cells[0]: row.cell(1) for row in csv_rows(classes, min_columns=2) if row.cell(1)}
    rows = csv_rows(table, len(COLUMNS), MAX_BYTES)
    headings = next((row for row in rows if row.columns_named("labelname1")), TableRow(1, []))
    columns = _columns(headings, table)
    for row in with_progress(rows, f"reading {table.name}"):
        if row.cells == headings.cells:
            continue
        try:
            yield _relation(row, columns, names)
        except KeyError as error:
            raise PsgError(f"{table}, line {row.line}: {classes} does not name {error}") from None
        except ValueError as error:
            raise PsgError(f"{table}, line {row.line}: {error}") from None


def _columns(headings: TableRow, table: Path) -> dict[str, int]:
    """Where each of COLUMNS is."""
    columns = {}
    for name in COLUMNS:
        found = headings.columns_named(name.lower())
        if len(found) != 1:
            raise PsgError(f"{table} must have one column {name}, and has {len(found)}")
        columns[name] = found[0]
    return columns


def _relation(row: TableRow, columns: dict[str, int], names: dict[str, str]) -> _Row | None:
    cells = {name: row.cell(column) for name, column in columns.items()}
    for name, text in cells.items():
        if not text:
            raise ValueError(f"{name} is empty")
    if "E+" in cells["ImageID"].upper():
        raise ValueError(f"a spreadsheet has turned the ImageID into a number, {cells['ImageID']}")
    if cells["RelationshipLabel"].lower() == ATTRIBUTE:
        return None
    return _Row(
        cells["ImageID"],
        subject=(names[cells["LabelName1"]], _box(cells, "1")),
        object=(names[cells["LabelName2"]], _box(cells, "2")),
        predicate=sys.intern(cells["RelationshipLabel"]),
    )


def _box(cells: dict[str, str], number: str) -> Box:
    return (
        WIDTH * _share(cells[f"XMin{number}"]),
        HEIGHT * _share(cells[f"YMin{number}"]),
        WIDTH * _share(cells[f"XMax{number}"]),
        HEIGHT * _share(cells[f"YMax{number}"]),
    )


def _share(text: str) -> float:
    share = float(text.replace(",", "."))  # a number under 2 has no separator of thousands
    if not -0.5 <= share <= 1.5:
        raise ValueError(f"{text} is not a share of the photo's side, from 0 to 1")
    return share


def _is_open_images(file: LabelFile) -> bool:
    return not file.is_json and bool(re.search(rb"(?i)label.?name.?1", file.head))


OPEN_IMAGES = LabelFormat(
    "Open Images", _is_open_images, read_open_images_labels, (CLASSES, ATTRIBUTES)
)
