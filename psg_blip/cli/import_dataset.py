"""`psg-blip import`."""

import argparse
from dataclasses import fields
from pathlib import Path

from psg_blip.data.check import summary
from psg_blip.importing.dataset import import_dataset
from psg_blip.importing.files import FORMATS
from psg_blip.importing.options import ImportOptions
from psg_blip.importing.splits import TEST_SHARE

from .options import AddArgument, add_image_root, add_model_options, add_scoring_only, whole_number

EXAMPLE = "psg-blip import instances.json relations.xlsx --image-root photos --output psg.json"


def add_arguments(add: AddArgument) -> None:
    formats = ", ".join(label_format.name for label_format in FORMATS)
    add(
        "files",
        type=Path,
        nargs="+",
        metavar="FILE",
        help=f"labels ({formats}) and, if they hold no relations, a .csv or .xlsx table with the "
        "columns image, subject, predicate, object and maybe split",
    )
    add_image_root(add)
    add(
        "--output",
        type=Path,
        required=True,
        metavar="JSON",
        help="the new dataset; new masks go in a folder beside it",
    )
    add("--photos", type=Path, metavar="DIR", help="where the photos are, if they are not found")
    add("--masks", type=Path, metavar="DIR", help="where COCO panoptic's PNGs are, likewise")
    add(
        "--masks-in",
        choices=["upright", "stored"],
        help="the pixels that the labels were drawn on, where a photo's EXIF tag turns it",
    )
    add("--boxes-only", action="store_true", help="do not make masks from boxes with SAM 2.1")
    add(
        "--test-share",
        type=float,
        metavar="SHARE",
        help=f"of the photos, if nothing else gives the split ({TEST_SHARE})",
    )
    add(
        "--test-labels",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a file of labels whose photos are the test split",
    )
    add(
        "--stuff",
        action="append",
        default=[],
        metavar="NAME",
        help="make this class stuff, even if it repeats within images",
    )
    add(
        "--thing",
        dest="things",
        action="append",
        default=[],
        metavar="NAME",
        help="make this class a thing, even if the labels mark it as stuff",
    )
    add("--class-map", type=Path, metavar="TABLE", help="two columns: a class, and its new name")
    add("--predicate-map", type=Path, metavar="TABLE", help="the same for predicates")
    add("--max-classes", type=whole_number, metavar="N", help="keep the N commonest classes")
    add("--max-predicates", type=whole_number, metavar="N", help="keep the N commonest predicates")
    add_scoring_only(add)
    add_model_options(add)


def run(args: argparse.Namespace) -> None:
    settings = {field.name: getattr(args, field.name) for field in fields(ImportOptions)}
    imported = import_dataset(args.files, ImportOptions(**settings))
    print(summary(imported.file))
    for notice in imported.notices:
        print(f"Note: {notice}")
    print(f"Wrote {args.output}")
