"""The expansion stage's scores, beside the counted prior's. docs/outpainting.md defines them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode
from scipy.stats import rankdata

from psg_blip.data.records import Record, Split
from psg_blip.structures import SceneGraph

from .priors import CountedPrior
from .questions import about_class, about_relation, label_graph
from .scoring import Rows, StageEvaluator, Table, mean, rng_for, training_records

SWAPPED_SHARE = 0.05
RANKED = ("relation", "object_edges_hidden", "object_edges_visible")


def swap_predicates(graph: SceneGraph, counts: np.ndarray, rng: np.random.Generator) -> SceneGraph:
    """Some edges get a predicate that their pair does not have, drawn by its count."""
    edges = graph.edges.copy()
    for edge in np.flatnonzero(rng.random(len(edges)) < SWAPPED_SHARE):
        others = counts.astype(float)
        others[graph.edges[(graph.edges[:, :2] == edges[edge, :2]).all(1), 2]] = 0
        if others.any():
            edges[edge, 2] = rng.choice(len(others), p=others / others.sum())
    return replace(graph, edges=edges)


def ranks(scores: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Of each row's true label, from 1. Labels that score the same stand in their order."""
    return 1 + (np.argsort(-scores, axis=1, kind="stable") == true[:, None]).argmax(1)


def auroc(scores: np.ndarray, positive: np.ndarray) -> float | None:
    """The chance, in percent, that a positive scores over a negative. A tie counts half."""
    if positive.all() or not positive.any():
        return None
    return (
        100
        * float(rankdata(scores)[positive].mean() - (positive.sum() + 1) / 2)
        / int((~positive).sum())
    )


def rank_scores(ranks: np.ndarray, labels: np.ndarray) -> dict[str, float | None]:
    """Over all questions, and (with an m) averaged over the true labels that occur."""
    figures = {"rAVG": ranks, "Hit@1": 100 * (ranks <= 1), "Hit@5": 100 * (ranks <= 5)}
    by_label = {
        f"m{k}": np.array([v[labels == label].mean() for label in np.unique(labels)])
        for k, v in figures.items()
    }
    return {name: mean(values, 1) for name, values in (figures | by_label).items()}


class ExamMapper:
    """Asks about each relation and each node in turn; then about each relation again, with a few of them swapped."""

    def __init__(self, cfg: CfgNode, split: Split) -> None:
        self.vocabulary, self.counts = split.vocabulary, np.array(split.training_counts)

    def __call__(self, record: Record) -> Record:
        graph = label_graph(record, self.vocabulary)
        swapped = swap_predicates(graph, self.counts, rng_for(record))
        pairs, nodes = graph.edges[:, :2].tolist(), range(len(graph.labels))
        questions = [about_relation(graph, *pair) for pair in pairs]
        questions += [
            about_class(graph, node, visible) for visible in (False, True) for node in nodes
        ]
        if (swapped.edges != graph.edges).any():
            questions += [about_relation(swapped, *pair) for pair in pairs]
        return {"graph": graph, "swapped": swapped, "questions": questions}


class ExpansionEvaluator(StageEvaluator):
    def __init__(self, cfg: CfgNode, split: Split, folder: Path) -> None:
        super().__init__(cfg, split, folder)
        self.prior = CountedPrior(training_records(cfg, split), split.vocabulary)

    def rows(self, sample: Record, output: Record) -> Rows:
        labels, true, swapped = (
            sample["graph"].labels,
            sample["graph"].edges[:, 2],
            sample["swapped"].edges[:, 2],
        )
        rows = {"relation/true": true, "swapped": swapped != true} | {
            f"{name}/true": labels for name in RANKED[1:]
        }
        questions, answers, (e, n) = (
            sample["questions"],
            output["answers"],
            (len(true), len(labels)),
        )
        about_nodes = range(e, e + 2 * n)
        model = [a.classes if i in about_nodes else a.predicates for i, a in enumerate(answers)]
        prior = [
            self.prior.classes(q) if i in about_nodes else self.prior.predicates(q)
            for i, q in enumerate(questions)
        ]
        for suffix, scores in (("", model), ("_prior", prior)):
            for name, own in zip(
                RANKED, (scores[:e], scores[e : e + n], scores[e + n : e + 2 * n]), strict=True
            ):
                rows[name + suffix] = ranks(np.array(own), rows[f"{name}/true"])
            rows["doubt" + suffix] = -np.array(scores[e + 2 * n :] or scores[:e])[
                np.arange(e), swapped
            ]
        return rows

    def table(self, rows: Rows) -> Table:
        sides = "", "_prior"
        table = {
            name + side: rank_scores(rows[name + side], rows[f"{name}/true"])
            for name in RANKED
            for side in sides
        }
        return table | {
            f"swapped{side}": {"AUROC": auroc(rows[f"doubt{side}"], rows["swapped"])}
            for side in sides
        }
