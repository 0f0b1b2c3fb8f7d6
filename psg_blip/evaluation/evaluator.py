"""The scorer as a detectron2 evaluator."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from psg_blip.data.catalog import load_dataset
from psg_blip.data.records import Record, Split, true_graph
from psg_blip.formats.graphs.writer import encode_graph
from psg_blip.structures import SceneGraph, Vocabulary
from psg_blip.utils.errors import PsgError
from psg_blip.utils.files import partial_path

from .matching import PROTOCOLS
from .scorer import scorer_for

CHUNK_BYTES = 2**23
HEADLINE_GROUPS = (*PROTOCOLS, "panoptic", "objects", "held_out", "tags")


class SceneGraphEvaluator(DatasetEvaluator):
    """Scores each output's "graph" as it arrives, and saves it.

    After `evaluate`, the main process has the content of a metrics file as `scores`.

    Args:
        dataset: a registered dataset's name, or a split.
        output_dir: the folder for graphs.jsonl.
        truth: reads a record's true graph.
    """

    def __init__(
        self,
        dataset: str | Split,
        output_dir: str | Path,
        truth: Callable[[Record, Vocabulary], SceneGraph] = true_graph,
    ) -> None:
        self.truth = truth
        self.split = load_dataset(dataset) if isinstance(dataset, str) else dataset
        self.records = {record["image_id"]: record for record in self.split.records}
        self.path = Path(output_dir, "graphs.jsonl")

    def reset(self) -> None:
        """Start a new evaluation."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.scorer: Any = None  # the first graph's mode chooses it
        self.partial = partial_path(self.path)
        self.lines = self._open_lines()

    def _open_lines(self) -> IO[bytes]:
        if comm.is_main_process():
            return self.partial.open("w+b")
        # Machines may share no disk, so the other processes send their lines at the end.
        return tempfile.TemporaryFile(dir=self.path.parent)

    def process(self, inputs: list[Record], outputs: list[Record]) -> None:
        """Score a batch. Each input has its "image_id", and each output its "graph"."""
        for sample, output in zip(inputs, outputs, strict=True):
            graph = output["graph"]
            if difference := graph.vocabulary.difference(self.split.vocabulary):
                raise PsgError(f"the model's vocabulary is not the dataset's: {difference}")
            graph = replace(graph, masks=graph.masks.run_lengths())
            record = self.records[sample["image_id"]]
            self.scorer = self.scorer or scorer_for(self.split, graph.mode)
            self.scorer.add(graph, self.truth(record, self.split.vocabulary))
            file_name = os.path.relpath(record["file_name"], self.split.image_root)
            self.lines.write(encode_graph(graph, record["image_id"], file_name))

    def evaluate(self) -> dict[str, dict[str, float]]:
        """The headline scores, as detectron2's hooks take them. Only the main process has any."""
        with self.lines:
            for rank in range(1, comm.get_world_size()):
                self._send_lines(rank)
        scorers = [scorer for scorer in comm.gather(self.scorer) if scorer is not None]
        if not comm.is_main_process():
            return {}
        self.partial.replace(self.path)
        for other in scorers[1:]:
            scorers[0].merge(other)
        self.scores = scorers[0].scores(self.split)

        headline = {}
        for group in HEADLINE_GROUPS:
            if group in self.scores:
                items = self.scores[group].items()
                headline[group] = {name: value for name, value in items if value is not None}
        return headline

    def _send_lines(self, rank: int) -> None:
        """Move one process's lines to the main process's file. All the processes take part."""
        is_sender = comm.get_rank() == rank
        if is_sender:
            self.lines.seek(0)
        while True:
            offered = self.lines.read(CHUNK_BYTES) if is_sender else b""
            chunk = comm.all_gather(offered)[rank]
            if not chunk:
                return
            if comm.is_main_process():
                self.lines.write(chunk)
