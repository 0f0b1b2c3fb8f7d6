"""The work around the models: scoring, loading samples, reading annotations and starting up."""

import json
import subprocess
import sys
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
from detectron2.data import DatasetCatalog

from psg_blip.config import set_vocabulary
from psg_blip.data.catalog import register_root
from psg_blip.data.images import fitted_size
from psg_blip.data.loader import training_batches
from psg_blip.data.mapper import TrainingMapper
from psg_blip.data.records import load_split
from psg_blip.evaluation import score_file
from psg_blip.settings import load_config


class Plain:
    precision = ""


def repeat_dataset(root: Path, folder: Path, count: int, predictions: Path | None = None) -> Path:
    """A dataset of `count` records, made by repeating those of `root`.

    Given predictions, all the records are test images, and each has a prediction.
    """
    file = json.loads((root / "psg/psg.json").read_bytes())
    records = {str(record["image_id"]): record for record in file["data"] if record["relations"]}
    (folder / "psg").mkdir(parents=True)
    (folder / "coco").symlink_to((root / "coco").absolute())
    file["test_image_ids"] = []
    sources = list(records.values())
    if predictions:
        lines = [
            line
            for line in map(json.loads, predictions.read_bytes().splitlines())
            if line["image_id"] in records
        ]
        with (folder / "graphs.jsonl").open("w") as output:
            for index, line in enumerate(islice(cycle(lines), count)):
                print(json.dumps(line | {"image_id": str(index)}), file=output)
        file["test_image_ids"] = list(map(str, range(count)))
        sources = [records[line["image_id"]] for line in lines]
    file["data"] = [
        record | {"image_id": str(index)}
        for index, record in enumerate(islice(cycle(sources), count))
    ]
    (folder / "psg/psg.json").write_text(json.dumps(file))
    return folder


class Scoring(Plain):
    """`psg-blip score`, once it has read the annotations; or only decoding the true PNGs."""

    def __init__(self, only_decode: bool) -> None:
        self.only_decode = only_decode

    def prepare(self, root: Path) -> Callable[[], object]:
        split = load_split(root / "psg/psg.json", root / "coco", "test")
        if self.only_decode:
            return lambda: [
                cv2.imread(record["pan_seg_file_name"]) is None for record in split.records
            ]
        return lambda: {"images": score_file(root / "graphs.jsonl", split)["images"]}


class Loading(Plain):
    """One thread of the training loader; or only decoding each photo and PNG, and resizing them."""

    def __init__(self, root: Path, only_decode: bool) -> None:
        cv2.setNumThreads(0)
        self.split = load_split(root / "psg/psg.json", root / "coco", "train")
        self.only_decode = only_decode
        self.cfg = load_config(
            "base.yaml", ["DATALOADER.NUM_WORKERS", "0", "SOLVER.IMS_PER_BATCH", "1", "SEED", "0"]
        )
        self.cfg.MODEL.DEVICE = "cpu"
        set_vocabulary(self.cfg, self.split.vocabulary)

    def prepare(self, images: int) -> Callable[[], object]:
        if self.only_decode:
            return lambda: self._decode(images)
        return lambda: self._load(images)

    def _load(self, images: int) -> int:
        mapper = TrainingMapper(self.cfg)
        return sum(map(len, training_batches(self.cfg, self.split.records, range(images), mapper)))

    def _decode(self, images: int) -> None:
        sides = np.random.default_rng(0).choice(self.cfg.INPUT.MIN_SIZE_TRAIN, images)
        for record, side in zip(cycle(self.split.records), sides):
            for key, method in (
                ("file_name", cv2.INTER_LINEAR),
                ("pan_seg_file_name", cv2.INTER_NEAREST),
            ):
                image = np.asarray(cv2.imread(record[key]))
                cv2.resize(image, fitted_size(image.shape, side, 1333)[::-1], interpolation=method)


class Annotations(Plain):
    """DatasetCatalog.get; or json.load."""

    def __init__(self, only_decode: bool) -> None:
        self.only_decode = only_decode

    def prepare(self, root: Path) -> Callable[[], object]:
        register_root("benchmark", root)
        if self.only_decode:
            return lambda: len(json.loads((root / "psg/psg.json").read_bytes()))
        return lambda: len(DatasetCatalog.get("benchmark_train"))


class StartUp(Plain):
    """A new interpreter that runs this code."""

    def __init__(self, code: str) -> None:
        self.command = [sys.executable, "-c", code]

    def prepare(self, item: None) -> Callable[[], object]:
        return lambda: subprocess.run(self.command, check=True, capture_output=True)
