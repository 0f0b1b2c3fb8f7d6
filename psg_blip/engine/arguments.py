"""From the command line to a run's plan, with the mistakes that can be seen before it starts."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils import comm

from psg_blip.checkpoint import Weights
from psg_blip.config import CONFIGS, check_model_names, model_class
from psg_blip.config.layers import Layer, load_layers
from psg_blip.config.models import names_model
from psg_blip.config.nodes import Values, flatten
from psg_blip.data.sampler import sampler_class
from psg_blip.modeling.base.task import task_of
from psg_blip.modeling.mask2former.zoo import OFFICIAL_URLS
from psg_blip.settings.effects import ineffective, refuse
from psg_blip.settings.ranges import check_ranges, check_types
from psg_blip.settings.resuming import recorded_settings, resumed_config
from psg_blip.settings.scoring import scoring_config
from psg_blip.utils.errors import PsgError
from psg_blip.utils.user_code import add_import_option

from .cluster import Cluster, find_cluster
from .device import choose_device
from .output import CONFIG, checkpoints, read_last_checkpoint

DEFAULT_CONFIG = CONFIGS / "catq_plus_R50.yaml"
EXAMPLES = """examples:
  %(prog)s --num-gpus 8
  %(prog)s --num-gpus 2 --config-file configs/demo.yaml MODEL.DEVICE cpu
  %(prog)s --eval-only MODEL.WEIGHTS output/catq_plus_R50/model_final.pth

The default --config-file is configs/catq_plus_R50.yaml.
Under torchrun or srun, leave out --num-gpus and the other flags for processes.
"""


@dataclass
class Plan:
    """What a run is to do.

    Attributes:
        cfg: its config.
        cluster: its processes.
        eval_only: whether it only scores the weights.
        resumed_from: the checkpoint that it goes on from, if any.
        weights: that checkpoint, or MODEL.WEIGHTS, once it is read. It is held open, as a run
            that is still training may delete the file.
        from_files: the config before the command line's overrides, for checkpoints to record.
        earlier: in a resumed run, the old value of each key that has changed.
        overruled: the config file's settings that a scored checkpoint replaces.
    """

    cfg: CfgNode
    cluster: Cluster = Cluster()
    eval_only: bool = False
    resumed_from: Path | None = None
    weights: Weights | None = None
    from_files: Values | None = None
    earlier: Values = field(default_factory=dict)
    overruled: Values = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        """A spawned process reads the weights for itself."""
        return vars(self) | {"weights": None}

    @property
    def restores_weights(self) -> bool:
        """Whether the weights must be the whole model's, and not only a place to start from."""
        return self.eval_only or self.resumed_from is not None

    @property
    def trainer_state(self) -> dict[str, Any] | None:
        """The optimiser's state and the steps done, in a resumed run whose weights are read."""
        return self.weights.trainer if self.weights and self.resumed_from else None

    def read_weights(self) -> None:
        """Fill in `weights`, unless they are read or there are none. A URL is downloaded once."""
        source = str(self.resumed_from or self.cfg.MODEL.WEIGHTS)
        if self.weights is None and source:
            self.weights = Weights(source)

    def fix_seed(self) -> None:
        """Replace a negative SEED by a random one, which all the processes share."""
        if self.cfg.SEED < 0:
            self.cfg.SEED = int(comm.shared_random_seed())


def add_training_arguments(add: Callable[..., object]) -> None:
    """Declare the flags that describe a training run, through a parser's `add_argument`."""
    add("--config-file", default="", metavar="FILE", help="by default catq_plus_R50.yaml")
    add("--resume", action="store_true", help="go on from the last checkpoint in OUTPUT_DIR")
    add("--num-gpus", type=int, default=1, metavar="N", help="the processes on each machine")
    add("--num-machines", type=int, default=1, metavar="N", help="the machines")
    add("--machine-rank", type=int, default=0, metavar="N", help="this machine's number, from 0")
    add("--dist-url", default="auto", help="for several machines, tcp://FIRST_MACHINE:PORT")
    add("--annotations", metavar="JSON", help="your own dataset, in place of the config's")
    add("--image-root", metavar="DIR", help="the folder that its paths start from")
    add_import_option(add)
    add("opts", nargs=argparse.REMAINDER, metavar="KEY VALUE", help="overrides of the config")


def add_run_arguments(add: Callable[..., object]) -> None:
    """Declare the flags of tools/train_net.py: detectron2's, and ours."""
    add("--eval-only", action="store_true", help="score MODEL.WEIGHTS, and do not train")
    add_training_arguments(add)


