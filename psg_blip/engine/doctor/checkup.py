"""The doctor's checks, in their order."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from detectron2.config import CfgNode
from detectron2.utils import comm

from psg_blip.data.coco import COCO
from psg_blip.engine.arguments import DEFAULT_CONFIG, Plan, make_plan
from psg_blip.engine.datasets import RunData, load_run_data
from psg_blip.engine.launch import launch
from psg_blip.engine.leakage import require_unseen, trained_on_by
from psg_blip.engine.model import build_run_model
from psg_blip.engine.run import require_same_run
from psg_blip.engine.summary import describe_weights
from psg_blip.engine.trainer import Trainer
from psg_blip.modeling.base.model import BaseModel
from psg_blip.utils.errors import PsgError

from . import machine
from .dataset import check_dataset
from .report import Finding, Report, show
from .steps import check_steps

FETCH_ADVICE = (
    "If this machine is offline, first run `psg-blip doctor --no-steps` with the same config on "
    "one that is online and shares its TORCH_HOME and HF_HOME"
)
BUG_ADVICE = "If nothing above explains it, report it with this whole output"


def run_doctor(args: argparse.Namespace) -> None:
    """Check the run that these arguments describe, and print a report.

    Args:
        args: those of `psg-blip train`, and `no_steps`, which leaves out the training steps.

    Raises:
        PsgError: if a check failed.
    """
    try:
        plan = make_plan(argparse.Namespace(**vars(args), eval_only=False))
    except PsgError as error:
        for finding in machine.check_versions():
            show("versions", finding)
        show("settings", Finding(str(error), "FAILED"))
        raise PsgError("the other checks need sound settings") from None
    settings = " ".join([args.config_file or DEFAULT_CONFIG.name, *args.opts])
    checkup = Checkup(plan, settings)
    launch(partial(checkup.run, with_steps=not args.no_steps), plan.cfg.MODEL.DEVICE, plan.cluster)


class Checkup:
    """One process's checks. Each leaves what the later ones need, such as the data or the model.

    Args:
        plan: the run to check.
        settings: its config file and overrides, as the user gave them.
    """

    def __init__(self, plan: Plan, settings: str) -> None:
        self.plan = plan
        self.settings = settings
        self.data: RunData | None = None
        self.model: BaseModel | None = None
        self.model_cfg: CfgNode | None = None

    def run(self, with_steps: bool) -> None:
        """Run each check that the earlier ones allow."""
        cfg = self.plan.cfg
        self.plan.fix_seed()
        report = Report()
        report.check("versions", machine.check_versions, BUG_ADVICE)
        report.add("settings", [Finding(self.settings)])
        has_device = report.check(
            "device",
            partial(machine.check_device, cfg),
            "See whether `nvidia-smi` shows a fault, and whether this PyTorch supports the card",
        )
        if has_device:
            collective = partial(machine.check_collective, cfg)
            report.check("collective", collective, machine.COLLECTIVE_ADVICE, communicates=True)
        report.check(
            "dataset",
            self._load_data,
            "datasets/README.md says where the data goes, and `psg-blip check` lists its faults",
        )
        if has_device and report.check("weights", self._build_model, FETCH_ADVICE):
            report.check("tokenizer", self._prepare_training, FETCH_ADVICE)
        report.check(
            "output",
            partial(machine.check_output_folder, cfg, self.model),
            "Give another OUTPUT_DIR, or lower SOLVER.CHECKPOINTS_KEPT",
        )
        if with_steps and not report.failed:
            report.check("steps", self._train, BUG_ADVICE, communicates=True)
        else:
            reason = "they need the checks above to pass" if with_steps else "--no-steps was given"
            report.add("steps", [Finding(reason, "skipped")])

        comm.synchronize()  # the first process to end gets the others killed
        if report.failed:
            raise PsgError(f"these checks failed: {', '.join(report.failed)}")
        if comm.is_main_process():
            print(f"\nNo check failed. Warnings: {report.num_warnings}.")

    def _load_data(self) -> Iterator[Finding]:
        self.data = load_run_data(self.plan.cfg, training=True)
        yield from check_dataset(self.plan.cfg, self.data)

    def _build_model(self) -> Iterator[Finding]:
        """Fetch and load the pretrained files. They are wanted even where there is no data yet."""
        self.plan.read_weights()
        if self.data:
            vocabulary = self.data.vocabulary
        elif self.plan.weights and self.plan.weights.vocabulary.predicates:
            vocabulary = self.plan.weights.vocabulary
        else:
            vocabulary = replace(COCO, predicates=("on",))
        self.model_cfg, self.model = build_run_model(self.plan, vocabulary)
        if self.data and not self.plan.resumed_from:
            self.model.read_labels(self.data.training)

        parameters = list(self.model.parameters())
        total = sum(parameter.numel() for parameter in parameters)
        trained = sum(parameter.numel() for parameter in parameters if parameter.requires_grad)
        yield Finding(describe_weights(self.plan))
        yield Finding(
            f"{type(self.model).__name__} has all its files, and {total / 1e6:,.1f} million "
            f"parameters; it trains {trained / 1e6:,.1f} million"
        )

    def _prepare_training(self) -> Iterator[Finding]:
        assert self.model is not None
        self.model.prepare_training()
        yield Finding("it is loaded, if the model needs one")

    def _train(self) -> Iterator[Finding]:
        assert self.data is not None and self.model is not None
        plan = self.plan
        require_same_run(plan, self.data)
        require_unseen(self.data, trained_on_by(plan.weights, self.data), plan.cfg.MODEL.WEIGHTS)
        steps_done = plan.trainer_state["steps"] if plan.trainer_state else 0
        trainer = Trainer(self.model_cfg, self.model, self.data.training)
        yield from check_steps(trainer, self.data.training, steps_done)
