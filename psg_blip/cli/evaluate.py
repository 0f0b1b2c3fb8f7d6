"""`psg-blip evaluate`."""

import argparse
import json
from pathlib import Path

from psg_blip.engine.results import new_folder
from psg_blip.engine.score_predictor import DatasetPredictor
from psg_blip.evaluation import format_scores, save_causes_plot, save_recall_plot, score_file
from psg_blip.utils.errors import PsgError
from psg_blip.utils.files import require_unused, written_whole

from .options import AddArgument, add_model_options
from .scoring_options import (
    add_page_option,
    add_scoring_options,
    chosen_options,
    chosen_split,
    describe_split,
)

EXAMPLE = "psg-blip evaluate --annotations psg.json --image-root coco --weights model_final.pth"


def add_arguments(add: AddArgument) -> None:
    add_scoring_options(add)
    add(
        "--weights",
        metavar="MODEL",
        help="a checkpoint, a packed folder or a hub name; by default the ready-made model",
    )
    add("--segmenter", help="finds the masks for a model that relates masks, as in `predict`")
    add(
        "--mode",
        choices=["sgdet", "sgcls", "predcls"],
        default="sgdet",
        help="give the model the photo alone (sgdet, the default), the true masks too (sgcls), or "
        "those and their classes (predcls)",
    )
    add(
        "--logit-adjustment",
        type=float,
        metavar="TAU",
        help="from 0 to 1: how much to favour rare predicates",
    )
    add_model_options(add)
    add(
        "--output",
        type=Path,
        metavar="DIR",
        help="a new or empty folder for the graphs, the scores and the plots; by default a new "
        "one in output/evaluations",
    )
    add_page_option(add)


def run(args: argparse.Namespace) -> None:
    _require_new_folders(args.output, args.page)
    options = chosen_options(args)
    split = chosen_split(args)
    predictor = DatasetPredictor(
        split,
        args.weights,
        args.device,
        mode=args.mode,
        segmenter=args.segmenter,
        logit_adjustment=args.logit_adjustment,
    )
    label = Path(args.weights).stem if args.weights else "ready_made"
    folder = args.output or new_folder(Path("output"), label)
    predictor.save_graphs(folder / "graphs.jsonl")

    scores = score_file(folder / "graphs.jsonl", split, options, args.page)
    source = predictor.describe() | describe_split(args)
    source["settings"]["--logit-adjustment"] = args.logit_adjustment
    scores["source"] = source
    with written_whole(folder / "metrics.json") as file:
        file.write(json.dumps(scores, indent=1).encode())
    if "causes" in scores:
        save_recall_plot(folder / "recall.png", scores)
        save_causes_plot(folder / "causes.png", scores)

    print(format_scores(scores))
    if seen := source["images_trained_on"]:
        print(f"Warning: the model was trained on {seen} of these images.")
    page = f"; open {args.page / 'index.html'}" if args.page else ""
    print(f"Wrote the graphs and the scores to {folder}{page}")


def _require_new_folders(output: Path | None, page: Path | None) -> None:
    """The page is written last, so its folder is checked before the model runs."""
    if output:
        require_unused(output)
    if page and (page.is_file() or any(page.glob("*"))):
        raise PsgError(f"{page} is in use; give a new name as --page")
    if page and output and output.resolve().is_relative_to(page.resolve()):
        raise PsgError(f"--page needs a folder of its own, such as {output / 'page'}")
