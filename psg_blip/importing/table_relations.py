"""Joining a table's rows to the photos and the objects that they name."""

from collections import defaultdict
from pathlib import Path

from psg_blip.formats.labels import name_key
from psg_blip.formats.relation_table import RelationRow, RelationTable, whole_numbers
from psg_blip.utils.errors import PsgError, first_few

from .draft import Draft

SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}

ImageIndex = dict[str | int, set[int]]  # the drafts that each name or number may mean


def add_table_relations(drafts: list[Draft], tables: list[RelationTable]) -> None:
    """Add each row's relation to its draft, and set the split of each draft that a row gives."""
    if not tables:
        return
    index = _image_index(drafts)
    for table in tables:
        errors = []
        for row in table.rows:
            try:
                _add_row(drafts[_find_image(index, row.image)], row)
            except ValueError as error:
                errors.append(f"line {row.line}: {error}")
        if errors:
            raise PsgError(f"{table.place}, {first_few(errors, '; ')}")


def _add_row(draft: Draft, row: RelationRow) -> None:
    subject = _find_object(draft, row.subject)
    object_ = _find_object(draft, row.object)
    if not row.predicate:
        raise ValueError("the predicate is empty")
    if row.split:
        split = SPLITS.get(row.split.lower())
        if split is None:
            raise ValueError(f"the split is {row.split!r}, not train or test")
        if draft.split not in ("", split):
            raise ValueError(f"image {row.image!r} is in both splits")
        draft.split = split
    draft.labels.relations.append((subject, object_, row.predicate))


def _image_index(drafts: list[Draft]) -> ImageIndex:
    """An image is known by its id, by each ending of its path, and by its name without a suffix."""
    index: ImageIndex = defaultdict(set)
    for number, draft in enumerate(drafts):
        path = Path(draft.photo_path or draft.labels.file_name)
        endings = ["/".join(path.parts[start:]) for start in range(len(path.parts))]
        for name in (str(draft.labels.id), path.stem, *endings):
            index[name_key(name)].add(number)
            if name.isdecimal():  # a spreadsheet drops leading zeros
                for value in whole_numbers(name):
                    index[value].add(number)
    return index


def _find_image(index: ImageIndex, cell: str) -> int:
    if not cell:
        raise ValueError("the image is empty; each row must name its own")
    found = set(index.get(name_key(cell.replace("\\", "/")), ()))
    for value in whole_numbers(cell):
        found.update(index.get(value, ()))
    if not found:
        raise ValueError(f"the labels have no image {cell!r}")
    if len(found) > 1:
        raise ValueError(f"image {cell!r} could mean {len(found)} images; give its path")
    return found.pop()


def _find_object(draft: Draft, cell: str) -> int:
    numbers = whole_numbers(cell)
    ids = {cell, *numbers, *map(str, numbers)}
    objects = draft.labels.objects
    found = [index for index, labelled in enumerate(objects) if labelled.id in ids]
    if len(found) > 1:
        raise ValueError(
            f"segment id {cell} could mean {len(found)} things in image {draft.image_id}"
        )
    if found:
        return found[0]
    if not numbers and not any(isinstance(labelled.id, str) for labelled in objects):
        raise ValueError(f"the segment id {cell!r} is not a whole number, written in full")
    raise ValueError(f"image {draft.image_id} has no segment id {cell}")
