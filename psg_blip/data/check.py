"""`psg-blip check`: what in a dataset would spoil a run, and what is odd but harmless."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path

import numpy as np
from tabulate import tabulate
from tqdm import tqdm

from psg_blip.utils.errors import PsgError, first_few

from .annotations import AnnotationFile, Image, faults, place_of
from .orientation import TURNS, swaps_axes
from .photos import orientation_of
from .records import Record, record_id_map, record_photo, to_record

QUERIES = 100  # in the paper's config
SAY_WHICH_PIXELS = (
    'Say which pixels the masks were drawn on: "masks_in": "upright" or "stored" in the '
    "annotation file, or --masks-in for `psg-blip import`"
)


@dataclass
class Report:
    errors: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def check_dataset(file: AnnotationFile, image_root: Path, scoring_only: bool = False) -> Report:
    """Look at the names, the records, the splits, the photos and the PNGs.

    Args:
        file: the annotations.
        image_root: the folder that its paths start from.
        scoring_only: whether the dataset may have no image to train on.
    """
    report = Report([*_name_faults(file), *faults(file)], file.notices())
    if not file.used("train") and not (scoring_only and file.used("test")):
        report.errors.append(
            "the train split has no image with a relation; test_image_ids lists the test images. "
            "For a dataset that is only scored, add --scoring-only"
        )
    if not file.test_image_ids:
        report.notices.append("the test split has no image, so a run will give no test scores")
    elif not file.used("test"):
        report.errors.append("the test split has no image with a relation, so it cannot be scored")
    if not image_root.is_dir():
        report.errors.append(f"there is no folder at {image_root.absolute()}")
        return report

    turned = []

    def check(image: Image) -> str:
        if image.annotations and len(image.annotations) != len(image.segments_info):
            return ""  # `faults` has named it
        try:
            if _check_files(image, to_record(image, image_root, file.vocabulary)):
                turned.append(image.file_name)
        except PsgError as error:
            return str(error)
        return ""

    for index, error in enumerate(in_parallel(check, file.data, "checking")):
        if error:
            report.errors.append(f"{place_of(index, file.data[index])}: {error}")
    if turned:
        report.notices.append(f"an EXIF tag turns these photos: {first_few(sorted(turned))}")
    return report


def in_parallel[T, R](function: Callable[[T], R], items: Sequence[T], label: str) -> Iterator[R]:
    """The results in order, from several threads, with a progress bar."""
    with ThreadPoolExecutor(8) as pool:
        for some in batched(tqdm(items, label, disable=None), 256):
            yield from pool.map(function, some)


def _name_faults(file: AnnotationFile) -> Iterator[str]:
    lists = {"class": file.vocabulary.classes, "predicate": file.predicate_classes}
    for kind, names in lists.items():
        first: dict[str, int] = {}
        for index, name in enumerate(names):
            earlier = first.setdefault(" ".join(name.split()).casefold(), index)
            if not name.strip():
                yield f"{kind} {index} has a blank name"
            elif earlier != index and (kind == "class" or name != names[earlier]):
                yield f"{kind} {index} repeats the name of {kind} {earlier}, {names[earlier]!r}"


def _check_files(image: Image, record: Record) -> bool:
    """Returns whether the photo's EXIF tag turns it."""
    orientation = orientation_of(record["file_name"])
    # After a quarter turn, the stated size tells which pixels are meant, unless it is square.
    size_tells = swaps_axes(orientation) and image.height != image.width
    if orientation != 1 and not image.masks_in and not size_tells:
        raise PsgError(
            f"{record['file_name']} has an EXIF tag that {TURNS[orientation]}. {SAY_WHICH_PIXELS}"
        )
    record_photo(record)
    masks = record_id_map(record)
    painted = set(masks.painted_ids().tolist())
    listed = set(masks.ids.tolist())
    if absent := sorted(listed - painted):
        raise PsgError(f"{record['pan_seg_file_name']} has no pixel of segment ids {absent[:5]}")
    if unlisted := sorted(painted - listed - {0}):
        raise PsgError(
            f"{record['pan_seg_file_name']} has ids {unlisted[:5]}, which segments_info lacks"
        )
    return orientation != 1


def oddities(file: AnnotationFile) -> dict[str, int]:
    repeated = shared_pairs = crowded = 0
    for image in file.data:
        triplets = set(image.relations)
        pairs = Counter(triplet[:2] for triplet in triplets)
        repeated += len(image.relations) - len(triplets)
        shared_pairs += sum(count > 1 for count in pairs.values())
        crowded += len(pairs) > QUERIES
    train, test = ({image.file_name for image in file.used(split)} for split in ("train", "test"))
    records_of_photo = Counter(image.file_name for image in file.data)
    ids = {str(image.image_id) for image in file.data}
    return {
        "repeated triplets": repeated,
        "pairs with several predicates": shared_pairs,
        "self-relations": sum(s == o for image in file.data for s, o, _ in image.relations),
        "crowd segments": sum(bool(s.iscrowd) for image in file.data for s in image.segments_info),
        "images without relations, which are not used": sum(not i.relations for i in file.data),
        f"images with more triplets than the paper's {QUERIES} queries": crowded,
        "photos under two ids": sum(count > 1 for count in records_of_photo.values()),
        "photos in both splits": len(train & test),
        "test ids without a record": len(file.listed("test") - ids),
    }


def summary(file: AnnotationFile) -> str:
    train, test = (file.predicate_counts(split) for split in ("train", "test"))
    order = [p for p in np.argsort(np.negative(train), kind="stable") if train[p] or test[p]]
    rows = [(file.predicate_classes[p], train[p], test[p]) for p in order]
    return "\n\n".join(
        [
            tabulate(rows, ["predicate", "train", "test"], disable_numparse=[0] if rows else False),
            tabulate(oddities(file).items(), ["oddity", "count"]),
            f"{len(file.used('train'))} images to train on and {len(file.used('test'))} to test; "
            f"{len(rows)} of {len(train)} predicates occur",
        ]
    )
