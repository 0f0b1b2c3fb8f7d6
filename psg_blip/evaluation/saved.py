"""Scoring saved predictions."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from psg_blip.data.record_finder import RecordFinder
from psg_blip.data.records import Record, Split, true_graph
from psg_blip.formats.graphs.reader import Entry
from psg_blip.formats.results import read_results
from psg_blip.structures import SceneGraph
from psg_blip.structures.modes import TAGGED
from psg_blip.utils.errors import PsgError

from .causes import explain
from .matching import DEFAULT_OPTIONS, RecallOptions
from .scorer import Scorer, Scores, scorer_for
from .tags import TagScorer

# Called for each scored image with its record, its prediction and its truth.
OnImage = Callable[[Record, SceneGraph, SceneGraph], None]


class SavedPredictions:
    """A file of predictions, matched to a split's images and scored.

    A graph is for the image with its id or, if `psg-blip predict` wrote it, with its photo's path.
    An image that has no graph scores 0.

    Args:
        path: a graphs.jsonl, or results in the PSG competition's format or sgbench's.
        split: the images to score.
        options: the values of K, and how nodes are matched. Results with no masks are matched by
            their boxes.
    """

    def __init__(
        self, path: str | Path, split: Split, options: RecallOptions = DEFAULT_OPTIONS
    ) -> None:
        self.path = path
        self.split = split
        self.results = read_results(path, split)
        self.protocols = self.results.protocols
        self.options = options if self.results.has_masks else replace(options, match_boxes=True)
        self.image_ids: list[str] = []  # in the order in which the scorer numbers them
        self.num_missing = 0
        self.num_left_out = 0  # graphs that are for no image of the split

    def read(self, on_image: OnImage | None = None) -> Scorer | TagScorer:
        """Give each image to a new scorer, and to `on_image`. Returns that scorer."""
        scorer = None
        waiting = {record["image_id"]: record for record in self.split.records}
        finder = RecordFinder(self.split.photos, self.split.image_root)
        for entry in self.results:
            for image_id in self._image_ids(entry, finder):
                if record := waiting.pop(image_id, None):
                    mode = entry.graph.mode
                    scorer = scorer or scorer_for(self.split, mode, self.options, self.protocols)
                    _require_fit(entry, record, scorer)
                    self._add(scorer, record, entry.graph, on_image)
        if scorer is None:
            raise PsgError(f"{self.path} has no graph for any image to score")

        for record in waiting.values():
            empty = SceneGraph.empty(self.split.vocabulary, (record["height"], record["width"]))
            self._add(scorer, record, empty, on_image)
        self.num_missing = len(waiting)
        return scorer

    def scores(self, on_image: OnImage | None = None) -> Scores:
        """Read the file, and return the content of a metrics file."""
        scores = self.read(on_image).scores(self.split, self.num_missing)
        if self.num_left_out:
            scores["graphs_left_out"] = self.num_left_out
        return scores

    def _image_ids(self, entry: Entry, finder: RecordFinder) -> list[str]:
        found = finder(entry.place, entry.image_id, entry.file_name)
        image_ids = [image_id for image_id in found if image_id in self.split.listed]
        is_named_by_path = entry.image_id == entry.file_name
        if not image_ids and not is_named_by_path:
            raise PsgError(
                f"{entry.place}: image_id {entry.image_id!r} is not among the images to score"
            )
        if not image_ids:
            self.num_left_out += 1
        return image_ids

    def _add(
        self,
        scorer: Scorer | TagScorer,
        record: Record,
        prediction: SceneGraph,
        on_image: OnImage | None,
    ) -> None:
        truth = true_graph(record, self.split.vocabulary)
        if self.options.match_boxes and "annotations" in record:
            truth.boxes = np.array([entry["bbox"] for entry in record["annotations"]], float)
        scorer.add(prediction, truth)
        self.image_ids.append(record["image_id"])
        if on_image:
            on_image(record, prediction, truth)


def score_file(
    path: str | Path,
    split: Split,
    options: RecallOptions = DEFAULT_OPTIONS,
    page_folder: Path | None = None,
) -> Scores:
    """Score saved predictions.

    Args:
        path: a graphs.jsonl, or results in the PSG competition's format or sgbench's.
        split: the images to score.
        options: the values of K, and how nodes are matched.
        page_folder: a new folder for a page of each photo's hits and misses at the first K. It
            shows the `single_mask` protocol, if the format holds that.

    Returns:
        The content of a metrics file.
    """
    saved = SavedPredictions(path, split, options)
    if page_folder is None:
        return saved.scores()

    from .error_page import ErrorPage  # slow to import

    k = options.ks[0]
    protocol = saved.protocols[-1]
    with ErrorPage(page_folder, k, protocol, title=str(path)) as page:

        def add_to_page(record: Record, prediction: SceneGraph, truth: SceneGraph) -> None:
            if prediction.mode in TAGGED:
                raise PsgError(f"{path} holds tags, so there are no triplets to show on a page")
            outcomes = explain(prediction, truth, k, protocol, saved.options)
            page.add(record, prediction, truth, outcomes)

        return saved.scores(add_to_page)


def _require_fit(entry: Entry, record: Record, scorer: Scorer | TagScorer) -> None:
    graph = entry.graph
    size = (record["height"], record["width"])
    if graph.masks.size != size:
        raise PsgError(
            f"{entry.place}: height and width are {graph.masks.size}, but the image's are {size}"
        )
    if graph.mode != scorer.mode:
        raise PsgError(
            f"{entry.place}: the mode is {graph.mode}, "
            f"but that of the earlier lines is {scorer.mode}"
        )
    if isinstance(scorer, TagScorer) and (unknown := graph.tags.keys() - set(scorer.names)):
        raise PsgError(f"{entry.place}: the tag {min(unknown)!r} is of another vocabulary")
