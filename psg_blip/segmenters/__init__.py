"""A photo in, segments out. `build_segmenter` chooses among the kinds."""

from pathlib import Path

import torch

from psg_blip.checkpoint import packed

from .base import PhotoSegmenter
from .checkpoint import CheckpointSegmenter
from .default import DefaultSegmenter, holds_default_models
from .universal import TransformersSegmenter

__all__ = ["DEFAULT", "PhotoSegmenter", "build_segmenter"]

DEFAULT = "default"


def build_segmenter(source: str | Path, device: torch.device, amp: bool = True) -> PhotoSegmenter:
    """The segmenter that `source` names.

    Args:
        source: "default"; a folder that holds the default's three models; a Mask2Former
            checkpoint; or the folder or hub name of a packed model or of a transformers model.
        device: where it runs.
        amp: whether to use bf16 where the device has it.
    """
    if source == DEFAULT:
        return DefaultSegmenter(device, amp)
    if holds_default_models(Path(source)):
        return DefaultSegmenter(device, amp, Path(source))
    source = str(source)
    if packed.is_packed(source) and packed.read_manifest(source).get("format") != packed.FORMAT:
        return TransformersSegmenter(source, device, amp)
    return CheckpointSegmenter(source, device, amp)
