"""A Mask2Former checkpoint as the segmenter: the official file, or a psg-blip model."""

from dataclasses import replace

import numpy as np
import torch

from psg_blip.checkpoint.loaded import LoadedCheckpoint
from psg_blip.data.mapper import InferenceMapper
from psg_blip.data.records import Record
from psg_blip.structures import SceneGraph
from psg_blip.utils.errors import PsgError
from psg_blip.utils.precision import mixed_precision

from .base import PhotoSegmenter


class CheckpointSegmenter(PhotoSegmenter):
    """Runs the model with our own code, and keeps its segments.

    Args:
        source: a checkpoint's path or URL, a packed folder, or a packed model's hub name.
        device: where it runs.
        amp: False keeps it in fp32. Otherwise the checkpoint's own setting holds.
    """

    def __init__(self, source: str, device: torch.device, amp: bool) -> None:
        trained = LoadedCheckpoint(source, str(device), official_config="mask2former_R50.yaml")
        self.model = trained.build()
        if not self.model.finds_masks:
            raise PsgError(f"{source} holds a {trained.name}, which finds no masks")
        self.mapper = InferenceMapper(trained.cfg)
        self.amp = amp and trained.cfg.TEST.AMP

    def prepare(self, photo: np.ndarray) -> Record:
        return self.mapper.prepare(photo)

    def segment(self, sample: Record) -> SceneGraph:
        with mixed_precision(self.model.device, self.amp):
            graph = self.model([sample])[0]["graph"]
        return replace(graph.select_edges(slice(0)), unmerged=None)
