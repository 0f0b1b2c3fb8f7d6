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

from .levels import STRIDES

PRETRAINED = "pretrained"
# The first set of options lets a ViT take images of any size, and the second a Swin.
ANY_SIZE_OPTIONS: tuple[dict[str, Any], ...] = (
    {"dynamic_img_size": True, "dynamic_img_pad": True},
    {"strict_img_size": False},
)


class TimmBackbone(Backbone):
    """Each of res2 to res5 is the model's level of the nearest stride, resized where needed.

    It stays in eval mode, so batch norm keeps its statistics and nothing is dropped at random.

    Args:
        cfg: MODEL.TIMM names the model and its weights.
    """

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        self.name = cfg.MODEL.TIMM.NAME
        self.net: Any
        self.net, self.fixed_size = _create_model(self.name, cfg.MODEL.TIMM.WEIGHTS)
        strides = self.net.feature_info.reduction()
        channels = self.net.feature_info.channels()
        self.levels = {name: _nearest_level(strides, stride) for name, stride in STRIDES.items()}
        self._out_features = list(STRIDES)
        self._out_feature_strides = STRIDES
        self._out_feature_channels = {name: channels[level] for name, level in self.levels.items()}

        # These turn the config's normalisation into the one that the weights were trained with.
        timm_mean = 255 * torch.tensor(self.net.pretrained_cfg["mean"])
        timm_std = 255 * torch.tensor(self.net.pretrained_cfg["std"])
        scale = torch.tensor(cfg.MODEL.PIXEL_STD) / timm_std
        shift = (torch.tensor(cfg.MODEL.PIXEL_MEAN) - timm_mean) / timm_std
        self.scale = nn.Buffer(scale[:, None, None], persistent=False)
        self.shift = nn.Buffer(shift[:, None, None], persistent=False)

        self.eval()
        self._freeze(cfg.MODEL.BACKBONE.FREEZE_AT)

    def train(self, mode: bool = True) -> Self:
        """Stay in eval mode."""
        return super().train(False)

    def enable_gradient_checkpointing(self) -> None:
        """Switch on timm's own gradient checkpointing."""
        try:
            self.net.set_grad_checkpointing(True)
        except (AssertionError, AttributeError):
            raise PsgError(
                f"timm has no gradient checkpointing for {self.name}: "
                "set MODEL.GRADIENT_CHECKPOINTING False"
            ) from None

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """From (B, 3, H, W) images to res2 … res5, each (B, C, H / stride, W / stride)."""
        height, width = images.shape[2:]
        images = torch.addcmul(self.shift, images, self.scale)
        if self.fixed_size:
            images = F.interpolate(images, self.fixed_size, mode="bilinear", antialias=True)
        levels = self.net(images)

        features = {}
        for name, stride in STRIDES.items():
            level = levels[self.levels[name]]
            if getattr(self.net, "output_fmt", "") == "NHWC":
                level = level.permute(0, 3, 1, 2)
            size = (height // stride, width // stride)
            if level.shape[2:] != size:
                level = F.interpolate(level, size, mode="bilinear")
            features[name] = level
        return features

    def _freeze(self, freeze_at: int) -> None:
        """Freeze what res<freeze_at> depends on, and what no level depends on.

        timm's models share no names for their stages, so a trial pass finds these parameters.
        """
        if freeze_at >= 5:
            self.requires_grad_(False)
            return
        with torch.enable_grad():
            features = self(torch.zeros(1, 3, 128, 128))
            trained = self._parameters_behind(list(features.values()))
            if freeze_at >= 2:
                trained -= self._parameters_behind([features[f"res{freeze_at}"]])
        for parameter in self.parameters():
            parameter.requires_grad_(parameter in trained)

    def _parameters_behind(self, outputs: list[Tensor]) -> set[nn.Parameter]:
        """The trainable parameters that get a gradient from these outputs."""
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        totals = [output.sum() for output in outputs]
        gradients = torch.autograd.grad(totals, parameters, retain_graph=True, allow_unused=True)
        return {
            parameter
            for parameter, gradient in zip(parameters, gradients, strict=True)
            if gradient is not None
        }


def _nearest_level(strides: list[int], wanted: int) -> int:
    """The index of the stride nearest to `wanted`. Of equal ones, the deepest level wins."""
    deepest_first = reversed(range(len(strides)))
    return min(deepest_first, key=lambda level: abs(math.log(strides[level] / wanted)))


def _create_model(name: str, weights: str) -> tuple[nn.Module, tuple[int, int] | None]:
    """timm's model, and its input size if it takes only one."""
    import timm  # slow to import

    if ":" in name or not timm.is_model(name):
        raise PsgError(f"MODEL.TIMM.NAME: timm {timm.__version__} has no model {name!r}")
    options: dict[str, Any] = {"pretrained": bool(weights), "features_only": True}
    if weights not in ("", PRETRAINED):
        if not Path(weights).is_file():
            raise PsgError(f"MODEL.TIMM.WEIGHTS: no file at {Path(weights).absolute()}")
        options["pretrained_cfg_overlay"] = {"file": weights, "custom_load": False}

    try:
        pretrained_cfg = timm.get_pretrained_cfg(name, allow_unregistered=False)
        if not pretrained_cfg or not pretrained_cfg.fixed_input_size:
            return timm.create_model(name, **options), None
        # Other models refuse these options, or accept them to no effect, so each set is tried.
        for any_size in ANY_SIZE_OPTIONS:
            with suppress(TypeError, AssertionError, RuntimeError), torch.no_grad():
                net = timm.create_model(name, **options, **any_size)
                net.eval()(torch.zeros(1, 3, 96, 160))
                return net, None
        return timm.create_model(name, **options), pretrained_cfg.input_size[1:]
    except Exception as error:  # the hub, the file's readers and each model raise their own
        raise PsgError(
            f"cannot make a backbone of timm's {name}: {error}. "
            "MODEL.TIMM.WEIGHTS takes a local file"
        ) from None
