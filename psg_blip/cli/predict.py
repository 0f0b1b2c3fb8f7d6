"""`psg-blip predict`."""

import argparse
from pathlib import Path

from psg_blip.data.given_masks import MaskFile
from psg_blip.engine.photo_folder import photos_in, predict_photos
from psg_blip.predictor import Predictor
from psg_blip.utils.errors import PsgError
from psg_blip.utils.files import require_unused

from .options import AddArgument, add_model_options, add_output_options

EXAMPLE = "psg-blip predict photos/ --output graphs"
MAX_PRINTED_PHOTOS = 10


def add_arguments(add: AddArgument) -> None:
    add("paths", type=Path, nargs="+", metavar="PATH", help="photos, or folders of them")
    add_output_options(add)
    add(
        "--weights",
        metavar="MODEL",
        help="a checkpoint, a packed folder or a hub name; by default the ready-made model",
    )
    add(
        "--config-file",
        metavar="FILE",
        help="the config of a checkpoint that detectron2's DefaultTrainer saved",
    )
    add(
        "--segmenter",
        metavar="SEGMENTER",
        help="for a model that relates masks: default, a folder with the default's models, a "
        "Mask2Former checkpoint, or the folder or hub name of a transformers panoptic model",
    )
    add_model_options(add)
    add("--no-pictures", action="store_true", help="write only graphs.jsonl")
    add(
        "--logit-adjustment",
        type=float,
        metavar="TAU",
        help="from 0 to 1: how much to favour rare predicates",
    )
    add(
        "--masks",
        type=Path,
        metavar="PATH",
        help="your own masks: a COCO panoptic file, or a folder of .npz files",
    )
    add(
        "--mask-folder",
        type=Path,
        metavar="DIR",
        help="where that file's PNGs are, if not beside it",
    )
    add("--ignore-labels", action="store_true", help="let the model name the masks")
    add(
        "--word-vectors",
        metavar="PATH",
        help="for new class names, if the training's file or folder has moved",
    )


def run(args: argparse.Namespace) -> None:
    require_unused(args.output)
    if args.config_file and not args.weights:
        raise PsgError("--config-file goes with --weights")
    photos = photos_in(args.paths)
    masks = None
    if args.masks:
        masks = MaskFile(args.masks, args.mask_folder, labels=not args.ignore_labels)
    elif args.mask_folder or args.ignore_labels:
        raise PsgError("--mask-folder and --ignore-labels go with --masks")
    predictor = Predictor(
        args.weights,
        args.device,
        config=args.config_file,
        segmenter=args.segmenter,
        top_k=args.top_k,
        threshold=args.threshold,
        logit_adjustment=args.logit_adjustment,
        word_vectors=args.word_vectors,
    )
    predict_photos(
        predictor,
        photos,
        args.output,
        pictures=not args.no_pictures,
        masks=masks,
        print_triplets=len(photos) <= MAX_PRINTED_PHOTOS,
    )

    graphs = "1 graph" if len(photos) == 1 else f"{len(photos)} graphs"
    page = "" if args.no_pictures else f"; open {args.output / 'index.html'}"
    print(f"Wrote {graphs} to {args.output / 'graphs.jsonl'}{page}")
