"""`psg-blip score`."""

import argparse
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from psg_blip.data.annotations import decode_json
from psg_blip.data.photos import open_image
from psg_blip.evaluation import format_scores, save_causes_plot, save_recall_plot, score_file
from psg_blip.utils.errors import PsgError
from psg_blip.utils.files import written_whole

from .options import AddArgument
from .scoring_options import (
    PREDICTIONS_HELP,
    add_page_option,
    add_scoring_options,
    chosen_options,
    chosen_split,
    describe_split,
)

EXAMPLE = "psg-blip score graphs.jsonl --annotations psg.json --image-root coco --page errors"


class _Metrics(msgspec.Struct):
    """What tells a metrics file from any other."""

    mode: str
    images: int
    images_missing: int
    source: dict[str, Any] = {}


def add_arguments(add: AddArgument) -> None:
    add("predictions", type=Path, help=PREDICTIONS_HELP)
    add_scoring_options(add)
    add("--json", type=Path, metavar="OUT", help="also write the scores here")
    add("--plot", type=Path, metavar="PNG", help="also plot each predicate's recall here")
    add(
        "--causes-plot",
        type=Path,
        metavar="PNG",
        help="also plot the causes of misses, and the predicates' confusion matrix, here",
    )
    add_page_option(add)


def run(args: argparse.Namespace) -> None:
    _require_replaceable(args)
    options = chosen_options(args)
    scores = score_file(args.predictions, chosen_split(args), options, args.page)
    scores["source"] = {"predictions": str(args.predictions.absolute()), **describe_split(args)}
    print(format_scores(scores))

    if args.json:
        _write(args.json, json.dumps(scores, indent=1))
    if "tags" in scores and (args.plot or args.causes_plot):
        raise PsgError(f"{args.predictions} holds tags, so there is no recall to plot")
    if args.plot:
        save_recall_plot(args.plot, scores)
    if args.causes_plot:
        save_causes_plot(args.causes_plot, scores)
    if args.page:
        print(f"Open {args.page / 'index.html'}")


def _require_replaceable(args: argparse.Namespace) -> None:
    """An output may replace only a file that this command wrote."""
    flags: dict[Path, str] = {}
    for flag, path, is_from_score in (
        ("--json", args.json, _is_metrics_from_score),
        ("--plot", args.plot, _is_plot_from_score),
        ("--causes-plot", args.causes_plot, _is_plot_from_score),
    ):
        if path is None:
            continue
        if (earlier := flags.setdefault(path.resolve(), flag)) != flag:
            raise PsgError(f"{earlier} and {flag} name the same file")
        has_content = path.is_file() and path.stat().st_size > 0
        if path.is_dir() or (has_content and not is_from_score(path)):
            raise PsgError(f"{path} was not written by `psg-blip score`, so it would be lost")


def _is_metrics_from_score(path: Path) -> bool:
    """A training run's metrics do not count. Old ones name no source, but lie beside a log."""
    with suppress(PsgError):
        source = decode_json(path, _Metrics).source
        return "predictions" in source if source else not path.with_name("log.txt").exists()
    return False


def _is_plot_from_score(path: Path) -> bool:
    with suppress(PsgError), open_image(path) as image:
        return image.info.get("Source", "").startswith('{"predictions"')
    return False


def _write(path: Path, text: str) -> None:
    is_device = path.exists() and not path.is_file()  # such as /dev/stdout
    if is_device or path.is_symlink():
        path.write_text(text)
        return
    with written_whole(path) as file:
        file.write(text.encode())
