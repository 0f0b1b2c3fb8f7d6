"""A photo in, a scene graph out."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image
import torch
from detectron2.config import get_cfg
from detectron2.modeling import build_model
from tqdm import tqdm

from .checkpoint import Weights
from .config import add_psg_config
from .data.images import as_photo, find_photos, shrunk_for_pictures
from .data.mapper import InferenceMapper
from .data.records import Record
from .errors import PsgError
from .precision import mixed_precision
from .structures import SceneGraph

Photo = str | Path | PIL.Image.Image | np.ndarray
TOP_K, THRESHOLD = 15, 0.2


class Predictor:
    """Runs a checkpoint, on the GPU if there is one. It needs no config and no dataset.

    A graph keeps all its segments, and its best `top_k` edges (all, if None) that score at least `threshold`.
    """

    def __init__(
        self,
        checkpoint: str | Path,
        device: str | None = None,
        *,
        top_k: int | None = TOP_K,
        threshold: float = THRESHOLD,
    ) -> None:
        if (top_k or 0) < 0 or not 0 <= threshold <= 1:
            raise PsgError(f"the top K must be 0 or more, and the threshold from 0 to 1, not {top_k} and {threshold}")
        weights, cfg = Weights(str(checkpoint)), get_cfg()
        if weights.config is None:
            raise PsgError(f"{checkpoint} is not a psg-blip checkpoint")
        add_psg_config(cfg)
        weights.give_architecture(cfg)
        cfg.MODEL.DEVICE = _usable(str(device or cfg.MODEL.DEVICE))
        self.model, self.mapper, self.amp = build_model(cfg).eval(), InferenceMapper(cfg), weights.config.TEST.AMP
        self.top_k, self.threshold = top_k, threshold
        weights.restore(self.model, cfg)

    def __call__(self, image: Photo) -> SceneGraph:
        """Takes a path, a PIL image, or an (H, W, 3) uint8 RGB array. The masks are in the upright photo's pixels."""
        return self._run(self._read(image))

    def each(self, images: Photo | Iterable[Photo]) -> Iterator[tuple[Photo, SceneGraph | PsgError]]:
        """Each photo with its graph, or with the reason that it cannot be read. A folder stands for its photos.

        It shows progress on a terminal, and reads the next photos while the model runs.
        """
        given = [images] if isinstance(images, Photo) else images
        photos: Iterable[Photo] = (
            photo
            for image in given
            for photo in (find_photos(Path(image)) if _is_folder(image) else [image])  # type: ignore[arg-type]
        )
        photos = list(photos) if isinstance(given, list | tuple) else photos
        waiting: deque[tuple[Photo, Future[Record]]] = deque()
        with ThreadPoolExecutor(1) as reader:  # one, so that only one photo is ever held at its full size
            for photo in tqdm(photos, "predicting", disable=None):
                # A video reader may fill the same array again.
                waiting.append((photo, reader.submit(self._read, photo.copy() if type(photo) is np.ndarray else photo)))
                if len(waiting) > 2:
                    yield self._finish(*waiting.popleft())
            while waiting:
                yield self._finish(*waiting.popleft())

    def _finish(self, photo: Photo, reading: Future[Record]) -> tuple[Photo, SceneGraph | PsgError]:
        error = reading.exception()
        return photo, error if isinstance(error, PsgError) else self._run(reading.result())

    def _read(self, image: Photo) -> Record:
        if _is_folder(image):
            raise PsgError(f"{image} is a folder; Predictor.each takes those")
        photo = as_photo(image)
        return self.mapper.prepare(photo) | {"photo": shrunk_for_pictures(photo)}

    def _run(self, sample: Record) -> SceneGraph:
        with mixed_precision(self.model.device, self.amp):
            graph = self.model([sample])[0]["graph"].best_edges(self.top_k, self.threshold)
        return replace(graph, masks=graph.masks.run_lengths(), photo=sample["photo"])


def _is_folder(image: Photo) -> bool:
    return isinstance(image, str | os.PathLike) and Path(image).is_dir()


def _usable(device: str) -> str:
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise PsgError(f"cannot use the device {device!r}: {str(error).splitlines()[0]}") from None
    return device
