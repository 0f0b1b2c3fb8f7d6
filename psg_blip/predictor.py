"""A photo in, a scene graph out."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

import numpy as np
import PIL.Image
from detectron2.config import CfgNode
from tqdm import tqdm

from psg_blip.checkpoint.loaded import LoadedCheckpoint
from psg_blip.config import SHIPPED_WEIGHTS, model_class
from psg_blip.data.given_masks import MaskFile
from psg_blip.data.images import shrunk_for_pictures
from psg_blip.data.loader import images_per_forward
from psg_blip.data.mapper import InferenceMapper
from psg_blip.data.mask_arrays import Labels, from_arrays
from psg_blip.data.photos import as_photo, find_photos
from psg_blip.data.records import Record
from psg_blip.layers.inference import optimise_for_inference
from psg_blip.segmenters import DEFAULT, PhotoSegmenter, build_segmenter
from psg_blip.settings.effects import why_no_effect
from psg_blip.structures import SceneGraph
from psg_blip.structures.modes import GIVEN_MASKS
from psg_blip.utils.errors import PsgError
from psg_blip.utils.precision import mixed_precision

Photo = str | Path | PIL.Image.Image | np.ndarray
TOP_K = 15
THRESHOLD = 0.2
READY_MADE = SHIPPED_WEIGHTS / "relations"
NO_SEGMENTER = "none"


class _Reading(NamedTuple):
    photo: Photo
    sample: Future[Record]


class Predictor:
    """Runs a model on photos. It needs no config and no dataset.

    Args:
        checkpoint: a checkpoint, a packed folder, or a packed model's name on the hub. By default
            it is the ready-made model.
        device: by default the GPU, if there is one.
        segmenter: finds the masks for a model that relates masks. It is anything that
            `build_segmenter` takes, or "none". The ready-made model's is "default".
        top_k: how many edges a graph keeps, or None for all. It keeps all its segments.
        threshold: the least score of an edge. Over 0, the ready-made model also drops the edges
            that repeat a better one.
        logit_adjustment: from 0 to 1, favours rare predicates. By default it is the checkpoint's.
        word_vectors: where a CRF's are now, if they are not where its training found them.
        amp: False computes in fp32. Otherwise bf16 is used where the device and the model allow.
        config: only for a file that detectron2's `DetectionCheckpointer` saved: the config that it
            was trained with, or that config's path.
    """

    def __init__(
        self,
        checkpoint: str | Path | LoadedCheckpoint | None = None,
        device: str | None = None,
        *,
        segmenter: str | Path | None = None,
        top_k: int | None = TOP_K,
        threshold: float = THRESHOLD,
        logit_adjustment: float | None = None,
        word_vectors: str | Path | None = None,
        amp: bool = True,
        config: str | Path | CfgNode | None = None,
    ) -> None:
        if (top_k or 0) < 0 or not 0 <= threshold <= 1:
            raise PsgError(
                "the top K must be 0 or more, and the threshold from 0 to 1, "
                f"not {top_k} and {threshold}"
            )
        source = READY_MADE if checkpoint is None else checkpoint
        loaded = LoadedCheckpoint.of(source, device, config)
        cfg = loaded.cfg
        self.source = "the ready-made model" if checkpoint is None else loaded.weights.source
        architecture = model_class(cfg)
        if not architecture.is_predictor:
            raise PsgError(
                f"{self.source} holds an {loaded.name}, "
                f"which is for `psg-blip {architecture.usage}`"
            )
        if word_vectors:
            cfg.MODEL.LABELS.VECTORS = str(word_vectors)
        if logit_adjustment is not None:
            self._set_logit_adjustment(cfg, logit_adjustment)

        self.modes = architecture.modes(cfg)
        self.top_k = top_k
        self.threshold = threshold
        self.amp = amp and cfg.TEST.AMP
        self.model = loaded.build()
        optimise_for_inference(self.model, self.amp)
        self.mapper = InferenceMapper(cfg)
        self.segmenter = self._build_segmenter(segmenter, amp)

    def _set_logit_adjustment(self, cfg: CfgNode, strength: float) -> None:
        if not 0 <= strength <= 1:
            raise PsgError(f"the logit adjustment must be from 0 to 1, not {strength}")
        reason = why_no_effect("MODEL.INFERENCE.LOGIT_ADJUSTMENT", cfg)
        if strength and reason:
            raise PsgError(f"the logit adjustment has no effect on {self.source}, as {reason}")
        cfg.MODEL.INFERENCE.LOGIT_ADJUSTMENT = float(strength)

    def _build_segmenter(self, source: str | Path | None, amp: bool) -> PhotoSegmenter | None:
        if source is None and self.model.uses_default_segmenter:
            source = DEFAULT
        if source is None or source == NO_SEGMENTER:
            return None
        self._require_mask_input("a segmenter's")
        return build_segmenter(source, self.model.device, amp, self.model)

    def _require_mask_input(self, kind: str) -> None:
        if not set(self.modes) & set(GIVEN_MASKS):
            name = type(self.model).__name__
            raise PsgError(f"{self.source} holds a {name}, and only a CRF takes {kind} masks")

    def __call__(self, image: Photo, masks: Any = None, labels: Labels | None = None) -> SceneGraph:
        """One photo's graph. Its masks are in the upright photo's pixels.

        Args:
            image: a path, a PIL image, or an (H, W, 3) uint8 RGB array.
            masks: your own, for the ready-made model or a CRF: (N, H, W) masks, an (H, W) map of
                ids, a `MaskFile`, or its path.
            labels: the class of each mask in an array, as a name or an index.
        """
        return self._run(self._read(image, self._mask_source(masks), labels))

    def each(
        self, images: Photo | Iterable[Photo], masks: MaskFile | str | Path | None = None
    ) -> Iterator[tuple[Photo, SceneGraph | PsgError]]:
        """Run the model on many photos.

        It shows progress on a terminal, and reads the next photos while the model runs. On a GPU,
        the photos of a list or a folder that have one size go through the model together.

        Args:
            images: photos, or folders of them.
            masks: your own, which are found by each photo's name.

        Yields:
            Each photo, in order, with its graph or with the reason that it has none.
        """
        mask_file: MaskFile | None = self._mask_source(masks)
        given = [images] if isinstance(images, Photo) else images
        photos = _with_folders_opened(given)
        if not isinstance(given, list | tuple):
            return self._each(photos, mask_file, batch_size=1)  # a stream must not wait for a batch

        photo_list = list(photos)
        if isinstance(mask_file, MaskFile):
            mask_file.require_distinct([Path(p) for p in photo_list if _is_path(p)])
        is_one_stage = mask_file is None and self.segmenter is None
        batch_size = images_per_forward(0, self.model.device.type) if is_one_stage else 1
        return self._each(photo_list, mask_file, batch_size)

    def _each(
        self, photos: Iterable[Photo], masks: MaskFile | None, batch_size: int
    ) -> Iterator[tuple[Photo, SceneGraph | PsgError]]:
        waiting: deque[_Reading] = deque()
        # One reader, so that only one photo is ever held at its full size.
        with ThreadPoolExecutor(1) as reader:
            for photo in tqdm(photos, "predicting", disable=None):
                # A video reader may fill the same array again.
                copy = photo.copy() if type(photo) is np.ndarray else photo
                waiting.append(_Reading(photo, reader.submit(self._read, copy, masks)))
                if len(waiting) > 2 * batch_size:
                    yield from self._finish([waiting.popleft() for _ in range(batch_size)])
            for readings in batched(waiting, batch_size):
                yield from self._finish(readings)

    def _finish(
        self, readings: Sequence[_Reading]
    ) -> Iterator[tuple[Photo, SceneGraph | PsgError]]:
        """Run the model on these photos: in one batch, if several of them could be read."""
        samples = [read.result() for _, read in readings if read.exception() is None]
        batch_graphs = iter(self._infer(samples)) if len(samples) > 1 else None
        for photo, reading in readings:
            try:
                sample = reading.result()
                if batch_graphs is None:
                    graph = self._run(sample)
                else:
                    graph = self._keep_best_edges(next(batch_graphs), sample)
            except PsgError as error:
                is_this_photos_fault = reading.exception() or reading.result().get("labels")
                if not is_this_photos_fault:
                    raise
                yield photo, error
            else:
                yield photo, graph

    def _mask_source(self, masks: Any) -> Any:
        """Refuses masks that the model cannot take, or their lack if it needs them."""
        if masks is not None:
            self._require_mask_input("given")
        elif self.modes[0] in GIVEN_MASKS and self.segmenter is None:
            raise PsgError(
                f"{self.source} finds no masks itself; give them as --masks or, in Python, as "
                "`masks`; or add --segmenter default"
            )
        return MaskFile(Path(masks)) if isinstance(masks, str | os.PathLike) else masks

    def _read(self, image: Photo, masks: Any = None, labels: Labels | None = None) -> Record:
        if _is_folder(image):
            raise PsgError(f"{image} is a folder; Predictor.each takes those")
        if labels is not None and (masks is None or isinstance(masks, MaskFile)):
            raise PsgError("`labels` go with masks that are given as arrays")
        photo = as_photo(image)
        sample = self.mapper.prepare(photo) | {"photo": shrunk_for_pictures(photo)}

        if isinstance(masks, MaskFile):
            if not _is_path(image):
                raise PsgError(
                    f"the masks in {masks.path} are found by the photo's name, so give its path"
                )
            sample |= masks(Path(image), photo.shape[:2])._asdict()
        elif masks is not None:
            sample |= from_arrays(masks, labels, photo.shape[:2])._asdict()

        lacks_labels = sample.get("labels") is None and "sgcls" not in self.modes
        if self.segmenter and (masks is None or lacks_labels):
            sample["for_segmenter"] = self.segmenter.prepare(photo)
        return sample

    def _run(self, sample: Record) -> SceneGraph:
        if "for_segmenter" in sample:
            return self._keep_best_edges(self._relate_segments(sample), sample)
        return self._keep_best_edges(self._infer([sample])[0], sample)

    def _infer(self, samples: list[Record]) -> list[SceneGraph]:
        with mixed_precision(self.model.device, self.amp):
            return [output["graph"] for output in self.model(samples)]

    def _keep_best_edges(self, graph: SceneGraph, sample: Record) -> SceneGraph:
        """Keep the best edges, and attach the small copy of the photo."""
        if self.threshold:
            graph = self.model.for_reading(graph.best_edges(None, self.threshold))
        graph = graph.best_edges(self.top_k, self.threshold)
        return replace(graph, masks=graph.masks.run_lengths(), photo=sample["photo"])

    def _relate_segments(self, sample: Record) -> SceneGraph:
        """The two stages: the segmenter finds or names the masks, and the model relates them."""
        assert self.segmenter is not None
        if "masks" in sample:
            segments = self.segmenter.classify(sample["for_segmenter"], sample["masks"])
        else:
            segments = self.segmenter.segment(sample["for_segmenter"])
        names = [segments.vocabulary.classes[label] for label in segments.labels]
        graph = self._infer([sample | {"masks": segments.masks, "labels": names}])[0]
        mode = "sgcls" if "masks" in sample else "sgdet"
        return replace(graph.with_node_scores(segments.scores), mode=mode)


def _is_path(image: Photo) -> TypeGuard[str | Path]:
    return isinstance(image, str | os.PathLike)


def _is_folder(image: Photo) -> TypeGuard[str | Path]:
    return _is_path(image) and Path(image).is_dir()


def _with_folders_opened(images: Iterable[Photo]) -> Iterator[Photo]:
    for image in images:
        if _is_folder(image):
            yield from find_photos(Path(image)).photos
        else:
            yield image
