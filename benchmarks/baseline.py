"""The baseline: transformers' Mask2Former alone, with random weights."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from psg_blip.modeling.base.image_model import padded_size

from . import workload
from .steps import Size, Sizes


class _Baseline:
    """What inference and training share.

    Args:
        device: "cpu" or "cuda".
        precision: "fp32", or "bf16" for autocast.
        swin: whether the backbone is Swin-T. Otherwise it is a ResNet-50.
    """

    def __init__(self, device: str, precision: str, swin: bool = False) -> None:
        import transformers

        hub: Any = transformers
        hub.logging.set_verbosity_error()
        backbone_config = hub.SwinConfig if swin else hub.ResNetConfig
        config = hub.Mask2FormerConfig(
            backbone_config=backbone_config(out_features=["stage1", "stage2", "stage3", "stage4"]),
            num_labels=len(workload.VOCABULARY.classes),
        )
        self.model: nn.Module = hub.Mask2FormerForUniversalSegmentation(config).to(device).eval()
        self.device = torch.device(device)
        self.precision = precision
        # As in psg-blip. cuDNN would build a plan for each new size, which is not the model's cost.
        torch.backends.cuda.enable_cudnn_sdp(False)

    def padded(self, images: Tensor, size: Size) -> Tensor:
        """(…, H, W) on the device, as floats, and padded to this size."""
        padding = 0, size[1] - images.shape[-1], 0, size[0] - images.shape[-2]
        return F.pad(images.to(self.device).float(), padding)

    def forward(self, photos: list[Tensor], size: Size, **targets: list[Tensor]) -> Tensor:
        pixels = torch.stack([self.padded(photo, size) for photo in photos]) / 64 - 2
        with torch.autocast(self.device.type, torch.bfloat16, self.precision == "bf16"):
            return self.model(pixels, **targets).loss


class BaselineInference(_Baseline):
    """Its forward pass alone, with no post-processing."""

    def prepare(self, size: Size) -> Callable[[], object]:
        photo = _photo(size)
        return torch.no_grad()(lambda: self.forward([photo], padded_size(size)))


class BaselineTraining(_Baseline):
    """A training step, with frozen batch norm, clipping and fused AdamW, as in our recipe."""

    def __init__(self, device: str, precision: str, swin: bool = False) -> None:
        super().__init__(device, precision, swin)
        for layer in self.model.train().modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.eval().requires_grad_(False)
        self.parameters = [p for p in self.model.parameters() if p.requires_grad]
        self.optimizer = torch.optim.AdamW(self.parameters, 1e-4, fused=True)

    def prepare(self, sizes: Sizes) -> Callable[[], object]:
        photos = [_photo(size) for size in sizes]
        graphs = [workload.truth(size) for size in sizes]
        masks = [np.stack([g.masks.dense(i) for i in range(len(g.labels))]) for g in graphs]
        largest = padded_size(np.max(sizes, axis=0).tolist())

        def step() -> None:
            self.optimizer.zero_grad()
            true_masks = [self.padded(torch.from_numpy(some), largest) for some in masks]
            labels = [torch.from_numpy(graph.labels).to(self.device) for graph in graphs]
            self.forward(photos, largest, mask_labels=true_masks, class_labels=labels).backward()
            nn.utils.clip_grad_norm_(self.parameters, 0.1, foreach=True)
            self.optimizer.step()

        return step


def _photo(size: Size) -> Tensor:
    return torch.from_numpy(workload.photo(size)).permute(2, 0, 1).contiguous()
