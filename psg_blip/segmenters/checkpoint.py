"""A Mask2Former as the segmenter: an official file, transformers' checkpoint, or a psg-blip one."""

from dataclasses import replace

import numpy as np
import torch

from psg_blip.checkpoint.loaded import LoadedCheckpoint
from psg_blip.config.nodes import assign
from psg_blip.data.mapper import InferenceMapper
from psg_blip.data.records import Record
from psg_blip.layers.inference import optimise_for_inference
from psg_blip.modeling.mask2former.convert import official_settings
from psg_blip.structures import SceneGraph
from psg_blip.utils.errors import PsgError
from psg_blip.utils.precision import mixed_precision

from .base import PhotoSegmenter


class CheckpointSegmenter(PhotoSegmenter):
    """Runs the model with our own code, and keeps its segments.

    Args:
        source: a checkpoint's path or URL, or the folder or hub name of a packed model or of
            transformers' Mask2Former.
        device: where it runs.
        amp: False keeps it in fp32. Otherwise the checkpoint's own setting holds.
    """

    def __init__(self, source: str, device: torch.device, amp: bool) -> None:
        checkpoint = LoadedCheckpoint(source, str(device), official_config="mask2former_R50.yaml")
        if checkpoint.weights.is_official:
            # An official file has no config, but its tensors tell its architecture.
            assign(checkpoint.cfg, official_settings(checkpoint.weights.state, source))
        self.model = checkpoint.build()
        if not self.model.finds_masks:
            raise PsgError(f"{source} holds a {checkpoint.name}, which finds no masks")
        self.mapper = InferenceMapper(checkpoint.cfg)
        self.amp = amp and checkpoint.cfg.TEST.AMP
        optimise_for_inference(self.model, self.amp)

    def prepare(self, photo: np.ndarray) -> Record:
        """The model's input for an (H, W, 3) uint8 RGB photo."""
        return self.mapper.prepare(photo)

    def segment(self, sample: Record) -> SceneGraph:
        """The segments of a prepared photo, as a graph with no edges."""
        with mixed_precision(self.model.device, self.amp):
            graph = self.model([sample])[0]["graph"]
        return replace(graph.select_edges(slice(0)), unmerged=None)
