"""The benchmark's command line. docs/performance.md gives the method."""

import argparse
import json
import os
import tempfile
from pathlib import Path

import torch
from tabulate import tabulate

from psg_blip.utils.errors import PsgError, exit_on_mistake
from psg_blip.utils.precision import has_bf16

from .data_suites import annotations, loader, pictures, predict, ready_made, scoring, startup
from .launches import launches
from .model_suites import batches, companions, completion, inference, training
from .steps import Size
from .timing import Row
from .tricks import tricks

OPENPSG_RECORDS = 48749
STDOUT = Path("/dev/stdout")
WITHOUT_DATA = inference, training, launches, tricks, companions, completion, startup
WITH_DATA = batches, scoring, loader, annotations, predict, pictures, ready_made
SUITES = {suite.__name__: suite for suite in WITHOUT_DATA + WITH_DATA}


def main(argv: list[str] | None = None) -> None:
    """Run the suites, and print a table for each."""
    args = _parser().parse_args(argv)
    args.precision = args.precision or ["bf16" if has_bf16(torch.device(args.device)) else "fp32"]
    machine = _describe_machine(args.device)
    report = {}
    with exit_on_mistake(), tempfile.TemporaryDirectory() as scratch:
        _check(args)
        for name in args.suites:
            report[name] = list(SUITES[name](args, Path(scratch)))
            if args.json != STDOUT:
                print(f"\n{name} ({machine})\n{_table(report[name])}", flush=True)
    if args.json:
        args.json.parent.mkdir(parents=True, exist_ok=True)
        args.json.write_text(json.dumps({"machine": machine} | report, indent=1))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Time psg-blip and its baselines in turn.")
    add = parser.add_argument
    add(
        "suites",
        nargs="*",
        default=["inference", "training"],
        metavar="SUITE",
        help=f"of {', '.join(SUITES)}; by default the first two",
    )
    add("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    add(
        "--precision",
        nargs="+",
        choices=["fp32", "bf16"],
        help="by default bf16, if the device has it",
    )
    add("--sizes", nargs="*", type=_size, default=[(480, 640), (800, 1067)], metavar="HxW")
    add(
        "--stream",
        type=int,
        choices=range(101),
        default=30,
        metavar="N",
        help="also N different sizes, each once",
    )
    add("--repeats", type=int, choices=range(1, 1001), default=3, metavar="N")
    add("--config-file", default="catq_plus_R50.yaml")
    add("--opts", nargs="+", default=[], metavar="KEY VALUE", help="overrides of that config")
    add(
        "--against",
        nargs="+",
        type=Path,
        default=[],
        metavar="DIR",
        help="earlier checkouts of psg-blip, to time too",
    )
    add(
        "--data",
        type=Path,
        default=os.environ.get("DETECTRON2_DATASETS", "datasets"),
        help="holds psg/ and coco/",
    )
    add("--predictions", type=Path, help="a graphs.jsonl for images of --data")
    add("--images", type=int, nargs="+", default=[200, 2000], help="how many to score")
    add("--photos", type=int, default=100, help="how many to predict and draw")
    add("--records", type=int, default=OPENPSG_RECORDS, help="how many annotations to load")
    add(
        "--json",
        type=Path,
        nargs="?",
        const=STDOUT,
        metavar="OUT",
        help="write JSON here, or print it",
    )
    return parser


def _size(text: str) -> Size:
    height, width = map(int, text.lower().replace("×", "x").split("x"))
    return height, width


def _check(args: argparse.Namespace) -> None:
    for name in args.suites:
        if name not in SUITES:
            raise PsgError(f"there is no suite {name!r}; there are {', '.join(SUITES)}")
        if SUITES[name] in WITH_DATA and not (args.data / "psg/psg.json").is_file():
            raise PsgError(f"no psg/psg.json in {args.data.absolute()}; give --data")
    if "bf16" in args.precision and not has_bf16(torch.device(args.device)):
        raise PsgError("this device does not compute in bf16")
    for checkout in args.against:
        if not (checkout / "psg_blip").is_dir():
            raise PsgError(f"{checkout} is not a checkout of psg-blip")


def _describe_machine(device: str) -> str:
    processor = f"{torch.backends.cpu.get_cpu_capability()} CPU"
    if device == "cuda":
        processor = torch.cuda.get_device_name()
    return f"{processor}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}"


def _table(rows: list[Row]) -> str:
    shown = [{key: value for key, value in row.items() if key != "times"} for row in rows]
    return tabulate(shown, "keys", floatfmt=".4g")
