"""A table of relations, as a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from psg_blip.utils.errors import PsgError

MOST_BYTES = 2**28
HEADINGS = {
    "image": r"(image|img|photo|file)(id|name|file(name)?)?",
    "subject": r"subj(ect)?(seg(ment)?)?(id)?",
    "predicate": r"(predicate|relation(ship)?)(name)?",
    "object": r"obj(ect)?(seg(ment)?)?(id)?",
    "split": r"split",
}
SEPARATORS = ",;\t|"
SPLIT_WORDS = r"train(ing)?|test(ing)?|val(id(ation)?)?|dev"

Line = tuple[int, list[str]]  # its number, and its cells


class Row(NamedTuple):
    line: int
    image: str
    subject: str
    predicate: str
    object: str
    split: str = ""


def whole_numbers(text: str) -> set[int]:
    """What a cell may mean as a whole number. "1.000" may be 1 or 1000."""
    if power := re.fullmatch(r"(\d)(?:[.,](\d+))?[eE]\+?(\d\d?)", text):
        first, rest, exponent = power[1], power[2] or "", int(power[3])
        if len(rest) >= exponent:  # so no digit was rounded away
            text = f"{first}{rest[:exponent]}.{rest[exponent:]}0"
    plain = re.fullmatch(r"(\d{1,18})([.,]0+)?", text)
    grouped = re.fullmatch(r"(\d{1,3}([,.' ’])\d{3}(\2\d{3}){0,4})((?!\2)[.,]0+)?", text)
    return {int(re.sub(r"\D", "", match[1])) for match in (plain, grouped) if match}


def read_table(path: Path) -> list[Row]:
    """Columns are found by their headings or, with none, are image, subject, predicate and object.

    A further column that holds words such as "train" and "test" is the split.
    """
    try:
        if path.stat().st_size > MOST_BYTES:
            raise PsgError(f"{path} is larger than the limit of {MOST_BYTES >> 20} MiB")
        text = path.read_text(encoding="utf-8-sig")
        table = list(_rows(text, _separator(text)))
        return _relations(table)
    except UnicodeError:
        raise PsgError(f'{path} is not UTF-8 text; save the table as "CSV UTF-8"') from None
    except OSError as error:
        raise PsgError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise PsgError(f"{path}, {error}") from None


def _separator(text: str) -> str:
    """The one that gives the most lines of four cells or more."""
    lines = [re.sub(r'"[^"]*"', "", line) for line in text.split("\n", 1000)[:1000]]
    return max(SEPARATORS, key=lambda mark: sum(line.count(mark) >= 3 for line in lines))


def _rows(text: str, separator: str) -> Iterator[Line]:
    """Each row that is not empty, with the line that it starts on."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            later_lines = (part for cell in cells for part in cell.split("\n")[1:])
            if any(_may_be_a_row(part.split(separator)) for part in later_lines):
                raise ValueError(
                    f"line {line}: a quotation mark opens a cell that takes in the next rows"
                )
            if any(cleaned := [" ".join(cell.split()) for cell in cells]):
                yield line, cleaned
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line}: {error}; is a quotation mark left open?") from None


def _may_be_a_row(cells: list[str]) -> bool:
    return len(cells) > 3 and any(whole_numbers(cell.strip(' "')) for cell in cells)


def _relations(table: list[Line]) -> list[Row]:
    starts = (i for i, (_, cells) in enumerate(table) if _columns(cells) or _is_data(cells))
    start = next(starts, None)
    if start is None:
        raise ValueError("no row of headings has image, subject, predicate and object")
    line, first = table[start]
    columns = _columns(first)
    for earlier, cells in table[:start]:
        if _may_be_a_row(cells) if columns else sum(map(bool, cells)) > 2:
            raise ValueError(
                f"line {earlier}: {cells} are not the headings image, subject, predicate, object"
            )
    body = [row for row in table[start:] if not (columns and row[1] == first)]
    if not body:
        raise ValueError(f"line {line}: there are headings, but no relation")

    headings = first if columns else []
    columns = columns or {name: [place] for place, name in enumerate(list(HEADINGS)[:4])}
    taken = {place for places in columns.values() for place in places}
    others = [place for place in range(max(len(cells) for _, cells in body)) if place not in taken]
    splits = [place for place in others if _looks_like_a_split(place, headings, body)]
    columns["split"] = columns.get("split", []) + splits
    if repeated := [name for name, places in columns.items() if len(places) > 1]:
        raise ValueError(f"line {line}: two columns could be the {repeated[0]}; keep one")
    places = [place for name in HEADINGS for place in columns[name]]
    return [Row(number, *(_cell(cells, place) for place in places)) for number, cells in body]


def _cell(cells: list[str], place: int) -> str:
    return cells[place] if place < len(cells) else ""


def _looks_like_a_split(place: int, headings: list[str], body: list[Line]) -> bool:
    """Most of its words name a split. A column of classes may say "train" and mean the vehicle."""
    if re.search(r"class|categ|label|subj|obj", _cell(headings, place).casefold()):
        return False
    words = [word.casefold() for _, cells in body if (word := _cell(cells, place))]
    return 2 * sum(bool(re.fullmatch(SPLIT_WORDS, word)) for word in words) > len(words)


def _columns(cells: list[str]) -> dict[str, list[int]]:
    """Where each heading is; empty unless the row has all but the split."""
    words = [re.sub(r"[\W_]", "", cell.casefold()) for cell in cells]
    found = {
        name: [i for i, word in enumerate(words) if re.fullmatch(form, word)]
        for name, form in HEADINGS.items()
    }
    found = {name: places for name, places in found.items() if places}
    return found if found.keys() >= HEADINGS.keys() - {"split"} else {}


def _is_data(cells: list[str]) -> bool:
    return len(cells) > 3 and bool(whole_numbers(cells[1]) and whole_numbers(cells[3]))
