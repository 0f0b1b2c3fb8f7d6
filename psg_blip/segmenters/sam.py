"""SAM 2.1 (Ravi et al., 2024) turns boxes into masks."""

from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from psg_blip.layers.frozen import Rowwise, freeze
from psg_blip.modeling.pretrained.loading import load_pretrained, network_input
from psg_blip.utils.downloads import HubModel

SAM = HubModel("facebook/sam2.1-hiera-tiny", "de431c4043854a71d8101e17995dfe596bf101a5")
SIDE = 768  # SAM was trained at 1024, which takes twice as long for about the same masks
BOXES_PER_BATCH = 4
SMOOTHING = 0.7  # in pixels of the logits


class BoxSegmenter:
    """The frozen SAM 2.1, prompted with boxes or with a point.

    Args:
        folder: holds facebook/sam2.1-hiera-tiny.
        device: where it runs.
        dtype: the precision that it runs in.
    """

    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        from transformers import Sam2Model

        model = load_pretrained(Sam2Model, folder)
        model.backbone_feature_sizes = [[SIDE // stride] * 2 for stride in (4, 8, 16)]
        model.prompt_encoder.image_embedding_size = (SIDE // 16, SIDE // 16)
        model.prompt_encoder.input_image_size = SIDE
        for block in model.vision_encoder.backbone.blocks:
            block.mlp = Rowwise(block.mlp)

        # Positions are encoded in fp32, as bf16 would round a box's edges by several pixels.
        self.positions = model.get_image_wide_positional_embeddings().to(device, dtype)
        self.prompt_encoder = model.prompt_encoder.to(device)
        del model.prompt_encoder
        self.model = freeze(model, device, dtype)

    def __call__(self, photo: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mask of the object in each box.

        Args:
            photo: (H, W, 3) uint8 RGB.
            boxes: (N, 4) XYXY, as shares of the photo's width and height.

        Returns:
            (N, SIDE / 4, SIDE / 4) logits, which span the whole photo, and (N,) SAM's estimate
            of each mask's IoU.
        """
        if not len(boxes):
            return np.zeros((0, SIDE // 4, SIDE // 4), np.float32), np.zeros(0, np.float32)
        return self.decode(self.encode(photo), boxes)

    @torch.inference_mode()
    def encode(self, photo: np.ndarray) -> list[Tensor]:
        """The slow half: an (H, W, 3) uint8 RGB photo's feature maps, at strides 4, 8 and 16."""
        image = network_input(photo, (SIDE, SIDE), like=self.positions)
        return list(self.model.get_image_embeddings(image))

    @torch.inference_mode()
    def decode(self, embedding: list[Tensor], boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The fast half. It takes what `encode` gave and at least one box, as `__call__` does."""
        prompts = torch.as_tensor(SIDE * boxes, dtype=torch.float32, device=self.positions.device)
        logits = []
        ious = []
        for some_boxes in prompts.split(BOXES_PER_BATCH):
            encoded = self.prompt_encoder(None, None, some_boxes[None], None)
            some_logits, some_ious = self._run_decoder(embedding, encoded, is_ambiguous=False)
            logits.append(some_logits)
            ious.append(some_ious)
        return np.concatenate(logits), np.concatenate(ious)

    @torch.inference_mode()
    def decode_point(
        self, embedding: list[Tensor], point: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Three masks of what lies at a point, such as a part, an object and a group.

        Args:
            embedding: what `encode` gave.
            point: (2,) x and y, as shares of the photo's width and height.

        Returns:
            (3, SIDE / 4, SIDE / 4) logits, and (3,) SAM's estimate of each mask's IoU.
        """
        points = torch.as_tensor(SIDE * point, dtype=torch.float32, device=self.positions.device)
        is_inside = torch.ones(1, 1, 1, dtype=torch.int, device=points.device)
        encoded = self.prompt_encoder(points.view(1, 1, 1, 2), is_inside, None, None)
        return self._run_decoder(embedding, encoded, is_ambiguous=True)

    def _run_decoder(
        self, embedding: list[Tensor], prompts: tuple[Tensor, Tensor], is_ambiguous: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The logits and IoUs of one mask for each encoded prompt or, if it is ambiguous, three."""
        *fine_features, features = (level.to(self.positions) for level in embedding)
        sparse, dense = prompts
        logits, ious, *_ = self.model.mask_decoder(
            image_embeddings=features,
            image_positional_embeddings=self.positions,
            sparse_prompt_embeddings=sparse.to(features.dtype),
            dense_prompt_embeddings=dense.to(features.dtype),
            multimask_output=is_ambiguous,
            high_resolution_features=fine_features,
        )
        smoothed = [_smoothed(mask) for mask in logits.flatten(0, 2).float().cpu().numpy()]
        return np.array(smoothed), ious.flatten().float().cpu().numpy()


def _smoothed(logits: np.ndarray) -> np.ndarray:
    """SAM's upsampling leaves a chequered pattern, and its outermost pixels are too low."""
    return cv2.GaussianBlur(np.pad(logits[1:-1, 1:-1], 1, "edge"), (0, 0), SMOOTHING)
