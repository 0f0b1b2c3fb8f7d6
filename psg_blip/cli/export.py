"""`psg-blip export`: converts saved predictions to another tool's format."""

import argparse
from pathlib import Path

from psg_blip.formats.export import FORMATS, ExportOptions, export
from psg_blip.formats.label_studio import MAX_RELATIONS, next_steps

from .options import AddArgument, whole_number

EXAMPLE = "psg-blip export graphs/graphs.jsonl --format label-studio --output tasks"


def add_arguments(add: AddArgument) -> None:
    add("predictions", type=Path, help="a graphs.jsonl")
    add("--format", required=True, choices=FORMATS, help="the tool that will read the output")
    add("--output", type=Path, required=True, help="a new folder; for sgbench, a new ZIP file")
    add(
        "--annotations",
        type=Path,
        help="the dataset. The competition needs it, and coco does for classes that are not COCO's",
    )
    add(
        "--only-with-relations",
        action="store_true",
        help="for the competition: leave out the test images that have no relation",
    )
    add(
        "--image-root",
        type=Path,
        metavar="DIR",
        help="for Label Studio: the folder that the photos' paths start from (this folder)",
    )
    for kind in ("classes", "predicates"):
        add(
            f"--{kind}",
            nargs="+",
            default=(),
            metavar="NAME",
            help=f"for Label Studio: offer these {kind} beside the predicted ones",
        )
    add(
        "--top-k",
        type=whole_number,
        metavar="K",
        help=f"for Label Studio: the most relations in a task ({MAX_RELATIONS})",
    )


def run(args: argparse.Namespace) -> None:
    options = ExportOptions(
        args.only_with_relations, args.image_root, args.classes, args.predicates, args.top_k
    )
    notices = export(args.predictions, args.format, args.output, args.annotations, options)
    for notice in notices:
        print(f"Note: {notice}")
    print(f"Wrote {args.output}")
    if args.format == "label-studio":
        print(next_steps(args.output))
