"""SigLIP names the regions of unlabelled photos, which gives the stuff head more examples.

R: regions   S: stuff classes   D: SigLIP's width
"""

import warnings

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.vq import kmeans2
from torch import Tensor

from psg_blip.data.coco import COCO
from psg_blip.modeling.pretrained.siglip import GRID, Siglip
from psg_blip.segmenters.morphology import patch_coverage
from psg_blip.structures import plain_name

CLUSTERS = 7
MIN_REGION_SHARE = 0.03
MIN_FREE_SHARE = 0.9  # of a patch, outside every found thing
GREY = 128
TEMPLATES = ("{}", "a photo of {}.", "a close-up of {}")
# Where COCO's own name would mislead a text encoder.
DESCRIPTIONS = {
    "banner": "a banner sign",
    "cardboard": "a cardboard box",
    "counter": "a kitchen counter",
    "dirt": "dirt ground",
    "floor-wood": "a wooden floor",
    "house": "a house",
    "light": "a lamp",
    "net": "a sports net",
    "pavement": "a sidewalk",
    "platform": "a train platform",
    "playingfield": "a sports field or tennis court",
    "railroad": "railroad tracks",
    "rock": "rocks",
    "rug": "a carpet",
    "tree": "trees",
    "wall": "a plain wall",
    "wall-brick": "a brick wall",
    "wall-stone": "a stone wall",
    "wall-tile": "a tiled wall",
    "wall-wood": "a wooden wall",
    "window-blind": "window blinds",
}


def find_regions(features: Tensor, free_share: np.ndarray) -> np.ndarray:
    """Cluster the patches between the things by k-means.

    Args:
        features: (rows, columns, channels) DINOv2's.
        free_share: (rows, columns) how much of each patch no thing covers.

    Returns:
        (R, rows, columns) bool.
    """
    is_free = free_share >= MIN_FREE_SHARE
    clusters = np.full(is_free.shape, -1)
    if np.count_nonzero(is_free) >= CLUSTERS:
        points = F.normalize(features.float(), dim=-1).cpu().numpy()[is_free]
        with warnings.catch_warnings(action="ignore"):  # an empty cluster does no harm
            _, clusters[is_free] = kmeans2(points, CLUSTERS, minit="++", rng=0)
    regions = clusters == np.arange(CLUSTERS)[:, None, None]
    return regions[regions.mean((1, 2)) >= MIN_REGION_SHARE]


class RegionNamer:
    """Compares regions of a photo with the names of COCO's stuff classes.

    Args:
        device: where SigLIP runs.
    """

    def __init__(self, device: torch.device) -> None:
        self.siglip = Siglip(device)
        names = [DESCRIPTIONS.get(plain_name(name), plain_name(name)) for name in COCO.stuff]
        embeddings = []
        for template in TEMPLATES:
            embeddings.append(self.siglip.embed_texts([template.format(name) for name in names]))
        self.class_embeddings = F.normalize(torch.stack(embeddings).sum(0), dim=-1)

    def __call__(self, photo: np.ndarray, regions: np.ndarray) -> Tensor:
        """(R, S) cosine similarities, for (R, rows, columns) regions of an RGB photo.

        A region is seen twice: within the whole photo, and cut out on grey.
        """
        whole = self.siglip.patches(photo)
        similarities = torch.zeros(len(regions), len(self.class_embeddings))
        for index, region in enumerate(regions):
            mask = cv2.resize(region.astype(np.float32), photo.shape[1::-1]) > 0.5
            left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
            window = np.s_[top : top + height, left : left + width]
            cut_out = self.siglip.patches(np.where(mask[..., None], photo, GREY)[window])
            embedding = (self._pool(whole, mask) + self._pool(cut_out, mask[window])) / 2
            similarities[index] = self.class_embeddings @ embedding
        return similarities

    def _pool(self, patches: Tensor, mask: np.ndarray) -> Tensor:
        """(D,). The power favours the patches that lie wholly inside the mask."""
        coverage = patch_coverage(mask, (GRID, GRID))
        weights = torch.from_numpy(coverage).view(1, -1).to(patches.device) ** 4
        return self.siglip.embed_regions(patches, weights)[0]
