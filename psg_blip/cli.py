"""The psg-blip command."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from .data.annotations import AnnotationFile, decode_file, load_split
from .data.catalog import cut_validation
from .data.check import dataset_errors
from .engine.run import start
from .engine.settings import argument_parser
from .errors import PsgError, exit_on_mistake
from .evaluation import format_scores, score_file


def _demo(args: argparse.Namespace) -> None:
    from .demo import run_demo  # matplotlib is slow to import

    run_demo(args.opts)


def _predict(args: argparse.Namespace) -> None:
    from .predict import predict_photos

    predict_photos(args.paths, args.weights, args.output)


def _score(args: argparse.Namespace) -> None:
    if args.json and args.json.resolve() in (args.predictions.resolve(), args.annotations.resolve()):
        raise PsgError(f"--json {args.json} would overwrite an input")
    split = load_split(args.annotations, args.image_root, "train" if args.val_photos else args.split)
    scores = score_file(args.predictions, cut_validation(split, args.val_photos)[1] if args.val_photos else split)
    print(format_scores(scores))
    if args.json:
        args.json.parent.mkdir(parents=True, exist_ok=True)
        args.json.write_text(json.dumps(scores, indent=1))


def _check(args: argparse.Namespace) -> None:
    file = decode_file(args.annotations, AnnotationFile)
    errors = list(dataset_errors(file, args.image_root))
    print(*errors, f"{len(file.data)} records, {len(errors)} errors", sep="\n")
    if errors:
        raise PsgError(f"{args.annotations} would spoil a run")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("psg-blip", description="Panoptic scene graph generation.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    image_root = {"type": Path, "required": True, "help": "the folder that the file's paths start from"}

    demo = commands.add_parser("demo", help="train and score a small model on drawn scenes")
    demo.add_argument("opts", nargs="*", metavar="KEY VALUE", help="overrides of configs/demo.yaml")
    demo.set_defaults(command=_demo)

    train = commands.add_parser("train", parents=[argument_parser()], add_help=False, help="train or evaluate")
    train.set_defaults(command=start)

    score = commands.add_parser("score", help="score a graphs.jsonl")
    score.add_argument("predictions", type=Path)
    score.add_argument("--annotations", type=Path, required=True, help="a file in OpenPSG's format")
    score.add_argument("--image-root", **image_root)  # type: ignore[arg-type]
    score.add_argument("--split", choices=["test", "train"], default="test")
    score.add_argument("--val-photos", type=int, metavar="N", help="score the split of DATASETS.VAL_PHOTOS N instead")
    score.add_argument("--json", type=Path, metavar="OUT", help="also write the scores here")
    score.set_defaults(command=_score)

    predict = commands.add_parser("predict", help="write graphs and pictures for photos")
    predict.add_argument("paths", type=Path, nargs="+", metavar="PATH", help="photos, or folders of them")
    predict.add_argument("--weights", required=True, metavar="CHECKPOINT")
    predict.add_argument("--output", type=Path, required=True, metavar="DIR", help="a new or empty folder")
    predict.set_defaults(command=_predict)

    check = commands.add_parser("check", help="validate a dataset")
    check.add_argument("annotations", type=Path)
    check.add_argument("--image-root", **image_root)  # type: ignore[arg-type]
    check.set_defaults(command=_check)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    args = _parser().parse_args(argv)
    with exit_on_mistake():
        args.command(args)
