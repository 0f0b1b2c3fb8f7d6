"""`psg-blip doctor`, which takes the arguments of `psg-blip train`."""

import argparse

from psg_blip.engine.arguments import add_training_arguments
from psg_blip.engine.doctor import run_doctor

from .options import AddArgument

EXAMPLE = "psg-blip doctor --config-file catq_plus_R50.yaml --num-gpus 8"


def add_arguments(add: AddArgument) -> None:
    add(
        "--no-steps",
        action="store_true",
        help="leave out the training steps, as on a login node that only fetches the files",
    )
    add_training_arguments(add)


def run(args: argparse.Namespace) -> None:
    run_doctor(args)
