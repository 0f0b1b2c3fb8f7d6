"""Finds what in a dataset would spoil a run."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ..errors import PsgError
from .annotations import AnnotationFile, Record, faults, record_id_map, record_photo, to_record


def dataset_errors(file: AnnotationFile, image_root: Path) -> Iterator[str]:
    """Faults of the records or, if they have none, of the splits, photos and PNGs."""
    if inconsistent := list(faults(file)):
        yield from inconsistent
        return
    test = {str(image_id) for image_id in file.test_image_ids}
    used = {str(image.image_id) for image in file.data if image.relations}
    for split, ids in (("train", used - test), ("test", used & test)):
        if not ids:
            yield f"the {split} split has no image with a relation"
    for index, image in enumerate(tqdm(file.data, "checking", disable=None)):
        try:
            _check_files(to_record(image, image_root, file.vocabulary))
        except PsgError as error:
            yield f"data[{index}] (image_id {image.image_id!r}): {error}"


def _check_files(record: Record) -> None:
    record_photo(record)
    masks = record_id_map(record)
    painted = masks.painted_ids()
    if len(absent := np.setdiff1d(masks.ids, painted)):
        raise PsgError(f"{record['pan_seg_file_name']} has no pixel of segment ids {absent.tolist()}")
    if len(unlisted := np.setdiff1d(painted, [0, *masks.ids])):
        raise PsgError(f"{record['pan_seg_file_name']} has ids {unlisted[:5].tolist()}, which segments_info lacks")
