"""The check of a run's data, against OpenPSG's counts."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog

from psg_blip.data.annotations import read_annotations
from psg_blip.engine.datasets import RunData
from psg_blip.engine.summary import describe_data

from .report import Finding

OPENPSG_NAMES = ("psg_train", "psg_test")
OPENPSG_COUNTS = {
    "records": 48_749,
    "training images with relations": 45_697,
    "test images with relations": 2_177,
    "classes": 133,
    "predicates": 56,
}


def check_dataset(cfg: CfgNode, data: RunData) -> Iterator[Finding]:
    """Describe the data, which has been read. A file in OpenPSG's place is compared with it."""
    yield Finding(f"{describe_data(data)}; their files are there")
    names = [name for name in OPENPSG_NAMES if name in (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST)]
    if not names:
        return
    path = Path(MetadataCatalog.get(names[0]).annotation_file)
    with path.open("rb") as file:
        yield Finding(f"{path} has SHA-256 {hashlib.file_digest(file, 'sha256').hexdigest()}")

    differences = []
    for name, count in _counts(path).items():
        if count != OPENPSG_COUNTS[name]:
            differences.append(f"{count:,} {name}, not {OPENPSG_COUNTS[name]:,}")
    if not differences:
        yield Finding("its counts of records, images, classes and predicates are OpenPSG's")
        return
    listed = "\n".join(differences)
    yield Finding(
        f"this is not OpenPSG's psg.json, as it has\n{listed}\n"
        "Its scores cannot be compared with the papers'. For those, see datasets/README.md",
        "warning",
    )


def _counts(path: Path) -> dict[str, int]:
    file = read_annotations(path)
    return {
        "records": len(file.data),
        "training images with relations": len(file.used("train")),
        "test images with relations": len(file.used("test")),
        "classes": len(file.vocabulary.classes),
        "predicates": len(file.vocabulary.predicates),
    }
