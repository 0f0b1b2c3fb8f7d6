"""`psg-blip complete`."""

import argparse
from pathlib import Path

from psg_blip.sgt import Completer
from psg_blip.sgt.complete import complete
from psg_blip.utils.files import require_unused

from .options import (
    AddArgument,
    add_model_options,
    add_output_options,
    whole_number,
)

EXAMPLE = "psg-blip complete graphs.jsonl --weights expansion.pth --output suggestions"


def add_arguments(add: AddArgument) -> None:
    add("file", type=Path, help="an annotation file, or a .jsonl of graphs")
    add("--weights", required=True, metavar="CHECKPOINT", help="of the expansion stage")
    add_output_options(add)
    add(
        "--objects",
        type=whole_number,
        default=1,
        metavar="N",
        help="suggested for each graph (%(default)s)",
    )
    add(
        "--relations",
        type=whole_number,
        default=5,
        metavar="N",
        help="suggested between a graph's nodes (%(default)s)",
    )
    add_model_options(add)


def run(args: argparse.Namespace) -> None:
    require_unused(args.output)
    completer = Completer(args.weights, args.device)
    complete(
        args.file, completer, args.output, args.objects, args.relations, args.top_k, args.threshold
    )
