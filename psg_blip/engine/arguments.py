"""From the command line to a run's plan, with the mistakes that can be seen before it starts."""

import argparse
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode

from psg_blip.checkpoint import Weights
from psg_blip.config import CONFIGS, MASK2FORMER_URL, check_model_names, model_kinds
from psg_blip.modeling.base.task import task_of
from psg_blip.settings.effects import ineffective, refuse
from psg_blip.settings.layers import Layer, Values, flatten, load_layers
from psg_blip.settings.ranges import check_ranges, check_types
from psg_blip.settings.resuming import recorded_settings, resumed_config
from psg_blip.settings.scoring import scoring_config
from psg_blip.utils.errors import PsgError
from psg_blip.utils.user_code import add_import_option

from .output import CONFIG, checkpoints, last_checkpoint

DEFAULT_CONFIG = CONFIGS / "catq_plus_R50.yaml"
EXAMPLES = """examples:
  %(prog)s --num-gpus 8
  %(prog)s --num-gpus 2 --config-file configs/demo.yaml MODEL.DEVICE cpu
  %(prog)s --eval-only MODEL.WEIGHTS output/catq_plus_R50/model_final.pth

The default --config-file is configs/catq_plus_R50.yaml.
"""


@dataclass
class Plan:
    """What a run is to do."""

    cfg: CfgNode
    eval_only: bool = False
    resumed_from: Path | None = None
    from_files: Values | None = None  # the config before the command line's overrides
    earlier: Values = field(default_factory=dict)  # in a resumed run, each changed key's old value
    overruled: Values = field(
        default_factory=dict
    )  # the file's settings that a checkpoint replaces
    weights: Weights | None = None  # held open, as the run that wrote it may delete it meanwhile

    def __getstate__(self) -> dict[str, Any]:
        """Another process reads the weights for itself."""
        return vars(self) | {"weights": None}


def add_run_arguments(add: Callable[..., object]) -> None:
    """Declare detectron2's flags, and ours, through a parser's `add_argument`."""
    add("--config-file", default="", metavar="FILE", help="by default catq_plus_R50.yaml")
    add("--resume", action="store_true", help="go on from the last checkpoint in OUTPUT_DIR")
    add("--eval-only", action="store_true", help="score MODEL.WEIGHTS, and do not train")
    add("--num-gpus", type=int, default=1, help="the processes on each machine")
    add("--num-machines", type=int, default=1, help="the machines")
    add("--machine-rank", type=int, default=0, help="this machine's number, from 0")
    add("--dist-url", default="auto", help="for several machines, tcp://FIRST_MACHINE:PORT")
    add("--annotations", metavar="JSON", help="your own dataset, in place of the config's")
    add("--image-root", metavar="DIR", help="the folder that its paths start from")
    add_import_option(add)
    add("opts", nargs=argparse.REMAINDER, metavar="KEY VALUE", help="overrides of the config")


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        epilog=EXAMPLES, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_run_arguments(parser.add_argument)
    return parser


def make_plan(args: argparse.Namespace) -> Plan:
    layers = load_layers(args.config_file or DEFAULT_CONFIG, _overrides(args))
    cfg = layers[-1].result
    check_types(cfg)
    cfg.MODEL.DEVICE = _device(cfg.MODEL.DEVICE, args)
    run_folder = _run_folder(layers) if args.resume or args.eval_only else None
    if run_folder and "OUTPUT_DIR" not in layers[-1].written:
        cfg.OUTPUT_DIR = str(run_folder)  # it may have moved since it was written

    plan = (
        _plan_evaluation(layers, args, run_folder)
        if args.eval_only
        else _plan_training(layers, args)
    )
    check_model_names(plan.cfg)
    check_ranges(plan.cfg)
    task_of(plan.cfg)
    if not args.eval_only:
        _check_training(plan.cfg, args)
    return plan


def _overrides(args: argparse.Namespace) -> list[str]:
    if bool(args.annotations) != bool(args.image_root):
        raise PsgError("--annotations and --image-root go together")
    if not args.annotations:
        return args.opts
    files = ["DATASETS.ANNOTATIONS", args.annotations, "DATASETS.IMAGE_ROOT", args.image_root]
    return [*files, "DATASETS.TRAIN", "['own_train']", "DATASETS.TEST", "['own_test']", *args.opts]


def _device(device: str, args: argparse.Namespace) -> str:
    if min(args.num_gpus, args.num_machines) < 1:
        raise PsgError("--num-gpus and --num-machines must be 1 or more")
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() or args.num_gpus > 1 else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device) or (":" in device and args.num_gpus > 1):
        raise PsgError(
            f"MODEL.DEVICE must be cpu, cuda or, for one process, cuda:N; not {device!r}"
        )
    if device.startswith("cuda") and args.num_gpus > torch.cuda.device_count():
        raise PsgError(
            f"--num-gpus is {args.num_gpus}, but PyTorch {torch.__version__} sees "
            f"{torch.cuda.device_count()} GPUs. For that many processes on the CPU, "
            "add MODEL.DEVICE cpu"
        )
    if args.num_machines > 1 and args.dist_url == "auto":
        raise PsgError("several machines need --dist-url tcp://FIRST_MACHINE:PORT")
    return device


