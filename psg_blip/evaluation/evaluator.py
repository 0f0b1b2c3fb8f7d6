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

from .scorer import PROTOCOLS, scorer_for

CHUNK_BYTES = 2**23


class SceneGraphEvaluator(DatasetEvaluator):
    """Scores each output's "graph" as it arrives, and streams it to `output_dir`/graphs.jsonl.

    `truth` reads a record's true graph.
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
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.scorer: Any = None  # the first graph's mode chooses it
        self.partial = partial_path(self.path)
        # Machines may share no disk, so the other processes keep their lines until the end, then send them.
        self.lines = self.partial.open("w+b") if comm.is_main_process() else self._scratch_file()

    def _scratch_file(self) -> IO[bytes]:
        return tempfile.TemporaryFile(dir=self.path.parent)

    def process(self, inputs: list[Record], outputs: list[Record]) -> None:
        for sample, output in zip(inputs, outputs, strict=True):
            if difference := output["graph"].vocabulary.difference(self.split.vocabulary):
                raise PsgError(f"the model's vocabulary is not the dataset's: {difference}")
            record = self.records[sample["image_id"]]
            graph = replace(output["graph"], masks=output["graph"].masks.run_lengths())
            self.scorer = self.scorer or scorer_for(self.split, graph.mode)
            self.scorer.add(graph, self.truth(record, self.split.vocabulary))
            file_name = os.path.relpath(record["file_name"], self.split.image_root)
            self.lines.write(encode_graph(graph, record["image_id"], file_name))

    def evaluate(self) -> dict[str, dict[str, float]]:
        """The headline scores, as detectron2's hooks take them, on the main process. `self.scores` has them all."""
        with self.lines:
            for rank in range(1, comm.get_world_size()):
                self._send_lines(rank)
        scorers = list(filter(None, comm.gather(self.scorer)))
        if not comm.is_main_process():
            return {}
        self.partial.replace(self.path)
        for other in scorers[1:]:
            scorers[0].merge(other)
        self.scores = scorers[0].scores(self.split)
        return {
            group: {name: value for name, value in self.scores[group].items() if value is not None}
            for group in (*PROTOCOLS, "panoptic", "objects", "held_out", "tags")
            if group in self.scores
        }

    def _send_lines(self, rank: int) -> None:
        sending = comm.get_rank() == rank
        if sending:
            self.lines.seek(0)
        while chunk := comm.all_gather(self.lines.read(CHUNK_BYTES) if sending else b"")[rank]:
            if comm.is_main_process():
                self.lines.write(chunk)
