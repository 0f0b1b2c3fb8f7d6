"""Scores as text."""

from typing import Any

from tabulate import tabulate

from psg_blip.structures.modes import MEANINGS

from .causes import CAUSES
from .matching import DEFAULT_OPTIONS, PROTOCOLS, RecallOptions
from .scorer import Scores

Table = list[dict[str, Any]]  # rows, each by its columns' names
MAX_CONFUSIONS = 5
RECALL_NAMES = {
    "F": "F, the harmonic mean of R and mR",
    "pairR": "pair recall",
    "zR": "zero-shot recall",
    "ngR": "R with no graph constraint",
    "ngmR": "mR with no graph constraint",
}


def protocols_in(scores: Scores) -> list[str]:
    """The protocols that were scored. Another tool's format may hold only one."""
    return [protocol for protocol in PROTOCOLS if protocol in scores]


def format_scores(scores: Scores) -> str:
    """The tables of a metrics file, with the headline figures last, and what was scored."""
    if "tags" in scores:
        tables = _tag_tables(scores)
        means = f"Means are over the {len(scores['per_tag'])} tags that occur."
    else:
        tables = _detail_tables(scores) + _headline_tables(scores)
        means = f"mR is over the {scores['predicates']} predicates that occur."
    texts = [
        tabulate(rows, headers="keys", floatfmt=".2f", missingval="n/a") for rows in tables if rows
    ]
    summary = f"{_describe_scoring(scores)}\n{means} All scores are in percent."
    return "\n\n".join([*texts, summary])


def _describe_scoring(scores: Scores) -> str:
    """Sentences on the mode, the images, and any matching that is not the usual one."""
    lines = [
        f"Mode: {MEANINGS[scores['mode']]}.",
        f"{scores['images']} images scored (those with relations), "
        f"of {scores['images_listed']} listed.",
    ]
    if missing := scores["images_missing"]:
        lines.append(f"{missing} of them have no prediction, and score 0.")
    if left_out := scores.get("graphs_left_out"):
        lines.append(f"{left_out} graphs are for other photos, and are left out.")
    if "options" in scores:
        lines += describe_matching(RecallOptions(**scores["options"]))
    if len(protocols := protocols_in(scores)) == 1:
        lines.append(f"The predictions' format holds only the {protocols[0]} protocol.")
    return "\n".join(lines)


def describe_matching(options: RecallOptions) -> list[str]:
    """A sentence on how nodes were matched, or none if it was the usual way."""
    if not options.match_boxes and options.iou_threshold == DEFAULT_OPTIONS.iou_threshold:
        return []
    shapes = "boxes" if options.match_boxes else "masks"
    return [f"Recall matches {shapes}, at an IoU of {options.iou_threshold}."]


def _tag_tables(scores: Scores) -> list[Table]:
    per_tag = [{"tag": name, **row} for name, row in scores["per_tag"].items()]
    means = [
        {"tags kept": "over 0.5", **scores["tags"]},
        {"tags kept": "top 3", **scores["tags_top3"]},
    ]
    return [per_tag, means]


def _detail_tables(scores: Scores) -> list[Table]:
    groups = []
    for protocol, long_tail in scores["long_tail"].items():
        for group, recalls in long_tail.items():
            groups.append({"protocol": protocol, "group": group, **recalls})
    causes = [_cause_table(scores, protocol) for protocol in protocols_in(scores)]
    return [_predicate_table(scores), groups, _other_recalls(scores), *causes, _confusions(scores)]


def _predicate_table(scores: Scores) -> Table:
    table = []
    for name, entry in scores["per_predicate"].items():
        row = {"predicate": name, "group": entry["group"], "images": entry["images"]}
        for protocol in protocols_in(scores):
            row |= {f"{protocol}\n{measure}": value for measure, value in entry[protocol].items()}
        table.append(row)
    return table


def _other_recalls(scores: Scores) -> Table:
    rows: dict[tuple[str, str], dict[str, Any]] = {}
    for protocol, recalls in scores["other_recalls"].items():
        for name, value in recalls.items():
            kind, k = name.split("@")
            label = RECALL_NAMES[kind]
            if kind == "zR":
                label += f", of {scores['zero_shot'][protocol]['triplets']} triplets"
            row = rows.setdefault((protocol, kind), {"protocol": protocol, "measure": label})
            row[f"@{k}"] = value
    return list(rows.values())


def _cause_table(scores: Scores, protocol: str) -> Table:
    """At the first K. The metrics file has every K."""
    k = scores["options"]["ks"][0]
    table = []
    for cause, label in CAUSES.items():
        row = {f"{protocol}\ncause of a miss": label}
        for key, heading in (("lost", "lost"), ("mended", "if mended")):
            for measure in (f"R@{k}", f"mR@{k}"):
                row[f"{measure}\n{heading}"] = scores["causes"][protocol][cause][key][measure]
        table.append(row)
    return table


def _confusions(scores: Scores) -> Table:
    """The commonest mistakes in the confusion matrix."""
    protocol = protocols_in(scores)[-1]
    mistakes = []
    for true, row in scores["confusion"][protocol].items():
        mistakes += [(true, name, count) for name, count in row.items() if name != true]
    mistakes.sort(key=lambda mistake: -mistake[2])
    columns = (f"{protocol}\ntrue predicate", "\npredicted", "\ntimes")
    return [dict(zip(columns, mistake, strict=True)) for mistake in mistakes[:MAX_CONFUSIONS]]


def _headline_tables(scores: Scores) -> list[Table]:
    recalls = [{"protocol": protocol, **scores[protocol]} for protocol in protocols_in(scores)]
    if "held_out" in scores:
        recalls.append({"protocol": "single_mask, with a held-out class", **scores["held_out"]})
    tables = [recalls]
    if "panoptic" in scores:
        tables.append([scores["panoptic"]])
    if "objects" in scores:
        tables.append([{"object accuracy": scores["objects"]["accuracy"]}])
    return tables
