"""What the CRF sees of given masks: pooled features, and the geometry of each pair.

B: images   N: regions, padded   C: channels
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from psg_blip.layers.device import to_device
from psg_blip.modeling.base.image_model import padded_size
from psg_blip.structures.masks import IdMap, RunLengths

GEOMETRY = 20  # the number of features that describe a pair of boxes
PIXEL_STEP = 2  # masks are read at every second pixel of the model's input


@dataclass
class Regions:
    """The regions of a batch of images, padded to one count."""

    features: Tensor  # (B, N, C)
    boxes: Tensor  # (B, N, 4) XYXY, divided by the square root of the image's area
    fill_ratios: Tensor  # (B, N) the fraction of its box that a mask covers
    is_valid: Tensor  # (B, N) bool; False for padding

    @property
    def is_pair(self) -> Tensor:
        """(B, N, N) bool: whether i and j are two different regions, and neither is padding."""
        valid = self.is_valid
        diagonal = torch.eye(valid.shape[1], dtype=torch.bool, device=valid.device)
        return valid[:, :, None] & valid[:, None] & ~diagonal


def pool_regions(
    feature_maps: Sequence[Tensor],
    masks: Sequence[IdMap | RunLengths],
    image_sizes: Sequence[Sequence[int]],
) -> Regions:
    """Average each feature map over each mask.

    Args:
        feature_maps: levels of different strides, each (B, C, h, w).
        masks: each image's disjoint masks, at any scale.
        image_sizes: each image's height and width as the model got it, without the padding.

    Returns:
        The regions. Their features are the normalised means of the levels, finest first.
    """
    all_masks = [image_masks.run_lengths() for image_masks in masks]
    num_regions = max(1, *(len(image_masks.rles) for image_masks in all_masks))
    levels = sorted(feature_maps, key=lambda level: -level.shape[2])
    grid = (levels[0].shape[2], levels[0].shape[3])
    stride = max(padded_size(size)[0] for size in image_sizes) // grid[0]

    shape = (len(masks), num_regions)
    pixel_counts = np.zeros((*shape, *grid), np.float32)
    boxes = np.tile(np.array([0, 0, 1, 1], np.float32), (*shape, 1))
    fill_ratios = np.zeros(shape, np.float32)
    is_valid = np.zeros(shape, bool)
    for index, (image_masks, size) in enumerate(zip(all_masks, image_sizes, strict=True)):
        valid = (index, slice(len(image_masks.rles)))
        pixel_boxes = image_masks.boxes()
        pixel_boxes[:, 2:] = np.maximum(pixel_boxes[:, 2:], pixel_boxes[:, :2] + 1)
        box_areas = (pixel_boxes[:, 2:] - pixel_boxes[:, :2]).prod(1)
        pixel_counts[valid] = _pixels_per_cell(image_masks, pixel_boxes, size, grid, stride)
        boxes[valid] = pixel_boxes / np.sqrt(np.prod(image_masks.size))
        fill_ratios[valid] = image_masks.areas() / box_areas
        is_valid[valid] = True

    device = levels[0].device
    return Regions(
        features=_weighted_means(levels, to_device(pixel_counts, device)),
        boxes=to_device(boxes, device),
        fill_ratios=to_device(fill_ratios, device),
        is_valid=to_device(is_valid, device),
    )


def _pixels_per_cell(
    masks: RunLengths,
    boxes: np.ndarray,
    image_size: Sequence[int],
    grid: tuple[int, int],
    stride: int,
) -> np.ndarray:
    """(masks, *grid): how many of each mask's sampled pixels lie in each cell of a feature map."""
    height, width = image_size
    id_map = masks.paint((-(-height // PIXEL_STEP), -(-width // PIXEL_STEP)))  # 0 is void
    rows = np.arange(id_map.shape[0]) * PIXEL_STEP // stride
    columns = np.arange(id_map.shape[1]) * PIXEL_STEP // stride
    num_cells = grid[0] * grid[1]
    bins = id_map * num_cells + rows[:, None] * grid[1] + columns
    counts = np.bincount(bins.ravel(), minlength=(len(boxes) + 1) * num_cells)
    counts = counts.reshape(-1, *grid)[1:]

    # A mask so thin that it falls between the sampled pixels reads the centre of its box.
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2 * np.divide(image_size, masks.size)[::-1]
    x, y = (centres // stride).astype(int).T
    counts[np.arange(len(boxes)), y, x] += ~counts.any((1, 2))
    return counts


def _weighted_means(levels: list[Tensor], pixel_counts: Tensor) -> Tensor:
    """(B, N, all channels). `pixel_counts` is (B, N, h, w), on the grid of the first level."""
    weights = pixel_counts / pixel_counts.sum((2, 3), keepdim=True).clamp(min=1)
    pooled = []
    for level in levels:
        if (factor := weights.shape[2] // level.shape[2]) > 1:
            weights = F.avg_pool2d(weights, factor, divisor_override=1)  # sums, not means
        means = weights.flatten(2) @ level.float().flatten(2).mT
        pooled.append(F.layer_norm(means, means.shape[-1:]))
    return torch.cat(pooled, -1)


def pair_geometry(boxes: Tensor, fill_ratios: Tensor) -> Tensor:
    """The geometry of all ordered pairs.

    Args:
        boxes: (B, N, 4) XYXY.
        fill_ratios: (B, N), the fraction of its box that each mask covers.

    Returns:
        (B, N, N, GEOMETRY), for subject i and object j.
    """
    subjects, objects = torch.broadcast_tensors(boxes[:, :, None], boxes[:, None])
    both_ratios = torch.broadcast_tensors(fill_ratios[:, :, None], fill_ratios[:, None])
    return geometry_between(subjects, objects, torch.stack(both_ratios, -1))


def geometry_between(subjects: Tensor, objects: Tensor, fill_ratios: Tensor) -> Tensor:
    """Describe where each subject lies relative to its object.

    Overlap is that of the boxes, as panoptic masks have none. The constants bring each feature
    to about unit scale.

    Args:
        subjects: (…, 4) XYXY boxes.
        objects: (…, 4) XYXY boxes.
        fill_ratios: (…, 2), the fraction of its box that each of the two masks covers.

    Returns:
        (…, GEOMETRY).
    """
    subject_min, subject_max = subjects.split(2, -1)
    object_min, object_max = objects.split(2, -1)
    subject_size = (subject_max - subject_min).clamp(min=1e-3)
    object_size = (object_max - object_min).clamp(min=1e-3)
    # Along an axis on which the boxes do not meet, this is minus the gap.
    overlap = torch.minimum(subject_max, object_max) - torch.maximum(subject_min, object_min)

    subject_area = subject_size.prod(-1, keepdim=True)
    object_area = object_size.prod(-1, keepdim=True)
    intersection = overlap.clamp(min=0).prod(-1, keepdim=True)
    union = subject_area + object_area - intersection

    centre_offset = subject_min + subject_max - object_min - object_max
    side_offsets = (subjects - objects) / object_size.tile(2)
    subject_y = subjects[..., 1::2].mean(-1, keepdim=True)
    features = [
        (4 * centre_offset / (subject_size + object_size)).asinh(),
        (2 * side_offsets).asinh(),
        (8 * overlap / torch.minimum(subject_size, object_size)).asinh(),
        (subject_size / object_size).log(),
        2 * intersection / torch.cat([subject_area, object_area, union], -1),
        torch.cat([subject_size, object_size], -1).log() + 1,
        4 * fill_ratios - 3,
        2 * subject_y - 1,
    ]
    return torch.cat(features, -1)
