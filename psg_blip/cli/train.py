"""`psg-blip train`, which is the same command as tools/train_net.py."""

import argparse

from psg_blip.engine.arguments import add_run_arguments
from psg_blip.engine.run import start

from .options import AddArgument

EXAMPLE = "psg-blip train --config-file catq_plus_R50.yaml --num-gpus 8 OUTPUT_DIR output/mine"


def add_arguments(add: AddArgument) -> None:
    add_run_arguments(add)


def run(args: argparse.Namespace) -> None:
    start(args)
