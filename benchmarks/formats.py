"""Times writing each of the other tools' formats, and reading it back.

    python -m benchmarks.formats graphs.jsonl --annotations psg.json --image-root coco

The figures are CPU time for each photo, without the start of the process. Label Studio's tasks are
also timed with a few of the photos enlarged to a phone's 12 megapixels.
"""

import argparse
import json
import math
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from pathlib import Path

import PIL.Image
from tabulate import tabulate

from psg_blip.data.images import resize_photo
from psg_blip.data.photos import read_photo
from psg_blip.data.records import load_split
from psg_blip.formats.export import ExportOptions, export
from psg_blip.formats.graphs.reader import read_graphs
from psg_blip.formats.graphs.writer import encode_graph
from psg_blip.formats.label_file import LabelFile
from psg_blip.formats.label_studio import LABEL_STUDIO
from psg_blip.formats.results import read_results

LARGE_PIXELS = 12_000_000
LARGE_PHOTOS = 4

Row = dict[str, object]


def cpu_seconds(function: Callable[[], object]) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start


def row(name: str, count: int, write_seconds: float, read_seconds: float, path: Path) -> Row:
    files = [file for file in [path, *path.rglob("*")] if file.is_file()]
    return {
        "format": name,
        "write, ms a photo": 1000 * write_seconds / count,
        "read, ms a photo": 1000 * read_seconds / count,
        "kB a photo": sum(file.stat().st_size for file in files) / 1000 / count,
    }


def time_results(name: str, args: argparse.Namespace, output: Path) -> Row:
    split = load_split(args.annotations, args.image_root, "test")
    writing = cpu_seconds(lambda: export(args.predictions, name, output, args.annotations))
    entries = iter(read_results(output, split))
    reading = cpu_seconds(lambda: sum(1 for _ in entries))
    return row(name, len(split.records), writing, reading, output)


def time_label_studio(name: str, predictions: Path, image_root: Path, output: Path) -> Row:
    """Each task is read back as if it had been submitted unchanged."""
    options = ExportOptions(image_root=image_root)
    writing = cpu_seconds(lambda: export(predictions, "label-studio", output, None, options))
    tasks = json.loads((output / "tasks.json").read_bytes())
    submitted = [task | {"annotations": task["predictions"]} for task in tasks]
    (output / "submitted.json").write_text(json.dumps(submitted))
    reading = cpu_seconds(lambda: LABEL_STUDIO.read(LabelFile(output / "submitted.json")))
    return row(name, len(tasks), writing, reading, output / "tasks.json")


def write_enlarged(predictions: Path, image_root: Path, folder: Path) -> Path:
    lines = []
    for index, entry in enumerate(islice(read_graphs(predictions), LARGE_PHOTOS)):
        masks = entry.graph.masks.run_lengths()
        scale = math.sqrt(LARGE_PIXELS / math.prod(masks.size))
        size = (round(masks.size[0] * scale), round(masks.size[1] * scale))
        name = f"{index}.jpg"
        photo = read_photo(image_root / str(entry.file_name))
        PIL.Image.fromarray(resize_photo(photo, size)).save(folder / name)
        graph = replace(entry.graph, masks=masks.enlarged(size), unmerged=None)
        lines.append(encode_graph(graph, name, name))
    (folder / "enlarged.jsonl").write_bytes(b"".join(lines))
    return folder / "enlarged.jsonl"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("predictions", type=Path, help="a graphs.jsonl of the test images")
    parser.add_argument("--annotations", type=Path, required=True)
    parser.add_argument("--image-root", type=Path, required=True)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        enlarged = write_enlarged(args.predictions, args.image_root, folder)
        rows = [
            time_results("competition", args, folder / "competition"),
            time_results("sgbench", args, folder / "sgbench.zip"),
            time_label_studio("label-studio", args.predictions, args.image_root, folder / "tasks"),
            time_label_studio("label-studio, 12 megapixels", enlarged, folder, folder / "large"),
        ]
    print(tabulate(rows, "keys", "github", floatfmt=".0f"))


if __name__ == "__main__":
    main()
