"""Fits the patch classifier to a dataset's masks, which teaches the segmenter its new classes.

C: the dataset's classes   M: sampled patches   F: FEATURE_DIM
"""

from collections import Counter

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from psg_blip.data.records import Record, record_id_map, record_labels, record_photo
from psg_blip.modeling.context_crf.patch_classifier import UNSEEN_LOGIT, PatchClassifier
from psg_blip.segmenters.default import prepare_photo
from psg_blip.segmenters.morphology import patch_coverage
from psg_blip.utils.progress import with_progress

from .feature_cache import FeatureCache

MAX_PHOTOS = 400
PATCHES_PER_PHOTO = 400
STEPS = 400
BATCH_SIZE = 512
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 1.0
DROPOUT = 0.3
BALANCE = 0.25  # 0 weighs all patches alike, and 1 weighs all classes alike


def choose_photos(records: list[Record], is_new: np.ndarray) -> list[Record]:
    """At most MAX_PHOTOS records, among which each new class is shown as often as possible.

    Args:
        records: each has a photo and masks.
        is_new: (C,) bool.
    """
    shown: Counter[int] = Counter()
    ranks = []
    for record in records:
        new_labels = {label for label in record_labels(record) if is_new[label]}
        shown.update(new_labels)
        # The first photo of each new class has rank 1, its second photo rank 2, and so on.
        ranks.append(min((shown[label] for label in new_labels), default=len(records)))
    return [records[index] for index in np.argsort(ranks, kind="stable")[:MAX_PHOTOS]]


def fit_patch_classifier(
    classifier: PatchClassifier, records: list[Record], cache: FeatureCache, seed: int
) -> None:
    """Fit the classifier in place, by cross-entropy on a sample of the photos' patches.

    Args:
        classifier: has the dataset's vocabulary.
        records: each has a photo and masks. A pixel outside all masks counts as background.
        cache: gives the photos' features.
        seed: of the samples and the dropout.
    """
    num_classes = len(classifier.vocabulary.classes)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        features = []
        labels = []
        for record in with_progress(records, "computing the features of the training photos"):
            patches = cache.patches(prepare_photo(record_photo(record))["photo"])
            chosen, chosen_labels = _sample_patches(record, patches.shape, num_classes)
            features.append(patches.flatten(0, 1)[chosen])
            labels.append(chosen_labels)
        seen, targets = torch.cat(labels).unique(return_inverse=True)
        linear = _fit_linear(torch.cat(features), targets, len(seen))

    classifier.weight.zero_()
    classifier.bias.fill_(UNSEEN_LOGIT)
    classifier.weight[seen] = linear.weight.detach().to(classifier.weight)
    classifier.bias[seen] = linear.bias.detach().to(classifier.bias)


def _sample_patches(
    record: Record, grid: tuple[int, ...], num_classes: int
) -> tuple[Tensor, Tensor]:
    """Draw a photo's patches, each with a class that it shows. Small regions are favoured.

    Returns:
        (M,) the patches' indices, row by row, and (M,) their classes. The background is class C.
    """
    masks = record_id_map(record)
    shares = np.zeros((grid[0], grid[1], num_classes + 1), np.float32)
    for node, label in enumerate(record_labels(record)):
        shares[..., label] += patch_coverage(masks.dense(node), grid)
    shares[..., -1] = (1 - shares.sum(-1)).clip(0)

    weights = torch.from_numpy(shares).flatten(0, 1)
    weights = weights / (weights.sum(0) + 5).sqrt()
    drawn = torch.multinomial(weights.flatten(), PATCHES_PER_PHOTO, replacement=True)
    return drawn // (num_classes + 1), drawn % (num_classes + 1)


def _fit_linear(features: Tensor, targets: Tensor, num_outputs: int) -> nn.Linear:
    """Logistic regression from (M, F) features to (M,) targets."""
    linear = nn.Linear(features.shape[1], num_outputs)
    nn.init.zeros_(linear.weight)
    nn.init.zeros_(linear.bias)
    draw_weights = targets.bincount()[targets].float() ** -BALANCE
    draws = torch.multinomial(draw_weights, STEPS * BATCH_SIZE, replacement=True)
    optimizer = torch.optim.AdamW(linear.parameters(), weight_decay=WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=STEPS)
    for batch in draws.split(BATCH_SIZE):
        logits = linear(F.dropout(features[batch].float(), DROPOUT))
        optimizer.zero_grad()
        F.cross_entropy(logits, targets[batch]).backward()
        optimizer.step()
        schedule.step()
    return linear
