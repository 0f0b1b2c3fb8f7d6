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

from psg_blip.data.records import Split
from psg_blip.evaluation import save_recall_plot
from psg_blip.settings.effects import Stage, stage_of, why_no_effect
from psg_blip.settings.layers import flatten
from psg_blip.utils.files import written_whole

from .output import CONFIG, FINAL, checkpoints

EVALUATIONS = "evaluations"


class Scored(NamedTuple):
    """The weights that an evaluation scores."""

    checkpoint: str
    steps: int | None
    by_its_run: bool  # False for --eval-only


def new_folder(output: Path, label: str) -> Path:
    """A folder such as evaluations/0003_model_final, which no other process can be given."""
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
    """The checkpoint, the data and the settings that a result comes from."""
    is_local = scored.checkpoint and Path(scored.checkpoint).exists()
    settings = {
        key: value
        for key, value in flatten(cfg).items()
        if stage_of(key) == Stage.INFERENCE and not why_no_effect(key, cfg)
    }
    for key in ("FIRST_IMAGES", "VAL_PHOTOS", "HELD_OUT_CLASSES"):
        settings[f"DATASETS.{key}"] = cfg.DATASETS[key]
    return {
        "checkpoint": str(Path(scored.checkpoint).absolute()) if is_local else scored.checkpoint,
        "steps": scored.steps,
        "dataset": name,
        "annotations": str(Path(split.annotation_file).absolute()),
        "settings": settings,
    }


def _files(name: str) -> list[str]:
    """One dataset's result. The metrics come last, as they mark it as whole."""
    graphs = [f"inference/{name}/graphs.jsonl", f"inference/{name}/source.json"]
    return [*graphs, f"recall_{name}.png", f"metrics_{name}.json"]


def save_result(folder: Path, name: str, scores: dict[str, Any]) -> None:
    """Write the rest of a dataset's result beside its graphs. `scores` has their "source"."""
    graphs, source, plot, metrics = (folder / file for file in _files(name))
    if "per_predicate" in scores:
        save_recall_plot(plot, scores)
    if graphs.exists():
        _write_json(source, scores["source"])
    _write_json(metrics, scores)


def _write_json(path: Path, content: dict[str, Any]) -> None:
    with written_whole(path) as file:
        file.write(json.dumps(content, indent=1).encode())


def copy_to_top(folder: Path, name: str, scored: Scored) -> None:
    """Copy a dataset's result to the top of OUTPUT_DIR, if that is its place.

    A run's own evaluations go there. Another goes there only if the place is empty and belongs
    to no run, or to the run whose final checkpoint was scored.
    """
    output = folder.parent.parent
    is_empty = not any((output / file).exists() for file in _files(name))
    if not scored.by_its_run:
        has_run = (output / CONFIG).exists() or checkpoints(output)
        is_final = Path(scored.checkpoint).resolve() == (output / FINAL).resolve()
        if not is_empty or (has_run and not is_final):
            return
    elif not is_empty and not _has_own_folder(output / f"metrics_{name}.json"):
        _copy(output, new_folder(output, "earlier"), name)
    _copy(folder, output, name)


def _has_own_folder(metrics: Path) -> bool:
    originals = (metrics.parent / EVALUATIONS).glob(f"*/{glob.escape(metrics.name)}")
    return metrics.exists() and any(filecmp.cmp(metrics, path, False) for path in originals)


def _copy(source: Path, target: Path, name: str) -> None:
    for file in _files(name):
        if (source / file).exists():
            with (source / file).open("rb") as original, written_whole(target / file) as copy:
                shutil.copyfileobj(original, copy)
