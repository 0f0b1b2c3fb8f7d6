"""The records that a run trains on and scores."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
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
from psg_blip.data.records import Record, Split, without_classes
from psg_blip.data.scenes import write_scenes
from psg_blip.modeling.base.task import task_of
from psg_blip.structures import Vocabulary
from psg_blip.utils.errors import PsgError

logger = logging.getLogger(__name__)


@dataclass
class RunData:
    vocabulary: Vocabulary
    train_names: Sequence[str]  # the training sets that were read
    held_out_classes: Sequence[str]
    training: list[Record] = field(default_factory=list)
    validation: dict[str, Split] = field(default_factory=dict)
    test: dict[str, Split] = field(default_factory=dict)

    def digest(self) -> str:
        """A hash of the training and validation records, which stays when their folder moves."""
        digest = hashlib.sha256()
        for records in (self.training, *(split.records for split in self.validation.values())):
            digest.update(msgspec.json.encode(list(map(_content, records))))
        return digest.hexdigest()


def _content(record: Record) -> list[object]:
    segments = [(s["id"], s["category_id"], s["iscrowd"]) for s in record["segments_info"]]
    boxes = [annotation["bbox"] for annotation in record.get("annotations", ())]
    return [record["image_id"], segments, boxes, record["relations"]]


def load_run_data(cfg: CfgNode, training: bool) -> RunData:
    register_named(cfg)
    train_names = cfg.DATASETS.TRAIN if training or cfg.DATASETS.VAL_PHOTOS else ()
    test_names = [name for name in cfg.DATASETS.TEST if not (training and _lacks_test(cfg, name))]
    splits = _load_splits(cfg, [*train_names, *test_names])
    first = next(iter(splits.values()))
    data = RunData(first.vocabulary, train_names, cfg.DATASETS.HELD_OUT_CLASSES)
    data.test = {name: splits[name] for name in test_names}
    for name in train_names:
        _, validation = cut_validation(splits[name], cfg.DATASETS.VAL_PHOTOS)
        if validation.records:
            data.validation[f"{name}_val"] = validation
    if training:
        data.training = _training_records([splits[name] for name in train_names], data)
    scored = (split.records for split in (data.validation | data.test).values())
    for records in (data.training, *scored):
        _check_files(records, task_of(cfg).files)
    return data


def _lacks_test(cfg: CfgNode, name: str) -> bool:
    """A user's own file may list no test image. It is then trained on, and not scored."""
    if name != "own_test" or not cfg.DATASETS.ANNOTATIONS:
        return False
    if decode_json(cfg.DATASETS.ANNOTATIONS, Names).test_image_ids:
        return False
    logger.warning(f"{cfg.DATASETS.ANNOTATIONS} lists no test image, so none is scored")
    return True


def _load_splits(cfg: CfgNode, names: list[str]) -> dict[str, Split]:
    splits = {name: load_dataset(name, cfg.DATASETS.FIRST_IMAGES) for name in names}
    vocabulary = splits[names[0]].vocabulary
    if unknown := set(cfg.DATASETS.HELD_OUT_CLASSES) - set(vocabulary.classes):
        raise PsgError(f"DATASETS.HELD_OUT_CLASSES: {names[0]} has no class {unknown.pop()!r}")
    for name, split in splits.items():
        if difference := split.vocabulary.difference(vocabulary):
            raise PsgError(f"{name} and {names[0]} have different vocabularies: {difference}")
        split.held_out = tuple(map(vocabulary.classes.index, cfg.DATASETS.HELD_OUT_CLASSES))
        logger.info(
            f"{name}: using {len(split.records)} images with relations, "
            f"of {len(split.listed)} listed"
        )
        for notice in split.notices:
            logger.warning(f"{name}: {notice}")
    return splits


def _training_records(splits: list[Split], data: RunData) -> list[Record]:
    """All but the held-out classes, and the photos that any of the datasets validates on."""
    validation = {photo_of(r) for split in data.validation.values() for r in split.records}
    records = [r for split in splits for r in split.records if photo_of(r) not in validation]
    if held_out := splits[0].held_out:
        kept = (without_classes(record, held_out) for record in records)
        records = [record for record in kept if record["relations"]]
    if not records:
        raise PsgError("DATASETS.HELD_OUT_CLASSES and VAL_PHOTOS leave no relation to train on")
    return records


def _check_files(records: list[Record], keys: Sequence[str]) -> None:
    """A missing file should stop a run now, and not hours in."""
    for record in records:
        for key in keys:
            if not Path(record[key]).is_file():
                raise PsgError(
                    f"no file at {Path(record[key]).absolute()}, the {key} of image_id {record['image_id']!r}"
                )


def register_named(cfg: CfgNode) -> None:
    """Register own_train and own_test if the config has a file, and the demo's scenes if it names them."""
    for split in ("train", "test") if cfg.DATASETS.ANNOTATIONS else ():
        unregister(f"own_{split}")  # an earlier run's, in the same process
        register_psg(f"own_{split}", cfg.DATASETS.ANNOTATIONS, cfg.DATASETS.IMAGE_ROOT, split)
    for name, folder in (("demo", ""), ("demo_sparse", "sparse")):
        if {f"{name}_train", f"{name}_test"} & {*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST}:
            _draw_once(root := Path(cfg.DATASETS.DEMO_ROOT, folder), sparse=bool(folder))
            unregister(f"{name}_train", f"{name}_test")
            register_root(name, root)


def _draw_once(root: Path, sparse: bool) -> None:
    drawn = (root / "psg" / "psg.json").is_file
    if not drawn():
        logger.info(f"Drawing the demo's scenes in {root}")
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / ".lock"):  # one process draws, and the others wait
            if not drawn():
                write_scenes(root, sparse=sparse)
