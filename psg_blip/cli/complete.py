"""`psg-blip complete`: suggest what graphs lack, and find doubtful relations."""

import argparse
from pathlib import Path

from psg_blip.sgt import Completer
from psg_blip.sgt.suggestion_tables import write_suggestion_tables
from psg_blip.utils.files import require_unused

from .options import (
    AddArgument,
    add_model_options,
    add_output_options,
    whole_number,
)

EXAMPLE = "psg-blip complete psg.json --weights expansion/model_final.pth --output suggestions"


def add_arguments(add: AddArgument) -> None:
    """Declare the command's arguments."""
    add("file", type=Path, help="an annotation file, or a .jsonl of graphs")
    add("--weights", required=True, metavar="CHECKPOINT", help="a trained expansion stage")
    add_output_options(add)
    add(
        "--objects",
        type=whole_number,
        default=1,
        metavar="N",
        help="how many objects to suggest for each graph (%(default)s)",
    )
    add(
        "--relations",
        type=whole_number,
        default=5,
        metavar="N",
        help="how many relations to suggest between a graph's nodes (%(default)s)",
    )
    add_model_options(add)


def run(args: argparse.Namespace) -> None:
    """Run the command."""
    require_unused(args.output)
    completer = Completer(args.weights, args.device)
    write_suggestion_tables(
        args.file,
        completer,
        args.output,
        objects=args.objects,
        relations=args.relations,
        top_k=args.top_k,
        threshold=args.threshold,
    )
