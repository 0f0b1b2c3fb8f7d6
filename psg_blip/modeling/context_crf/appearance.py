"""Frozen appearance features of each box, and of each pair of boxes.

N: nodes   E: pairs   M: regions   T: cells of a GRID × GRID map   F: APPEARANCE_DIM
"""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from psg_blip.data.records import Record
from psg_blip.modeling.pretrained.loading import network_input
from psg_blip.modeling.pretrained.siglip import GRID, SIDE, Siglip

from .inputs import ordered_pairs

APPEARANCE_DIM = 768
MAX_CACHED_PHOTOS = 2000


class ResNet18:
    """timm's ResNet-18, with the methods of `Siglip`. A cell's features are res4's and res5's.

    Args:
        device: where it runs.
    """

    def __init__(self, device: torch.device) -> None:
        import timm

        with torch.random.fork_rng(devices=[]):
            model = timm.create_model(
                "resnet18.a1_in1k", pretrained=True, features_only=True, out_indices=(3, 4)
            )
        self.model = model.to(device).eval()

    @torch.no_grad()
    def patches(self, photo: np.ndarray) -> Tensor:
        """From (H, W, 3) uint8 RGB to (T, F)."""
        image = network_input(photo, (SIDE, SIDE), like=next(self.model.parameters()))
        levels = self.model(image)
        cells = [F.normalize(F.interpolate(level, GRID), dim=1) for level in levels]
        return torch.cat(cells, 1)[0].flatten(1).T

    def embed_regions(self, patches: Tensor, coverage: Tensor) -> Tensor:
        """From (M, T) coverage to the (M, F) means, each of length 1."""
        return F.normalize(coverage @ patches, dim=-1)


ENCODERS: dict[str, type[ResNet18 | Siglip]] = {"resnet18": ResNet18, "siglip": Siglip}


class Appearance:
    """Runs a frozen encoder, and keeps its results for up to MAX_CACHED_PHOTOS training photos.

    Args:
        name: a key of ENCODERS.
        device: where it runs.
    """

    def __init__(self, name: str, device: torch.device) -> None:
        self.encoder = ENCODERS[name](device)
        self.device = device
        self._features: dict[tuple[str, bytes], Tensor] = {}

    def __call__(self, batch: list[Record]) -> tuple[Tensor, Tensor]:
        """The (N, F) features of a batch's nodes and the (E, F) features of its pairs."""
        nodes = []
        pairs = []
        for sample in batch:
            features = self._of_sample(sample)
            num_nodes = len(sample["labels"])
            nodes.append(features[:num_nodes])
            pairs.append(features[num_nodes:])
        return torch.cat(nodes), torch.cat(pairs)

    def _of_sample(self, sample: Record) -> Tensor:
        """(nodes + pairs, F). "photo_boxes" are the boxes before any augmentation."""
        if "image" not in sample:
            return torch.zeros(len(sample["labels"]) ** 2, APPEARANCE_DIM, device=self.device)
        if "photo_boxes" not in sample:
            sides = [sample["width"], sample["height"]] * 2
            return self._encode(sample["image"], sample["boxes"] / sides)

        key = sample["file_name"], sample["photo_boxes"].tobytes()
        if key in self._features:
            return self._features[key]
        features = self._encode(sample["image"], sample["photo_boxes"])
        if len(self._features) < MAX_CACHED_PHOTOS:
            self._features[key] = features
        return features

    def _encode(self, image: Tensor, boxes: np.ndarray) -> Tensor:
        nodes = box_coverage(boxes)
        pairs = nodes[ordered_pairs(len(boxes))].max(1)
        coverage = torch.from_numpy(np.concatenate([nodes, pairs])).float().to(self.device)
        patches = self.encoder.patches(image.permute(1, 2, 0).cpu().numpy())
        return self.encoder.embed_regions(patches, coverage)


@cache
def shared_appearance(name: str, device: torch.device) -> Appearance:
    """One for each encoder and device, loaded when it is first needed."""
    return Appearance(name, device)


def box_coverage(boxes: np.ndarray) -> np.ndarray:
    """From (N, 4) XYXY shares of the frame to (N, T): how much of each cell each box covers."""
    cells = np.arange(GRID)[:, None]
    low = GRID * boxes[:, None, :2]
    high = GRID * boxes[:, None, 2:]
    overlaps = (np.minimum(high, cells + 1) - np.maximum(low, cells)).clip(0)  # (N, GRID, 2)
    row_overlaps = overlaps[:, :, None, 1]
    column_overlaps = overlaps[:, None, :, 0]
    return (row_overlaps * column_overlaps).reshape(len(boxes), GRID**2)
