"""The rows of a table, from a CSV file or an Excel workbook."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from psg_blip.utils.errors import PsgError

MAX_BYTES = 2**28  # of a CSV file, or of a workbook once it is unpacked
SEPARATORS = ",;\t|"
SAMPLE_LINES = 1000  # that the separator is chosen by
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
OTHER_WORKBOOK_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")


class TableRow(NamedTuple):
    """A row that is not empty. Its `line` counts from 1, and its cells have no outer spaces."""

    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        """The text in a column, or "" beyond the row's end."""
        return self.cells[column] if column < len(self.cells) else ""

    def columns_named(self, pattern: str) -> list[int]:
        """The columns whose text, in lower case and without spaces or punctuation, fits this."""
        words = (re.sub(r"[\W_]", "", cell.casefold()) for cell in self.cells)
        return [column for column, word in enumerate(words) if re.fullmatch(pattern, word)]

    @property
    def num_filled(self) -> int:
        """How many of its cells are not empty."""
        return sum(map(bool, self.cells))


class Sheet(NamedTuple):
    """A table's rows. `place` names its file and, in a workbook, the sheet, for messages."""

    place: str
    rows: list[TableRow]


def read_sheets(path: Path, min_columns: int) -> list[Sheet]:
    """Read a table.

    Args:
        path: a workbook, or UTF-8 text.
        min_columns: the cells that a row of data has at least. It helps to find the separator.

    Returns:
        Each visible sheet of a workbook, or the one table of a text file.
    """
    suffix = path.suffix.lower()
    if suffix in OTHER_WORKBOOK_SUFFIXES:
        raise PsgError(f'cannot read {path}: save it as .xlsx or as "CSV UTF-8"')
    try:
        if suffix in WORKBOOK_SUFFIXES:
            return _read_workbook(path)
        return [Sheet(str(path), list(csv_rows(path, min_columns)))]
    except OSError as error:
        raise PsgError(f"cannot read {path}: {error.strerror}") from None


def csv_rows(path: Path, min_columns: int, max_bytes: int = MAX_BYTES) -> Iterator[TableRow]:
    """The rows of a CSV file, one at a time. The arguments are as for `read_sheets`."""
    _require_size(path, path.stat().st_size, max_bytes)
    try:
        with path.open(encoding="utf-8-sig") as file:
            separator = _separator(file, min_columns)
            file.seek(0)
            yield from _split_lines(file, separator, min_columns)
    except UnicodeError:
        raise PsgError(f'{path} is not UTF-8 text; save the table as "CSV UTF-8"') from None
    except ValueError as error:
        raise PsgError(f"{path}, {error}") from None


def _require_size(path: Path, size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise PsgError(f"{path} holds more than the limit of {max_bytes >> 20} MiB")


def _separator(file: io.TextIOWrapper, min_columns: int) -> str:
    """The separator that gives the most lines with enough cells."""
    sample = [file.readline() for _ in range(SAMPLE_LINES)]
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in sample]

    def full_lines(separator: str) -> int:
        return sum(line.count(separator) + 1 >= min_columns for line in unquoted)

    return max(SEPARATORS, key=full_lines)


def _split_lines(lines: Iterable[str], separator: str, min_columns: int) -> Iterator[TableRow]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            spans_lines = reader.line_num > line
            if spans_lines and _holds_rows(cells, separator, min_columns):
                raise ValueError(
                    f"line {line}: a quotation mark opens a cell that takes in the next rows"
                )
            row = _row(line, cells)
            if any(row.cells):
                yield row
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line}: {error}; is a quotation mark left open?") from None


def _holds_rows(cells: list[str], separator: str, min_columns: int) -> bool:
    """Whether a later line of some cell has as many separators as a row has."""
    later_lines = [line for cell in cells for line in cell.split("\n")[1:]]
    return any(line.count(separator) + 1 >= min_columns for line in later_lines)


def _row(line: int, cells: Iterable[str]) -> TableRow:
    return TableRow(line, [" ".join(cell.split()) for cell in cells])


def _read_workbook(path: Path) -> list[Sheet]:
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(path) as archive:
            _require_size(path, sum(part.file_size for part in archive.infolist()), MAX_BYTES)
        # openpyxl warns of each style and extension that it does not know.
        with (
            warnings.catch_warnings(action="ignore"),
            closing(load_workbook(path, read_only=True, data_only=True)) as workbook,
        ):
            sheets = []
            for sheet in workbook.worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # some programs write a wrong size
                    rows = _sheet_rows(sheet.iter_rows(values_only=True))
                    sheets.append(Sheet(f"{path}, sheet {sheet.title!r}", rows))
            return sheets
    except (PsgError, FileNotFoundError, PermissionError):
        raise
    except Exception:  # openpyxl passes on the errors of each parser that it uses
        raise PsgError(
            f"cannot read {path}: it is damaged, has a password, or is not an .xlsx workbook"
        ) from None


def _sheet_rows(values: Iterable[tuple[object, ...]]) -> list[TableRow]:
    """The rows that are not empty, without the empty columns on their left."""
    all_rows = (_row(line, map(_cell_text, cells)) for line, cells in enumerate(values, 1))
    rows = [row for row in all_rows if any(row.cells)]
    while rows and not any(row.cells[0] for row in rows):
        for row in rows:
            del row.cells[0]
    return rows


def _cell_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)
