"""Photo → graph → expanded graph → layout → wider photo."""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from psg_blip.checkpoint.loaded import LoadedCheckpoint
from psg_blip.config import model_class
from psg_blip.data.photos import MOST_PIXELS, as_photo
from psg_blip.data.records import Record
from psg_blip.predictor import Photo, Predictor
from psg_blip.structures import SceneGraph
from psg_blip.utils.errors import PsgError
from psg_blip.utils.precision import mixed_precision

from .boxes import touches
from .completion import Completer
from .framing import Margins, on_canvas

EXPANSION, LAYOUT, IMAGE = SGT_STAGES = "SGTExpansion", "SGTLayout", "SGTImage"
PREDICTOR = "model that finds a photo's graph, such as CATQ"


class Outpainter:
    """Takes the checkpoints of a predictor and of the three stages, in any order. Only `expand` needs the first two."""

    def __init__(self, checkpoints: Sequence[str | Path], device: str | None = None) -> None:
        self.trained: dict[str, LoadedCheckpoint] = {}
        for trained in (LoadedCheckpoint(checkpoint, device) for checkpoint in checkpoints):
            kind, source = (
                trained.name if trained.name in SGT_STAGES else PREDICTOR,
                trained.weights.source,
            )
            if model_class(trained.cfg).modes(trained.cfg)[0] != "sgdet":
                raise PsgError(f"{source} holds the model {trained.name}, which finds no masks")
            if other := self.trained.get(kind):
                raise PsgError(
                    f"{other.weights.source} and {source} are each a checkpoint of a {kind}; give one"
                )
            self.trained[kind] = trained
        self.vocabulary, first = (
            self._checkpoint(LAYOUT).weights.vocabulary,
            self.trained[LAYOUT].weights.source,
        )
        for weights in (trained.weights for trained in self.trained.values()):
            if difference := weights.vocabulary.difference(self.vocabulary):
                raise PsgError(
                    f"{weights.source} and {first} have different vocabularies: {difference}"
                )
        self.models = {kind: self._checkpoint(kind).build() for kind in (LAYOUT, IMAGE)}

    def _checkpoint(self, kind: str) -> LoadedCheckpoint:
        if kind not in self.trained:
            raise PsgError(f"none of the checkpoints holds a trained {kind}")
        return self.trained[kind]

    def margins(
        self, image: Photo, left: float = 0, top: float = 0, right: float = 0, bottom: float = 0
    ) -> Margins:
        """From shares of the photo's width and height. More than the stages were trained to add is refused."""
        photo, shares = as_photo(image), (left, top, right, bottom)
        most = 1 / max(self.trained[kind].cfg.INPUT.CROP.LEAST_SHARE for kind in self.models) - 1
        if not all(share >= 0 for share in shares) or max(left + right, top + bottom) > most + 1e-9:
            raise PsgError(
                f"the margins must be 0 or more, and add at most {most:.3g} of the width or the height"
            )
        margins = Margins(
            *(math.ceil(x * side) for x, side in zip(shares, photo.shape[1::-1] * 2, strict=True))
        )
        if not any(margins):
            raise PsgError("every margin is 0, so there is nothing to add")
        if math.prod(margins.canvas(photo)) > MOST_PIXELS:
            raise PsgError(
                f"the wider photo would be over the limit of {MOST_PIXELS // 10**6} megapixels"
            )
        return margins

    @cached_property
    def _first_two(self) -> tuple[Predictor, Completer]:
        return Predictor(self._checkpoint(PREDICTOR)), Completer(self._checkpoint(EXPANSION))

    def expand(self, image: Photo, margins: Margins, objects: int = 2) -> SceneGraph:
        """The photo's graph, with new objects as its `suggestions`. They relate only to what reaches a margin."""
        (predictor, completer), photo = self._first_two, as_photo(image)
        sample = on_canvas(
            photo, graph := predictor(photo), margins, self.trained[LAYOUT].cfg.INPUT
        )
        cut = touches(torch.tensor(sample["seen"]), torch.tensor(sample["window"])).any(-1).numpy()
        return completer(graph, objects, relations=0, apart=np.flatnonzero(~cut).tolist())

    def lay_out(self, image: Photo, graph: SceneGraph, margins: Margins) -> np.ndarray:
        """(nodes, 4) XYXY in the wider photo's pixels: the graph's nodes, then its suggested ones."""
        photo = as_photo(image)
        return self._run(LAYOUT, photo, graph, margins, {})["boxes"] * (
            margins.canvas(photo)[::-1] * 2
        )

    def paint(
        self, image: Photo, graph: SceneGraph, margins: Margins, boxes: np.ndarray
    ) -> np.ndarray:
        """The wider photo, (H, W, 3) uint8 RGB."""
        photo = as_photo(image)
        shares = (boxes / (margins.canvas(photo)[::-1] * 2)).astype(np.float32)
        return self._run(
            IMAGE, photo, graph, margins, {"boxes": shares, "photo": photo, "margins": margins}
        )["picture"]

    def _run(
        self, kind: str, photo: np.ndarray, graph: SceneGraph, margins: Margins, more: Record
    ) -> Record:
        if graph.masks.size != photo.shape[:2]:
            raise PsgError(
                f"the graph's height and width are {graph.masks.size}, but the photo's {photo.shape[:2]}"
            )
        model, cfg = self.models[kind], self.trained[kind].cfg
        with mixed_precision(model.device, cfg.TEST.AMP):
            return model(
                [on_canvas(photo, graph.joined(graph.suggestions), margins, cfg.INPUT) | more]
            )[0]
