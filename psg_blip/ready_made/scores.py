"""Photo-to-triplet recall on VRD, beside a prior's. docs/ready-made.md gives the figures."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from psg_blip.data.records import load_split
from psg_blip.formats.box_graph import BoxGraph
from psg_blip.modeling.context_crf.inputs import ordered_pairs
from psg_blip.predictor import Predictor
from psg_blip.structures import SceneGraph

from .matching import sayable_triplets, triplet_recall
from .public_data import vrd_graph, vrd_training_graphs
from .scenes import translate
from .translation import OPENPSG

TOP_K = 20


class CountPrior:
    """Gives each pair of segments its classes' commonest predicate, ranked by that count.

    Args:
        graphs: VRD's training graphs, whose triplets are counted in OpenPSG's words.
    """

    def __init__(self, graphs: Iterable[BoxGraph]) -> None:
        classes = len(OPENPSG.classes)
        self.counts = np.zeros((classes, classes, len(OPENPSG.predicates)))
        rng = np.random.default_rng(0)
        for graph in graphs:
            scene = translate(graph, "vrd", rng)
            for subject, object_, predicate in scene.relations:
                self.counts[scene.labels[subject], scene.labels[object_], predicate] += 1

    def __call__(self, segments: SceneGraph) -> SceneGraph:
        """The same segments, with the prior's edges."""
        pairs = ordered_pairs(len(segments.labels))
        subject_labels, object_labels = segments.labels[pairs].T
        counts = self.counts[subject_labels, object_labels]
        edges = np.column_stack([pairs, counts.argmax(1)])
        graph = replace(segments, edges=edges, edge_scores=counts.max(1))
        return graph.select_edges(np.argsort(-graph.edge_scores, kind="stable"))


def score_triplets(
    truths: Sequence[BoxGraph], graphs: Iterable[SceneGraph], prior: CountPrior
) -> dict[str, float]:
    """Means over the photos, in percent, of each photo's predicted graph against its truth."""
    rows = []
    for truth, graph in zip(truths, graphs, strict=True):
        recall, found = triplet_recall(truth, graph, TOP_K)
        prior_recall, _ = triplet_recall(truth, prior(graph), TOP_K)
        rows.append((recall, found, prior_recall))
    recall, found, prior_recall = 100 * np.mean(rows, 0)
    return {
        "photos": len(truths),
        "R@20": recall,
        "the prior's R@20": prior_recall,
        "ratio": recall / prior_recall,
        "both segments found": found,
    }


def score_vrd(predictor: Predictor, data: Path) -> dict[str, float]:
    """Score from photo to triplets, on VRD's test photos whose triplets OpenPSG's words can say.

    Args:
        predictor: has OpenPSG's vocabulary, and keeps all its edges.
        data: the folder of public data.

    Returns:
        The scores by name, in percent.
    """
    split = load_split(data / "vrd/psg/psg.json", data / "vrd/coco", "test")
    truths = [vrd_graph(record, split.vocabulary) for record in split.records]
    truths = [truth for truth in truths if sayable_triplets(truth)]
    training = vrd_training_graphs(data, "psg.json") + vrd_training_graphs(data, "graphs.json")
    graphs = (predictor(truth.photo) for truth in tqdm(truths, "VRD", disable=None))
    return score_triplets(truths, graphs, CountPrior(training))
