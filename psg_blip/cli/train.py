"""`psg-blip train`."""

import argparse

from psg_blip.engine.arguments import add_run_arguments
from psg_blip.engine.run import start

from .options import (
    AddArgument,
)

EXAMPLE = "psg-blip train --num-gpus 8"


def add_arguments(add: AddArgument) -> None:
    add_run_arguments(add)


def run(args: argparse.Namespace) -> None:
    start(args)
