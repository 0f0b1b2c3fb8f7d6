"""`psg-blip rebuild`."""

import argparse
from pathlib import Path

import torch

from psg_blip.checkpoint.loaded import usable_device
from psg_blip.config import SHIPPED_WEIGHTS

from .options import AddArgument, add_model_options, add_output_folder

EXAMPLE = "psg-blip rebuild public_data --output output/rebuilt"


def add_arguments(add: AddArgument) -> None:
    add("data", type=Path, help="the folder of public data, laid out as the model card says")
    add_output_folder(add)
    add_model_options(add)


def run(args: argparse.Namespace) -> None:
    from psg_blip.ready_made.rebuild import rebuild  # slow to import

    weights = rebuild(args.data, args.output, torch.device(usable_device(args.device)))
    print(f"Wrote {weights}. To make it the default, copy its content into {SHIPPED_WEIGHTS}.")
