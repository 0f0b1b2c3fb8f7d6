"""From a checkpoint alone to a model that is ready for inference."""

from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model

from psg_blip.config import check_model_names, set_vocabulary
from psg_blip.config.defaults import default_config
from psg_blip.config.layers import load_config
from psg_blip.config.paths import CONFIGS
from psg_blip.data.catalog import model_vocabulary
from psg_blip.utils.errors import PsgError

from .weights import Weights


class LoadedCheckpoint:
    """A checkpoint and its config, which may be changed before `build`.

    Args:
        checkpoint: a checkpoint's path or URL, a packed folder, or a packed model's hub name.
        device: by default the GPU, if there is one.
        official_config: the shipped config for an official Mask2Former file, which has none of
            its own. Without this or `config`, such a file is refused.
        config: for a file that detectron2's `DetectionCheckpointer` saved: the config that it was
            trained with, or that config's path.

    Attributes:
        weights: the file's content.
        cfg: the config that `build` uses.
    """

    def __init__(
        self,
        checkpoint: str | Path,
        device: str | None = None,
        official_config: str | None = None,
        *,
        config: str | Path | CfgNode | None = None,
    ) -> None:
        self.weights = Weights(str(checkpoint))
        if self.weights.config is not None:
            if config is not None:
                raise PsgError(f"{checkpoint} holds its own config, so it takes no other")
            self.cfg = default_config()
            self.weights.give_architecture(self.cfg)
            self.cfg.TEST.AMP = self.weights.config.TEST.AMP
        elif config is not None:
            self.cfg = self._adopt(config)
        elif official_config and self.weights.is_official:
            self.cfg = self._adopt(CONFIGS / official_config)
        else:
            raise PsgError(
                f"{checkpoint} is not a psg-blip checkpoint. An official Mask2Former file goes in "
                "`predict --segmenter`. A file from detectron2's checkpointer needs its config: "
                "give --config-file to `predict` or `pack`, or `config=` to `Predictor`"
            )
        self.cfg.MODEL.DEVICE = usable_device(device)

    def _adopt(self, config: str | Path | CfgNode) -> CfgNode:
        """Take the caller's config for a file that has none."""
        cfg = config.clone() if isinstance(config, CfgNode) else load_config(config)
        cfg.defrost()
        cfg.MODEL.TIMM.WEIGHTS = ""  # the file holds the backbone
        check_model_names(cfg)
        if self.weights.is_official:
            self.weights.give_architecture(cfg)
        else:
            self.weights.vocabulary = model_vocabulary(cfg)
            self.weights.config = cfg
        set_vocabulary(cfg, self.weights.vocabulary)
        return cfg

    @property
    def name(self) -> str:
        """The name of the model's class."""
        return self.cfg.MODEL.META_ARCHITECTURE

    @classmethod
    def of(
        cls,
        checkpoint: "str | Path | LoadedCheckpoint",
        device: str | None,
        config: str | Path | CfgNode | None = None,
    ) -> "LoadedCheckpoint":
        """Load the checkpoint, unless it is loaded already."""
        if isinstance(checkpoint, LoadedCheckpoint):
            return checkpoint
        return cls(checkpoint, device, config=config)

    def build(self) -> Any:
        """The model with its weights, on its device and in evaluation mode."""
        model = build_model(self.cfg).eval()
        self.weights.restore(model, self.cfg)
        return model


def usable_device(device: str | None) -> str:
    """The device, once it is seen to work. By default it is the GPU, if there is one."""
    if not device:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    device = str(device)
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise PsgError(f"cannot use the device {device!r}: {str(error).splitlines()[0]}") from None
    return device
