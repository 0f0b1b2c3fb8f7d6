"""The records that a run trains on and scores."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec
from detectron2.config import CfgNode
from filelock import FileLock

from psg_blip.data.annotations import Names, decode_json
from psg_blip.data.catalog import (
    cut_validation,
    load_dataset,
    photo_of,
    register_psg,
    register_root,
    unregister,
)
from psg_blip.data.records import Record, Split, has_masks, has_photo, without_classes
from psg_blip.data.scenes import write_scenes
from psg_blip.modeling.base.task import task_of
from psg_blip.structures import Vocabulary
from psg_blip.utils.errors import PsgError

logger = logging.getLogger(__name__)


@dataclass
class RunData:
    """A run's data.

    Attributes:
        vocabulary: the one that all its datasets share.
        train_names: the training sets that were read.
        held_out_classes: the classes that training leaves out.
        training: the records to train on. With --eval-only there are none.
        validation: the parts cut from the training sets, each as NAME_val.
        test: the test sets, by name.
    """

    vocabulary: Vocabulary
    train_names: Sequence[str]
    held_out_classes: Sequence[str]
    training: list[Record] = field(default_factory=list)
    validation: dict[str, Split] = field(default_factory=dict)
    test: dict[str, Split] = field(default_factory=dict)

    def digest(self) -> str:
        """A hash of the training and validation records, which stays when their folder moves."""
        digest = hashlib.sha256()
        validation = [split.records for split in self.validation.values()]
        for records in (self.training, *validation):
            digest.update(msgspec.json.encode([_labels_of(record) for record in records]))
        return digest.hexdigest()


def _labels_of(record: Record) -> list[object]:
    segments = [(s["id"], s["category_id"], s["iscrowd"]) for s in record["segments_info"]]
    boxes = [annotation["bbox"] for annotation in record.get("annotations", ())]
    return [record["image_id"], segments, boxes, record["relations"]]


def load_run_data(cfg: CfgNode, training: bool) -> RunData:
    """Read the config's datasets, and check that the files which the model needs are there.

    Args:
        cfg: the run's.
        training: if False, a training set is read only for its validation split.
    """
    register_named(cfg)
    train_names = cfg.DATASETS.TRAIN if training or cfg.DATASETS.VAL_PHOTOS else ()
    test_names = list(cfg.DATASETS.TEST)
    if training and _lacks_own_test(cfg):
        logger.warning(f"{cfg.DATASETS.ANNOTATIONS} lists no test image, so none is scored")
        test_names.remove("own_test")
    splits = _load_splits(cfg, [*train_names, *test_names])

    first_split = next(iter(splits.values()))
    data = RunData(first_split.vocabulary, train_names, cfg.DATASETS.HELD_OUT_CLASSES)
    data.test = {name: splits[name] for name in test_names}
    for name in train_names:
        _, validation = cut_validation(splits[name], cfg.DATASETS.VAL_PHOTOS)
        if validation.records:
            data.validation[f"{name}_val"] = validation

    file_keys = task_of(cfg).files
    if training:
        records = _training_records([splits[name] for name in train_names], data)
        data.training = _with_files(records, file_keys, ", ".join(train_names))
    for scored in (data.validation, data.test):
        for name, split in scored.items():
            scored[name] = replace(split, records=_with_files(split.records, file_keys, name))
    return data


def _lacks_own_test(cfg: CfgNode) -> bool:
    """A user's own file may list no test image. It is then trained on, and not scored."""
    if "own_test" not in cfg.DATASETS.TEST or not cfg.DATASETS.ANNOTATIONS:
        return False
    return not decode_json(cfg.DATASETS.ANNOTATIONS, Names).test_image_ids


def _load_splits(cfg: CfgNode, names: list[str]) -> dict[str, Split]:
    splits = {name: load_dataset(name, cfg.DATASETS.FIRST_IMAGES) for name in names}
    vocabulary = splits[names[0]].vocabulary
    held_out = cfg.DATASETS.HELD_OUT_CLASSES
    if unknown := set(held_out) - set(vocabulary.classes):
        raise PsgError(f"DATASETS.HELD_OUT_CLASSES: {names[0]} has no class {unknown.pop()!r}")
    for name, split in splits.items():
        if difference := split.vocabulary.difference(vocabulary):
            raise PsgError(f"{name} and {names[0]} have different vocabularies: {difference}")
        split.held_out = tuple(map(vocabulary.classes.index, held_out))
        logger.debug(
            f"{name}: using {len(split.records)} images with relations, "
            f"of {len(split.listed)} listed"
        )
        for notice in split.notices:
            logger.warning(f"{name}: {notice}")
    return splits


def _training_records(splits: list[Split], data: RunData) -> list[Record]:
    """All but the held-out classes, and the photos that any of the datasets validates on."""
    validation_photos: set[str] = set()
    for split in data.validation.values():
        validation_photos.update(map(photo_of, split.records))
    records = []
    for split in splits:
        records += [record for record in split.records if photo_of(record) not in validation_photos]
    if held_out := splits[0].held_out:
        records = [without_classes(record, held_out) for record in records]
        records = [record for record in records if record["relations"]]
    if not records:
        raise PsgError("DATASETS.HELD_OUT_CLASSES and VAL_PHOTOS leave no relation to train on")
    return records


def _with_files(records: list[Record], keys: Sequence[str], name: str) -> list[Record]:
    """Leave out the records that name no photo or no masks, if the model needs those.

    A file that is named but missing stops the run now, and not hours in.
    """
    kept = records
    if "file_name" in keys:
        kept = list(filter(has_photo, kept))
    if "pan_seg_file_name" in keys:
        kept = list(filter(has_masks, kept))
    if not kept:
        raise PsgError(f"this model needs photos and masks, and no record of {name} has both")
    if num_left_out := len(records) - len(kept):
        logger.warning(f"{name}: {num_left_out} records lack a photo or masks, and are left out")
    for record in kept:
        for key in keys:
            path = Path(record[key])
            if not path.is_file():
                raise PsgError(
                    f"no file at {path.absolute()}, the {key} of image_id {record['image_id']!r}"
                )
    return kept


def register_named(cfg: CfgNode) -> None:
    """Register the datasets that a config itself describes.

    Those are own_train and own_test, if it has an annotation file, and the demo's scenes, which
    are drawn the first time. An earlier run in the process may have registered the same names.
    """
    datasets = cfg.DATASETS
    if datasets.ANNOTATIONS:
        for split in ("train", "test"):
            unregister(f"own_{split}")
            register_psg(f"own_{split}", datasets.ANNOTATIONS, datasets.IMAGE_ROOT, split)
    for prefix, sparse in (("demo", False), ("demo_sparse", True)):
        names = {f"{prefix}_train", f"{prefix}_test"}
        if names & {*datasets.TRAIN, *datasets.TEST}:
            root = Path(datasets.DEMO_ROOT, "sparse" if sparse else "")
            _draw_once(root, sparse)
            unregister(*names)
            register_root(prefix, root)


def _draw_once(root: Path, sparse: bool) -> None:
    annotation_file = root / "psg" / "psg.json"
    if annotation_file.is_file():
        return
    logger.info(f"Drawing the demo's scenes in {root}")
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(root / ".lock"):  # one process draws, and the others wait
        if not annotation_file.is_file():
            write_scenes(root, sparse=sparse)
