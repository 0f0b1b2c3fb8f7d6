"""Divides a dataset into the photos that fine-tuning learns from, validates on and is scored on."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from psg_blip.data.annotations import Names, decode_json
from psg_blip.data.catalog import by_hash_of_name, photo_of
from psg_blip.data.records import Record, Split, has_masks, has_photo, load_split
from psg_blip.data.trained_on import TrainedOn
from psg_blip.utils.errors import PsgError

logger = logging.getLogger(__name__)

VALIDATION_SHARE = 0.2
MAX_VALIDATION_PHOTOS = 200


@dataclass
class Splits:
    """Three sets of records, of which no two share a photo."""

    training: Split
    validation: Split
    test: Split | None  # None if the dataset lists no test image


def load_splits(
    annotations: Path, image_root: Path, val_photos: int | None, seen: TrainedOn
) -> Splits:
    """Read a dataset, and hold out some of its training photos.

    Args:
        annotations: the annotation file.
        image_root: the folder that its paths start from.
        val_photos: how many photos to hold out. By default it is a fifth, and at most 200.
        seen: what the starting weights were trained on. No such photo is scored.

    Returns:
        The splits. The choice depends on the photos' names, and not on a seed.
    """
    labelled = load_split(annotations, image_root, "train")
    test = None
    if decode_json(annotations, Names).test_image_ids:
        test = load_split(annotations, image_root, "test")
        if count := seen.count_in(test.records):
            raise PsgError(
                f"the starting weights were trained on {count} of the test images of "
                f"{annotations}. Take those out of test_image_ids, or give other --weights"
            )
        labelled = _without_photos_of(labelled, test)

    photos = {photo_of(record) for record in labelled.records}
    if val_photos is None:
        val_photos = min(max(1, round(VALIDATION_SHARE * len(photos))), MAX_VALIDATION_PHOTOS)
    if not 0 < val_photos < len(photos):
        raise PsgError(
            f"{annotations} has {len(photos)} training photos with a relation, and {val_photos} "
            "would validate. Training and validation (--val-photos) each need at least one"
        )
    unseen = photos - {photo_of(record) for record in labelled.records if seen.count_in([record])}
    if not unseen:
        raise PsgError(
            f"the starting weights were trained on all the training photos of {annotations}, so "
            "none can validate. Add photos, or start from the ready-made model"
        )
    held_out = set(by_hash_of_name(unseen)[:val_photos])
    training = [record for record in labelled.records if photo_of(record) not in held_out]
    validation = [record for record in labelled.records if photo_of(record) in held_out]
    return Splits(with_records(labelled, training), with_records(labelled, validation), test)


def with_records(split: Split, records: list[Record]) -> Split:
    """A split of only these records."""
    return replace(split, records=records, listed={record["image_id"] for record in records})


def has_photo_and_masks(record: Record) -> bool:
    """Whether the record names a photo and a PNG. A record of boxes alone names neither."""
    return has_photo(record) and has_masks(record)


def _without_photos_of(labelled: Split, test: Split) -> Split:
    """A photo may be listed under two ids, of which only one is a test image."""
    test_photos = {photo_of(record) for record in test.records}
    kept = [record for record in labelled.records if photo_of(record) not in test_photos]
    if dropped := len(labelled.records) - len(kept):
        logger.warning(f"Leaving out {dropped} training records, whose photos are test images")
    return with_records(labelled, kept)
