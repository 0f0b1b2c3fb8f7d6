"""Converts a graphs.jsonl to another tool's format. docs/formats.md describes the formats."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from psg_blip.data.annotations import AnnotationFile, read_annotations
from psg_blip.data.record_finder import RecordFinder
from psg_blip.utils.errors import PsgError, first_few
from psg_blip.utils.files import require_unused

from .coco_results import write_coco
from .competition import listed_images, write_competition
from .graphs.reader import Entry, read_graphs, require_best_first
from .sgbench import write_sgbench

FORMATS = ("competition", "sgbench", "coco")


def export(
    predictions: Path,
    format_name: str,
    output: Path,
    annotations: Path | None,
    only_with_relations: bool = False,
) -> list[str]:
    """Convert saved predictions. The output is written whole or not at all.

    Args:
        predictions: a graphs.jsonl.
        format_name: one of `FORMATS`.
        output: the folder or file to write. It must not exist, unless it is an empty folder.
        annotations: the dataset that the predictions are for, if there is one.
        only_with_relations: for the competition, leave out the images with no true relation.

    Returns:
        A sentence for each thing that the user should know about the output.
    """
    require_unused(output)
    if only_with_relations and format_name != "competition":
        raise PsgError("--only-with-relations goes with --format competition")
    file = read_annotations(annotations) if annotations else None
    exported_ids: set[str] = set()
    entries = _read_entries(predictions, file, exported_ids)

    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        partial = Path(scratch, "export")
        if format_name == "sgbench":
            write_sgbench(entries, partial, file)
        elif format_name == "coco":
            write_coco(entries, partial, file)
        elif file:
            write_competition(entries, partial, file, only_with_relations)
        else:
            raise PsgError(
                "the competition lists the test images in the dataset's order, "
                "so it needs --annotations"
            )
        partial.replace(output)
    return _notices(file, exported_ids, format_name, only_with_relations) if file else []


def _read_entries(
    predictions: Path, file: AnnotationFile | None, exported_ids: set[str]
) -> Iterator[Entry]:
    """Each graph under its image's id in the dataset. That id is added to `exported_ids`."""
    find_ids = RecordFinder(file.photos() if file else (), Path())
    entries = read_graphs(predictions, file.vocabulary if file else None)
    for entry in tqdm(entries, "exporting", disable=None):
        require_best_first(entry)
        for image_id in find_ids(entry.place, entry.image_id, entry.file_name) or [entry.image_id]:
            exported_ids.add(image_id)
            yield entry._replace(image_id=image_id)
    if not exported_ids:
        raise PsgError(f"{predictions} has no graph")


def _notices(
    file: AnnotationFile, exported_ids: set[str], format_name: str, only_with_relations: bool
) -> list[str]:
    notices = []
    images = listed_images(file, only_with_relations)
    missing = [image.image_id for image in images if str(image.image_id) not in exported_ids]
    if missing:
        notices.append(
            f"{len(missing)} of {len(images)} test images have no prediction: {first_few(missing)}"
        )
    without_relations = sum(not image.relations for image in images)
    if format_name == "competition" and 0 < without_relations < len(images):
        notices.append(
            "the test images that have no relation are written too. If your copy of OpenPSG "
            "drops them, add --only-with-relations"
        )
    return notices
