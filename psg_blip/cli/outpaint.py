"""`psg-blip outpaint`."""

import argparse
from pathlib import Path

from psg_blip.sgt import Outpainter
from psg_blip.sgt.outpaint import outpaint
from psg_blip.utils.files import require_unused

from .options import (
    AddArgument,
    add_model_options,
    add_output_folder,
    whole_number,
)

SIDES = ("left", "top", "right", "bottom")
EXAMPLE = "psg-blip outpaint a.jpg --weights */model_final.pth --output wider"


def add_arguments(add: AddArgument) -> None:
    add("photo", type=Path)
    add(
        "--weights",
        required=True,
        nargs="+",
        metavar="CHECKPOINT",
        help="a predictor's and the three stages'",
    )
    add_output_folder(add)
    for side in SIDES:
        add(
            f"--{side}",
            type=float,
            metavar="SHARE",
            help="of the photo to add there; with none, 0.25 left and right",
        )
    add(
        "--objects",
        type=whole_number,
        default=2,
        metavar="N",
        help="how many to add, without --graph (%(default)s)",
    )
    add("--graph", type=Path, metavar="JSON", help="run on from this expanded.json")
    add_model_options(add)


def run(args: argparse.Namespace) -> None:
    require_unused(args.output)
    shares = {side: getattr(args, side) for side in SIDES if getattr(args, side) is not None}
    outpainter = Outpainter(args.weights, args.device)
    outpaint(args.photo, outpainter, args.output, shares, args.objects, args.graph)
