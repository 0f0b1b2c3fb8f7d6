"""Telling the user's files apart, and reading each in its format."""

from collections.abc import Sequence
from pathlib import Path

from psg_blip.formats.coco_instances import COCO_INSTANCES
from psg_blip.formats.coco_panoptic import COCO_PANOPTIC
from psg_blip.formats.gqa import GQA
from psg_blip.formats.label_file import LabelFile, has_name
from psg_blip.formats.label_studio import LABEL_STUDIO
from psg_blip.formats.labels import LabelFormat, Labels
from psg_blip.formats.open_images import OPEN_IMAGES
from psg_blip.formats.relation_table import RelationTable, read_relation_table
from psg_blip.formats.visual_genome import VISUAL_GENOME
from psg_blip.formats.vrd import VRD
from psg_blip.utils.errors import PsgError

FORMATS = (
    COCO_PANOPTIC,
    COCO_INSTANCES,
    LABEL_STUDIO,
    VISUAL_GENOME,
    GQA,
    VRD,
    OPEN_IMAGES,
)


def read_files(paths: Sequence[Path]) -> tuple[list[Labels], list[RelationTable]]:
    """Read files in any order and any mix of formats.

    Returns:
        The files of labels, and the tables of relations. A file that only goes with another, such
        as VRD's `objects.json`, is in neither list.
    """
    paths = list({path.resolve(): path for path in paths}.values())
    sources = []
    companion_patterns: set[str] = set()
    unrecognised = []
    for path in paths:
        file = LabelFile(path, [other for other in paths if other != path])
        label_format = _format_of(file)
        if label_format is None:
            unrecognised.append(path)
            continue
        sources.append(label_format.read(file))
        companion_patterns.update(label_format.companions)

    tables = []
    for path in unrecognised:
        if any(has_name(path, pattern) for pattern in companion_patterns):
            continue
        file = LabelFile(path)
        if file.is_json:
            raise _unknown_format(file)
        tables.append(read_relation_table(path))
    if not sources:
        raise PsgError(f"a table only relates objects; give their file too, in {_format_names()}")
    return sources, tables


def _format_of(file: LabelFile) -> LabelFormat | None:
    return next((candidate for candidate in FORMATS if candidate.recognises(file)), None)


def _format_names() -> str:
    return "one of these formats: " + ", ".join(label_format.name for label_format in FORMATS)


def _unknown_format(file: LabelFile) -> PsgError:
    if file.keys >= {"data", "predicate_classes"}:
        return PsgError(f"{file.path} is in OpenPSG's format already, and needs no import")
    if not file.top:
        return PsgError(f"{file.path} has no record")
    return PsgError(f"{file.path} is not in {_format_names()}")
