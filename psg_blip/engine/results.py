"""Where evaluations are saved. A result is never replaced by another.

Each evaluation has a folder of its own under OUTPUT_DIR/evaluations, which is never written again.
The files at the top of OUTPUT_DIR are copies of the run's own latest evaluation.
"""

import filecmp
import glob
import json
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from detectron2.config import CfgNode

from psg_blip.config.nodes import flatten
from psg_blip.data.records import Split
from psg_blip.evaluation import save_recall_plot
from psg_blip.settings.effects import Stage, stage_of, why_no_effect
from psg_blip.utils.files import written_whole

from .output import CONFIG, FINAL, checkpoints

EVALUATIONS = "evaluations"


class Scored(NamedTuple):
    """The weights that an evaluation scores.

    Attributes:
        checkpoint: their path, URL or hub name. It is empty for random weights.
        steps: how long they were trained, if that is known.
        by_its_run: whether the run that trains them scores them. It is False for --eval-only.
    """

    checkpoint: str
    steps: int | None
    by_its_run: bool


class _ResultFiles(NamedTuple):
    """One dataset's result. The metrics come last, as they mark it as whole."""

    graphs: Path
    source: Path
    plot: Path
    metrics: Path


def _files(folder: Path, name: str) -> _ResultFiles:
    return _ResultFiles(
        graphs=folder / f"inference/{name}/graphs.jsonl",
        source=folder / f"inference/{name}/source.json",
        plot=folder / f"recall_{name}.png",
        metrics=folder / f"metrics_{name}.json",
    )


def new_folder(output: Path, label: str) -> Path:
    """Make a folder such as evaluations/0003_model_final, which no other process is given."""
    parent = output / EVALUATIONS
    parent.mkdir(parents=True, exist_ok=True)
    numbers = (path.name.partition("_")[0] for path in parent.iterdir())
    last = max((int(number) for number in numbers if number.isdecimal()), default=0)
    for number in count(last + 1):
        with suppress(FileExistsError):
            folder = parent / f"{number:04d}_{label[:60]}"
            folder.mkdir()
            break
    return folder


def describe(cfg: CfgNode, scored: Scored, name: str, split: Split) -> dict[str, Any]:
    """Say which checkpoint, data and settings a result comes from.

    Args:
        cfg: the run's.
        scored: the weights.
        name: the dataset's.
        split: its records.

    Returns:
        The "source" that is saved with the scores, the plot and the graphs.
    """
    checkpoint = scored.checkpoint
    if checkpoint and Path(checkpoint).exists():
        checkpoint = str(Path(checkpoint).absolute())
    settings = {
        key: value
        for key, value in flatten(cfg).items()
        if stage_of(key) == Stage.INFERENCE and not why_no_effect(key, cfg)
    }
    for key in ("FIRST_IMAGES", "VAL_PHOTOS", "HELD_OUT_CLASSES"):
        settings[f"DATASETS.{key}"] = cfg.DATASETS[key]
    return {
        "checkpoint": checkpoint,
        "steps": scored.steps,
        "dataset": name,
        "annotations": str(Path(split.annotation_file).absolute()),
        "settings": settings,
    }


def save_result(folder: Path, name: str, scores: dict[str, Any]) -> None:
    """Write the rest of a dataset's result beside its graphs. `scores` has their "source"."""
    files = _files(folder, name)
    if "per_predicate" in scores:
        save_recall_plot(files.plot, scores)
    if files.graphs.exists():
        _write_json(files.source, scores["source"])
    _write_json(files.metrics, scores)


def _write_json(path: Path, content: dict[str, Any]) -> None:
    with written_whole(path) as file:
        file.write(json.dumps(content, indent=1).encode())


def copy_to_top(folder: Path, name: str, scored: Scored) -> None:
    """Copy a dataset's result to the top of OUTPUT_DIR, if that is its place.

    A run's own evaluations go there. Another goes there only if the place is empty and belongs
    to no run, or to the run whose final checkpoint was scored.
    """
    output = folder.parent.parent
    is_empty = not any(path.exists() for path in _files(output, name))
    if not scored.by_its_run:
        has_run = (output / CONFIG).exists() or checkpoints(output)
        is_final = Path(scored.checkpoint).resolve() == (output / FINAL).resolve()
        if not is_empty or (has_run and not is_final):
            return
    elif not is_empty and not _is_kept_in_evaluations(_files(output, name).metrics):
        _copy(output, new_folder(output, "earlier"), name)
    _copy(folder, output, name)


def _is_kept_in_evaluations(metrics: Path) -> bool:
    originals = (metrics.parent / EVALUATIONS).glob(f"*/{glob.escape(metrics.name)}")
    return metrics.exists() and any(filecmp.cmp(metrics, path, shallow=False) for path in originals)


def _copy(source: Path, target: Path, name: str) -> None:
    for original, copy in zip(_files(source, name), _files(target, name), strict=True):
        if original.exists():
            with original.open("rb") as reader, written_whole(copy) as writer:
                shutil.copyfileobj(reader, writer)
