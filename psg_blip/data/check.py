"""`psg-blip check`: what in a dataset would spoil a run, and what is odd but harmless."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from tabulate import tabulate

from psg_blip.utils.errors import PsgError, first_few
from psg_blip.utils.progress import in_parallel

from .annotations import AnnotationFile, Image, faults, place_of
from .inspect_photo import inspect_photo
from .records import record_id_map

NUM_QUERIES = 100  # in the paper's config
MAX_PREDICATES_SHOWN = 100
MAX_IDS_SHOWN = 5


@dataclass
class Report:
    """`errors` would spoil a run. `notices` would not, but the user should know of them."""

    errors: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def check_dataset(file: AnnotationFile, image_root: Path, scoring_only: bool = False) -> Report:
    """Check the names, the records, the splits, the photos and the PNGs.

    Args:
        file: the annotations.
        image_root: the folder that its paths start from.
        scoring_only: whether the dataset may have no image to train on.
    """
    report = check_records(file, scoring_only)
    if not image_root.is_dir():
        report.errors.append(f"there is no folder at {image_root.absolute()}")
        return report

    turned_photos = []

    def first_error(image: Image) -> str:
        try:
            if image.file_name and _check_photo(image, image_root) != 1:
                turned_photos.append(image.file_name)
            if image.pan_seg_file_name:
                _check_png(image, image_root)
        except PsgError as error:
            return str(error)
        return ""

    for index, error in enumerate(in_parallel(first_error, file.data, "checking")):
        if error:
            report.errors.append(f"{place_of(index, file.data[index])}: {error}")
    if turned_photos:
        report.notices.append(turned_photos_notice(turned_photos))
    return report


def check_records(file: AnnotationFile, scoring_only: bool = False) -> Report:
    """The part of `check_dataset` that reads no photo and no PNG."""
    report = Report([*_name_faults(file), *faults(file)], file.notices())
    can_train = bool(file.used("train"))
    can_test = bool(file.used("test"))
    if not can_train and not (scoring_only and can_test):
        report.errors.append(
            "the train split has no image with a relation; test_image_ids lists the test images. "
            "For a dataset that is only scored, add --scoring-only"
        )
    if not file.test_image_ids:
        report.notices.append("the test split has no image, so a run will give no test scores")
    elif not can_test:
        report.errors.append("the test split has no image with a relation, so it cannot be scored")

    num_without_masks = 0
    for index, image in enumerate(file.data):
        if image.pan_seg_file_name:
            continue
        num_without_masks += 1
        if image.segments_info and not image.annotations:
            report.errors.append(f"{place_of(index, image)}: it has neither a PNG nor boxes")
    if num_without_masks:
        report.notices.append(
            f"{num_without_masks} of {len(file.data)} records have boxes and no masks. "
            "A relation model can learn from them, and CATQ+ cannot"
        )
    return report


def turned_photos_notice(photos: Sequence[str]) -> str:
    """Names the photos whose EXIF tag turns them."""
    return f"an EXIF tag turns these photos: {first_few(sorted(photos))}"


def read_listed_masks(
    path: str | Path, image_id: object, size: tuple[int, int], segment_ids: Sequence[int]
) -> tuple[np.ndarray, list[int]]:
    """Read a panoptic PNG, and refuse it if it has another size or ids that are not listed.

    Args:
        path: the PNG.
        image_id: its record's id, for messages.
        size: the (height, width) that the record states.
        segment_ids: the ids that the record lists.

    Returns:
        The (H, W) segment ids as they are stored, and the listed ids that have no pixel.
    """
    record = {
        "image_id": str(image_id),
        "pan_seg_file_name": str(path),
        "height": size[0],
        "width": size[1],
        "segments_info": [{"id": segment_id} for segment_id in segment_ids],
    }
    masks = record_id_map(record)
    painted = set(masks.painted_ids().tolist())
    if unlisted := sorted(painted - {0, *segment_ids}):
        raise PsgError(f"{path} has ids {unlisted[:MAX_IDS_SHOWN]}, which segments_info lacks")
    return masks.pixels, sorted(set(segment_ids) - painted)


def _path(image_root: Path, name: str) -> str:
    return os.path.join(image_root, name.replace("\\", "/"))  # noqa: PTH118 (Path is slow)


def _check_photo(image: Image, image_root: Path) -> int:
    """Returns the photo's EXIF orientation."""
    photo = inspect_photo(_path(image_root, image.file_name))
    photo.require_known_turn(image.masks_in)
    photo.require_size((image.height, image.width), image.masks_in)
    return photo.orientation


