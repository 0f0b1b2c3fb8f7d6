"""`psg-blip demo`."""

import argparse

from psg_blip.demo import run_demo
from psg_blip.sgt.demo import run_demo as run_outpainting_demo
from psg_blip.utils.user_code import add_import_option

from .options import AddArgument

EXAMPLE = "psg-blip demo SOLVER.MAX_ITER 1000"


def add_arguments(add: AddArgument) -> None:
    add_import_option(add)
    add("opts", nargs="*", metavar="KEY VALUE", help="overrides of its configs")
    add(
        "--outpainting",
        action="store_true",
        help="train the Scene Graph Transformer instead, and widen a scene",
    )


def run(args: argparse.Namespace) -> None:
    if args.outpainting:
        run_outpainting_demo(args.opts)
    else:
        run_demo(args.opts)
