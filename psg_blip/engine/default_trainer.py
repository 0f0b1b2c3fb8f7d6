"""detectron2's own DefaultTrainer, with psg-blip's mapper, optimiser, schedule and evaluator."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.data import build_detection_test_loader, build_detection_train_loader
from detectron2.engine import DefaultTrainer
from detectron2.evaluation import DatasetEvaluator
from detectron2.solver import LRMultiplier
from torch import nn

from psg_blip.checkpoint import Weights
from psg_blip.data.catalog import load_dataset
from psg_blip.data.records import Record
from psg_blip.modeling.base.task import task_of
from psg_blip.utils.precision import mixed_precision

from . import solver


class PsgDefaultTrainer(DefaultTrainer):
    """Use it as the base of your own DefaultTrainer, or copy the methods that you need.

    The loop, the loader, the hooks and the checkpoints stay detectron2's. So it does not
    accumulate gradients or cut a validation split, and a resumed run draws other samples.

    Args:
        cfg: a psg-blip config. It is not changed.
    """

    def __init__(self, cfg: CfgNode) -> None:
        cfg = cfg.clone()
        cfg.defrost()
        if cfg.MODEL.DEVICE == "auto":
            cfg.MODEL.DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
        records = []
        for name in cfg.DATASETS.TRAIN:
            records += load_dataset(name).records
        cfg.SOLVER.MAX_ITER = solver.Schedule(cfg.SOLVER, len(records)).steps
        # detectron2's mixed precision is fp16, and the models are made for bf16.
        uses_amp = cfg.SOLVER.AMP.ENABLED
        cfg.SOLVER.AMP.ENABLED = False
        super().__init__(cfg)

        model = self.checkpointer.model  # without DistributedDataParallel around it
        if cfg.MODEL.WEIGHTS:
            Weights(cfg.MODEL.WEIGHTS).initialise(model, cfg)
        model.read_labels(records)
        model.prepare_training()
        model.forward = mixed_precision(model.device, uses_amp)(model.forward)

    def resume_or_load(self, resume: bool = True) -> None:
        """Go on from the last checkpoint, if there is one. MODEL.WEIGHTS is loaded already."""
        if resume and self.checkpointer.has_checkpoint():
            super().resume_or_load(resume=True)

    def state_dict(self) -> dict[str, Any]:
        """detectron2 0.6 would leave the optimiser's state out of its checkpoints."""
        return super().state_dict() | {"optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.optimizer.load_state_dict(state_dict["optimizer"])

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
        return solver.build_optimizer(cfg, model)

    @classmethod
    def build_lr_scheduler(cls, cfg: CfgNode, optimizer: torch.optim.Optimizer) -> LRMultiplier:
        return solver.build_lr_scheduler(cfg, optimizer)

    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> Iterable[list[Record]]:
        return build_detection_train_loader(cfg, mapper=task_of(cfg).training_mapper(cfg))

    @classmethod
    def build_test_loader(cls, cfg: CfgNode, dataset_name: str) -> Any:
        mapper = task_of(cfg).inference_mapper(cfg, load_dataset(dataset_name))
        return build_detection_test_loader(cfg, dataset_name, mapper=mapper)

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> DatasetEvaluator:
        folder = Path(cfg.OUTPUT_DIR, "inference", dataset_name)
        return task_of(cfg).evaluator(cfg, load_dataset(dataset_name), folder)
