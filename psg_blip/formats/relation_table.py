"""A table of relations, as a spreadsheet saves it: image, subject, predicate, object and split."""

import re
from pathlib import Path
from typing import NamedTuple

from psg_blip.utils.errors import PsgError

from .table import Sheet, TableRow, read_sheets

REQUIRED_COLUMNS = ("image", "subject", "predicate", "object")
# What each column's heading may be, in lower case and without spaces or punctuation.
HEADINGS = {
    "image": r"(image|img|photo|file)(id|name|file(name)?)?",
    "subject": r"subj(ect)?(seg(ment)?|ann(otation)?)?(id)?",
    "predicate": r"(predicate|relation(ship)?)(name)?",
    "object": r"obj(ect)?(seg(ment)?|ann(otation)?)?(id)?",
    "split": r"split",
}
SPLIT_WORDS = r"train(ing)?|test(ing)?|val(id(ation)?)?|dev"

Columns = dict[str, list[int]]  # for each key of HEADINGS, the columns that could hold it


class RelationRow(NamedTuple):
    """A relation, as the text of its cells. `line` counts from 1."""

    line: int
    image: str
    subject: str
    predicate: str
    object: str
    split: str = ""


class RelationTable(NamedTuple):
    """`place` names the file and, in a workbook, the sheet, for messages."""

    place: str
    rows: list[RelationRow]


def read_relation_table(path: Path) -> RelationTable:
    """Read a CSV file, or the one sheet of a workbook that holds relations.

    Columns are found by their headings. With no headings they are image, subject, predicate and
    object. A further column that holds words such as "train" and "test" is the split.
    """
    sheets = read_sheets(path, len(REQUIRED_COLUMNS))
    candidates = [sheet for sheet in sheets if _first_row(sheet) is not None]
    tables = [sheet for sheet in candidates if not _has_other_headings(sheet)] or candidates[:1]
    if not tables:
        raise PsgError(f"{path}, no row of headings has image, subject, predicate and object")
    if len(tables) > 1:
        raise PsgError(
            f"{tables[0].place} and {tables[1].place} both hold relations; "
            "join them in one sheet, or hide one"
        )
    try:
        return RelationTable(tables[0].place, _relations(tables[0]))
    except ValueError as error:
        raise PsgError(f"{tables[0].place}, {error}") from None


def whole_numbers(text: str) -> set[int]:
    """What a cell may mean as a whole number. "1.000" may be 1 or 1000."""
    if power := re.fullmatch(r"(\d)(?:[.,](\d+))?[eE]\+?(\d\d?)", text):
        decimals = power[2] or ""
        exponent = int(power[3])
        if len(decimals) >= exponent:  # so the spreadsheet has rounded no digit away
            text = f"{power[1]}{decimals[:exponent]}.{decimals[exponent:]}0"
    plain = re.fullmatch(r"(\d{1,18})([.,]0+)?", text)
    in_thousands = re.fullmatch(r"(\d{1,3}([,.' ’])\d{3}(\2\d{3}){0,4})((?!\2)[.,]0+)?", text)
    return {int(re.sub(r"\D", "", match[1])) for match in (plain, in_thousands) if match}


def _first_row(sheet: Sheet) -> int | None:
    """The index of the row of headings or, if it comes first, of a row of data."""
    for index, row in enumerate(sheet.rows):
        has_two_ids = whole_numbers(row.cell(1)) and whole_numbers(row.cell(3))
        if has_two_ids or _headed_columns(row):
            return index
    return None


def _has_other_headings(sheet: Sheet) -> bool:
    """Whether the sheet seems to list something else, such as the objects."""
    start = _first_row(sheet) or 0
    if _headed_columns(sheet.rows[start]):
        return False
    above = sheet.rows[:start]
    return not all(_is_title(row, has_headings=False) for row in above)


def _relations(sheet: Sheet) -> list[RelationRow]:
    start = _first_row(sheet) or 0
    first = sheet.rows[start]
    columns = _headed_columns(first)
    for row in sheet.rows[:start]:
        if not _is_title(row, has_headings=bool(columns)):
            raise ValueError(
                f"line {row.line}: {row.cells} are not the headings " + ", ".join(REQUIRED_COLUMNS)
            )

    if columns:
        headings = first
        # Joined tables repeat their headings.
        body = [row for row in sheet.rows[start:] if row.cells != headings.cells]
    else:
        headings = TableRow(first.line, [])
        body = sheet.rows[start:]
        columns = {name: [column] for column, name in enumerate(REQUIRED_COLUMNS)}
    if not body:
        raise ValueError(f"line {first.line}: there are headings, but no relation")

    columns["split"] = columns.get("split", []) + _other_split_columns(columns, headings, body)
    for name, candidates in columns.items():
        if len(candidates) > 1:
            raise ValueError(f"line {first.line}: two columns could be the {name}; keep one")
    order = [column for name in HEADINGS for column in columns[name]]
    return [RelationRow(row.line, *map(row.cell, order)) for row in body]


def _is_title(row: TableRow, has_headings: bool) -> bool:
    """Whether a row above the table can be passed over without losing a relation."""
    if not has_headings:
        return row.num_filled <= 2
    is_full = row.num_filled >= len(REQUIRED_COLUMNS)
    return not (is_full and any(map(whole_numbers, row.cells)))


def _headed_columns(row: TableRow) -> Columns:
    """The columns that the row's cells name. It is empty unless it names each required one."""
    columns = {}
    for name, pattern in HEADINGS.items():
        found = row.columns_named(pattern)
        if found:
            columns[name] = found
        elif name in REQUIRED_COLUMNS:
            return {}
    return columns


def _other_split_columns(columns: Columns, headings: TableRow, body: list[TableRow]) -> list[int]:
    """The columns with another heading, or none, in which most words name a split."""
    taken = {column for candidates in columns.values() for column in candidates}
    found = []
    for column in range(max(len(row.cells) for row in body)):
        # A column of classes may say "train" and mean the vehicle.
        holds_classes = re.search(r"class|categ|label|subj|obj", headings.cell(column).casefold())
        if column in taken or holds_classes:
            continue
        words = [row.cell(column).casefold() for row in body if row.cell(column)]
        split_words = [word for word in words if re.fullmatch(SPLIT_WORDS, word)]
        if 2 * len(split_words) > len(words):
            found.append(column)
    return found
