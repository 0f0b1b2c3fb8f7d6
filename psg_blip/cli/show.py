"""`psg-blip show`."""

import argparse
from pathlib import Path

from psg_blip.visualisation.show import show

from .options import (
    ROOT_HELP,
    AddArgument,
    add_output_options,
    whole_number,
)

EXAMPLE = "psg-blip show psg.json --image-root coco --output pictures"


def add_arguments(add: AddArgument) -> None:
    add("file", type=Path, help="an annotation file, or a .jsonl of graphs")
    add("--image-root", type=Path, default=Path(), help=ROOT_HELP)
    add_output_options(add)
    add("--ids", nargs="+", default=[], metavar="IMAGE_ID", help="draw just these")
    add(
        "--limit",
        type=whole_number,
        default=100,
        metavar="N",
        help="draw the first N (%(default)s); 0 for all",
    )


def run(args: argparse.Namespace) -> None:
    show(args.file, args.image_root, args.output, args.ids, args.limit, args.top_k, args.threshold)
