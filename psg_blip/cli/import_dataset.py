"""`psg-blip import`."""

import argparse
from pathlib import Path

import msgspec

from psg_blip.data.annotations import AnnotationFile, decode_bytes
from psg_blip.data.check import check_dataset, summary
from psg_blip.importing.dataset import ImportOptions, build_dataset
from psg_blip.utils.errors import PsgError, first_few
from psg_blip.utils.files import require_unused, written_whole

from .options import AddArgument, add_image_root, add_scoring_only

EXAMPLE = "psg-blip import panoptic.json relations.csv --image-root photos --output psg.json"


def add_arguments(add: AddArgument) -> None:
    add("panoptic", type=Path, nargs="+", help="COCO panoptic JSON files")
    add(
        "relations",
        type=Path,
        help="CSV: image, subject segment id, predicate, object segment id, and maybe split",
    )
    add_image_root(add)
    add("--output", type=Path, required=True, metavar="JSON")
    add("--photos", type=Path, metavar="DIR", help="where the photos are, if not in a usual folder")
    add("--masks", type=Path, metavar="DIR", help="where the PNGs are, likewise")
    add("--test-share", type=float, help="of the photos, if the table has no split (0.2)")
    add(
        "--masks-in",
        choices=["upright", "stored"],
        help="the pixels that the masks were drawn on, where a photo's EXIF tag turns it",
    )
    add(
        "--stuff",
        action="append",
        default=[],
        metavar="NAME",
        help="keep this class as stuff, though it repeats within images",
    )
    add_scoring_only(add)


def run(args: argparse.Namespace) -> None:
    require_unused(args.output)
    options = ImportOptions(
        args.image_root, args.photos, args.masks, args.test_share, args.masks_in, args.stuff
    )
    content, notices = build_dataset(args.panoptic, args.relations, options)

    # What is written has passed `psg-blip check`.
    sources = ", ".join(map(str, args.panoptic))
    encoded = msgspec.json.encode(content)
    file = decode_bytes(encoded, AnnotationFile, f"the dataset made of {sources}")
    report = check_dataset(file, args.image_root, args.scoring_only)
    if report.errors:
        raise PsgError(f"{sources}: {first_few(report.errors, '; ')}")
    with written_whole(args.output) as output:
        output.write(encoded)
    print(summary(file), *(f"Note: {notice}" for notice in notices + report.notices), sep="\n")
    print(f"Wrote {args.output}")
