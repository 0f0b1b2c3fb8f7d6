"""`psg-blip finetune`."""

import argparse
from pathlib import Path

from psg_blip.finetuning import finetune, format_report
from psg_blip.finetuning.output import CHECKPOINT
from psg_blip.segmenters import DEFAULT

from .options import AddArgument, add_image_root, add_model_options, whole_number

EXAMPLE = "psg-blip finetune --annotations psg.json --image-root coco --output my_model"


def add_arguments(add: AddArgument) -> None:
    """Declare the command's options."""
    add("--annotations", type=Path, required=True, metavar="FILE", help="the dataset's JSON file")
    add_image_root(add)
    add(
        "--output",
        type=Path,
        required=True,
        metavar="DIR",
        help="a new or empty folder, or that of a run that was stopped",
    )
    add(
        "--weights",
        metavar="MODEL",
        help="the checkpoint, packed folder or hub name to start from; by default the ready-made "
        "model",
    )
    add(
        "--segmenter",
        default=DEFAULT,
        help="default; a folder with the default's models; or none, to learn and score the "
        "relations alone, without reading any photo",
    )
    add(
        "--relearn",
        nargs="+",
        default=(),
        metavar="CLASS",
        help="learn these classes from the masks, although the segmenter knows their names",
    )
    add(
        "--val-photos",
        type=whole_number,
        metavar="N",
        help="how many training photos are held out; by default a fifth, and at most 200",
    )
    add(
        "--features",
        type=Path,
        metavar="DIR",
        help="where the photos' frozen features are kept, so that runs can share them; by default "
        "in the output folder",
    )
    add(
        "--word-vectors",
        metavar="PATH",
        help="the folder of the text encoder for new names, on a machine with no network",
    )
    add("--seed", type=whole_number, default=0, help="of training (default: %(default)s)")
    add_model_options(add)


def run(args: argparse.Namespace) -> None:
    """Fine-tune, and print the scores."""
    report = finetune(
        args.annotations,
        args.image_root,
        args.output,
        weights=args.weights,
        segmenter=args.segmenter,
        relearn=args.relearn,
        val_photos=args.val_photos,
        features=args.features,
        word_vectors=args.word_vectors,
        device=args.device,
        seed=args.seed,
    )
    print(
        f"Trained for {report['steps']} steps on {report['training_images']} images, "
        f"and validated on {len(report['validation_image_ids'])}.\n"
    )
    print(format_report(report))
    print(f"\nWrote {args.output / CHECKPOINT}. Give it to `psg-blip predict` as --weights.")
