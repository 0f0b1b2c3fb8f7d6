"""Options that several commands share, so that a thing has one name in all of them.

Each function takes `add`, which is the `add_argument` method of the command's parser.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from psg_blip.predictor import THRESHOLD, TOP_K
from psg_blip.utils.user_code import add_import_option

AddArgument = Callable[..., Any]

DEVICE_HELP = "such as cpu or cuda:1; by default the GPU, if there is one"
ROOT_HELP = "the folder that the annotations' paths start from"


def whole_number(text: str) -> int:
    """The `type` of an option whose value is 0, 1, 2 and so on."""
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 0 or more")
    return int(text)


def add_model_options(add: AddArgument) -> None:
    """Declare --device and --import, which each command that builds a model has."""
    add("--device", help=DEVICE_HELP)
    add_import_option(add)


def add_image_root(add: AddArgument) -> None:
    """Declare --image-root, as a required option."""
    add("--image-root", type=Path, required=True, metavar="DIR", help=ROOT_HELP)


def add_scoring_only(add: AddArgument) -> None:
    """Declare --scoring-only, for the commands that validate a dataset."""
    add("--scoring-only", action="store_true", help="the dataset needs no image to train on")


def add_output_folder(add: AddArgument) -> None:
    """Declare --output, for a command that writes a folder."""
    add("--output", type=Path, required=True, metavar="DIR", help="a new or empty folder")


def add_output_options(add: AddArgument) -> None:
    """Declare --output, --top-k and --threshold, for a command that shows predicted graphs."""
    add_output_folder(add)
    add(
        "--top-k",
        type=whole_number,
        default=TOP_K,
        metavar="K",
        help="keep the best K predicted edges of each graph (default: %(default)s)",
    )
    add(
        "--threshold",
        type=float,
        default=THRESHOLD,
        metavar="SCORE",
        help="drop the predicted edges that score less (default: %(default)s)",
    )
