"""The tables that end a fine-tuning."""

from typing import Any

from tabulate import tabulate

from .scoring import PROTOCOL

TITLES = {"sgdet": "From the photo alone", "predcls": "From true masks and classes (PredCls)"}


def format_report(report: dict[str, Any]) -> str:
    """The scores in what `finetune` returned, as text for a terminal."""
    parts = []
    for mode, title in TITLES.items():
        if mode in report:
            images = f"{report[mode]['images']} {report['scored_on']} images"
            rows = [{"": name} | scores for name, scores in report[mode]["scores"].items()]
            table = tabulate(rows, "keys", floatfmt=".1f")
            parts.append(f"{title}, on {images} ({PROTOCOL}, in percent):\n{table}")
    if new_classes := report.get("sgdet", {}).get("new_classes"):
        rows = [
            {"class": name, "training masks": report["training_masks"].get(name, 0)} | counts
            for name, counts in new_classes.items()
        ]
        table = tabulate(rows, "keys", disable_numparse=[0])
        parts.append(f"Masks of the classes that were learnt from the dataset:\n{table}")
    if report["scored_on"] == "validation":
        parts.append(
            "The dataset lists no test image. These images also chose when to stop, so new photos "
            "may score a little less."
        )
    return "\n\n".join(parts)