def _run_folder(layers: list[Layer]) -> Path | None:
    """The run's folder, if the named config file is a run's own."""
    file = Path(layers[-2].source)
    return file.parent if file.name == CONFIG and checkpoints(file.parent) else None


def _plan_training(layers: list[Layer], args: argparse.Namespace) -> Plan:
    cfg = layers[-1].result
    from_files = flatten(layers[-2].result)
    last = last_checkpoint(Path(cfg.OUTPUT_DIR)) if args.resume else None
    if last is None:
        check_model_names(cfg)
        refuse(ineffective(layers, cfg).values())
        return Plan(cfg, from_files=from_files)

    weights = Weights(str(last))
    cfg, earlier = resumed_config(layers, weights, has_file=bool(args.config_file))
    files = from_files if args.config_file else recorded_settings(weights).from_files
    return Plan(cfg, resumed_from=last, from_files=files, earlier=earlier, weights=weights)


def _plan_evaluation(layers: list[Layer], args: argparse.Namespace, folder: Path | None) -> Plan:
    cfg = layers[-1].result
    if not cfg.DATASETS.TEST and not cfg.DATASETS.VAL_PHOTOS:
        raise PsgError("--eval-only has nothing to score: DATASETS.TEST is empty")
    is_named = "MODEL.WEIGHTS" in layers[-1].written
    cfg.MODEL.WEIGHTS = _weights_to_score(cfg, is_named, args.resume, folder)
    if not cfg.MODEL.WEIGHTS:
        check_model_names(cfg)
        refuse(ineffective(layers, cfg).values())
        return Plan(cfg, eval_only=True)

    weights = Weights(cfg.MODEL.WEIGHTS)
    cfg, overruled = scoring_config(layers, weights, has_file=bool(args.config_file))
    return Plan(cfg, eval_only=True, overruled=overruled, weights=weights)


def _weights_to_score(cfg: CfgNode, is_named: bool, resume: bool, folder: Path | None) -> str:
    """MODEL.WEIGHTS is also where training starts, and that is not what anyone wants scored.

    Args:
        cfg: from the files and the command line.
        is_named: whether the command line gives MODEL.WEIGHTS.
        resume: whether --resume asks for the run in OUTPUT_DIR.
        folder: the run's, if its own config.yaml was given.
    """
    source = cfg.MODEL.WEIGHTS
    is_official = source == MASK2FORMER_URL
    is_trained = source and (not is_official or cfg.MODEL.META_ARCHITECTURE == "Mask2Former")
    if not resume and (is_named or (is_trained and not folder)):
        return source

    last = last_checkpoint(folder or Path(cfg.OUTPUT_DIR))
    if is_named:
        run = Weights(str(last)) if last else None
        is_start = run and run.config and recorded_settings(run).asked["MODEL.WEIGHTS"] == source
        return str(last) if is_start else source
    if last is None and not (is_official and is_trained):
        raise PsgError(
            f"--eval-only needs MODEL.WEIGHTS CHECKPOINT: there is none in {cfg.OUTPUT_DIR}"
        )
    return str(last or source)


def _check_training(cfg: CfgNode, args: argparse.Namespace) -> None:
    processes = args.num_gpus * args.num_machines
    if cfg.SOLVER.IMS_PER_BATCH % processes:
        raise PsgError(
            f"SOLVER.IMS_PER_BATCH {cfg.SOLVER.IMS_PER_BATCH} does not divide among "
            f"{processes} processes"
        )
    if not cfg.DATASETS.TRAIN:
        raise PsgError("there is nothing to train on: DATASETS.TRAIN is empty")
    measures = task_of(cfg).measures
    if cfg.TEST.BEST_BY not in measures:
        raise PsgError(f"for this model, TEST.BEST_BY must be one of {', '.join(measures)}")
    is_frozen = "Mask2FormerCRF" in model_kinds(cfg) and cfg.MODEL.CRF.FREEZE_SEGMENTER
    if is_frozen and not cfg.MODEL.WEIGHTS:
        raise PsgError("MODEL.CRF.FREEZE_SEGMENTER needs a trained Mask2Former as MODEL.WEIGHTS")
    if not args.resume and any(Path(cfg.OUTPUT_DIR).glob("model_*.pth")):
        raise PsgError(
            f"{cfg.OUTPUT_DIR} holds checkpoints. Add --resume to go on, or give another OUTPUT_DIR"
        )
