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
from .sources import translate, vrd_graph, vrd_training_graphs
from .translation import OPENPSG

TOP_K = 20


class CountPrior:
    """Gives each pair of segments its classes' commonest predicate, ranked by that count."""

    def __init__(self, graphs: Iterable[BoxGraph]) -> None:
        classes = len(OPENPSG.classes)
        self.counts = np.zeros((classes, classes, len(OPENPSG.predicates)))
        rng = np.random.default_rng(0)
        for graph in graphs:
            scene = translate(graph, "vrd", rng)
            for subject, object_, predicate in scene.relations:
                self.counts[scene.labels[subject], scene.labels[object_], predicate] += 1

    def __call__(self, segments: SceneGraph) -> SceneGraph:
        pairs = ordered_pairs(len(segments.labels))
        counts = self.counts[tuple(segments.labels[pairs].T)]
        edges = np.column_stack([pairs, counts.argmax(1)])
        graph = replace(segments, edges=edges, edge_scores=counts.max(1))
        return graph.select_edges(np.argsort(-graph.edge_scores, kind="stable"))


def score_triplets(
    truths: Sequence[BoxGraph], graphs: Iterable[SceneGraph], prior: CountPrior
) -> dict[str, float]:
    """Means over the photos, in percent, of each photo's predicted graph against its truth."""
    rows = [
        (*triplet_recall(truth, graph, TOP_K), triplet_recall(truth, prior(graph), TOP_K)[0])
        for truth, graph in zip(truths, graphs, strict=True)
    ]
    recall, found, prior_recall = 100 * np.mean(rows, 0)
    return {
        "photos": len(truths),
        "R@20": recall,
        "the prior's R@20": prior_recall,
        "ratio": recall / prior_recall,
        "both ends found": found,
    }


def score_vrd(predictor: Predictor, data: Path) -> dict[str, float]:
    """Photo to triplets, on the test photos of VRD that have a sayable triplet."""
    split = load_split(data / "vrd/psg/psg.json", data / "vrd/coco", "test")
    truths = [vrd_graph(record, split.vocabulary) for record in split.records]
    truths = [truth for truth in truths if sayable_triplets(truth)]
    training = vrd_training_graphs(data, "psg.json") + vrd_training_graphs(data, "graphs.json")
    graphs = (predictor(truth.photo) for truth in tqdm(truths, "VRD", disable=None))
    return score_triplets(truths, graphs, CountPrior(training))
