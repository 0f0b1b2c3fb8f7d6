"""The suites that time the work around the models, mostly on a dataset's own files."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch

from psg_blip.utils.errors import PsgError
from psg_blip.utils.precision import has_bf16

from . import files, photos
from .ready_made import FirstGraph, ModelCards, Photo, ReadyMade
from .timing import Row, Side, compare


def scoring(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    """`psg-blip score`, against decoding the true PNGs."""
    if not args.predictions or not args.predictions.is_file():
        raise PsgError("the scoring suite needs --predictions, a graphs.jsonl for images of --data")
    sides = {
        "decoding the PNGs": partial(files.Scoring, True),
        "score": partial(files.Scoring, False),
    }
    for count in args.images:
        root = files.repeat_dataset(args.data, scratch / str(count), count, args.predictions)
        yield from compare(sides, {f"{count} images": [root] * (1 + args.repeats)})


def loader(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    """One worker of the training loader, against decoding and resizing."""
    side = partial(files.Loading, args.data)
    sides = {"decoding and resizing": partial(side, True), "loader": partial(side, False)}
    return compare(sides, {f"{args.images[0]} images": [args.images[0]] * (1 + args.repeats)})


def annotations(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    """Registering a dataset of OpenPSG's size, against `json.load`."""
    root = files.repeat_dataset(args.data, scratch / "annotations", args.records)
    sides = {
        "json.load": partial(files.Annotations, True),
        "DatasetCatalog.get": partial(files.Annotations, False),
    }
    return compare(sides, {f"{args.records} records": [root] * (1 + args.repeats)})


def predict(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    """`psg-blip predict`, against the model alone."""
    side = partial(photos.Predicting, args.config_file, args.device)
    paths = photos.photo_paths(args.data, args.photos)
    sides = {"the model alone": partial(side, True), "predict --no-pictures": partial(side, False)}
    return compare(sides, {f"{args.photos} photos": [paths[:2]] + [paths] * args.repeats})


def pictures(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    """Drawing the pictures and the page."""
    cases = {f"{args.photos} photos": [2] + [args.photos] * args.repeats}
    return compare({"pictures": partial(photos.Pictures, args.data)}, cases)


def ready_made(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    """The ready-made model, against DETR and SAM 2.1, and the time to its first graph."""
    sides: dict[str, Callable[[], Side]] = {
        "DETR and SAM": partial(ModelCards, args.device, torch.float32),
        "Predictor, amp=False": partial(ReadyMade, args.device, amp=False),
    }
    if has_bf16(torch.device(args.device)):
        sides["DETR and SAM, bf16"] = partial(ModelCards, args.device, torch.bfloat16)
        sides["Predictor"] = partial(ReadyMade, args.device, amp=True)
    # Each side sees each photo once, as a user's photos all differ.
    paths = photos.photo_paths(args.data, 1 + 2 * args.repeats)
    cases = {f"{side} pixels": [Photo(path, side) for path in paths] for side in (640, 4000)}
    yield from compare(sides, cases)

    command = {"psg-blip predict": partial(FirstGraph, args.device)}
    for row in compare(command, {"first graph": [paths[0]] * (1 + args.repeats)}):
        yield row | {"peak_mb": None}


def startup(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    """Importing the package, and `psg-blip --help`."""
    codes = {code: code for code in ("import detectron2.engine", "import psg_blip")}
    codes["psg-blip --help"] = "from psg_blip_cli import main; main(['--help'])"
    sides = {name: partial(files.StartUp, code) for name, code in codes.items()}
    return (
        row | {"peak_mb": None} for row in compare(sides, {"start-up": [None] * (1 + args.repeats)})
    )
