"""Options that several commands share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from psg_blip.predictor import THRESHOLD, TOP_K
from psg_blip.utils.user_code import add_import_option

DEVICE_HELP = "such as cpu or cuda:1; by default the GPU, if there is one"

ROOT_HELP = "the folder that the annotations' paths start from"

AddArgument = Callable[..., Any]


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 0 or more")
    return int(text)


def add_model_options(add: AddArgument) -> None:
    """The options of each command that builds a model."""
    add("--device", help=DEVICE_HELP)
    add_import_option(add)


def add_image_root(add: AddArgument) -> None:
    add("--image-root", type=Path, required=True, metavar="DIR", help=ROOT_HELP)


def add_scoring_only(add: AddArgument) -> None:
    add("--scoring-only", action="store_true", help="the dataset needs no image to train on")


def add_output_folder(add: AddArgument) -> None:
    add("--output", type=Path, required=True, metavar="DIR", help="a new or empty folder")


def add_output_options(add: AddArgument) -> None:
    add_output_folder(add)
    add(
        "--top-k",
        type=whole_number,
        default=TOP_K,
        metavar="K",
        help="the most predicted edges kept (%(default)s)",
    )
    add(
        "--threshold",
        type=float,
        default=THRESHOLD,
        help="the least score of a predicted edge (%(default)s)",
    )
