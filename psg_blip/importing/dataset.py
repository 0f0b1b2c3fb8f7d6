"""The steps of an import, from the user's files to an annotation file in OpenPSG's format."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec

from psg_blip.data.annotations import AnnotationFile, Image, decode_bytes, no_collection
from psg_blip.data.check import check_records
from psg_blip.structures import Vocabulary
from psg_blip.utils.errors import PsgError, first_few
from psg_blip.utils.files import require_unused, written_whole
from psg_blip.utils.progress import with_progress

from .draft import Draft, make_drafts
from .files import read_files
from .locating import locate_files
from .masks import add_masks
from .names import Naming
from .options import ImportOptions
from .repeated_boxes import join_repeated_boxes
from .splits import choose_test_ids, mark_test_labels, share_to_hold_out
from .table_relations import add_table_relations

MANY_NAMES = 1000  # more classes or predicates than this are probably free text


class Imported(NamedTuple):
    """The `file` that was written, and a notice of each thing that was left out or changed."""

    file: AnnotationFile
    notices: list[str]


def import_dataset(paths: Sequence[Path], options: ImportOptions) -> Imported:
    """Write `options.output`, and the PNGs that it needs. What is written passes `check`.

    Args:
        paths: files of labels in any of `files.FORMATS`, and tables of relations.
        options: the settings.
    """
    require_unused(options.output)
    notices: list[str] = []

    # These steps are quick, so a mistake in the labels is found before any photo is read.
    with no_collection():
        sources, tables = read_files([*paths, *options.test_labels])
        for source in sources:
            notices += source.notices
        drafts = make_drafts(sources, notices)
        locate_files(drafts, options, notices)
        mark_test_labels(drafts, options)
        add_table_relations(drafts, tables)
        _require_relations(drafts, paths)
        test_share = share_to_hold_out(drafts, options)

        naming = Naming(sources, options)
        naming.rename(drafts, notices)
        join_repeated_boxes(drafts, notices)
        naming.keep_commonest(drafts, notices)
        vocabulary = naming.vocabulary(drafts, notices)
        _check_labels(drafts, vocabulary, paths, notices)

    add_masks(drafts, vocabulary.stuff, options, notices)
    drafts = _without_empty(drafts, notices)

    header: dict[str, Any] = {
        "thing_classes": vocabulary.things,
        "stuff_classes": vocabulary.stuff,
        "predicate_classes": vocabulary.predicates,
        "test_image_ids": choose_test_ids(drafts, test_share, notices),
    }
    optional_keys = {
        "source_category_ids": naming.source_category_ids(vocabulary),
        "masks_in": options.masks_in,
        "masks_by": next((draft.masks_by for draft in drafts if draft.masks_by), None),
    }
    header |= {key: value for key, value in optional_keys.items() if value}

    file = msgspec.convert(header | {"data": []}, AnnotationFile)
    with written_whole(options.output) as output, no_collection():
        file.data = _write_file(output, header, drafts, vocabulary)
        report = check_records(file, options.scoring_only)
        if report.errors:
            raise PsgError(f"{first_few(paths)}: {first_few(report.errors, '; ')}")
    return Imported(file, notices + report.notices)


def _require_relations(drafts: list[Draft], paths: Sequence[Path]) -> None:
    if not any(draft.labels.relations for draft in drafts):
        raise PsgError(
            f"there is no relation in {first_few(paths)}. If the format holds none, give a table "
            "too, with the columns image, subject, predicate and object"
        )


def _check_labels(
    drafts: list[Draft], vocabulary: Vocabulary, paths: Sequence[Path], notices: list[str]
) -> None:
    if not vocabulary.predicates:
        raise PsgError(f"no relation of {first_few(paths)} is left: {'; '.join(notices)}")
    for draft in drafts:
        draft.require_within_limits()
    if max(len(vocabulary.classes), len(vocabulary.predicates)) > MANY_NAMES:
        notices.append(
            f"there are {len(vocabulary.classes)} classes and {len(vocabulary.predicates)} "
            "predicates; --max-classes and --max-predicates keep the commonest"
        )


def _without_empty(drafts: list[Draft], notices: list[str]) -> list[Draft]:
    """A photo with no object is left out, unless its own panoptic PNG is all void."""
    kept = []
    empty = []
    for draft in drafts:
        if draft.labels.objects or (draft.labels.png_name and not draft.dropped_ids):
            kept.append(draft)
        else:
            empty.append(draft.photo_path or draft.labels.file_name)
    if empty:
        notices.append(f"these photos have no object, so they are left out: {first_few(empty)}")
    return kept


def _write_file(
    output: BinaryIO, header: dict[str, Any], drafts: list[Draft], vocabulary: Vocabulary
) -> list[Image]:
    """Write the records one at a time, and empty each draft, to need little memory.

    Returns:
        The records as they read back.
    """
    class_ids = {name: label for label, name in enumerate(vocabulary.classes)}
    predicate_ids = {name: label for label, name in enumerate(vocabulary.predicates)}
    output.write(msgspec.json.encode(header).removesuffix(b"}") + b',"data":[')
    images: list[Image] = []
    for draft in with_progress(drafts, "writing"):
        record = _record(draft, class_ids, predicate_ids, len(vocabulary.things))
        encoded = msgspec.json.encode(record)
        output.write(b",\n" if images else b"\n")
        output.write(encoded)
        images.append(decode_bytes(encoded, Image, draft.place))
        draft.labels.objects = []
        draft.labels.relations = []
    output.write(b"\n]}\n")
    return images


def _record(
    draft: Draft, class_ids: dict[str, int], predicate_ids: dict[str, int], num_things: int
) -> dict[str, Any]:
    """With all the keys that OpenPSG's own code reads."""
    labels = draft.labels
    assert labels.size is not None
    segments = []
    boxes = []
    for labelled in labels.objects:
        label = class_ids[labelled.name]
        segments.append(
            {
                "id": labelled.id,
                "category_id": label,
                "iscrowd": int(labelled.is_crowd),
                "area": labelled.area,
                "isthing": int(label < num_things),
            }
        )
        if labelled.box:
            boxes.append({"bbox": labelled.box, "bbox_mode": 0, "category_id": label})

    record = {
        "image_id": draft.image_id,
        "source_image_id": labels.id,
        "file_name": draft.photo_path,
        "pan_seg_file_name": draft.png_path,
        "height": labels.size[0],
        "width": labels.size[1],
        "segments_info": segments,
        "annotations": boxes if len(boxes) == len(segments) else [],
        "relations": [
            (subject, object_, predicate_ids[predicate])
            for subject, object_, predicate in labels.relations
        ],
    }
    if draft.masks_in:
        record["masks_in"] = draft.masks_in
    if draft.masks_by:
        record["masks_by"] = draft.masks_by
    return record
