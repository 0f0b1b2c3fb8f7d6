"""`make outpainting-demo`: train a predictor and the three stages on the demo's scenes, and widen an unseen one."""

import json
from itertools import count
from pathlib import Path

from psg_blip.config import CONFIGS
from psg_blip.data.catalog import load_dataset
from psg_blip.data.records import record_photo
from psg_blip.demo import train_on_cpu
from psg_blip.engine.datasets import register_named
from psg_blip.settings import load_config
from psg_blip.settings.effects import why_no_effect
from psg_blip.visualisation import encode_png

from .outpaint import WIDER, outpaint
from .outpainting import Outpainter
from .scoring import format_table

STAGES = ("predictor", "expansion", "layout", "image")


def _overrides_by_stage(configs: dict[str, Path], options: list[str]) -> dict[str, list[str]]:
    """An override goes to the stages that it affects. If there is none, the first refuses it."""
    loaded = {stage: load_config(path, options) for stage, path in configs.items()}
    overrides: dict[str, list[str]] = {stage: [] for stage in configs}
    for key, value in zip(options[::2], options[1::2], strict=True):
        affected = [stage for stage, cfg in loaded.items() if not why_no_effect(key, cfg)]
        for stage in affected or STAGES:
            overrides[stage] += [key, value]
    return overrides


def run_demo(options: list[str]) -> None:
    """`options` are KEY VALUE overrides of all four configs. A run that was stopped goes on."""
    configs = {stage: CONFIGS / "outpainting_demo" / f"{stage}.yaml" for stage in STAGES}
    cfg = load_config(configs["predictor"], ["OUTPUT_DIR", "output/outpainting_demo", *options])
    root, name = Path(cfg.OUTPUT_DIR), cfg.DATASETS.TEST[0]
    for stage, overrides in _overrides_by_stage(configs, options).items():
        train_on_cpu(configs[stage], [*overrides, "OUTPUT_DIR", str(root / stage)])
    for stage in STAGES[1:]:
        print(
            f"\n{stage}, on {name}:\n{format_table(json.loads((root / stage / f'metrics_{name}.json').read_text()))}\n"
        )

    register_named(cfg)
    scene = record_photo(load_dataset(name).records[0])
    cut = round(scene.shape[1] * WIDER / (1 + 2 * WIDER))
    (root / "photo.png").write_bytes(encode_png(scene[:, cut : scene.shape[1] - cut]))
    outpainter = Outpainter([root / stage / "model_final.pth" for stage in STAGES], "cpu")
    # A new folder each time, as an earlier one may hold a graph that was edited.
    output = next(path for n in count(1) if not (path := root / f"result{n}").exists())
    outpaint(root / "photo.png", outpainter, output, shares={}, objects=2, edited=None)
