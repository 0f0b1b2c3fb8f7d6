"""Trains the stuff head: on COCO's masks first, and then also on regions that SigLIP names.

A hundred labelled photos hardly show half of the 53 stuff classes. So the first head and SigLIP
together label the regions of more photos, and a second head learns from both sets.

R: regions   S: stuff classes. A target is (rows, columns, S + 1), and may sum to less than 1.
"""

from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from psg_blip.data.coco import COCO
from psg_blip.data.records import Record, record_photo, true_graph
from psg_blip.modeling.pretrained.dinov2 import PatchEncoder
from psg_blip.segmenters.morphology import patch_coverage
from psg_blip.segmenters.stuff_head import NOT_STUFF, StuffHead

VOID_WEIGHT = 0.3  # a pixel that COCO leaves unlabelled is often stuff all the same
FOUND_THING_WEIGHT = 0.5
PATCHES_PER_PHOTO = 150
LABELLED_REPEATS = 3
BATCH_SIZE = 512
LEARNING_RATE = 2e-3
WEIGHT_DECAY = 0.5
FIRST_STEPS = 300
SECOND_STEPS = 1500
# How a region's name is chosen from SigLIP's similarities and the first head's probabilities.
SIMILARITY_SCALE = 200
CLASS_BIAS_REMOVED = 0.5  # the share of each class's mean similarity that is taken off
HEAD_WEIGHT = 1.5
HEAD_FLOOR = 0.002  # lets SigLIP name a class that the first head has never seen
MIN_CONFIDENCE = 0.5


class Example(NamedTuple):
    """A photo's patches, and the share of each class in each."""

    features: Tensor  # (rows, columns, FEATURE_DIM)
    target: Tensor  # (rows, columns, S + 1)


class UnlabelledPhoto(NamedTuple):
    """A photo with no masks, whose regions SigLIP has compared with the classes' names."""

    features: Tensor  # (rows, columns, FEATURE_DIM)
    free_share: Tensor  # (rows, columns) how much of each patch no found thing covers
    regions: Tensor  # (R, rows, columns) of 0 and 1
    similarities: Tensor  # (R, S) SigLIP's


def labelled_examples(record: Record, encoder: PatchEncoder) -> list[Example]:
    """A photo with COCO's panoptic masks, and its mirror image."""
    photo = record_photo(record)
    truth = true_graph(record, COCO)
    id_map = truth.masks.run_lengths().paint()
    features = encoder(photo).cpu()

    outputs = np.where(truth.labels < len(COCO.things), NOT_STUFF, truth.labels - len(COCO.things))
    target = np.zeros((*features.shape[:2], NOT_STUFF + 1), np.float32)
    target[..., NOT_STUFF] = VOID_WEIGHT * patch_coverage(id_map == 0, target.shape)
    for node, output in enumerate(outputs):
        target[..., output] += patch_coverage(id_map == node + 1, target.shape)
    plain = Example(features, torch.from_numpy(target))
    mirrored = Example(encoder(cv2.flip(photo, 1)).cpu(), plain.target.flip(1))
    return [plain, mirrored]


def train_stuff_head(labelled: list[Example], unlabelled: list[UnlabelledPhoto]) -> StuffHead:
    """Train both heads, and return the second. The random draws follow PyTorch's global seed."""
    labelled = labelled * LABELLED_REPEATS
    first = fit_head(labelled, FIRST_STEPS)
    class_bias = torch.cat([photo.similarities for photo in unlabelled]).mean(0)
    named = [_pseudo_labelled(photo, first, class_bias) for photo in unlabelled]
    named = [example for example in named if example.target.any()]
    return fit_head(labelled + named, SECOND_STEPS)


@torch.no_grad()
def _pseudo_labelled(photo: UnlabelledPhoto, head: StuffHead, class_bias: Tensor) -> Example:
    """Label each region with the class on which SigLIP and the first head agree."""
    probs = head(photo.features).softmax(-1)
    areas = photo.regions.sum((1, 2))[:, None]
    region_probs = torch.einsum("ryx,yxs->rs", photo.regions, probs[..., :NOT_STUFF]) / areas

    logits = SIMILARITY_SCALE * (photo.similarities - CLASS_BIAS_REMOVED * class_bias)
    names = (logits + HEAD_WEIGHT * (region_probs + HEAD_FLOOR).log()).softmax(-1)
    names *= names.amax(1, keepdim=True) > MIN_CONFIDENCE
    stuff = torch.einsum("ryx,rs->yxs", photo.regions, names)

    # The first head says which patches of a region are no stuff at all, such as a missed thing.
    not_stuff = probs[..., NOT_STUFF:]
    is_thing = photo.free_share[..., None] < 0.1
    rest = stuff.sum(-1, keepdim=True) * not_stuff + FOUND_THING_WEIGHT * is_thing
    return Example(photo.features, torch.cat([stuff * (1 - not_stuff), rest], -1))


def fit_head(examples: list[Example], steps: int) -> StuffHead:
    """Cross-entropy on a sample of patches. Small regions and rare classes count for more."""
    samples = [_sample_patches(example) for example in examples]
    features = torch.cat([sample.features for sample in samples])
    targets = torch.cat([sample.target for sample in samples])
    class_weights = targets.sum(0).clamp(min=200) ** -0.5
    class_weights *= len(targets) / (targets * class_weights).sum()

    head = StuffHead()
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=steps)
    for batch in torch.randint(len(features), (steps, BATCH_SIZE)):
        loss = F.cross_entropy(head(features[batch]), targets[batch], class_weights)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return head.eval()


def _sample_patches(example: Example) -> Example:
    """Some of a photo's patches, as a flat list. Those of small regions are drawn more often."""
    targets = example.target.flatten(0, 1)
    weights = (targets / (targets.sum(0) + 5).sqrt()).sum(1)
    chosen = torch.multinomial(weights, PATCHES_PER_PHOTO, replacement=True)
    return Example(example.features.flatten(0, 1)[chosen], targets[chosen])
