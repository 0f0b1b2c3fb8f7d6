"""The benchmark's suites and its command line."""

import argparse
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import torch
from tabulate import tabulate

from psg_blip.utils.errors import PsgError, exit_on_mistake
from psg_blip.utils.precision import has_bf16

from . import files, heads, photos, workload
from .baseline import Baseline
from .completing import Completing
from .models import Inference, Training
from .ready_made import FirstGraph, ModelCards, Photo, ReadyMade
from .timing import Row, Side, compare

OPENPSG_RECORDS, OPENPSG_STEPS = 48749, 20 * 45697 // 8
COLUMNS = "case", "side", "precision", "seconds", "speed_up", "warm_up_seconds", "peak_mb"


def _sizes(args: argparse.Namespace) -> dict[str, list[workload.Size]]:
    cases = {
        f"{height}×{width}": [(height, width)] * (1 + args.repeats) for height, width in args.sizes
    }
    return cases | (
        {f"{args.stream} sizes": workload.stream(1 + args.stream)} if args.stream else {}
    )


def _baselines(args: argparse.Namespace, training: bool) -> dict[str, Callable[[], Side]]:
    sides: dict[str, Callable[[], Side]] = {"baseline": partial(Baseline, args.device, training)}
    if has_bf16(torch.device(args.device)):
        sides["baseline, autocast"] = partial(Baseline, args.device, training, bf16=True)
    return sides


