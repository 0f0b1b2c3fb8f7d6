"""Converts a graphs.jsonl to another tool's format. docs/formats.md describes the formats."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from psg_blip.data.annotations import AnnotationFile, read_annotations
from psg_blip.data.record_finder import RecordFinder
from psg_blip.utils.errors import PsgError, first_few
from psg_blip.utils.files import require_unused

from .coco_results import write_coco
from .competition import listed_images, write_competition
from .graphs.reader import Entry, read_graphs, require_best_first
from .label_studio import MAX_RELATIONS, write_label_studio
from .sgbench import write_sgbench

FORMATS = ("competition", "sgbench", "coco", "label-studio")


@dataclass(frozen=True)
class ExportOptions:
    """The settings that only one format has. Each has the name of its command-line option.

    Attributes:
        only_with_relations: for the competition, leave out the images with no true relation.
        image_root: for Label Studio, the folder that the photos' paths start from.
        classes: for Label Studio, further classes to offer.
        predicates: for Label Studio, further predicates to offer.
        top_k: for Label Studio, the most relations that a task starts with.
    """

    only_with_relations: bool = False
    image_root: Path | None = None
    classes: Sequence[str] = ()
    predicates: Sequence[str] = ()
    top_k: int | None = None

    def require_fit(self, format_name: str) -> None:
        """Refuse a setting that this format would ignore."""
        if self.only_with_relations and format_name != "competition":
            raise PsgError("--only-with-relations goes with --format competition")
        has_task_options = self != ExportOptions(self.only_with_relations)
        if has_task_options and format_name != "label-studio":
            raise PsgError(
                "--image-root, --classes, --predicates and --top-k go with --format label-studio"
            )


def export(
    predictions: Path,
    format_name: str,
    output: Path,
    annotations: Path | None = None,
    options: ExportOptions | None = None,
) -> list[str]:
    """Convert saved predictions. The output is written whole or not at all.

    Args:
        predictions: a graphs.jsonl.
        format_name: one of `FORMATS`.
        output: the folder or file to write. It must not exist, unless it is an empty folder.
        annotations: the dataset that the predictions are for, if there is one.
        options: the format's settings.

    Returns:
        A sentence for each thing that the user should know about the output.
    """
    options = options or ExportOptions()
    options.require_fit(format_name)
    require_unused(output)
    file = read_annotations(annotations) if annotations else None
    exported_ids: set[str] = set()
    entries = _read_entries(predictions, file, exported_ids)

    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        partial = Path(scratch, "export")
        _write(entries, format_name, partial, file, options)
        partial.replace(output)

    if file is None or format_name == "label-studio":
        return []
    return _notices(file, exported_ids, format_name, options.only_with_relations)


def _write(
    entries: Iterator[Entry],
    format_name: str,
    path: Path,
    file: AnnotationFile | None,
    options: ExportOptions,
) -> None:
    match format_name:
        case "competition":
            if file is None:
                raise PsgError(
                    "the competition lists the test images in the dataset's order, "
                    "so it needs --annotations"
                )
            write_competition(entries, path, file, options.only_with_relations)
        case "sgbench":
            write_sgbench(entries, path, file)
        case "coco":
            write_coco(entries, path, file)
        case "label-studio":
            write_label_studio(
                entries,
                path,
                image_root=options.image_root or Path(),
                vocabulary=file.vocabulary if file else None,
                more_classes=options.classes,
                more_predicates=options.predicates,
                top_k=MAX_RELATIONS if options.top_k is None else options.top_k,
            )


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
