"""From a checkpoint alone to a model that is ready for inference."""

from pathlib import Path
from typing import Any

import torch
from detectron2.config import get_cfg
from detectron2.modeling import build_model

from .checkpoint import Weights
from .config import add_psg_config
from .errors import PsgError


class Trained:
    """A checkpoint and its config, which may be changed before `build`. The device is the GPU, if there is one."""

    def __init__(self, checkpoint: str | Path, device: str | None = None) -> None:
        self.weights, self.cfg = Weights(str(checkpoint)), get_cfg()
        if self.weights.config is None:
            raise PsgError(f"{checkpoint} is not a psg-blip checkpoint")
        add_psg_config(self.cfg)
        self.weights.give_architecture(self.cfg)
        self.cfg.MODEL.DEVICE = _usable(str(device or self.cfg.MODEL.DEVICE))
        self.cfg.TEST.AMP = self.weights.config.TEST.AMP
        self.name = self.cfg.MODEL.META_ARCHITECTURE

    @classmethod
    def of(cls, checkpoint: "str | Path | Trained", device: str | None) -> "Trained":
        return checkpoint if isinstance(checkpoint, Trained) else cls(checkpoint, device)

    def build(self) -> Any:
        model = build_model(self.cfg).eval()
        self.weights.restore(model, self.cfg)
        return model


def _usable(device: str) -> str:
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise PsgError(f"cannot use the device {device!r}: {str(error).splitlines()[0]}") from None
    return device
