"""The suites that time the models, with random weights. Each table compares equal precisions."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from psg_blip.config import set_vocabulary
from psg_blip.data.loader import training_batches
from psg_blip.data.mapper import TrainingMapper
from psg_blip.data.records import load_split

from . import heads, workload
from .baseline import BaselineInference, BaselineTraining
from .completing import Completing
from .earlier import EarlierTraining, earlier_inference
from .models import Inference, ManyPhotos, Training, config
from .steps import Size, Sizes
from .timing import Row, Side, compare

OPENPSG_STEPS = 20 * 45697 // 8
BATCH_SIZE = 8
MASK2FORMER = ["MODEL.META_ARCHITECTURE", "Mask2Former"]
Sides = dict[str, Callable[[], Side]]


def inference(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    """One photo, from an array to a graph, against the baseline's forward pass alone."""
    for precision in args.precision:
        options = _in_precision(precision) + args.opts
        model = partial(Inference, args.config_file, args.device)
        sides: Sides = {
            "baseline": partial(BaselineInference, args.device, precision, _is_swin(args))
        }
        for checkout in args.against:
            earlier = partial(earlier_inference, checkout, args.config_file, args.device)
            sides[f"CATQ+ of {checkout.name}"] = partial(earlier, _in_precision(precision))
        sides["CATQ+"] = partial(model, options)
        sides["Mask2Former"] = partial(model, options + MASK2FORMER)
        yield from compare(sides, _size_cases(args))


def training(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    """A training step on one photo, which is what each of the paper's eight GPUs does."""
    cases = {name: [(size,) for size in sizes] for name, sizes in _size_cases(args).items()}
    for precision in args.precision:
        for row in compare(_training_sides(args, precision), cases):
            if args.device != "cpu":  # without the exchange of gradients between the GPUs
                row["schedule_hours"] = row["seconds"] * OPENPSG_STEPS / 3600
            yield row


def batches(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    """Eight photos on one device: a training step, at the sizes that the loader gives a dataset's
    photos; and `Predictor.each`."""
    steps = {f"training on {BATCH_SIZE} photos": _batch_sizes(args, 1 + args.repeats)}
    photos = {"predicting 16 photos": [(args.sizes[-1],) * 16] * (1 + args.repeats)}
    for precision in args.precision:
        yield from compare(_training_sides(args, precision), steps)
        each = partial(ManyPhotos, args.config_file, args.device, _in_precision(precision))
        sides = {"one at a time": partial(each, False), "as a list": partial(each, True)}
        yield from compare(sides, photos)


def companions(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    """What the grounded decoder, the GCN classifier and the CRF add to a model."""
    model = partial(Inference, args.config_file, args.device)
    height, width = args.sizes[len(args.sizes) // 2]
    cases = {f"{height}×{width}": [(height, width)] * (1 + args.repeats)}
    sides: Sides = {
        "CATQ+": partial(model, []),
        "grounded": partial(model, ["MODEL.CATQ.GROUNDED", "True"]),
        "GCN": partial(model, ["MODEL.GCN.ENABLED", "True"]),
    }
    yield from compare(sides, cases)

    sides = {"Mask2Former": partial(model, MASK2FORMER)}
    for segments in (30, 120, 480):
        head = partial(heads.CrfHead, args.config_file, args.device, segments)
        sides[f"CRF head, {segments} segments"] = head
    yield from compare(sides, cases)

    layer = partial(heads.Classifier, args.config_file, args.device)
    sides = {"linear classifier": partial(layer, False), "GCN classifier": partial(layer, True)}
    yield from compare(sides, {f"{heads.CALLS} calls": [None] * (1 + args.repeats)})


def completion(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    """`Completer`, on graphs of four sizes."""
    files = "sgt_expansion.yaml", "small/expansion.yaml"
    sides = {file: partial(Completing, file, args.device) for file in files}
    cases = {
        f"{nodes} nodes, {edges} edges": [(nodes, edges)] * (1 + args.repeats)
        for nodes, edges in ((5, 5), (20, 20), (20, 60), (100, 100))
    }
    return compare(sides, cases)


def _in_precision(precision: str) -> list[str]:
    is_mixed = str(precision == "bf16")
    return ["SOLVER.AMP.ENABLED", is_mixed, "TEST.AMP", is_mixed]


def _is_swin(args: argparse.Namespace) -> bool:
    return "swin_tiny" in args.config_file


def _training_sides(args: argparse.Namespace, precision: str) -> Sides:
    options = _in_precision(precision)
    sides: Sides = {"baseline": partial(BaselineTraining, args.device, precision, _is_swin(args))}
    for checkout in args.against:
        earlier = partial(EarlierTraining, checkout, args.config_file, args.device, options)
        sides[f"CATQ+ of {checkout.name}"] = earlier
    sides["CATQ+"] = partial(Training, args.config_file, args.device, options + args.opts)
    return sides


def _size_cases(args: argparse.Namespace) -> dict[str, list[Size]]:
    cases = {
        f"{height}×{width}": [(height, width)] * (1 + args.repeats) for height, width in args.sizes
    }
    if args.stream:
        cases[f"{args.stream} sizes"] = workload.stream(1 + args.stream)
    return cases


def _batch_sizes(args: argparse.Namespace, num_steps: int) -> list[Sizes]:
    """The sizes of the dataset's photos in the first steps of a run, after augmentation."""
    split = load_split(args.data / "psg/psg.json", args.data / "coco", "train")
    cfg = config(args.config_file, "cpu", ["DATALOADER.NUM_WORKERS", "0", "SEED", "0"])
    cfg.SOLVER.IMS_PER_BATCH = BATCH_SIZE
    set_vocabulary(cfg, split.vocabulary)
    loader = training_batches(cfg, split.records, range(num_steps), TrainingMapper(cfg))
    return [tuple(tuple(sample["image"].shape[1:]) for sample in batch) for batch in loader]
