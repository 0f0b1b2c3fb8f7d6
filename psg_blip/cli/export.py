"""`psg-blip export`."""

import argparse
from pathlib import Path

from psg_blip.formats.export import FORMATS, export

from .options import (
    AddArgument,
)

EXAMPLE = "psg-blip export graphs.jsonl --format coco --output panoptic"


def add_arguments(add: AddArgument) -> None:
    add("predictions", type=Path)
    add("--format", required=True, choices=FORMATS)
    add("--output", type=Path, required=True, help="a new folder; for sgbench, a new ZIP file")
    add(
        "--annotations",
        type=Path,
        help="the dataset: needed for the competition, and for classes not COCO's",
    )
    add(
        "--only-with-relations",
        action="store_true",
        help="for the competition: leave out the test images that have no relation",
    )


def run(args: argparse.Namespace) -> None:
    notices = export(
        args.predictions, args.format, args.output, args.annotations, args.only_with_relations
    )
    for notice in notices:
        print(f"Note: {notice}")
    print(f"Wrote {args.output}")
