"""Scores as text."""

from tabulate import tabulate

from psg_blip.structures.modes import MEANINGS

from .recall import KS
from .scorer import PROTOCOLS, Scores


def format_scores(scores: Scores) -> str:
    summary = f"Mode: {MEANINGS[scores['mode']]}.\n"
    summary += f"{scores['images']} images scored (those with relations), of {scores['images_listed']} listed."
    if scores["images_missing"]:
        summary += f" {scores['images_missing']} of them have no prediction, and score 0."
    if left_out := scores.get("graphs_left_out"):
        summary += f" {left_out} graphs are for other photos, and are left out."
    if "tags" in scores:
        summary += f" Means are over the {len(scores['per_tag'])} tags that occur."
        tables = [[{"tag": name, **row} for name, row in scores["per_tag"].items()]]
        tables += [
            [
                {"tags kept": kept, **scores[key]}
                for kept, key in (("over 0.5", "tags"), ("top 3", "tags_top3"))
            ]
        ]
    else:
        summary += f" mR is over the {scores['predicates']} predicates that occur."
        tables = _recall_tables(scores)
    texts = [tabulate(rows, headers="keys", floatfmt=".2f", missingval="n/a") for rows in tables]
    return "\n\n".join([*texts, summary + " All figures are in percent."])


def _recall_tables(scores: Scores) -> list[list[Scores]]:
    per_predicate = [
        {"predicate": name, "group": row["group"], "images": row["images"]}
        | {f"{protocol}\nR@{k}": row[protocol][f"R@{k}"] for protocol in PROTOCOLS for k in KS}
        for name, row in scores["per_predicate"].items()
    ]
    recalls = [{"protocol": protocol, **scores[protocol]} for protocol in PROTOCOLS]
    groups = [
        {"protocol": protocol, "group": group, **recalls}
        for protocol in PROTOCOLS
        for group, recalls in scores["long_tail"][protocol].items()
    ]
    if "held_out" in scores:
        recalls.append({"protocol": "single_mask, with a held-out class", **scores["held_out"]})
    nodes = [[scores["panoptic"]]] if "panoptic" in scores else []
    nodes += [[{"object accuracy": scores["objects"]["accuracy"]}]] if "objects" in scores else []
    return [per_predicate, groups, recalls, *nodes]
