"""`psg-blip check`."""

import argparse
from pathlib import Path

from psg_blip.data.annotations import AnnotationFile, decode_json
from psg_blip.data.check import check_dataset, summary
from psg_blip.utils.errors import PsgError

from .options import AddArgument, add_image_root, add_scoring_only

EXAMPLE = "psg-blip check psg.json --image-root photos"


def add_arguments(add: AddArgument) -> None:
    add("annotations", type=Path, help="a dataset in OpenPSG's format")
    add_image_root(add)
    add_scoring_only(add)


def run(args: argparse.Namespace) -> None:
    file = decode_json(args.annotations, AnnotationFile)
    report = check_dataset(file, args.image_root, args.scoring_only)
    print(summary(file))
    for notice in report.notices:
        print(f"Note: {notice}")
    for error in report.errors:
        print(error)
    print(f"{len(file.data)} records, {len(report.errors)} errors")
    if report.errors:
        raise PsgError(f"{args.annotations} would spoil a run")
