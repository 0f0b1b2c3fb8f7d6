"""The baseline: transformers' Mask2Former on a ResNet-50, with random weights."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from psg_blip.modeling.base.image_model import PADDING

from . import workload


class Baseline:
    """Its forward pass alone, with no post-processing; or a training step, on the product's own recipe."""

    def __init__(self, device: str, training: bool = False, bf16: bool = False) -> None:
        import transformers as hub

        hub.logging.set_verbosity_error()
        backbone = hub.ResNetConfig(out_features=["stage1", "stage2", "stage3", "stage4"])  # type: ignore[call-arg]
        config = hub.Mask2FormerConfig(
            backbone_config=backbone, num_labels=len(workload.VOCABULARY.classes)
        )  # type: ignore[call-arg]
        self.model: nn.Module = hub.Mask2FormerForUniversalSegmentation(config)
        self.device, self.precision = torch.device(device), "bf16" if bf16 else "fp32"
        for layer in self.model.to(device).train(training).modules():
            if isinstance(layer, nn.BatchNorm2d):  # frozen, as in the official recipe and in ours
                layer.eval().requires_grad_(False)
        self.parameters = [
            parameter for parameter in self.model.parameters() if parameter.requires_grad
        ]
        self.optimizer = torch.optim.AdamW(self.parameters, 1e-4, fused=True)

    def prepare(self, size: workload.Size) -> Callable[[], object]:
        photo = torch.from_numpy(workload.photo(size)).permute(2, 0, 1)[None].contiguous()
        if not self.model.training:
            return torch.no_grad()(lambda: self._forward(photo))
        truth = workload.truth(size)
        masks = torch.from_numpy(
            np.stack([truth.masks.dense(index) for index in range(len(truth.labels))])
        )
        return lambda: self._step(photo, masks, torch.from_numpy(truth.labels))

    def _padded(self, images: Tensor) -> Tensor:
        return F.pad(
            images.to(self.device).float(),
            (0, -images.shape[-1] % PADDING, 0, -images.shape[-2] % PADDING),
        )

    def _forward(self, photo: Tensor, **targets: list[Tensor]) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, self.precision == "bf16"):
            return self.model(self._padded(photo) / 64 - 2, **targets).loss

    def _step(self, photo: Tensor, masks: Tensor, labels: Tensor) -> None:
        self.optimizer.zero_grad()
        self._forward(
            photo, mask_labels=[self._padded(masks)], class_labels=[labels.to(self.device)]
        ).backward()
        nn.utils.clip_grad_norm_(self.parameters, 0.1, foreach=True)
        self.optimizer.step()
