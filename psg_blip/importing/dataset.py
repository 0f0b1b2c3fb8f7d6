"""`psg-blip import`: an annotation file from COCO panoptic annotations and a table of relations."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from psg_blip.data.catalog import by_hash_of_name
from psg_blip.data.check import in_parallel
from psg_blip.data.images import read_id_map
from psg_blip.data.orientation import swaps_axes
from psg_blip.data.photos import open_image, orientation_of
from psg_blip.data.records import Record, with_segments
from psg_blip.formats.coco_panoptic import Annotated, PanopticFile, read_panoptic
from psg_blip.formats.relation_table import Row, read_table, whole_numbers
from psg_blip.structures.masks import IdMap
from psg_blip.utils.errors import PsgError, first_few

SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}


@dataclass(frozen=True)
class ImportOptions:
    image_root: Path  # the folder that the new file's paths start from
    photos: Path | None = None  # where the photos are, if not in a usual folder
    masks: Path | None = None  # likewise, the PNGs
    test_share: float | None = None  # of the photos, if the table has no split
    masks_in: str | None = None  # "upright" or "stored" pixels
    stuff: Sequence[str] = ()  # classes that stay stuff, though they repeat within images


@dataclass
class _Class:
    name: str
    is_thing: bool
    source_id: int


def build_dataset(
    panoptic: Sequence[Path], table: Path, options: ImportOptions
) -> tuple[Record, list[str]]:
    """The content of a file in OpenPSG's format, and a sentence for each thing left out or changed.

    Every annotated image is kept, whether it has a relation or not.
    """
    root = options.image_root
    files = [read_panoptic(path, root, options.photos, options.masks) for path in panoptic]
    rows = read_table(table)
    notices = [
        f"{file.path} has no annotation of these photos, so they are left out: "
        + first_few(file.unannotated)
        for file in files
        if file.unannotated
    ]
    classes = _classes(files, options.stuff, notices)
    records = _records(files, classes, notices)
    predicates = sorted({_key(row.predicate) for row in rows})
    splits = _add_relations(records, rows, predicates, table)

    covered = list(in_parallel(partial(_fit_to_files, options=options), records, "reading"))
    if losses := [text for text in covered if text]:
        notices.append(
            f"others cover these segments wholly, so they are left out: {first_few(losses)}"
        )
    content = {
        "thing_classes": [kind.name for kind in classes if kind.is_thing],
        "stuff_classes": [kind.name for kind in classes if not kind.is_thing],
        "predicate_classes": predicates,
        "test_image_ids": _test_ids(records, splits, options.test_share),
        "data": records,
    }
    source_ids = [kind.source_id for kind in classes]
    if len(set(source_ids)) == len(source_ids):
        content["source_category_ids"] = source_ids
    if options.masks_in:
        content["masks_in"] = options.masks_in
    return content, notices


def _key(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split())).lower()


def _classes(files: list[PanopticFile], stuff: Sequence[str], notices: list[str]) -> list[_Class]:
    """Things first. A class is known by its name, as each file may number them anew."""
    classes: dict[str, _Class] = {}
    repeating: set[str] = set()
    for file in files:
        for category in file.categories.values():
            new = _Class(category.name, bool(category.isthing), category.id)
            if not category.name.strip():
                raise PsgError(f"{file.path}: category {category.id} has a blank name")
            if classes.setdefault(_key(category.name), new).is_thing != new.is_thing:
                raise PsgError(f"{file.path}: {category.name!r} is both a thing and stuff")
        for image in file.images:
            single = (file.categories[s.category_id] for s in image.segments if not s.iscrowd)
            counts = Counter(_key(category.name) for category in single)
            repeating.update(name for name, count in counts.items() if count > 1)

    kept = set(map(_key, stuff))
    if unknown := kept - {name for name, kind in classes.items() if not kind.is_thing}:
        raise PsgError(f"--stuff: no category with isthing 0 is called {min(unknown)!r}")
    promoted = [classes[name] for name in sorted(repeating - kept) if not classes[name].is_thing]
    for kind in promoted:
        kind.is_thing = True
    if promoted:
        notices.append(
            "these classes are marked as stuff, but repeat within images, so they become things "
            f"(--stuff NAME keeps one as stuff): {first_few([kind.name for kind in promoted])}"
        )
    return sorted(classes.values(), key=lambda kind: (not kind.is_thing, kind.source_id))


def _records(files: list[PanopticFile], classes: list[_Class], notices: list[str]) -> list[Record]:
    label_of = {_key(kind.name): label for label, kind in enumerate(classes)}
    uses = Counter(str(entry.image.id) for file in files for entry in file.images)
    records = []
    for number, file in enumerate(files, 1):
        labels = {c.id: label_of[_key(c.name)] for c in file.categories.values()}
        for entry in file.images:
            image_id = str(entry.image.id)
            unique_id = image_id if uses[image_id] == 1 else f"{number}-{image_id}"
            records.append({"image_id": unique_id} | _record(entry, labels, classes))
    if max(uses.values()) > 1:
        notices.append("several files use one image id, so each is now led by its file's number")
    return records


def _record(entry: Annotated, labels: dict[int, int], classes: list[_Class]) -> Record:
    segments = []
    boxes = []
    for segment in entry.segments:
        label = labels[segment.category_id]
        segments.append(
            {
                "id": segment.id,
                "category_id": label,
                "iscrowd": int(segment.iscrowd),
                "area": segment.area,
                "isthing": int(classes[label].is_thing),
            }
        )
        if segment.bbox:
            x, y, width, height = segment.bbox
            boxes.append(
                {"bbox": [x, y, x + width, y + height], "bbox_mode": 0, "category_id": label}
            )
    return {
        "source_image_id": entry.image.id,
        "file_name": entry.photo,
        "pan_seg_file_name": entry.png,
        "height": entry.image.height,
        "width": entry.image.width,
        "segments_info": segments,
        "annotations": boxes if len(boxes) == len(segments) else [],
        "relations": [],
    }


def _fit_to_files(record: Record, options: ImportOptions) -> str:
    """Drop the segments that have no pixel, and describe them. Note masks in stored pixels."""
    with suppress(PsgError):  # the check of the whole dataset names each file that is broken
        photo = options.image_root / record["file_name"]
        with open_image(photo) as image:
            is_stored_size = image.size == (record["width"], record["height"]) != image.size[::-1]
            is_stored_size &= image.format != "TIFF"  # whose size is already the upright one
        if is_stored_size and not options.masks_in and swaps_axes(orientation_of(photo)):
            record["masks_in"] = "stored"

        pixels = read_id_map(options.image_root / record["pan_seg_file_name"])
        painted = set(IdMap(pixels, pixels[:0]).painted_ids().tolist())
        ids = [segment["id"] for segment in record["segments_info"]]
        kept = [node for node, segment_id in enumerate(ids) if segment_id in painted]
        if 0 < len(kept) < len(ids):
            relations = len(record["relations"])
            record |= with_segments(record, kept)
            lost = relations - len(record["relations"])
            return f"ids {sorted(set(ids) - painted)} of {record['file_name']} ({lost} relations)"
    return ""


def _test_ids(records: list[Record], splits: dict[str, str], share: float | None) -> list[str]:
    if splits:
        if share is not None:
            raise PsgError("--test-share has no effect, as the table gives the split")
        return [r["image_id"] for r in records if splits.get(r["image_id"]) == "test"]
    share = 0.2 if share is None else share
    if not 0 <= share < 1:
        raise PsgError(f"--test-share must be from 0 to under 1, not {share}")
    names = by_hash_of_name({record["file_name"] for record in records if record["relations"]})
    count = min(max(round(share * len(names)), share > 0), len(names) - 1)
    held = set(names[:count])
    return [record["image_id"] for record in records if record["file_name"] in held]


def _add_relations(
    records: list[Record], rows: list[Row], predicates: list[str], table: Path
) -> dict[str, str]:
    """Returns the split of each image that the table gives one for."""
    known = _names_of_images(records)
    numbers = {predicate: number for number, predicate in enumerate(predicates)}
    splits: dict[str, str] = {}
    errors = []
    for row in rows:
        try:
            names: list[str | int] = [_key(row.image.replace("\\", "/")), *whole_numbers(row.image)]
            found = set().union(*(known[name] for name in names))
            record = records[_the_one(found, f"image {row.image!r}", "the panoptic file")]
            ends = [_segment(record, cell) for cell in (row.subject, row.object)]
            if not row.predicate:
                raise ValueError("the predicate is empty")
            if row.split:
                split = SPLITS.get(row.split.lower())
                if split is None:
                    raise ValueError(f"the split is {row.split!r}, not train or test")
                if splits.setdefault(record["image_id"], split) != split:
                    raise ValueError(f"image {row.image!r} is in both splits")
            record["relations"].append([*ends, numbers[_key(row.predicate)]])
        except ValueError as error:
            errors.append(f"line {row.line}: {error}")
    if errors:
        raise PsgError(f"{table}, {first_few(errors, '; ')}")
    return splits


def _names_of_images(records: list[Record]) -> dict[str | int, set[int]]:
    """The records that each name may mean: an id, or the end of a path, with its suffix or not."""
    known: dict[str | int, set[int]] = defaultdict(set)
    for index, record in enumerate(records):
        path = Path(record["file_name"])
        ends = ["/".join(path.parts[start:]) for start in range(len(path.parts))]
        for name in (str(record["source_image_id"]), path.stem, *ends):
            for key in (_key(name), *(whole_numbers(name) if name.isdecimal() else ())):
                known[key].add(index)
    return known


def _segment(record: Record, cell: str) -> int:
    if not (ids := whole_numbers(cell)):
        raise ValueError(f"the segment id {cell!r} is not a whole number, written in full")
    found = {index for index, segment in enumerate(record["segments_info"]) if segment["id"] in ids}
    return _the_one(found, f"segment id {cell}", f"image {record['image_id']}")


def _the_one(found: set[int], what: str, where: str) -> int:
    if not found:
        raise ValueError(f"{where} has no {what}")
    if len(found) > 1:
        raise ValueError(f"{what} could mean {len(found)} things in {where}")
    return found.pop()
