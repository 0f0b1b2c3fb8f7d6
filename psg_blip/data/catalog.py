"""Registers datasets in detectron2's DatasetCatalog and MetadataCatalog, and loads them by name."""

import colorsys
import hashlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, Metadata, MetadataCatalog

from psg_blip.structures import Vocabulary
from psg_blip.utils.errors import PsgError

from .annotations import Names, decode_json
from .records import Record, Split, has_photo, load_split, triplets_in

GOLDEN_RATIO = 0.618034  # its fractional part
_KEYS_FROM_FILE = {
    "vocabulary",
    "thing_classes",
    "stuff_classes",
    "predicate_classes",
    "thing_colors",
    "stuff_colors",
    "thing_dataset_id_to_contiguous_id",
    "stuff_dataset_id_to_contiguous_id",
}


class LazyMetadata(Metadata):
    """Metadata that reads the annotation file only when its class names are first asked for."""

    def __getattr__(self, key: str) -> Any:
        return self.as_dict()[key] if key in _KEYS_FROM_FILE else super().__getattr__(key)

    def as_dict(self) -> dict[str, Any]:
        """All the metadata. The first call reads the annotation file."""
        if "vocabulary" not in vars(self):
            vocabulary = decode_json(self.annotation_file, Names).vocabulary
            self.__dict__.update(_class_metadata(vocabulary))
        return super().as_dict()


def _class_metadata(vocabulary: Vocabulary) -> dict[str, Any]:
    # As in detectron2's panoptic datasets, the lists of things and of stuff both hold every class,
    # so that a category_id indexes either.
    classes = list(vocabulary.classes)
    thing_labels = range(len(vocabulary.things))
    stuff_labels = range(len(vocabulary.things), len(classes))
    colours = [
        [round(255 * channel) for channel in distinct_colour(label)]
        for label in range(len(classes))
    ]
    return {
        "vocabulary": vocabulary,
        "thing_classes": classes,
        "stuff_classes": classes,
        "predicate_classes": list(vocabulary.predicates),
        "thing_colors": colours,
        "stuff_colors": colours,
        "thing_dataset_id_to_contiguous_id": {label: label for label in thing_labels},
        "stuff_dataset_id_to_contiguous_id": {label: label for label in stuff_labels},
    }


def distinct_colour(index: int) -> tuple[float, float, float]:
    """RGB from 0 to 1. Steps of the golden ratio keep neighbouring indices far apart in hue."""
    hue = index * GOLDEN_RATIO % 1
    saturation = (0.65, 0.45, 0.85)[index % 3]
    return colorsys.hsv_to_rgb(hue, saturation, 0.95)


def register_psg(
    name: str, annotation_file: str | Path, image_root: str | Path, split: str
) -> None:
    """Register one split of a dataset with detectron2. Nothing is read until it is used.

    Args:
        name: the name to use in DATASETS.TRAIN or DATASETS.TEST.
        annotation_file: a file in OpenPSG's format.
        image_root: the folder that its paths start from.
        split: "train" or "test".
    """
    if split not in ("train", "test"):
        raise PsgError(f"split must be 'train' or 'test', not {split!r}")
    DatasetCatalog.register(name, lambda: load_split(annotation_file, image_root, split).records)
    metadata = LazyMetadata(
        annotation_file=str(annotation_file),
        image_root=str(image_root),
        panoptic_root=str(image_root),
        split=split,
        evaluator_type="psg",
        ignore_label=255,
        label_divisor=1000,
    )
    # Keep its name, and whatever the caller has set already.
    metadata.__dict__.update(vars(MetadataCatalog.get(name)))
    MetadataCatalog[name] = metadata


def unregister(*names: str) -> None:
    """Remove these datasets from both catalogs. A name that is not there is ignored."""
    for name in names:
        DatasetCatalog.pop(name, None)
        MetadataCatalog.pop(name, None)


def register_root(prefix: str, root: str | Path) -> None:
    """Register <prefix>_train and <prefix>_test, unless those names are taken.

    Args:
        prefix: the start of the two names.
        root: a folder in OpenPSG's layout, with psg/psg.json and coco/.
    """
    for split in ("train", "test"):
        name = f"{prefix}_{split}"
        if name not in DatasetCatalog:
            register_psg(name, Path(root, "psg", "psg.json"), Path(root, "coco"), split)


def register_openpsg() -> None:
    """Register psg_train and psg_test, from $DETECTRON2_DATASETS or else from ./datasets."""
    register_root("psg", Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser())


def _metadata(name: str) -> Metadata:
    known = [key for key, metadata in MetadataCatalog.items() if isinstance(metadata, LazyMetadata)]
    if name not in known:
        raise PsgError(
            f"no scene graph dataset is registered as {name!r}; there are {', '.join(known)}"
        )
    return MetadataCatalog.get(name)


def dataset_vocabulary(name: str) -> Vocabulary:
    """The classes and predicates of a registered dataset."""
    return _metadata(name).vocabulary


def load_dataset(name: str, first_images: int = 0) -> Split:
    """Read a registered dataset. If `first_images` is over 0, only so many records are kept."""
    metadata = _metadata(name)
    return load_split(metadata.annotation_file, metadata.image_root, metadata.split, first_images)


def model_vocabulary(cfg: CfgNode) -> Vocabulary:
    """The names in MODEL.VOCABULARY or, where it is empty, those of the config's first dataset."""
    names = cfg.MODEL.VOCABULARY
    if names.THINGS or names.STUFF:
        return Vocabulary(tuple(names.THINGS), tuple(names.STUFF), tuple(names.PREDICATES))
    datasets = (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST)
    if not datasets:
        raise PsgError(
            "the model needs class names: set DATASETS.TRAIN, DATASETS.TEST or MODEL.VOCABULARY"
        )
    return dataset_vocabulary(datasets[0])


def by_hash_of_name(paths: set[str]) -> list[str]:
    """The paths in a shuffled order that depends on their file names, and on no seed."""

    def sort_key(path: str) -> tuple[bytes, str]:
        return hashlib.sha256(Path(path).name.encode()).digest(), path

    return sorted(paths, key=sort_key)


def photo_of(record: Record) -> str:
    """The path of the record's photo. A record with no photo gets a path that no other has."""
    path = record["file_name"]
    return path if has_photo(record) else f"{path}{record['image_id']}"


def cut_validation(split: Split, photos: int) -> tuple[list[Record], Split]:
    """Set some of the training photos aside for validation.

    The choice depends on the photos' names alone: not on the seed, the records' order or the
    folder that holds the data. A photo that has two records stays on one side.

    Args:
        split: a training split.
        photos: how many photos to set aside.

    Returns:
        The remaining training records, and the validation split.
    """
    paths = {photo_of(record) for record in split.records}
    if not 0 <= photos < len(paths):
        raise PsgError(
            f"DATASETS.VAL_PHOTOS is {photos}, but the training set has {len(paths)} photos"
        )
    validation_paths = set(by_hash_of_name(paths)[:photos])
    validation = [record for record in split.records if photo_of(record) in validation_paths]
    training = [record for record in split.records if photo_of(record) not in validation_paths]
    return training, replace(
        split,
        records=validation,
        listed={record["image_id"] for record in validation},
        training_triplets=triplets_in(training),
    )
