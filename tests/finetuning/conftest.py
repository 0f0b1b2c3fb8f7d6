"""Stand-ins for the frozen networks, which see only colours. The drawn scenes need no more."""

import cv2
import numpy as np
import pytest
import torch

from psg_blip.modeling.pretrained.dinov2 import FEATURE_DIM
from psg_blip.segmenters.detr import Detections
from psg_blip.segmenters.networks import FrozenNetworks

GRID = 32
PROJECTION = 6 * np.random.default_rng(0).standard_normal((3, FEATURE_DIM))


class ColourSam:
    """Its masks at a point are the whole photo, and the region that has the point's colour."""

    def encode(self, photo):
        return [torch.tensor(photo).float() for _ in range(3)]

    def decode_point(self, embedding, point):
        photo = embedding[0].float().numpy()
        x, y = (point * photo.shape[1::-1]).astype(int)
        _, regions = cv2.connectedComponents(np.uint8(np.abs(photo - photo[y, x]).max(-1) < 50))
        masks = np.array([regions >= 0, regions == regions[y, x]])
        return np.where(masks, 9, -9).astype(np.float32), np.ones(2)


class ColourNetworks(FrozenNetworks):
    """Its detector finds nothing. `calls` counts the photos that were encoded."""

    calls = 0

    def __init__(self, device=None, amp=False, folder=None):
        self.device = torch.device("cpu")
        self.box_segmenter = ColourSam()

    def detector(self, photo, min_score):
        return Detections(np.zeros((0, 4)), np.zeros(0, int), np.zeros(0))

    def patch_encoder(self, photo):
        ColourNetworks.calls += 1
        colours = cv2.resize(photo, (GRID, GRID), interpolation=cv2.INTER_AREA) / 255
        return torch.from_numpy(np.sin(colours @ PROJECTION + PROJECTION[0])).float()


@pytest.fixture(scope="module")
def colour_networks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("psg_blip.finetuning.run.FrozenNetworks", ColourNetworks)
        patch.setattr("psg_blip.segmenters.FrozenNetworks", ColourNetworks)
        patch.setattr("psg_blip.finetuning.class_training.STEPS", 40)
        yield ColourNetworks
