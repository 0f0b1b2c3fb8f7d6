"""The optimiser and its schedule, for our trainer and for detectron2's."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.solver import LRMultiplier
from fvcore.common.param_scheduler import ParamScheduler
from torch import Tensor, nn

from psg_blip.utils.errors import PsgError


def build_adamw(cfg: CfgNode, model: nn.Module, fused: bool = True) -> torch.optim.Optimizer:
    """Build AdamW at the full learning rates. It does not clip the gradient.

    Args:
        cfg: the SOLVER section is read.
        model: its frozen parameters are left out.
        fused: whether to update all parameters in a few kernels.

    Returns:
        An optimiser with two groups. The second is the backbone's, at its lower rate.
    """
    solver = cfg.SOLVER
    backbone = []
    others = []
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        if name.startswith("backbone."):
            backbone.append(parameter)
        else:
            others.append(parameter)
    groups: list[dict[str, Any]] = [
        {"params": others, "lr": solver.BASE_LR},
        {"params": backbone, "lr": solver.BASE_LR * solver.BACKBONE_MULTIPLIER},
    ]
    return torch.optim.AdamW(
        groups, betas=solver.BETAS, weight_decay=solver.WEIGHT_DECAY, fused=fused or None
    )


def clip_gradient(cfg: CfgNode, optimizer: torch.optim.Optimizer) -> Tensor:
    """Clip the L2 norm of the whole model's gradient, as SOLVER.CLIP_GRADIENTS says.

    Returns:
        The norm before clipping, as a scalar on the model's device.
    """
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    clipping = cfg.SOLVER.CLIP_GRADIENTS
    if clipping.ENABLED:
        return nn.utils.clip_grad_norm_(parameters, clipping.CLIP_VALUE, foreach=True)
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    return nn.utils.get_total_norm(gradients, foreach=True)


@dataclass(frozen=True)
class Schedule(ParamScheduler):
    """The learning rate as a function of the step alone, so a resumed run needs no state for it.

    Attributes:
        solver: the config's SOLVER section.
        num_images: the images in an epoch.
    """

    solver: CfgNode
    num_images: int

    @property
    def steps(self) -> int:
        """The length of the run: SOLVER.MAX_ITER or, if that is 0, SOLVER.EPOCHS in steps."""
        solver = self.solver
        return solver.MAX_ITER or math.ceil(solver.EPOCHS * self.num_images / solver.IMS_PER_BATCH)

    def factor(self, step: int) -> float:
        """What each group's full learning rate is multiplied by at this step, from 0."""
        return self._decay(step) * self._warmup(step)

    def __call__(self, where: float) -> float:
        """`factor`, as detectron2 asks for it: by the share of the run that is done."""
        return self.factor(round(where * self.steps))

    def _decay(self, step: int) -> float:
        solver = self.solver
        if solver.LR_SCHEDULER_NAME == "WarmupCosineLR":
            return (1 + math.cos(math.pi * step / self.steps)) / 2
        milestones = solver.STEPS
        if not milestones:
            milestones = [self.steps * epoch / solver.EPOCHS for epoch in solver.DECAY_EPOCHS]
        return solver.GAMMA ** sum(step >= milestone for milestone in milestones)

    def _warmup(self, step: int) -> float:
        solver = self.solver
        if step >= solver.WARMUP_ITERS:
            return 1.0
        progress = step / solver.WARMUP_ITERS if solver.WARMUP_METHOD == "linear" else 0
        return solver.WARMUP_FACTOR + (1 - solver.WARMUP_FACTOR) * progress


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    """For a trainer of your own: the recipe's AdamW, which clips the gradient before each step."""
    # Not fused, as a GradScaler would leave a fused optimiser's gradient scaled at the clipping.
    optimizer = build_adamw(cfg, model, fused=False)

    def clip(optimizer: torch.optim.Optimizer, *_: object) -> None:
        clip_gradient(cfg, optimizer)

    optimizer.register_step_pre_hook(clip)
    return optimizer


def build_lr_scheduler(cfg: CfgNode, optimizer: torch.optim.Optimizer) -> LRMultiplier:
    """For a trainer of your own: the recipe's schedule over SOLVER.MAX_ITER steps."""
    num_steps = cfg.SOLVER.MAX_ITER
    if not num_steps:
        raise PsgError(
            "this trainer needs SOLVER.MAX_ITER, which is 0. "
            "For SOLVER.EPOCHS, set it to Schedule(cfg.SOLVER, number_of_images).steps"
        )
    return LRMultiplier(optimizer, Schedule(cfg.SOLVER, num_images=0), num_steps)
