"""Runs the whole pipeline: photo → graph → expanded graph → layout → wider photo."""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from psg_blip.checkpoint.loaded import LoadedCheckpoint
from psg_blip.config import model_class
from psg_blip.data.photos import MAX_PIXELS, as_photo
from psg_blip.data.records import Record
from psg_blip.predictor import Photo, Predictor
from psg_blip.structures import SceneGraph
from psg_blip.utils.errors import PsgError
from psg_blip.utils.precision import mixed_precision

from .boxes import touched_sides
from .completer import Completer
from .data.canvas import Margins, canvas_sample
from .stages import EXPANSION, IMAGE, LAYOUT, PREDICTOR, STAGES, stage_of


class Outpainter:
    """Widens a photo in three steps: `expand`, `lay_out` and `paint`.

    Args:
        checkpoints: those of a predictor, such as CATQ+, and of the three stages, in any order.
            Only `expand` needs the predictor and the expansion stage.
        device: by default the GPU, if there is one.
    """

    def __init__(self, checkpoints: Sequence[str | Path], device: str | None = None) -> None:
        self.checkpoints: dict[str, LoadedCheckpoint] = {}
        for source in checkpoints:
            self._add(LoadedCheckpoint(source, device))

        layout_weights = self._checkpoint(LAYOUT).weights
        self.vocabulary = layout_weights.vocabulary
        for checkpoint in self.checkpoints.values():
            if difference := checkpoint.weights.vocabulary.difference(self.vocabulary):
                raise PsgError(
                    f"{checkpoint.weights.source} and {layout_weights.source} "
                    f"have different vocabularies: {difference}"
                )
        self.models = {stage: self._checkpoint(stage).build() for stage in (LAYOUT, IMAGE)}

    def margins(
        self, image: Photo, left: float = 0, top: float = 0, right: float = 0, bottom: float = 0
    ) -> Margins:
        """Say how much to add to a photo. More than the stages were trained to add is refused.

        Args:
            image: a path, a PIL image or an RGB array.
            left: a fraction of the photo's width.
            top: a fraction of its height.
            right: a fraction of its width.
            bottom: a fraction of its height.

        Returns:
            The margins in pixels.
        """
        min_crop = max(self.checkpoints[stage].cfg.INPUT.CROP.LEAST_SHARE for stage in self.models)
        max_added = 1 / min_crop - 1
        is_non_negative = all(fraction >= 0 for fraction in (left, top, right, bottom))
        if not is_non_negative or max(left + right, top + bottom) > max_added + 1e-9:
            raise PsgError(
                f"the margins must be 0 or more, and add at most {max_added:.3g} "
                "of the width or the height"
            )

        height, width = as_photo(image).shape[:2]
        margins = Margins(
            left=math.ceil(left * width),
            top=math.ceil(top * height),
            right=math.ceil(right * width),
            bottom=math.ceil(bottom * height),
        )
        if not any(margins):
            raise PsgError("every margin is 0, so there is nothing to add")
        if math.prod(margins.canvas_size((height, width))) > MAX_PIXELS:
            raise PsgError(
                f"the wider photo would be over the limit of {MAX_PIXELS // 10**6} megapixels"
            )
        return margins

    def expand(self, image: Photo, margins: Margins, objects: int = 2) -> SceneGraph:
        """Predict the photo's graph, and suggest what may lie beyond its frame.

        Args:
            image: a path, a PIL image or an RGB array.
            margins: from `margins`.
            objects: how many new objects to suggest.

        Returns:
            The graph with `suggestions`. A new object relates only to nodes that reach a margin.
        """
        photo = as_photo(image)
        graph = self._predictor(photo)
        sample = canvas_sample(photo, graph, margins, self.checkpoints[LAYOUT].cfg.INPUT)
        sides = touched_sides(torch.tensor(sample["visible_boxes"]), torch.tensor(sample["window"]))
        inner_nodes = np.flatnonzero(~sides.any(-1).numpy())
        return self._completer(graph, objects, relations=0, apart=inner_nodes.tolist())

    def lay_out(self, image: Photo, graph: SceneGraph, margins: Margins) -> np.ndarray:
        """Give each node a box on the wider photo.

        Args:
            image: a path, a PIL image or an RGB array.
            graph: the photo's, with its suggestions.
            margins: from `margins`.

        Returns:
            (nodes, 4) XYXY in the wider photo's pixels. The suggested nodes come last.
        """
        photo = as_photo(image)
        sample = self._sample(LAYOUT, photo, graph, margins)
        return self._run(LAYOUT, sample)["boxes"] * margins.box_scale(photo.shape)

    def paint(
        self, image: Photo, graph: SceneGraph, margins: Margins, boxes: np.ndarray
    ) -> np.ndarray:
        """Generate the margins.

        Args:
            image: a path, a PIL image or an RGB array.
            graph: the photo's, with its suggestions.
            margins: from `margins`.
            boxes: from `lay_out`.

        Returns:
            The wider photo, (H, W, 3) uint8 RGB. It holds the photo's own pixels unchanged.
        """
        photo = as_photo(image)
        sample = self._sample(IMAGE, photo, graph, margins)
        sample["boxes"] = (boxes / margins.box_scale(photo.shape)).astype(np.float32)
        sample |= {"photo": photo, "margins": margins}
        return self._run(IMAGE, sample)["picture"]

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self._checkpoint(PREDICTOR))

    @cached_property
    def _completer(self) -> Completer:
        return Completer(self._checkpoint(EXPANSION))

    def _add(self, checkpoint: LoadedCheckpoint) -> None:
        stage = stage_of(checkpoint)
        source = checkpoint.weights.source
        if stage == PREDICTOR and not model_class(checkpoint.cfg).finds_masks:
            raise PsgError(f"{source} holds the model {checkpoint.name}, which finds no masks")
        if stage in self.checkpoints:
            raise PsgError(
                f"{self.checkpoints[stage].weights.source} and {source} "
                f"are each a checkpoint of a {STAGES[stage]}; give one"
            )
        self.checkpoints[stage] = checkpoint

    def _checkpoint(self, stage: str) -> LoadedCheckpoint:
        if stage not in self.checkpoints:
            raise PsgError(f"none of the checkpoints holds a trained {STAGES[stage]}")
        return self.checkpoints[stage]

    def _sample(self, stage: str, photo: np.ndarray, graph: SceneGraph, margins: Margins) -> Record:
        if graph.masks.size != photo.shape[:2]:
            raise PsgError(
                f"the graph's height and width are {graph.masks.size}, "
                f"but the photo's {photo.shape[:2]}"
            )
        input_cfg = self.checkpoints[stage].cfg.INPUT
        return canvas_sample(photo, graph.joined(graph.suggestions), margins, input_cfg)

    def _run(self, stage: str, sample: Record) -> Record:
        model = self.models[stage]
        with mixed_precision(model.device, self.checkpoints[stage].cfg.TEST.AMP):
            return model([sample])[0]
