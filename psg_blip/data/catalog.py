"""Registration in detectron2's DatasetCatalog and MetadataCatalog."""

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
from .records import Record, Split, load_split

_FROM_FILE = {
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
    """Metadata that reads the class names from the annotation file when they are first asked for."""

    def __getattr__(self, key: str) -> Any:
        return self.as_dict()[key] if key in _FROM_FILE else super().__getattr__(key)

    def as_dict(self) -> dict[str, Any]:
        if "vocabulary" not in vars(self):
            self.__dict__.update(_describe(decode_json(self.annotation_file, Names).vocabulary))
        return super().as_dict()


def _describe(vocabulary: Vocabulary) -> dict[str, Any]:
    # As in detectron2's own panoptic datasets, both lists hold every class, so a category_id indexes either.
    classes, things = list(vocabulary.classes), len(vocabulary.things)
    colours = [[round(255 * c) for c in distinct_colour(i)] for i in range(len(classes))]
    return {
        "vocabulary": vocabulary,
        "thing_classes": classes,
        "stuff_classes": classes,
        "predicate_classes": list(vocabulary.predicates),
        "thing_colors": colours,
        "stuff_colors": colours,
        "thing_dataset_id_to_contiguous_id": {i: i for i in range(things)},
        "stuff_dataset_id_to_contiguous_id": {i: i for i in range(things, len(classes))},
    }


def distinct_colour(index: int) -> tuple[float, float, float]:
    """RGB in 0…1. Steps of the golden ratio keep neighbouring indices far apart in hue."""
    return colorsys.hsv_to_rgb(index * 0.618034 % 1, (0.65, 0.45, 0.85)[index % 3], 0.95)


def register_psg(
    name: str, annotation_file: str | Path, image_root: str | Path, split: str
) -> None:
    """Register the "train" or "test" split of a file in OpenPSG's format. Nothing is read until it is used."""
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
    metadata.__dict__.update(
        vars(MetadataCatalog.get(name))
    )  # its name, and whatever the caller set beforehand
    MetadataCatalog[name] = metadata


def unregister(*names: str) -> None:
    for name in names:
        DatasetCatalog.pop(name, None)
        MetadataCatalog.pop(name, None)


def register_root(prefix: str, root: str | Path) -> None:
    """Register <prefix>_train and <prefix>_test from a folder with psg/psg.json and coco/, unless they are taken."""
    for split in ("train", "test"):
        if f"{prefix}_{split}" not in DatasetCatalog:
            register_psg(
                f"{prefix}_{split}", Path(root, "psg", "psg.json"), Path(root, "coco"), split
            )


def register_openpsg() -> None:
    register_root("psg", Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser())


def _metadata(name: str) -> Metadata:
    known = [key for key, metadata in MetadataCatalog.items() if isinstance(metadata, LazyMetadata)]
    if name not in known:
        raise PsgError(
            f"no scene graph dataset is registered as {name!r}; there are {', '.join(known)}"
        )
    return MetadataCatalog.get(name)


def dataset_vocabulary(name: str) -> Vocabulary:
    return _metadata(name).vocabulary


def load_dataset(name: str, first_images: int = 0) -> Split:
    metadata = _metadata(name)
    return load_split(metadata.annotation_file, metadata.image_root, metadata.split, first_images)


def model_vocabulary(cfg: CfgNode) -> Vocabulary:
    """The names in MODEL.VOCABULARY or, where it is empty, those of the config's first dataset."""
    names, datasets = cfg.MODEL.VOCABULARY, (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST)
    if names.THINGS or names.STUFF:
        return Vocabulary(tuple(names.THINGS), tuple(names.STUFF), tuple(names.PREDICATES))
    if not datasets:
        raise PsgError(
            "the model needs class names: set DATASETS.TRAIN, DATASETS.TEST or MODEL.VOCABULARY"
        )
    return dataset_vocabulary(datasets[0])


def by_hash_of_name(paths: set[str]) -> list[str]:
    return sorted(paths, key=lambda path: (hashlib.sha256(Path(path).name.encode()).digest(), path))


def photo_of(record: Record) -> str:
    """Its photo's path or, for a record that names none, a name of its own."""
    path = record["file_name"]
    return f"{path}{record['image_id']}" if path.endswith("/") else path


def cut_validation(split: Split, photos: int) -> tuple[list[Record], Split]:
    """Training records, and a validation split of this many photos. A photo under two ids stays on one side.

    The choice depends on the photos' names alone: not on the seed, the records' order or where the data lies.
    """
    paths = set(map(photo_of, split.records))
    if not 0 <= photos < len(paths):
        raise PsgError(
            f"DATASETS.VAL_PHOTOS is {photos}, but the training set has {len(paths)} photos"
        )
    held = set(by_hash_of_name(paths)[:photos])
    validation = [record for record in split.records if photo_of(record) in held]
    training = [record for record in split.records if photo_of(record) not in held]
    return training, replace(
        split, records=validation, listed={record["image_id"] for record in validation}
    )
