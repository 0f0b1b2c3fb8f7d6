"""From a checkpoint alone to a model that is ready for inference."""

from pathlib import Path
from typing import Any

import torch
from detectron2.config import get_cfg
from detectron2.modeling import build_model

from psg_blip.checkpoint import Weights
from psg_blip.config import CONFIGS, add_psg_config, set_vocabulary
from psg_blip.utils.errors import PsgError


class LoadedCheckpoint:
    """A checkpoint and its config, which may be changed before `build`.

    Args:
        checkpoint: a checkpoint's path or URL, a packed folder, or a packed model's hub name.
        device: by default the GPU, if there is one.
        official_config: the shipped config for an official Mask2Former file, which has none of
            its own. Without it, such a file is refused.
    """

    def __init__(
        self, checkpoint: str | Path, device: str | None = None, official_config: str | None = None
    ) -> None:
        self.weights = Weights(str(checkpoint))
        self.cfg = get_cfg()
        add_psg_config(self.cfg)
        if self.weights.config is not None:
            self.weights.apply_to_cfg(self.cfg)
            self.cfg.TEST.AMP = self.weights.config.TEST.AMP
        elif official_config:
            self.cfg.merge_from_file(str(CONFIGS / official_config))
            set_vocabulary(self.cfg, self.weights.vocabulary)
        else:
            raise PsgError(
                f"{checkpoint} is not a psg-blip checkpoint. "
                "An official Mask2Former file goes in `predict --segmenter`"
            )
        self.cfg.MODEL.DEVICE = usable_device(device)
        self.name = self.cfg.MODEL.META_ARCHITECTURE

    @classmethod
    def of(
        cls, checkpoint: "str | Path | LoadedCheckpoint", device: str | None
    ) -> "LoadedCheckpoint":
        return checkpoint if isinstance(checkpoint, LoadedCheckpoint) else cls(checkpoint, device)

    def build(self) -> Any:
        model = build_model(self.cfg).eval()
        self.weights.restore(model, self.cfg)
        return model


def usable_device(device: str | None) -> str:
    """The device, once it is seen to work. By default it is the GPU, if there is one."""
    device = str(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise PsgError(f"cannot use the device {device!r}: {str(error).splitlines()[0]}") from None
    return device
