"""Any of timm's models as a backbone, by name."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.modeling import Backbone
from torch import Tensor, nn

from psg_blip.utils.errors import PsgError

STRIDES = {"res2": 4, "res3": 8, "res4": 16, "res5": 32}
PRETRAINED = "pretrained"


class TimmBackbone(Backbone):
    """Each of res2 to res5 is the model's level of the nearest stride, resized if need be, as a plain ViT's must be.

    It stays in eval mode, so batch norm keeps its statistics and nothing is dropped at random.
    """

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        self.net: Any
        self.net, self.fixed_size = _create(cfg.MODEL.TIMM.NAME, cfg.MODEL.TIMM.WEIGHTS)
        strides, channels = self.net.feature_info.reduction(), self.net.feature_info.channels()
        self.levels = {
            name: min(
                reversed(range(len(strides))),
                key=lambda level: abs(math.log(strides[level] / stride)),
            )
            for name, stride in STRIDES.items()
        }
        self._out_features, self._out_feature_strides = list(STRIDES), STRIDES
        self._out_feature_channels = {name: channels[level] for name, level in self.levels.items()}

        # From the config's normalisation to the one that these weights were trained with.
        mean, std = (
            255 * torch.tensor(self.net.pretrained_cfg[key])[:, None, None]
            for key in ("mean", "std")
        )
        self.scale = nn.Buffer(
            torch.tensor(cfg.MODEL.PIXEL_STD)[:, None, None] / std, persistent=False
        )
        self.shift = nn.Buffer(
            (torch.tensor(cfg.MODEL.PIXEL_MEAN)[:, None, None] - mean) / std, persistent=False
        )
        self.eval()._freeze(cfg.MODEL.BACKBONE.FREEZE_AT)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        (height, width), x = x.shape[2:], torch.addcmul(self.shift, x, self.scale)
        levels = self.net(
            F.interpolate(x, self.fixed_size, mode="bilinear", antialias=True)
            if self.fixed_size
            else x
        )
        features = {}
        for name, stride in STRIDES.items():
            level, size = levels[self.levels[name]], (height // stride, width // stride)
            level = (
                level.permute(0, 3, 1, 2)
                if getattr(self.net, "output_fmt", "") == "NHWC"
                else level
            )
            features[name] = (
                level if level.shape[2:] == size else F.interpolate(level, size, mode="bilinear")
            )
        return features

    def _freeze(self, stage: int) -> None:
        """Freeze what res<stage> depends on, and what no level does, which DistributedDataParallel would wait for."""
        if stage >= 5:
            self.requires_grad_(False)
            return
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        with torch.enable_grad():
            features = {
                name: level.sum() for name, level in self(torch.zeros(1, 3, 128, 128)).items()
            }
            outputs = [
                torch.stack(list(features.values())).sum(),
                *([features[f"res{stage}"]] if stage >= 2 else []),
            ]
            found = [
                torch.autograd.grad(y, parameters, retain_graph=True, allow_unused=True)
                for y in outputs
            ]
        for parameter, used, *early in zip(parameters, *found, strict=True):
            parameter.requires_grad_(
                used is not None and all(gradient is None for gradient in early)
            )


def _create(name: str, weights: str) -> tuple[nn.Module, tuple[int, int] | None]:
    """The model, and the one size that it takes, if it takes no other."""
    import timm  # slow to import

    if ":" in name or not timm.is_model(name):
        raise PsgError(f"MODEL.TIMM.NAME: timm {timm.__version__} has no model {name!r}")
    if weights not in ("", PRETRAINED) and not Path(weights).is_file():
        raise PsgError(f"MODEL.TIMM.WEIGHTS: no file at {Path(weights).absolute()}")
    options: dict[str, Any] = {"pretrained": bool(weights), "features_only": True}
    options["pretrained_cfg_overlay"] = (
        {} if weights in ("", PRETRAINED) else {"file": weights, "custom_load": False}
    )
    try:
        settings = timm.get_pretrained_cfg(name, allow_unregistered=False)
        if not settings or not settings.fixed_input_size:
            return timm.create_model(name, **options), None
        # These options free ViT and Swin from their one size. Other models refuse them, or take them to no effect.
        for free in (
            {"dynamic_img_size": True, "dynamic_img_pad": True},
            {"strict_img_size": False},
        ):
            with suppress(TypeError, AssertionError, RuntimeError), torch.no_grad():
                net = timm.create_model(name, **options, **free)  # type: ignore[arg-type]
                net.eval()(torch.zeros(1, 3, 96, 160))
                return net, None
        return timm.create_model(name, **options), settings.input_size[1:]
    except Exception as error:  # the hub, the file's readers and each model raise their own
        raise PsgError(
            f"cannot make a backbone of timm's {name}: {error}. MODEL.TIMM.WEIGHTS takes a local file"
        ) from None
