"""`psg-blip compare`."""

import argparse
from pathlib import Path

from psg_blip.evaluation.comparison import RESAMPLES, compare
from psg_blip.evaluation.comparison_tables import format_comparison, save_comparison
from psg_blip.utils.errors import PsgError
from psg_blip.utils.files import require_unused

from .options import AddArgument, whole_number
from .scoring_options import PREDICTIONS_HELP, add_scoring_options, chosen_options, chosen_split

EXAMPLE = "psg-blip compare old.jsonl new.jsonl --annotations psg.json --image-root coco"
MIN_RESAMPLES = 100
MAX_RESAMPLES = 100_000


def add_arguments(add: AddArgument) -> None:
    add("baseline", type=Path, help=PREDICTIONS_HELP)
    add("others", type=Path, nargs="+", metavar="other", help="each is compared with the baseline")
    add_scoring_options(add)
    add("--names", nargs="+", metavar="NAME", help="one for each; by default from their paths")
    add(
        "--resamples",
        type=whole_number,
        default=RESAMPLES,
        metavar="N",
        help="of the bootstrap (%(default)s)",
    )
    add("--seed", type=whole_number, default=0, help="of the bootstrap (%(default)s)")
    add(
        "--output",
        type=Path,
        metavar="DIR",
        help="also write Markdown, CSV and LaTeX into this new or empty folder",
    )


def run(args: argparse.Namespace) -> None:
    paths = [args.baseline, *args.others]
    names = args.names or _default_names(paths)
    if not len(set(names)) == len(names) == len(paths):
        raise PsgError(f"--names needs {len(paths)} different names, one for each file")
    if not MIN_RESAMPLES <= args.resamples <= MAX_RESAMPLES:
        raise PsgError(f"--resamples must be from {MIN_RESAMPLES} to {MAX_RESAMPLES}")
    if args.output:
        require_unused(args.output)

    options = chosen_options(args)
    named_paths = dict(zip(names, paths, strict=True))
    comparison = compare(named_paths, chosen_split(args), options, args.resamples, args.seed)
    print(format_comparison(comparison), end="")
    if args.output:
        save_comparison(args.output, comparison)
        print(f"\nWrote Markdown, CSV and LaTeX to {args.output}")


def _default_names(paths: list[Path]) -> list[str]:
    """The parts in which the paths differ: "a" and "b" for a/graphs.jsonl and b/graphs.jsonl."""
    all_parts = [path.absolute().parts for path in paths]
    shared = set(all_parts[0]).intersection(*all_parts)
    names = []
    for path, parts in zip(paths, all_parts, strict=True):
        distinctive = [part for part in parts if part not in shared]
        names.append("/".join(distinctive) or path.name)
    if len(set(names)) < len(names):
        return [f"{number}: {name}" for number, name in enumerate(names, 1)]
    return names
