"""A comparison as tables: for the terminal, and in Markdown, LaTeX and CSV."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate

from psg_blip.utils.files import written_whole
from psg_blip.utils.spreadsheets import as_text

from .bootstrap import MIN_IMAGES, Difference
from .comparison import Changes, Comparison
from .report import describe_matching

MAX_SHOWN = 5  # of the gains, and of the losses
LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # these could follow a row's \\
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}
Cell = str | int | float | Difference | None


class Table(NamedTuple):
    """Its first `num_text_columns` hold names, and its last `num_differences` hold differences."""

    title: str
    header: list[str]
    rows: list[list[Cell]]
    num_text_columns: int
    num_differences: int


def format_comparison(comparison: Comparison) -> str:
    """For the terminal."""
    return _document(comparison, _one_line, lambda table: _tabulated(table, _one_line, "simple"))


def as_markdown(comparison: Comparison) -> str:
    """A Markdown document, in which no name is read as markup."""
    return _document(
        comparison, _markdown_text, lambda table: _tabulated(table, _markdown_text, "pipe")
    )


def as_latex(comparison: Comparison) -> str:
    """Paragraphs and `tabular`s that need no package, in which no name is read as a command."""
    return _document(
        comparison, _latex_text, lambda table: _tabulated(table, _latex_text, "latex_raw")
    )


def as_csv(table: Table) -> str:
    """One table, with three columns for each difference. No name is read as a formula."""
    first_difference = len(table.header) - table.num_differences
    header = table.header[:first_difference]
    for name in table.header[first_difference:]:
        header += [name, f"{name}, 95% low", f"{name}, 95% high"]

    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_spreadsheet_cell, header))
    for row in table.rows:
        cells = row[:first_difference]
        for difference in row[first_difference:]:
            cells += difference if isinstance(difference, Difference) else [None] * 3
        writer.writerow(map(_spreadsheet_cell, cells))
    return text.getvalue()


def save_comparison(folder: Path, comparison: Comparison) -> None:
    """Write comparison.md and comparison.tex, and CSV files with every predicate and photo."""
    files = {
        "comparison.md": as_markdown(comparison).encode(),
        "comparison.tex": as_latex(comparison).encode(),
    }
    tables = {
        "scores.csv": _score_table(comparison),
        "predicates.csv": _predicate_table(comparison, comparison.changes),
        "photos.csv": _photo_table(comparison, comparison.changes),
    }
    for name, table in tables.items():
        files[name] = as_csv(table).encode("utf-8-sig")  # Excel reads UTF-8 only with the mark
    for name, content in files.items():
        with written_whole(folder / name) as file:
            file.write(content)


def _document(
    comparison: Comparison, escape: Callable[[str], str], lay_out: Callable[[Table], str]
) -> str:
    largest = [_largest(changes) for changes in comparison.changes]
    tables = [
        _predicate_table(comparison, largest),
        _photo_table(comparison, largest),
        _score_table(comparison),
    ]
    parts = []
    for table in tables:
        if table.rows:
            parts += [escape(table.title), lay_out(table)]
    return "\n\n".join([*parts, *map(escape, _notes(comparison))]) + "\n"


def _largest(changes: Changes) -> Changes:
    """Only the greatest gains and the greatest losses."""
    predicates = _both_ends(changes.predicates, lambda change: change.difference.value)
    photos = _both_ends(changes.photos, lambda change: change.after - change.before)
    return changes._replace(predicates=predicates, photos=photos)


def _both_ends[T](changes: Sequence[T], gain: Callable[[T], float]) -> list[T]:
    gains = [change for change in changes if round(gain(change), 9) > 0]
    losses = [change for change in changes if round(gain(change), 9) < 0]
    return gains[:MAX_SHOWN] + losses[-MAX_SHOWN:]


def _score_table(comparison: Comparison) -> Table:
    names = [result.name for result in comparison.results]
    differences = [f"{name} - {names[0]}" for name in names[1:]]
    rows: list[list[Cell]] = [
        [row.protocol, row.measure, *row.scores, *row.differences] for row in comparison.rows
    ]
    header = ["protocol", "measure", *names, *differences]
    return Table("Scores, in percent", header, rows, 2, len(differences))


def _predicate_table(comparison: Comparison, all_changes: list[Changes]) -> Table:
    baseline = comparison.results[0]
    rows: list[list[Cell]] = []
    for changes in all_changes:
        rows += [[changes.name, changes.protocol, *change] for change in changes.predicates]
    title = f"The predicates that gained and lost most, in R@{baseline.k}"
    header = ["result", "protocol", "predicate", "images", "baseline", "score", "difference"]
    return Table(title, header, rows, 3, 1)


def _photo_table(comparison: Comparison, all_changes: list[Changes]) -> Table:
    baseline = comparison.results[0]
    rows: list[list[Cell]] = []
    for changes in all_changes:
        rows += [[changes.name, changes.protocol, *change] for change in changes.photos]
    title = f"The photos that differ most, in R@{baseline.k}"
    header = ["result", "protocol", "image_id", "photo", "triplets", "baseline hits", "hits"]
    return Table(title, header, rows, 4, 0)


def _notes(comparison: Comparison) -> list[str]:
    baseline = comparison.results[0]
    notes = [
        f"The baseline is {baseline.name}. Brackets hold 95% intervals, from "
        f"{comparison.resamples} paired resamples of the {len(baseline.places)} images.",
        f"A * marks an interval that excludes 0. A mean over fewer than {MIN_IMAGES} images has "
        "no interval.",
        *describe_matching(baseline.scorer.options),
    ]
    for result in comparison.results:
        if missing := result.saved.num_missing:
            notes.append(f"{result.name} has no prediction for {missing} images, which score 0.")
        if result.scorer.mode != baseline.scorer.mode:
            notes.append(
                f"Warning: {result.name} is {result.scorer.mode} and the baseline is "
                f"{baseline.scorer.mode}, so the models were not given the same input."
            )
    return notes


def _tabulated(table: Table, escape: Callable[[str], str], style: str) -> str:
    rows = [[_cell_text(cell, escape) for cell in row] for row in table.rows]
    num_numbers = len(table.header) - table.num_text_columns - table.num_differences
    alignment = ["left"] * table.num_text_columns + ["right"] * num_numbers
    alignment += ["left"] * table.num_differences
    header = [escape(name) for name in table.header]
    return tabulate(rows, header, style, disable_numparse=True, colalign=alignment)


def _cell_text(cell: Cell, escape: Callable[[str], str]) -> str:
    if cell is None:
        return "n/a"
    if isinstance(cell, str):
        return escape(cell)
    if isinstance(cell, Difference):
        interval = "" if cell.low is None else f" [{cell.low:+z.2f}, {cell.high:+z.2f}]"
        return f"{cell.value:+z.2f}{interval}{' *' if cell.excludes_zero else ''}"
    return f"{cell:.2f}" if isinstance(cell, float) else str(cell)


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", _one_line(text))


def _latex_text(text: str) -> str:
    return _one_line(text).translate(str.maketrans(LATEX_ESCAPES))


def _spreadsheet_cell(cell: Cell) -> Cell:
    return as_text(_one_line(cell)) if isinstance(cell, str) else cell