def _check_png(image: Image, image_root: Path) -> None:
    path = _path(image_root, image.pan_seg_file_name)
    segment_ids = [segment.id for segment in image.segments_info]
    _, absent = read_listed_masks(path, image.image_id, (image.height, image.width), segment_ids)
    if absent:
        raise PsgError(f"{path} has no pixel of segment ids {absent[:MAX_IDS_SHOWN]}")


def _name_faults(file: AnnotationFile) -> Iterator[str]:
    """Blank names, and names that differ only in letter case or spaces."""
    for kind, names in (("class", file.vocabulary.classes), ("predicate", file.predicate_classes)):
        first_index: dict[str, int] = {}
        for index, name in enumerate(names):
            earlier = first_index.setdefault(" ".join(name.split()).casefold(), index)
            is_reported = kind == "predicate" and name == names[earlier]  # by `faults`
            if not name.strip():
                yield f"{kind} {index} has a blank name"
            elif earlier != index and not is_reported:
                yield f"{kind} {index} repeats the name of {kind} {earlier}, {names[earlier]!r}"


def oddities(file: AnnotationFile) -> dict[str, int]:
    """How often the dataset has each thing that is odd but allowed."""
    repeated_triplets = 0
    shared_pairs = 0
    self_relations = 0
    crowd_segments = 0
    crowded_images = 0
    for image in file.data:
        triplets = set(image.relations)
        predicates_of_pair = Counter(triplet[:2] for triplet in triplets)
        repeated_triplets += len(image.relations) - len(triplets)
        shared_pairs += sum(count > 1 for count in predicates_of_pair.values())
        self_relations += sum(subject == object_ for subject, object_, _ in image.relations)
        crowd_segments += sum(bool(segment.iscrowd) for segment in image.segments_info)
        crowded_images += len(predicates_of_pair) > NUM_QUERIES

    train_photos = {image.file_name for image in file.used("train") if image.file_name}
    test_photos = {image.file_name for image in file.used("test")}
    records_of_photo = Counter(image.file_name for image in file.data if image.file_name)
    ids = {str(image.image_id) for image in file.data}
    without_relations = sum(not image.relations for image in file.data)
    return {
        "repeated triplets": repeated_triplets,
        "pairs with several predicates": shared_pairs,
        "self-relations": self_relations,
        "crowd segments": crowd_segments,
        "images without relations, which are not used": without_relations,
        f"images with more triplets than the paper's {NUM_QUERIES} queries": crowded_images,
        "photos under two ids": sum(count > 1 for count in records_of_photo.values()),
        "photos in both splits": len(train_photos & test_photos),
        "test ids without a record": len(file.listed("test") - ids),
    }


def summary(file: AnnotationFile) -> str:
    """Tables of the predicates' frequencies and of the oddities, and the sizes of the splits."""
    train_counts = file.predicate_counts("train")
    test_counts = file.predicate_counts("test")
    counted = zip(file.predicate_classes, train_counts, test_counts, strict=True)
    rows = [(name, train, test) for name, train, test in counted if train or test]
    rows.sort(key=lambda row: -row[1])

    frequencies = tabulate(
        rows[:MAX_PREDICATES_SHOWN],
        ["predicate", "train", "test"],
        disable_numparse=[0] if rows else False,
    )
    if len(rows) > MAX_PREDICATES_SHOWN:
        frequencies += f"\nand {len(rows) - MAX_PREDICATES_SHOWN} rarer predicates"
    totals = (
        f"{len(file.used('train'))} images to train on and {len(file.used('test'))} to test; "
        f"{len(rows)} of {len(train_counts)} predicates occur"
    )
    return "\n\n".join([frequencies, tabulate(oddities(file).items(), ["oddity", "count"]), totals])
