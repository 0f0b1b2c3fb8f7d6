"""`psg-blip pack`."""

import argparse

from psg_blip.checkpoint.pack import pack
from psg_blip.utils.user_code import add_import_option

from .options import AddArgument, add_output_folder

EXAMPLE = "psg-blip pack output/demo/model_final.pth --output my-model"


def add_arguments(add: AddArgument) -> None:
    add("checkpoint", help="any psg-blip checkpoint")
    add_output_folder(add)
    add(
        "--config-file",
        metavar="FILE",
        help="for a file that detectron2's own checkpointer saved: the config it was trained with",
    )
    add_import_option(add)


def run(args: argparse.Namespace) -> None:
    pack(args.checkpoint, args.output, config=args.config_file)
    print(f"Wrote {args.output}. Add the data, the scores and the licence to its README.md.")
