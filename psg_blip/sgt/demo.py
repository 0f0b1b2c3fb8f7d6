"""`make outpainting-demo`: train all four models on the demo's scenes, and widen an unseen one."""

import json
from itertools import batched, count
from pathlib import Path

from detectron2.config import CfgNode

from psg_blip.config import CONFIGS
from psg_blip.data.catalog import load_dataset
from psg_blip.data.records import record_photo
from psg_blip.demo import train_on_cpu
from psg_blip.engine.datasets import register_named
from psg_blip.settings import load_config
from psg_blip.settings.effects import why_no_effect
from psg_blip.visualisation import encode_png

from .evaluation.evaluator import format_table
from .outpainter import Outpainter
from .stages import EXPANSION, IMAGE, LAYOUT, PREDICTOR, STAGES
from .step_pictures import DEFAULT_MARGIN, write_outpainting_steps

CONFIG_FILES = {stage: CONFIGS / "outpainting_demo" / f"{stage}.yaml" for stage in STAGES}


def run_demo(options: list[str]) -> None:
    """Train, score and outpaint. A run that was stopped goes on.

    Args:
        options: KEY VALUE overrides of the four configs.
    """
    cfg = load_config(CONFIG_FILES[PREDICTOR], ["OUTPUT_DIR", "output/outpainting_demo", *options])
    root = Path(cfg.OUTPUT_DIR)
    for stage, overrides in _overrides_by_stage(options).items():
        train_on_cpu(CONFIG_FILES[stage], [*overrides, "OUTPUT_DIR", str(root / stage)])

    dataset = cfg.DATASETS.TEST[0]
    for stage in (EXPANSION, LAYOUT, IMAGE):
        scores = json.loads((root / stage / f"metrics_{dataset}.json").read_text())
        print(f"\n{stage}, on {dataset}:\n{format_table(scores)}\n")

    photo_path = root / "photo.png"
    _save_cropped_scene(cfg, dataset, photo_path)
    outpainter = Outpainter([root / stage / "model_final.pth" for stage in STAGES], "cpu")
    # A new folder each time, as an earlier one may hold a graph that was edited.
    folders = (root / f"result{number}" for number in count(1))
    output = next(folder for folder in folders if not folder.exists())
    write_outpainting_steps(photo_path, outpainter, output, margin_fractions={}, objects=2)


def _overrides_by_stage(options: list[str]) -> dict[str, list[str]]:
    """An override goes to the stages that it affects. If it affects none, the first refuses it."""
    configs = {stage: load_config(path, options) for stage, path in CONFIG_FILES.items()}
    overrides: dict[str, list[str]] = {stage: [] for stage in STAGES}
    for key, value in batched(options, 2):
        affected = [stage for stage, cfg in configs.items() if not why_no_effect(key, cfg)]
        for stage in affected or STAGES:
            overrides[stage] += [key, value]
    return overrides


def _save_cropped_scene(cfg: CfgNode, dataset: str, path: Path) -> None:
    """Crop the dataset's first scene so that the default margins give it back its width."""
    register_named(cfg)
    scene = record_photo(load_dataset(dataset).records[0])
    width = scene.shape[1]
    margin = round(width * DEFAULT_MARGIN / (1 + 2 * DEFAULT_MARGIN))
    path.write_bytes(encode_png(scene[:, margin : width - margin]))