def inference(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    segmenter = ["MODEL.META_ARCHITECTURE", "Mask2Former", "TEST.AMP", "False"]
    sides = _baselines(args, training=False) | {
        "Mask2Former": partial(Inference, args.config_file, args.device, segmenter),
        "CATQ+": partial(Inference, args.config_file, args.device, []),
    }
    return compare(sides, _sizes(args))


def training(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    for case, items in _sizes(args).items():
        # Over many sizes each side holds on to some 9 GB, so the stream is run by two sides, and each case by new ones.
        sides = dict(
            islice(_baselines(args, training=True).items(), 1 if len(set(items)) > 1 else None)
        )
        for row in compare(
            sides | {"CATQ+": partial(Training, args.config_file, args.device, [])}, {case: items}
        ):
            # The paper gives each of eight devices one image a step. This leaves out their exchange of gradients.
            yield row | (
                {"schedule_hours": row["seconds"] * OPENPSG_STEPS / 3600}
                if args.device != "cpu"
                else {}
            )


def companions(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    model, (height, width) = (
        partial(Inference, args.config_file, args.device),
        args.sizes[len(args.sizes) // 2],
    )
    cases = {f"{height}×{width}": [(height, width)] * (1 + args.repeats)}
    switches = {
        "CATQ+": [],
        "grounded": ["MODEL.CATQ.GROUNDED", "True"],
        "GCN": ["MODEL.GCN.ENABLED", "True"],
    }
    yield from compare({name: partial(model, options) for name, options in switches.items()}, cases)
    crf = {
        f"CRF head, {n} segments": partial(heads.CrfHead, args.config_file, args.device, n)
        for n in (30, 120, 480)
    }
    yield from compare(
        {"Mask2Former": partial(model, ["MODEL.META_ARCHITECTURE", "Mask2Former"]), **crf}, cases
    )
    layer = partial(heads.Classifier, args.config_file, args.device)
    layers = {"linear classifier": partial(layer, False), "GCN classifier": partial(layer, True)}
    yield from compare(layers, {f"{heads.CALLS} calls": [None] * (1 + args.repeats)})


def completion(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    sides = {
        file: partial(Completing, file, args.device)
        for file in ("sgt_expansion.yaml", "small/expansion.yaml")
    }
    graphs = (5, 5), (20, 20), (20, 60), (100, 100)
    return compare(
        sides, {f"{n} nodes, {e} edges": [(n, e)] * (1 + args.repeats) for n, e in graphs}
    )


def scoring(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    if not args.predictions or not args.predictions.is_file():
        raise PsgError("the scoring suite needs --predictions, a graphs.jsonl for images of --data")
    sides = {
        "decoding the PNGs": partial(files.Scoring, True),
        "score": partial(files.Scoring, False),
    }
    for count in args.images:
        root = files.repeat_dataset(args.data, scratch / str(count), count, args.predictions)
        yield from compare(sides, {f"{count} images": [root] * (1 + args.repeats)})


def loader(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    side = partial(files.Loading, args.data)
    sides = {"decoding and resizing": partial(side, True), "loader": partial(side, False)}
    return compare(sides, {f"{args.images[0]} images": [args.images[0]] * (1 + args.repeats)})


def annotations(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    root = files.repeat_dataset(args.data, scratch / "annotations", args.records)
    sides = {
        "json.load": partial(files.Annotations, True),
        "DatasetCatalog.get": partial(files.Annotations, False),
    }
    return compare(sides, {f"{args.records} records": [root] * (1 + args.repeats)})


def predict(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    side, paths = (
        partial(photos.Predicting, args.config_file, args.device),
        photos.photo_paths(args.data, args.photos),
    )
    sides = {"the model alone": partial(side, True), "predict --no-pictures": partial(side, False)}
    return compare(sides, {f"{args.photos} photos": [paths[:2]] + [paths] * args.repeats})


def pictures(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    cases = {f"{args.photos} photos": [2] + [args.photos] * args.repeats}
    return compare({"pictures": partial(photos.Pictures, args.data)}, cases)


def ready_made(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    sides: dict[str, Callable[[], Side]] = {
        "DETR and SAM": partial(ModelCards, args.device, torch.float32),
        "Predictor, amp=False": partial(ReadyMade, args.device, amp=False),
    }
    if has_bf16(torch.device(args.device)):
        sides["DETR and SAM, bf16"] = partial(ModelCards, args.device, torch.bfloat16)
        sides["Predictor"] = partial(ReadyMade, args.device, amp=True)
    # Each side sees each photo once, as a user's photos all differ.
    paths = photos.photo_paths(args.data, 1 + 2 * args.repeats)
    cases = {f"{side} pixels": [Photo(path, side) for path in paths] for side in (640, 4000)}
    yield from compare(sides, cases)

    command = {"psg-blip predict": partial(FirstGraph, args.device)}
    for row in compare(command, {"first graph": [paths[0]] * (1 + args.repeats)}):
        yield row | {"peak_mb": None}


def startup(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    codes = {code: code for code in ("import detectron2.engine", "import psg_blip")}
    codes["psg-blip --help"] = "from psg_blip.cli import main; main(['--help'])"
    sides = {name: partial(files.StartUp, code) for name, code in codes.items()}
    return (
        row | {"peak_mb": None} for row in compare(sides, {"start-up": [None] * (1 + args.repeats)})
    )


WITHOUT_DATA = (inference, training, companions, completion, startup)
SUITES = {
    suite.__name__: suite
    for suite in (*WITHOUT_DATA, scoring, loader, annotations, predict, pictures, ready_made)
}


def _size(text: str) -> workload.Size:
    height, width = map(int, text.lower().replace("×", "x").split("x"))
    return height, width


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="Time psg-blip and its baselines in turn; see docs/performance.md."
    )
    add = parser.add_argument
    add(
        "suites",
        nargs="*",
        metavar="SUITE",
        help=f"of {', '.join(SUITES)}; by default, all that have their data",
    )
    add("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    add(
        "--sizes",
        nargs="*",
        type=_size,
        default=[(480, 640), (800, 1067), (1333, 750)],
        metavar="HxW",
    )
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
    add(
        "--data",
        type=Path,
        default=os.environ.get("DETECTRON2_DATASETS", "datasets"),
        help="holds psg/ and coco/",
    )
    add("--predictions", type=Path, help="a graphs.jsonl for images of --data")
    add(
        "--images",
        type=int,
        nargs="+",
        default=[200, 2000],
        help="how many to score, by repeating those",
    )
    add("--photos", type=int, default=100, help="how many to predict and draw")
    add(
        "--records",
        type=int,
        default=OPENPSG_RECORDS,
        help="how many annotations to load, likewise",
    )
    add(
        "--json",
        type=Path,
        nargs="?",
        const=Path("/dev/stdout"),
        metavar="OUT",
        help="write JSON here, or print it",
    )
    return parser


def _chosen(args: argparse.Namespace) -> list[str]:
    if unknown := set(args.suites) - set(SUITES):
        raise PsgError(f"there is no suite {unknown.pop()!r}; there are {', '.join(SUITES)}")
    lacking = (
        set() if (args.data / "psg/psg.json").is_file() else set(list(SUITES)[len(WITHOUT_DATA) :])
    )
    if lacking & set(args.suites):
        raise PsgError(f"no psg/psg.json in {args.data.absolute()}; give --data")
    return args.suites or [
        name for name in SUITES if name not in lacking and (args.predictions or name != "scoring")
    ]


def main(argv: list[str] | None = None) -> None:
    args, report = _parser().parse_args(argv), {}
    device = (
        torch.cuda.get_device_name()
        if args.device == "cuda"
        else torch.backends.cpu.get_cpu_capability() + " CPU"
    )
    machine = f"{device}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}"
    with exit_on_mistake(), tempfile.TemporaryDirectory() as scratch:
        for name in _chosen(args):
            report[name] = rows = list(SUITES[name](args, Path(scratch)))
            if args.json != Path("/dev/stdout"):
                table = [
                    {key: row[key] for key in (*COLUMNS, *row) if key != "times"} for row in rows
                ]
                print(
                    f"\n{name} ({machine})\n{tabulate(table, 'keys', floatfmt='.3f')}", flush=True
                )
    if args.json:
        args.json.parent.mkdir(parents=True, exist_ok=True)
        args.json.write_text(json.dumps({"machine": machine} | report, indent=1))
