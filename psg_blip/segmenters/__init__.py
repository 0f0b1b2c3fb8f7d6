"""A photo in, segments out. `build_segmenter` chooses among the kinds."""

from pathlib import Path

import torch
from torch import nn

from psg_blip.checkpoint import packed
from psg_blip.checkpoint.transformers_mask2former import fits_our_mask2former
from psg_blip.modeling.context_crf.patch_classifier import PatchClassifier

from .adapted import AdaptedSegmenter
from .base import PhotoSegmenter
from .checkpoint import CheckpointSegmenter
from .default import DefaultSegmenter, load_stuff_head
from .networks import FrozenNetworks, holds_default_models
from .universal import TransformersSegmenter

__all__ = ["DEFAULT", "PhotoSegmenter", "build_segmenter", "patch_classifier_of"]

DEFAULT = "default"


def build_segmenter(
    source: str | Path, device: torch.device, amp: bool = True, model: nn.Module | None = None
) -> PhotoSegmenter:
    """Load a segmenter.

    Args:
        source: "default"; a folder that holds the default's three models; a Mask2Former
            checkpoint; or the folder or hub name of a packed model or of a transformers model.
        device: where it runs.
        amp: whether to use bf16 where the device has it.
        model: the model that will relate the segments. If it has a `PatchClassifier`, as a
            fine-tuned model does, the default segmenter finds that classifier's classes.

    Returns:
        The segmenter that `source` names.
    """
    if source == DEFAULT or holds_default_models(Path(source)):
        folder = None if source == DEFAULT else Path(source)
        networks = FrozenNetworks(device, amp, folder)
        head = load_stuff_head(device, folder)
        if model is not None and (classifier := patch_classifier_of(model)):
            return AdaptedSegmenter(networks, head, classifier)
        return DefaultSegmenter(networks, head)
    source = str(source)
    if packed.is_packed(source):
        manifest = packed.read_manifest(source)
        if manifest.get("format") != packed.FORMAT and not fits_our_mask2former(manifest):
            return TransformersSegmenter(source, device, amp)
    return CheckpointSegmenter(source, device, amp)


def patch_classifier_of(model: nn.Module) -> PatchClassifier | None:
    """The model's classifier of patches, if it has one."""
    return next((part for part in model.modules() if isinstance(part, PatchClassifier)), None)
