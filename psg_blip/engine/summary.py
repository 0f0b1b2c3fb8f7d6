"""A run's first screen: the model, the data, the device, the steps and the output folder."""

from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm

from psg_blip.settings.effects import why_no_effect
from psg_blip.utils.precision import has_bf16

from .arguments import Plan
from .datasets import RunData
from .device import device_name
from .solver import Schedule


def summarise(plan: Plan, data: RunData, ims_per_forward: int = 1) -> str:
    """A few lines that let a user see that this is the run that they meant.

    Args:
        plan: with its weights read.
        data: the run's.
        ims_per_forward: in training, the trainer's.
    """
    cfg = plan.cfg
    rows = {
        "model": cfg.MODEL.META_ARCHITECTURE,
        "weights": describe_weights(plan),
        "data": describe_data(data),
        "device": _describe_device(cfg, cfg.TEST.AMP if plan.eval_only else cfg.SOLVER.AMP.ENABLED),
        "steps": "" if plan.eval_only else _describe_steps(plan, data, ims_per_forward),
        "output": f"{Path(cfg.OUTPUT_DIR)}; the details go to log.txt there",
    }
    lines = [f"  {label:<9}{text}" for label, text in rows.items() if text]
    return "\n".join(["Evaluating" if plan.eval_only else "Training", *lines])


def describe_weights(plan: Plan) -> str:
    """Where the model's weights come from."""
    if plan.weights is not None:
        return plan.weights.source
    model = plan.cfg.MODEL
    pretrained = []
    if not why_no_effect("MODEL.TIMM.WEIGHTS", plan.cfg) and model.TIMM.WEIGHTS:
        pretrained.append(f"the backbone is timm's {model.TIMM.NAME} ({model.TIMM.WEIGHTS})")
    if not why_no_effect("MODEL.BLIP2.WEIGHTS", plan.cfg) and model.BLIP2.WEIGHTS:
        pretrained.append(f"BLIP-2 is {model.BLIP2.WEIGHTS}")
    if not pretrained:
        return "MODEL.WEIGHTS is empty, so the weights are random"
    return f"{' and '.join(pretrained)}, and the other layers start untrained"


def describe_data(data: RunData) -> str:
    """The number of images in each split."""
    parts = []
    if data.training:
        parts.append(f"{len(data.training):,} images of {', '.join(data.train_names)} to train on")
    for name, split in (data.validation | data.test).items():
        parts.append(f"{len(split.records):,} images of {name} to score")
    return "; ".join(parts)


def _describe_device(cfg: CfgNode, mixed_precision: bool) -> str:
    device = torch.device(cfg.MODEL.DEVICE)
    text = f"{device_name(device)}, in {'bf16' if mixed_precision and has_bf16(device) else 'fp32'}"
    if comm.get_world_size() > 1:
        text += f"; {comm.get_world_size()} processes"
    return text


def _describe_steps(plan: Plan, data: RunData, ims_per_forward: int) -> str:
    cfg = plan.cfg
    num_steps = Schedule(cfg.SOLVER, len(data.training)).steps
    batch_size = cfg.SOLVER.IMS_PER_BATCH
    num_epochs = num_steps * batch_size / len(data.training)
    per_forward = min(ims_per_forward, batch_size // comm.get_world_size())
    text = (
        f"{num_steps:,} at batch {batch_size} ({per_forward} in a forward pass), "
        f"{num_epochs:,.1f} epochs, seed {cfg.SEED}"
    )
    if plan.trainer_state:
        text += f"; going on after {plan.trainer_state['steps']} steps"
    return text
