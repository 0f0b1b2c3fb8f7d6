"""Made-up photos and graphs with as much in them as real ones, so that random weights spare no work."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F

from psg_blip.data.coco import COCO
from psg_blip.modeling.base.image_model import PADDING
from psg_blip.modeling.mask2former.panoptic import STRIDE
from psg_blip.modeling.mask2former.targets import Predictions
from psg_blip.structures import SceneGraph
from psg_blip.structures.masks import IdMap

Size = tuple[int, int]
SEGMENTS, TRUE_RELATIONS = 20, 20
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
    return [
        sizes[index][:: rng.choice([1, 1, -1])]
        for index in rng.choice(len(sizes), count, replace=False)
    ]


def photo(size: Size) -> np.ndarray:
    return np.random.default_rng(size).integers(256, size=(*size, 3), dtype=np.uint8)


def _distances(size: Size) -> torch.Tensor:
    """(SEGMENTS, H, W), to the points of a shaken 4×5 grid."""
    centres = (
        np.argwhere(np.ones((4, 5))) + np.random.default_rng(0).uniform(0.2, 0.8, (SEGMENTS, 2))
    ) / (4, 5)
    y, x = (
        (torch.linspace(0, 1, n) - torch.tensor(centres[:, [axis]]).float()) ** 2
        for axis, n in enumerate(size)
    )
    return (y[:, :, None] + x[:, None]).sqrt_()


def truth(size: Size) -> SceneGraph:
    masks = IdMap(
        _distances(size).min(0).indices.int().numpy() + 1,
        np.arange(1, SEGMENTS + 1, dtype=np.int32),
    )
    return SceneGraph(
        VOCABULARY,
        LABELS,
        masks,
        np.column_stack([PAIRS[:TRUE_RELATIONS], np.arange(TRUE_RELATIONS)]),
    )


@lru_cache(maxsize=128)
def mask_logits(size: Size, device: torch.device) -> torch.Tensor:
    """(SEGMENTS, H / 4, W / 4), padded."""
    distances = _distances((-(-size[0] // STRIDE), -(-size[1] // STRIDE)))
    logits = 200 * (distances.topk(2, 0, largest=False).values.mean(0) - distances)
    return F.pad(
        logits,
        [pad for n in logits.shape[:0:-1] for pad in (0, -n % (PADDING // STRIDE))],
        value=-9,
    ).to(device)


def plant(predictions: Predictions, size: Size) -> Predictions:
    """Overwrite a model's finished output with a trained one's: 20 segments, and a triplet of its own for each slot."""
    _, _, ends, slots, classes = predictions.class_logits.shape
    device, dim = predictions.class_logits.device, predictions.mask_embeddings.shape[-1]
    nodes = torch.tensor(PAIRS[:slots].T if ends == 2 else np.arange(slots)[None], device=device)
    labels = torch.tensor([*LABELS, classes - 1], device=device)[nodes.clamp(max=SEGMENTS)]
    predictions.mask_features[0, :SEGMENTS] = mask_logits(size, device)
    predictions.mask_embeddings[:] = F.one_hot(nodes % SEGMENTS, dim)
    predictions.class_logits[:] = 10 * F.one_hot(labels, classes)
    if predictions.predicate_logits is not None:
        predictions.predicate_logits[..., -1] = -10
    if predictions.panoptic:
        plant(predictions.panoptic, size)
    return predictions
