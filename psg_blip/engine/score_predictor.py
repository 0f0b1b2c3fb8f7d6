"""`psg-blip evaluate`: any model's graphs for a dataset, with no config."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from psg_blip.checkpoint.loaded import LoadedCheckpoint
from psg_blip.config import model_class
from psg_blip.data.records import Record, Split, record_photo, true_graph
from psg_blip.formats.graphs.writer import encode_graph
from psg_blip.predictor import NO_SEGMENTER, READY_MADE, Predictor
from psg_blip.structures import SceneGraph
from psg_blip.structures.modes import GIVEN_MASKS
from psg_blip.utils.errors import PsgError
from psg_blip.utils.files import written_whole


class DatasetPredictor:
    """Runs a model on a split's photos, and keeps every edge, as recall needs.

    What would stop the run, such as a missing file or another vocabulary, is refused at once.

    Args:
        split: the images.
        checkpoint: as for `Predictor`. By default it is the ready-made model.
        device: by default the GPU, if there is one.
        mode: "sgdet" gives the model the photo, "sgcls" the true masks too, and "predcls" those
            and their classes.
        segmenter: as for `Predictor`.
        logit_adjustment: as for `Predictor`.
    """

    def __init__(
        self,
        split: Split,
        checkpoint: str | Path | None = None,
        device: str | None = None,
        *,
        mode: str = "sgdet",
        segmenter: str | None = None,
        logit_adjustment: float | None = None,
    ) -> None:
        if mode == "predcls" and segmenter not in (None, NO_SEGMENTER):
            raise PsgError("--mode predcls gives the true masks, so it takes no --segmenter")
        _require_files(split)
        self.split = split
        self.mode = mode
        self.segmenter = segmenter
        self.checkpoint = LoadedCheckpoint.of(checkpoint or READY_MADE, device)
        self.name = str(checkpoint or "the ready-made model")

        if difference := self.checkpoint.weights.vocabulary.difference(split.vocabulary):
            raise PsgError(
                f"the vocabulary of {self.name} is not that of {split.annotation_file}: "
                f"{difference}. `psg-blip finetune` makes a model with a dataset's vocabulary"
            )
        modes = model_class(self.checkpoint.cfg).modes(self.checkpoint.cfg)
        if mode in GIVEN_MASKS and not set(modes) & set(GIVEN_MASKS):
            raise PsgError(f"{self.name} cannot be given masks, so it has no --mode {mode}")
        self.predictor = Predictor(
            self.checkpoint,
            segmenter=NO_SEGMENTER if mode == "predcls" else segmenter,
            top_k=None,
            threshold=0,
            logit_adjustment=logit_adjustment,
        )
        if modes[0] in GIVEN_MASKS and mode not in modes and self.predictor.segmenter is None:
            raise PsgError(
                f"{self.name} needs more than {mode} gives it; add --mode {modes[0]}, or a "
                "--segmenter"
            )

    def save_graphs(self, path: Path) -> None:
        """Write a graphs.jsonl, whole or not at all."""
        with written_whole(path) as file:
            for record, graph in zip(self.split.records, self._graphs(), strict=True):
                self._require_fit(record, graph)
                file_name = os.path.relpath(record["file_name"], self.split.image_root)
                file.write(encode_graph(graph, record["image_id"], file_name))

    def describe(self) -> dict[str, Any]:
        """The model's part of a metrics file's "source"."""
        trained_on = self.checkpoint.weights.trained_on
        return {
            "checkpoint": str(Path(self.name).absolute())
            if Path(self.name).exists()
            else self.name,
            "segmenter": self.segmenter,
            "images_trained_on": trained_on.count_in(self.split.records) if trained_on else None,
        }

    def _graphs(self) -> Iterator[SceneGraph]:
        if self.mode in GIVEN_MASKS:
            yield from map(
                self._on_true_masks, tqdm(self.split.records, "predicting", disable=None)
            )
            return
        photos = [record["file_name"] for record in self.split.records]
        for _, graph in self.predictor.each(photos):
            if isinstance(graph, PsgError):
                raise graph  # scoring the photo as 0 would give a wrong result
            yield graph

    def _on_true_masks(self, record: Record) -> SceneGraph:
        truth = true_graph(record, self.split.vocabulary)
        labels = dict(enumerate(truth.labels.tolist(), 1)) if self.mode == "predcls" else None
        return self.predictor(record_photo(record), truth.masks.run_lengths().paint(), labels)

    def _require_fit(self, record: Record, graph: SceneGraph) -> None:
        if graph.masks.size != (record["height"], record["width"]):
            record_photo(record)  # says how the photo's size differs from the record's
        if difference := graph.vocabulary.difference(self.split.vocabulary):
            raise PsgError(f"the segmenter finds classes that the dataset lacks: {difference}")


def _require_files(split: Split) -> None:
    for record in split.records:
        for path in (record["file_name"], record["pan_seg_file_name"]):
            if not Path(path).is_file():
                raise PsgError(
                    f"image_id {record['image_id']!r} has no file at {path}; check --image-root"
                )
