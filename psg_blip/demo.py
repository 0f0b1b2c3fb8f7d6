"""`make demo`: draw scenes, train a small CATQ+ on them, score it on unseen ones, and show its graphs."""

import json
import os
from pathlib import Path

import torch
from detectron2.config import CfgNode
from tabulate import tabulate

from psg_blip.checkpoint import Weights
from psg_blip.config import CONFIGS
from psg_blip.data.catalog import load_dataset
from psg_blip.engine.datasets import register_named
from psg_blip.engine.output import last_checkpoint
from psg_blip.engine.run import main as train
from psg_blip.evaluation.prior import score_prior
from psg_blip.predictor import Predictor
from psg_blip.settings import load_config
from psg_blip.settings.effects import why_no_effect
from psg_blip.settings.layers import flatten
from psg_blip.settings.resuming import recorded_settings
from psg_blip.visualisation import draw_picture, encode_png, stack_pictures

SCENES_SHOWN = 3


def train_on_cpu(config: Path, options: list[str]) -> CfgNode:
    """A run that was stopped goes on, if it is the run that is asked for now."""
    cfg = load_config(config, options)
    # A small model's operations are too small to share among threads, so two processes are faster.
    processes = 2 if torch.get_num_threads() > 1 and cfg.SOLVER.IMS_PER_BATCH % 2 == 0 else 1
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    flags = ["--config-file", str(config), "--resume", "--num-gpus", str(processes)]
    train([*flags, *_changed_back(cfg), "MODEL.DEVICE", "cpu", *options])
    return cfg


def _changed_back(cfg: CfgNode) -> list[str]:
    """Overrides for what an earlier run in the folder had otherwise, which --resume would keep."""
    last = last_checkpoint(Path(cfg.OUTPUT_DIR))
    if last is None or (weights := Weights(str(last))).config is None:
        return []
    earlier = recorded_settings(weights).asked
    overrides = []
    for key, value in flatten(cfg).items():
        is_setting = not key.startswith("MODEL.VOCABULARY") and not why_no_effect(key, cfg)
        if is_setting and value != earlier[key]:
            overrides += [key, str(value)]
    return overrides


def run_demo(options: list[str]) -> None:
    """`options` are KEY VALUE overrides of configs/demo.yaml."""
    cfg = train_on_cpu(CONFIGS / "demo.yaml", options)
    output, name = Path(cfg.OUTPUT_DIR), cfg.DATASETS.TEST[0]
    register_named(cfg)
    test, predictor = load_dataset(name), Predictor(output / "model_final.pth", "cpu")
    pictures = [
        draw_picture(predictor(record["file_name"])) for record in test.records[:SCENES_SHOWN]
    ]
    (output / "graphs.png").write_bytes(encode_png(stack_pictures(pictures)))

    results = {
        "small CATQ+ (its BLIP-2 is untrained)": json.loads(
            (output / f"metrics_{name}.json").read_text()
        ),
        "commonest predicate, with true masks": score_prior(
            load_dataset(cfg.DATASETS.TRAIN[0]), test
        ),
    }
    rows = [
        [
            method,
            scores["single_mask"]["R@20"],
            scores["single_mask"]["mR@20"],
            scores.get("panoptic", {}).get("PQ"),
        ]
        for method, scores in results.items()
    ]
    print(tabulate(rows, [f"{name}, single_mask", "R@20", "mR@20", "PQ"], floatfmt=".1f"))
    print(f"\nPredicted graphs: {output / 'graphs.png'}")
