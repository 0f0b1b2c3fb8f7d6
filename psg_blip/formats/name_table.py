"""A table that renames classes or predicates: each row has a name and its new name."""

from pathlib import Path
from typing import NamedTuple

from psg_blip.utils.errors import PsgError

from .labels import name_key
from .table import Sheet, read_sheets

# The headings of the two columns, in lower case and without spaces or punctuation.
OLD_HEADING = r"(from|old|source|original)(name|class|predicate|label)?|name|class|predicate|label"
NEW_HEADING = r"(to|new|target)(name|class|predicate|label)?"


class _Layout(NamedTuple):
    sheet: Sheet
    first_row: int = 0
    old_column: int = 0
    new_column: int = 1


def read_name_table(path: Path) -> dict[str, str]:
    """Read a CSV file or a workbook.

    The columns are those with headings such as "from" and "to". With no headings they are the
    first two, of the first sheet that is not empty.

    Returns:
        The new name for each old one, whose key is `name_key(old)`. It is "" for a name that is to
        be left out.
    """
    sheets = [sheet for sheet in read_sheets(path, min_columns=2) if sheet.rows]
    if not sheets:
        raise PsgError(f"{path} is empty")
    layout = next(filter(None, map(_headed_layout, sheets)), _Layout(sheets[0]))

    new_names: dict[str, str] = {}
    for row in layout.sheet.rows[layout.first_row :]:
        place = f"{layout.sheet.place}, line {row.line}"
        old = row.cell(layout.old_column)
        new = row.cell(layout.new_column)
        if not old:
            raise PsgError(f"{place}: the old name is empty")
        earlier = new_names.setdefault(name_key(old), new)
        if name_key(earlier) != name_key(new):
            raise PsgError(f"{place}: an earlier row renames {old!r} to {earlier!r}")
    if not any(len(row.cells) > 1 for row in layout.sheet.rows):
        raise PsgError(f"{layout.sheet.place} has one column; it needs the headings from and to")
    return new_names


def _headed_layout(sheet: Sheet) -> _Layout | None:
    """Only the first row with two texts can be the headings, as "from" is also a predicate."""
    for index, row in enumerate(sheet.rows):
        old = row.columns_named(OLD_HEADING)
        new = row.columns_named(NEW_HEADING)
        if old and new:
            return _Layout(sheet, index + 1, old[0], new[0])
        if row.num_filled >= 2:
            break
    return None
