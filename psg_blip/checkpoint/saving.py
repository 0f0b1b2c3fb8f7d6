"""Writes a checkpoint. docs/formats.md describes the file."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode

from psg_blip.config import set_vocabulary
from psg_blip.modeling.base.model import BaseModel
from psg_blip.utils.files import written_whole
from psg_blip.utils.weight_files import is_under

FORMAT = "psg-blip checkpoint"
VERSION = 1


def checkpoint_content(model: BaseModel, cfg: CfgNode) -> dict[str, Any]:
    """What a checkpoint holds besides the training state: tensors and plain data."""
    cfg = cfg.clone()
    cfg.defrost()
    set_vocabulary(cfg, model.vocabulary)
    model.prepare_saved_config(cfg)
    left_out = model.fetched_parts(cfg)
    state = model.state_dict()
    for name in [name for name in state if is_under(name, tuple(left_out))]:
        del state[name]
    return {
        "format": FORMAT,
        "version": VERSION,
        "config": cfg.dump(),
        "vocabulary": asdict(model.vocabulary),
        "blip2_left_out": left_out.get("blip2"),
        "model": state,
    }


def save_checkpoint(
    path: Path, model: BaseModel, cfg: CfgNode, trainer: dict[str, Any] | None = None
) -> None:
    """Save a model with its config and its vocabulary. The file appears whole or not at all.

    Args:
        path: the file to write.
        model: any model of psg-blip.
        cfg: the config that it was built from.
        trainer: what a run needs to resume, as tensors and plain data.
    """
    content = checkpoint_content(model, cfg) | {"trainer": trainer}
    with written_whole(path) as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # PyTorch hides a failed write behind an error of its own
            raise error.__context__ or error from None
