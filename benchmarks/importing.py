"""Measures `psg-blip import`. Needs Linux.

python -m benchmarks.importing scale DATA/boxes/visual_genome
python -m benchmarks.importing masks DATA/coco200
"""

import argparse
import json
import os
import random
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import msgspec
import numpy as np
from tabulate import tabulate

from psg_blip.data.images import read_id_map
from psg_blip.data.records import Record, load_split, record_id_map

GENOME_RECORDS = 108_000
GENOME_RELATIONS = 2_300_000
RARE_NAME_SHARE = 0.05  # of the names, which get a number, to make a vocabulary of free text
RARE_NAME_NUMBERS = 500
SMALL_AREA = 32**2  # as COCO defines it


class Usage(NamedTuple):
    """What one process took."""

    cpu_seconds: float
    peak_gb: float


def run_import(*arguments: object) -> Usage:
    """Run `psg-blip import` in a process of its own."""
    program = "import psg_blip_cli; psg_blip_cli.main()"
    command = [sys.executable, "-c", program, "import", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("the import failed")
    return Usage(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9)


def write_made_up_genome(sample: Path, path: Path, num_records: int) -> int:
    """Repeat a sample's records, with Visual Genome's mean number of relations.

    Returns:
        The number of relations.
    """
    rng = random.Random(0)
    samples = [msgspec.json.encode(record) for record in json.loads(sample.read_bytes())]
    total = 0
    with path.open("wb") as file:
        for index in range(num_records):
            record = msgspec.json.decode(samples[index % len(samples)])
            wanted = (index + 1) * GENOME_RELATIONS // GENOME_RECORDS - total
            record["image_id"] = index
            record["relationships"] = record["relationships"][:wanted]
            total += len(record["relationships"])
            _add_rare_names(record, rng)
            file.write(b"," if index else b"[")
            file.write(msgspec.json.encode(record))
        file.write(b"]")
    return total


def _add_rare_names(record: dict[str, Any], rng: random.Random) -> None:
    def maybe_rare(name: str) -> str:
        is_rare = rng.random() < RARE_NAME_SHARE
        return f"{name} {rng.randrange(RARE_NAME_NUMBERS)}" if is_rare else name

    for entry in record.get("objects", ()):
        entry["names"] = [maybe_rare(entry["names"][0])]
    for relationship in record["relationships"]:
        relationship["predicate"] = maybe_rare(relationship["predicate"])
        if "subject" in relationship:
            relationship["subject"]["name"] = maybe_rare(relationship["subject"]["name"])


def measure_scale(samples: Path, sizes: list[int]) -> None:
    """Import both of Visual Genome's files at each size, with no photos."""
    rows = []
    for name in ("relationships.json", "scene_graphs.json"):
        for num_records in sizes:
            with TemporaryDirectory() as temporary:
                folder = Path(temporary)
                relations = write_made_up_genome(samples / name, folder / name, num_records)
                megabytes = (folder / name).stat().st_size / 1e6
                output = folder / "psg.json"
                usage = run_import(folder / name, "--image-root", folder, "--output", output)
            rows.append((name, num_records, relations, megabytes, *usage))
    headings = ["file", "records", "relations", "MB", "CPU seconds", "peak GB"]
    print(tabulate(rows, headings, floatfmt=("", "", "", ".0f", ".1f", ".2f")))


def _things(record: Record) -> list[int]:
    segments = enumerate(record["segments_info"])
    return [node for node, segment in segments if segment["isthing"] and not segment["iscrowd"]]


def _write_boxes(records: list[Record], folder: Path) -> list[Path]:
    """The things' true boxes as COCO instances, and a table with a relation for each photo."""
    images = []
    annotations = []
    table = []
    for index, record in enumerate(records):
        size = {"height": record["height"], "width": record["width"]}
        images.append({"id": index, "file_name": str(Path(record["file_name"]).absolute())} | size)
        for node in _things(record):
            left, top, right, bottom = record["annotations"][node]["bbox"]
            box = [left, top, right - left, bottom - top]
            annotations.append({"id": node, "image_id": index, "category_id": 1, "bbox": box})
        first = _things(record)[0]
        table.append(f"{index},{first},is,{first}\n")

    categories = [{"id": 1, "name": "thing"}]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "boxes.json").write_text(json.dumps(content))
    (folder / "table.csv").write_text("".join(table))
    return [folder / "boxes.json", folder / "table.csv"]


def measure_masks(dataset: Path, num_photos: int) -> None:
    """Compare the PNGs that `import` makes from true boxes with the true masks.

    It takes the first test photos that have a thing. A thing that is left out counts as 0.
    """
    split = load_split(dataset / "psg/psg.json", dataset / "coco", "test")
    photos = {record["file_name"]: record for record in split.records if _things(record)}
    records = list(photos.values())[:num_photos]
    ious = []
    areas = []
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        output = folder / "psg.json"
        files = _write_boxes(records, folder)
        usage = run_import(*files, "--image-root", folder, "--output", output)
        for record, made in zip(records, json.loads(output.read_bytes())["data"], strict=True):
            pixels = read_id_map(folder / made["pan_seg_file_name"])
            true_masks = record_id_map(record)
            for segment_id, node in enumerate(_things(record), 1):
                truth = true_masks.dense(node)
                mask = pixels == segment_id
                ious.append((mask & truth).sum() / (mask | truth).sum())
                areas.append(truth.sum())

    is_small = np.array(areas) < SMALL_AREA
    groups = {"all": np.ones_like(is_small), "small": is_small, "other": ~is_small}
    rows = [(name, kept.sum(), np.array(ious)[kept].mean()) for name, kept in groups.items()]
    print(tabulate(rows, ["things", "count", "mean IoU"], floatfmt=".3f"))
    print(f"{len(records)} photos, {usage.cpu_seconds:.0f} CPU seconds, {usage.peak_gb:.1f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure psg-blip import.")
    parser.add_argument("what", choices=["scale", "masks"])
    parser.add_argument("data", type=Path, help="Visual Genome's samples, or a dataset's folder")
    parser.add_argument("--records", type=int, nargs="+", default=[10, 10_800, GENOME_RECORDS])
    parser.add_argument("--photos", type=int, default=25)
    args = parser.parse_args()
    if args.what == "scale":
        measure_scale(args.data, args.records)
    else:
        measure_masks(args.data, args.photos)


if __name__ == "__main__":
    main()
