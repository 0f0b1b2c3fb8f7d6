"""A table that renames classes or predicates: a name in the first column, its new name next."""

import re
from pathlib import Path

from psg_blip.utils.errors import PsgError

from .labels import name_key
from .table import TableRow, read_sheets

FIRST_HEADING = r"(from|old|source|original)?\W*(name|class|predicate|label)?"
SECOND_HEADING = r"(to|new|target)\W*(name|class|predicate|label)?"


def read_name_table(path: Path) -> dict[str, str]:
    """Read a CSV file, or a workbook's first sheet that is not empty.

    Returns:
        The new name for each old one, whose key is `name_key(old)`. It is "" for a name that is to
        be left out.
    """
    sheet = next((sheet for sheet in read_sheets(path, min_columns=2) if sheet.rows), None)
    if sheet is None:
        raise PsgError(f"{path} is empty")
    headings = [index for index, row in enumerate(sheet.rows) if _is_headings(row)]
    start = headings[0] + 1 if headings else 0

    new_names: dict[str, str] = {}
    for row in sheet.rows[start:]:
        old = row.cell(0)
        new = row.cell(1)
        if not old:
            raise PsgError(f"{sheet.place}, line {row.line}: the first cell is empty")
        earlier = new_names.setdefault(name_key(old), new)
        if name_key(earlier) != name_key(new):
            raise PsgError(
                f"{sheet.place}, line {row.line}: an earlier row renames {old!r} to {earlier!r}"
            )
    return new_names


def _is_headings(row: TableRow) -> bool:
    first = row.cell(0).lower().replace("_", " ")
    second = row.cell(1).lower().replace("_", " ")
    return bool(re.fullmatch(FIRST_HEADING, first) and re.fullmatch(SECOND_HEADING, second))
