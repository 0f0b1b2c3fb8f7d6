"""Open Images' table of relations (Kuznetsova et al., 2020), as in its 2019 challenge."""

import csv
from collections.abc import Iterator
from pathlib import Path

from psg_blip.utils.errors import PsgError

from .box_graph import Box, BoxGraph

# The table gives shares of the sides and no sizes, so each photo gets the commonest one.
WIDTH = 1024
HEIGHT = 768
ATTRIBUTE = "is"


def read_open_images(table: Path, classes: Path) -> Iterator[BoxGraph]:
    """Read the relations in `table`. `classes` is the CSV of each class's id and name."""
    with classes.open(encoding="utf-8-sig", newline="") as file:
        names = {row[0]: row[-1] for row in csv.reader(file) if row}

    graphs: dict[str, BoxGraph] = {}
    with table.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.DictReader(file)
        for row in reader:
            try:
                if row["RelationshipLabel"] == ATTRIBUTE:
                    continue
                graph = graphs.setdefault(row["ImageID"], BoxGraph(row["ImageID"], WIDTH, HEIGHT))
                subject = graph.find_or_add(names[row["LabelName1"]], _box(row, end=1))
                target = graph.find_or_add(names[row["LabelName2"]], _box(row, end=2))
            except (KeyError, TypeError, ValueError) as error:
                place = f"{table}, line {reader.line_num}"
                raise PsgError(f"{place}: a column or class is missing or wrong: {error}") from None
            graph.relations.append((subject, target, row["RelationshipLabel"]))
    return iter(graphs.values())


def _box(row: dict[str, str], end: int) -> Box:
    return (
        WIDTH * float(row[f"XMin{end}"]),
        HEIGHT * float(row[f"YMin{end}"]),
        WIDTH * float(row[f"XMax{end}"]),
        HEIGHT * float(row[f"YMax{end}"]),
    )
