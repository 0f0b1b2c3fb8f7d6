"""`psg-blip outpaint`: widen a photo by way of its scene graph."""

import argparse
from pathlib import Path

from psg_blip.sgt import Outpainter
from psg_blip.sgt.step_pictures import DEFAULT_MARGIN, write_outpainting_steps
from psg_blip.utils.files import require_unused

from .options import (
    AddArgument,
    add_model_options,
    add_output_folder,
    whole_number,
)

SIDES = ("left", "top", "right", "bottom")
EXAMPLE = (
    "psg-blip outpaint photo.jpg --weights output/outpainting_demo/*/model_final.pth --output wider"
)


def add_arguments(add: AddArgument) -> None:
    """Declare the command's arguments."""
    add("photo", type=Path, help="the photo to widen")
    add(
        "--weights",
        required=True,
        nargs="+",
        metavar="CHECKPOINT",
        help="the checkpoints of a predictor and of the three stages, in any order",
    )
    add_output_folder(add)
    for side in SIDES:
        add(
            f"--{side}",
            type=float,
            metavar="FRACTION",
            help=f"of the photo to add there; with no side, {DEFAULT_MARGIN} left and right",
        )
    add(
        "--objects",
        type=whole_number,
        default=2,
        metavar="N",
        help="how many objects to add, without --graph (%(default)s)",
    )
    add("--graph", type=Path, metavar="JSON", help="continue from this expanded.json")
    add_model_options(add)


def run(args: argparse.Namespace) -> None:
    """Run the command."""
    require_unused(args.output)
    fractions = {side: getattr(args, side) for side in SIDES if getattr(args, side) is not None}
    outpainter = Outpainter(args.weights, args.device)
    write_outpainting_steps(
        args.photo,
        outpainter,
        args.output,
        margin_fractions=fractions,
        objects=args.objects,
        graph_file=args.graph,
    )
