"""The options that `evaluate`, `score` and `compare` share."""

import argparse
from pathlib import Path
from typing import Any

from psg_blip.data.catalog import cut_validation
from psg_blip.data.records import Split, load_split
from psg_blip.evaluation.matching import DEFAULT_OPTIONS, RecallOptions
from psg_blip.utils.errors import PsgError

from .options import AddArgument, add_image_root, whole_number

PREDICTIONS_HELP = "a graphs.jsonl or its folder, the PSG competition's folder, or sgbench's file"


def add_scoring_options(add: AddArgument) -> None:
    """Which images are scored, and how."""
    add("--annotations", type=Path, required=True, help="a file in OpenPSG's format")
    add_image_root(add)
    add("--split", choices=["test", "train"], help="the images to score (test)")
    add(
        "--val-photos",
        type=whole_number,
        metavar="N",
        help="score the split of DATASETS.VAL_PHOTOS N instead",
    )
    add("--first-images", type=whole_number, metavar="N", help="as DATASETS.FIRST_IMAGES N")
    add(
        "--k",
        type=_whole_numbers,
        default=DEFAULT_OPTIONS.ks,
        metavar="K,K",
        help="the values of K in R@K; tables of causes and plots show the first (20,50,100)",
    )
    add(
        "--iou",
        type=float,
        default=DEFAULT_OPTIONS.iou_threshold,
        help="the overlap that recall asks of a subject and an object (%(default)s)",
    )
    add(
        "--match",
        choices=["masks", "boxes"],
        default="masks",
        help="what that overlap is measured on (%(default)s)",
    )


def add_page_option(add: AddArgument) -> None:
    """The offline page of hits and misses."""
    add(
        "--page",
        type=Path,
        metavar="DIR",
        help="also write a page of each photo's hits and misses into this new folder",
    )


def _whole_numbers(text: str) -> tuple[int, ...]:
    return tuple(dict.fromkeys(whole_number(part.strip()) for part in text.split(",")))


def chosen_options(args: argparse.Namespace) -> RecallOptions:
    """The values of --k, --iou and --match."""
    return RecallOptions(args.k, args.iou, match_boxes=args.match == "boxes")


def chosen_split(args: argparse.Namespace) -> Split:
    """Read the images that the options name."""
    if not args.val_photos:
        return load_split(
            args.annotations, args.image_root, args.split or "test", args.first_images
        )
    if args.split == "test":
        raise PsgError(
            "--val-photos is cut from the train split, so it cannot go with --split test"
        )
    training = load_split(args.annotations, args.image_root, "train", args.first_images)
    _, validation = cut_validation(training, args.val_photos)
    return validation


def describe_split(args: argparse.Namespace) -> dict[str, Any]:
    """The data's part of a metrics file's "source"."""
    return {
        "dataset": "validation" if args.val_photos else args.split or "test",
        "annotations": str(args.annotations.absolute()),
        "settings": {"--first-images": args.first_images, "--val-photos": args.val_photos},
    }
