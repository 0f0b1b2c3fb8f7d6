"""`psg-blip show`."""

import argparse
from pathlib import Path

from psg_blip.visualisation.show import show

from .options import ROOT_HELP, AddArgument, add_output_options, whole_number

EXAMPLE = "psg-blip show psg.json --image-root coco --output pictures"


def add_arguments(add: AddArgument) -> None:
    add("file", type=Path, metavar="FILE", help="an annotation file, or a .jsonl of graphs")
    add("--image-root", type=Path, default=Path(), metavar="DIR", help=ROOT_HELP)
    add_output_options(add)
    add("--ids", nargs="+", default=[], metavar="IMAGE_ID", help="draw only these images")
    add(
        "--limit",
        type=whole_number,
        default=100,
        metavar="N",
        help="draw the first N images, or all for 0 (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> None:
    show(
        args.file,
        args.image_root,
        args.output,
        ids=args.ids,
        limit=args.limit,
        top_k=args.top_k,
        threshold=args.threshold,
    )
