"""Made-up photos and graphs, as full as real ones, so that random weights spare no work."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F

from psg_blip.data.coco import COCO
from psg_blip.layers.mask_resizing import STRIDE
from psg_blip.modeling.base.image_model import PADDING
from psg_blip.modeling.mask2former.predictions import Predictions
from psg_blip.structures import SceneGraph
from psg_blip.structures.masks import IdMap

from .steps import Size

GRID = 4, 5  # the segments' rows and columns
SEGMENTS = 20
TRUE_RELATIONS = 20
VOCABULARY = replace(COCO, predicates=tuple(f"predicate {index}" for index in range(56)))
LABELS = np.arange(SEGMENTS) * 6
PAIRS = np.random.default_rng(0).permutation(np.argwhere(~np.eye(SEGMENTS, dtype=bool)))


def stream(count: int) -> list[Size]:
    """Sizes from the range that training sees, no two alike even when padded."""
    sizes = [
        (short, long)
        for short in range(480, 801, 32)
        for long in range(short - 5, min(1333, 5 * short // 3), 32)
    ]
    rng = np.random.default_rng(0)
    chosen = []
    for index in rng.choice(len(sizes), count, replace=False):
        short, long = sizes[index]
        is_portrait = rng.choice([False, False, True])
        chosen.append((long, short) if is_portrait else (short, long))
    return chosen


def photo(size: Size) -> np.ndarray:
    """(H, W, 3) noise."""
    return np.random.default_rng(size).integers(256, size=(*size, 3), dtype=np.uint8)


@lru_cache(maxsize=16)
def truth(size: Size) -> SceneGraph:
    """A graph of 20 segments that fill the image, and 20 relations."""
    pixels = _distances(size).min(0).indices.int().numpy() + 1
    masks = IdMap(pixels, np.arange(1, SEGMENTS + 1, dtype=np.int32))
    edges = np.column_stack([PAIRS[:TRUE_RELATIONS], np.arange(TRUE_RELATIONS)])
    return SceneGraph(VOCABULARY, LABELS, masks, edges)


@lru_cache(maxsize=128)
def mask_logits(size: Size, device: torch.device) -> torch.Tensor:
    """Those segments as (SEGMENTS, H / 4, W / 4) logits, padded."""
    height, width = (-(-side // STRIDE) for side in size)
    distances = _distances((height, width))
    borders = distances.topk(2, 0, largest=False).values.mean(0)
    multiple = PADDING // STRIDE
    padding = 0, -width % multiple, 0, -height % multiple
    return F.pad(200 * (borders - distances), padding, value=-9).to(device)


def plant(predictions: Predictions, index: int, size: Size) -> Predictions:
    """Overwrite the output for one image with a trained model's: 20 segments, and many triplets."""
    _, _, num_entities, num_queries, num_classes = predictions.class_logits.shape
    device = predictions.class_logits.device
    dim = predictions.mask_embeddings.shape[-1]
    per_query = PAIRS[:num_queries].T if num_entities == 2 else np.arange(num_queries)[None]
    nodes = torch.tensor(per_query, device=device)
    labels = torch.tensor([*LABELS, num_classes - 1], device=device)[nodes.clamp(max=SEGMENTS)]
    predictions.mask_features[index, :SEGMENTS] = mask_logits(size, device)
    predictions.mask_embeddings[index] = F.one_hot(nodes % SEGMENTS, dim)
    predictions.class_logits[index] = 10 * F.one_hot(labels, num_classes)
    if predictions.predicate_logits is not None:
        predictions.predicate_logits[..., -1] = -10
    if predictions.panoptic:
        plant(predictions.panoptic, index, size)
    return predictions


def _distances(size: Size) -> torch.Tensor:
    """(SEGMENTS, H, W): each pixel's distance to the points of a shaken grid."""
    shifts = np.random.default_rng(0).uniform(0.2, 0.8, (SEGMENTS, 2))
    centres = torch.tensor((np.argwhere(np.ones(GRID)) + shifts) / GRID).float()
    y = torch.linspace(0, 1, size[0]) - centres[:, :1]
    x = torch.linspace(0, 1, size[1]) - centres[:, 1:]
    return (y[:, :, None] ** 2 + x[:, None] ** 2).sqrt_()
