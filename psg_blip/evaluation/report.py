"""Scores as text."""

from tabulate import tabulate

from .recall import KS
from .scorer import PROTOCOLS, Scores


def format_scores(scores: Scores) -> str:
    summary = f"{scores['images']} images scored (those with relations), of {scores['images_listed']} listed."
    if scores["images_missing"]:
        summary += f" {scores['images_missing']} of them have no prediction, and score 0."
    summary += f" mR is over the {scores['predicates']} predicates that occur. All figures are in percent."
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
    tables = [
        tabulate(rows, headers="keys", floatfmt=".2f", missingval="n/a")
        for rows in (per_predicate, groups, recalls, [scores["panoptic"]])
    ]
    return "\n\n".join([*tables, summary])
