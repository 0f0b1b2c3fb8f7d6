"""`psg-blip score`."""

import argparse
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from psg_blip.data.annotations import decode_json
from psg_blip.data.catalog import cut_validation
from psg_blip.data.photos import open_image
from psg_blip.data.records import load_split
from psg_blip.evaluation import format_scores, save_recall_plot, score_file
from psg_blip.utils.errors import PsgError
from psg_blip.utils.files import written_whole

from .options import AddArgument, add_image_root, whole_number

EXAMPLE = "psg-blip score graphs.jsonl --annotations psg.json --image-root coco"


class _Metrics(msgspec.Struct):
    """What tells a metrics file from any other."""

    mode: str
    images: int
    images_missing: int
    source: dict[str, Any] = {}


def add_arguments(add: AddArgument) -> None:
    add("predictions", type=Path)
    add("--annotations", type=Path, required=True, help="a file in OpenPSG's format")
    add_image_root(add)
    add("--split", choices=["test", "train"])
    add(
        "--val-photos",
        type=whole_number,
        metavar="N",
        help="score the split of DATASETS.VAL_PHOTOS N instead",
    )
    add("--first-images", type=whole_number, metavar="N", help="as DATASETS.FIRST_IMAGES N")
    add("--json", type=Path, metavar="OUT", help="also write the scores here")
    add("--plot", type=Path, metavar="PNG", help="also plot each predicate's recall here")


def run(args: argparse.Namespace) -> None:
    if args.val_photos and args.split == "test":
        raise PsgError(
            "--val-photos is cut from the train split, so it cannot go with --split test"
        )
    if args.json and args.plot and args.json.resolve() == args.plot.resolve():
        raise PsgError("--json and --plot name the same file")
    for path, is_own in ((args.json, _is_own_metrics), (args.plot, _is_own_plot)):
        has_content = path and path.is_file() and path.stat().st_size > 0
        if (path and path.is_dir()) or (has_content and not is_own(path)):
            raise PsgError(f"{path} was not written by `psg-blip score`, so it would be lost")

    name = "train" if args.val_photos else args.split or "test"
    split = load_split(args.annotations, args.image_root, name, args.first_images)
    if args.val_photos:
        split = cut_validation(split, args.val_photos)[1]
    scores = score_file(args.predictions, split)
    scores["source"] = {
        "predictions": str(args.predictions.absolute()),
        "dataset": "validation" if args.val_photos else name,
        "annotations": str(args.annotations.absolute()),
        "settings": {"--first-images": args.first_images, "--val-photos": args.val_photos},
    }
    print(format_scores(scores))
    if args.json:
        _write(args.json, json.dumps(scores, indent=1))
    if args.plot and "tags" in scores:
        raise PsgError(f"{args.predictions} holds tags, so there is no recall to plot")
    if args.plot:
        save_recall_plot(args.plot, scores)


def _write(path: Path, text: str) -> None:
    is_device = path.exists() and not path.is_file()  # such as /dev/stdout
    if is_device or path.is_symlink():
        path.write_text(text)
        return
    with written_whole(path) as file:
        file.write(text.encode())


def _is_own_metrics(path: Path) -> bool:
    """Whether `psg-blip score` wrote this file. A training run's metrics do not count."""
    with suppress(PsgError):
        source = decode_json(path, _Metrics).source
        return "predictions" in source or not (source or path.with_name("log.txt").exists())
    return False


def _is_own_plot(path: Path) -> bool:
    with suppress(PsgError), open_image(path) as image:
        return image.info.get("Source", "").startswith('{"predictions"')
    return False