def argument_parser() -> argparse.ArgumentParser:
    """The parser of tools/train_net.py."""
    parser = argparse.ArgumentParser(
        epilog=EXAMPLES, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_run_arguments(parser.add_argument)
    return parser


def make_plan(args: argparse.Namespace) -> Plan:
    """Join the config files, the command line and any checkpoint's settings, and check them.

    Args:
        args: what `argument_parser` gave. The modules of --import must be loaded already.
    """
    layers = load_layers(args.config_file or DEFAULT_CONFIG, _overrides(args))
    command_line = layers[-1]
    cfg = command_line.result
    check_types(cfg)
    cluster = find_cluster(args)
    cfg.MODEL.DEVICE = choose_device(cfg.MODEL.DEVICE, cluster)
    run_folder = _run_folder(layers) if args.resume or args.eval_only else None
    if run_folder and "OUTPUT_DIR" not in command_line.written:
        cfg.OUTPUT_DIR = str(run_folder)  # it may have moved since it was written

    plan = _plan_evaluation(layers, args) if args.eval_only else _plan_training(layers, args)
    plan.cluster = cluster
    check_model_names(plan.cfg)
    check_ranges(plan.cfg)
    task_of(plan.cfg)  # which refuses a TEST.MODE that the model lacks
    if not args.eval_only:
        _check_training(plan, args.resume)
    return plan


def _overrides(args: argparse.Namespace) -> list[str]:
    if bool(args.annotations) != bool(args.image_root):
        raise PsgError("--annotations and --image-root go together")
    if not args.annotations:
        return args.opts
    return [
        *("DATASETS.ANNOTATIONS", args.annotations),
        *("DATASETS.IMAGE_ROOT", args.image_root),
        *("DATASETS.TRAIN", "['own_train']"),
        *("DATASETS.TEST", "['own_test']"),
        *args.opts,
    ]


def _run_folder(layers: list[Layer]) -> Path | None:
    """The run's folder, if the named config file is the one that a run wrote."""
    named_file = layers[-2]
    file = Path(named_file.source)
    return file.parent if file.name == CONFIG and checkpoints(file.parent) else None


def _refuse_ineffective(layers: list[Layer]) -> None:
    cfg = layers[-1].result
    check_model_names(cfg)
    refuse(ineffective(layers, cfg).values())


def _plan_training(layers: list[Layer], args: argparse.Namespace) -> Plan:
    *_, named_file, command_line = layers
    cfg = command_line.result
    from_files: Values | None = flatten(named_file.result)
    last = read_last_checkpoint(Path(cfg.OUTPUT_DIR)) if args.resume else None
    if last is None:
        _refuse_ineffective(layers)
        return Plan(cfg, from_files=from_files)

    cfg, earlier = resumed_config(layers, last, has_file=bool(args.config_file))
    if not args.config_file:
        from_files = recorded_settings(last).from_files
    if "version" not in (last.trainer or {}):
        # When that run began, the key had no effect. The run keeps its order of samples.
        cfg.DATALOADER.ASPECT_RATIO_GROUPING = False
    return Plan(
        cfg, resumed_from=Path(last.source), weights=last, from_files=from_files, earlier=earlier
    )


def _plan_evaluation(layers: list[Layer], args: argparse.Namespace) -> Plan:
    cfg = layers[-1].result
    if not cfg.DATASETS.TEST and not cfg.DATASETS.VAL_PHOTOS:
        raise PsgError("--eval-only has nothing to score: DATASETS.TEST is empty")
    is_named = "MODEL.WEIGHTS" in layers[-1].written
    weights = _run_to_score(cfg, is_named, args.resume, _run_folder(layers))
    if weights is None and cfg.MODEL.WEIGHTS:
        weights = Weights(cfg.MODEL.WEIGHTS)
    if weights is None:
        _refuse_ineffective(layers)
        return Plan(cfg, eval_only=True)

    cfg.MODEL.WEIGHTS = weights.source
    cfg, overruled = scoring_config(layers, weights, has_file=bool(args.config_file))
    return Plan(cfg, eval_only=True, weights=weights, overruled=overruled)


def _run_to_score(
    cfg: CfgNode, is_named: bool, resume: bool, folder: Path | None
) -> Weights | None:
    """Choose between a run's last checkpoint and MODEL.WEIGHTS.

    MODEL.WEIGHTS is also where training starts, and nobody wants that scored in a run's place.

    Args:
        cfg: from the files and the command line.
        is_named: whether the command line gives MODEL.WEIGHTS.
        resume: whether --resume asks for the run in OUTPUT_DIR.
        folder: the run's, if its own config.yaml was given.

    Returns:
        The run's last checkpoint, or None to score MODEL.WEIGHTS.
    """
    source = cfg.MODEL.WEIGHTS
    is_official = source in OFFICIAL_URLS.values()
    is_whole_model = bool(source)
    if is_official:  # the config may name no model, as the checkpoint will
        is_whole_model = names_model(cfg) and model_class(cfg).is_segmenter_only()
    if not resume and (is_named or (is_whole_model and not folder)):
        return None

    last = read_last_checkpoint(folder or Path(cfg.OUTPUT_DIR))
    if is_named:
        if last is None or last.config is None:
            return None
        started_from = recorded_settings(last).asked["MODEL.WEIGHTS"]
        return last if started_from == source else None
    if last is None and not (is_official and is_whole_model):
        raise PsgError(
            f"--eval-only needs MODEL.WEIGHTS CHECKPOINT: there is none in {cfg.OUTPUT_DIR}"
        )
    return last


def _check_training(plan: Plan, resume: bool) -> None:
    cfg = plan.cfg
    if cfg.SOLVER.IMS_PER_BATCH % plan.cluster.world_size:
        raise PsgError(
            f"SOLVER.IMS_PER_BATCH {cfg.SOLVER.IMS_PER_BATCH} does not divide among "
            f"{plan.cluster.world_size} processes"
        )
    if not cfg.DATASETS.TRAIN:
        raise PsgError("there is nothing to train on: DATASETS.TRAIN is empty")
    sampler_class(cfg)  # which refuses a name that is not registered
    metrics = task_of(cfg).measures
    if cfg.TEST.BEST_BY not in metrics:
        raise PsgError(f"for this model, TEST.BEST_BY must be one of {', '.join(metrics)}")
    if not resume and any(Path(cfg.OUTPUT_DIR).glob("model_*.pth")):
        raise PsgError(
            f"{cfg.OUTPUT_DIR} holds checkpoints. Add --resume to go on, or give another OUTPUT_DIR"
        )
