"""An offline page that shows the truth beside the prediction for each photo, with the misses."""

import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from psg_blip.data.records import Record, record_photo
from psg_blip.structures import SceneGraph
from psg_blip.utils.errors import PsgError
from psg_blip.utils.files import require_unused
from psg_blip.visualisation.gallery import graph_panel, image_title
from psg_blip.visualisation.page import DETAILS_FOLDER, Counterpart, Page, Panel, Triplet
from psg_blip.visualisation.segments import preview_photo

from .causes import CAUSES, HIT, Outcome

LABELS = {HIT: HIT, **CAUSES}


class ErrorPage:
    """Writes folder/index.html. Use it in a `with` block, and call `add` for each scored image.

    If the block fails, the page is removed, as a part of the images would give wrong counts.

    Args:
        folder: a new or empty folder.
        k: the K of the outcomes.
        protocol: the protocol of the outcomes, "single_mask" or "openpsg".
        title: what was scored, for the page's heading.

    Attributes:
        path: of index.html.
    """

    def __init__(
        self, folder: Path, k: int = 20, protocol: str = "single_mask", title: str = "Errors"
    ) -> None:
        try:
            require_unused(folder)
        except PsgError:
            raise PsgError(f"{folder} is in use; give a new name as --page") from None
        self.k = k
        self.protocol = protocol
        self._page = Page(folder, f"{title} (top {k}, {protocol})", list(LABELS.values()))
        self.path = self._page.path
        self._photo_errors: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is not None:
            self.path.unlink()
            shutil.rmtree(self.path.with_name(DETAILS_FOLDER), ignore_errors=True)
        elif self._photo_errors:
            print(
                f"warning: the page shows {len(self._photo_errors)} images without their photos; "
                f"the first: {self._photo_errors[0]}",
                file=sys.stderr,
            )

    def add(
        self, record: Record, prediction: SceneGraph, truth: SceneGraph, outcomes: Sequence[Outcome]
    ) -> None:
        """Add an image. If its photo cannot be read, the masks are drawn on grey.

        Args:
            record: the image's record, which names its photo.
            prediction: the graph that was scored.
            truth: the annotated graph.
            outcomes: what `explain` gives for these graphs, with the page's K and protocol.
        """
        prediction, outcomes = self._top_edges(prediction, outcomes)
        panels = [
            (_truth_panel(truth, prediction, outcomes), truth.masks.run_lengths()),
            (_prediction_panel(prediction, outcomes), prediction.masks.run_lengths()),
        ]
        num_hits = sum(outcome.cause == HIT for outcome in outcomes)
        recall = num_hits / max(len(outcomes), 1)
        self._page.add(
            image_title(record["image_id"], Path(record["file_name"]).name),
            preview_photo(replace(truth, photo=self._read_photo(record))),
            panels,
            note=f"R@{self.k} = {recall:.0%} ({num_hits} of {len(outcomes)})",
            recall=recall,
        )

    def _read_photo(self, record: Record) -> np.ndarray | None:
        try:
            return record_photo(record)
        except PsgError as error:
            self._photo_errors.append(str(error))
            return None

    def _top_edges(
        self, prediction: SceneGraph, outcomes: Sequence[Outcome]
    ) -> tuple[SceneGraph, Sequence[Outcome]]:
        """The K edges that the protocol counts, as a graph, and the outcomes for its nodes."""
        if self.protocol == "single_mask":
            return prediction.one_edge_per_pair().select_edges(slice(self.k)), outcomes
        if prediction.unmerged is None:
            return prediction.select_edges(slice(self.k)), outcomes
        return _without_unused_nodes(prediction.unmerged.select_edges(slice(self.k)), outcomes)


def _without_unused_nodes(
    prediction: SceneGraph, outcomes: Sequence[Outcome]
) -> tuple[SceneGraph, list[Outcome]]:
    """Keep the nodes that an edge or an outcome names. An unmerged graph has hundreds more."""
    named = prediction.edges[:, :2].ravel().tolist()
    for outcome in outcomes:
        named += [outcome.predicted_subject, outcome.predicted_object]
    nodes = sorted({node for node in named if node is not None})
    new_index: dict[int | None, int] = {node: index for index, node in enumerate(nodes)}
    renumbered = [
        outcome._replace(
            predicted_subject=new_index.get(outcome.predicted_subject),
            predicted_object=new_index.get(outcome.predicted_object),
        )
        for outcome in outcomes
    ]
    return prediction.select_nodes(np.array(nodes, int)), renumbered


def _truth_panel(truth: SceneGraph, prediction: SceneGraph, outcomes: Sequence[Outcome]) -> Panel:
    triplets = [
        Triplet(
            outcome.subject,
            truth.vocabulary.predicates[outcome.predicate],
            outcome.object,
            note=_details(outcome, truth, prediction),
            outcome=LABELS[outcome.cause],
            counterpart=Counterpart(
                outcome.predicted_subject, outcome.predicted_object, outcome.rank
            ),
        )
        for outcome in outcomes
    ]
    return Panel(heading="Truth", classes=truth.class_names(), triplets=triplets)


def _prediction_panel(prediction: SceneGraph, outcomes: Sequence[Outcome]) -> Panel:
    panel = graph_panel(prediction)
    panel.heading = "Prediction"
    panel.ranked = True
    for index, outcome in enumerate(outcomes):
        if outcome.rank is None or outcome.rank >= len(panel.triplets):
            continue
        triplet = panel.triplets[outcome.rank]
        # A pair may have several true predicates. Its edge points to the one that it recalls.
        if triplet.outcome != HIT:
            triplet.counterpart = Counterpart(outcome.subject, outcome.object, index)
        if outcome.cause == HIT:
            triplet.outcome = HIT
    return panel


def _details(outcome: Outcome, truth: SceneGraph, prediction: SceneGraph) -> str:
    """What the model said about a true triplet, in a few words."""
    if outcome.rank is not None and outcome.predicted_predicate is not None:
        rank = f"rank {outcome.rank + 1}"
        if outcome.predicted_predicate == outcome.predicate:
            return rank
        return f"predicted as “{truth.vocabulary.predicates[outcome.predicted_predicate]}”, {rank}"

    faults = []
    for role, true_node, node in (
        ("subject", outcome.subject, outcome.predicted_subject),
        ("object", outcome.object, outcome.predicted_object),
    ):
        if node is None:
            faults.append(f"no match for the {role}")
        elif prediction.labels[node] != truth.labels[true_node]:
            faults.append(f"{role} predicted as “{prediction.class_names()[node]}”")
    return "; ".join(faults)
