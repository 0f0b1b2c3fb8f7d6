"""`make demo`: draw scenes, train a small CATQ+ on them, score it, and show its graphs."""

import json
import os
from pathlib import Path

import torch
from detectron2.config import CfgNode
from tabulate import tabulate

from psg_blip.config import CONFIGS
from psg_blip.config.nodes import flatten
from psg_blip.data.catalog import load_dataset
from psg_blip.data.records import Split
from psg_blip.engine.datasets import register_named
from psg_blip.engine.output import FINAL, read_last_checkpoint
from psg_blip.engine.run import main as train
from psg_blip.evaluation.prior import score_prior
from psg_blip.predictor import Predictor
from psg_blip.settings import load_config
from psg_blip.settings.effects import why_no_effect
from psg_blip.settings.resuming import recorded_settings
from psg_blip.visualisation import draw_picture, encode_png, stack_pictures

NUM_SCENES_SHOWN = 3


def run_demo(options: list[str]) -> None:
    """Train the demo's model, print its scores beside a baseline's, and draw a few of its graphs.

    Args:
        options: KEY VALUE overrides of configs/demo.yaml.
    """
    cfg = train_on_cpu(CONFIGS / "demo.yaml", options)
    register_named(cfg)
    test = load_dataset(cfg.DATASETS.TEST[0])

    predictor = Predictor(Path(cfg.OUTPUT_DIR, FINAL), "cpu")
    graphs = [predictor(record["file_name"]) for record in test.records[:NUM_SCENES_SHOWN]]
    picture = Path(cfg.OUTPUT_DIR, "graphs.png")
    picture.write_bytes(encode_png(stack_pictures([draw_picture(graph) for graph in graphs])))

    print(_score_table(cfg, test))
    print(f"\nPredicted graphs: {picture}")


def train_on_cpu(config: Path, options: list[str]) -> CfgNode:
    """Train a small model. A run that was stopped goes on, if it is the run that is asked for now.

    Args:
        config: the config file.
        options: KEY VALUE overrides of it.

    Returns:
        The config, with the overrides.
    """
    cfg = load_config(config, options)
    # A small model's operations are too small to share among threads, so two processes are faster.
    can_split = torch.get_num_threads() > 1 and cfg.SOLVER.IMS_PER_BATCH % 2 == 0
    num_processes = 2 if can_split else 1
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    flags = ["--config-file", str(config), "--resume", "--num-gpus", str(num_processes)]
    train([*flags, *_differences_from_last_run(cfg), "MODEL.DEVICE", "cpu", *options])
    return cfg


def _differences_from_last_run(cfg: CfgNode) -> list[str]:
    """Overrides for the settings in which the folder's run differs. --resume would keep those."""
    last = read_last_checkpoint(Path(cfg.OUTPUT_DIR))
    if last is None or last.config is None:
        return []
    earlier = recorded_settings(last).asked
    # The vocabulary comes from the data, and the demo's square scenes need no grouping.
    skipped = ("MODEL.VOCABULARY", "DATALOADER.ASPECT_RATIO_GROUPING")
    overrides = []
    for key, value in flatten(cfg).items():
        is_setting = not key.startswith(skipped) and not why_no_effect(key, cfg)
        if is_setting and value != earlier.get(key):
            overrides += [key, str(value)]
    return overrides


def _score_table(cfg: CfgNode, test: Split) -> str:
    test_name = cfg.DATASETS.TEST[0]
    model_scores = json.loads(Path(cfg.OUTPUT_DIR, f"metrics_{test_name}.json").read_text())
    prior_scores = score_prior(load_dataset(cfg.DATASETS.TRAIN[0]), test)
    rows = []
    for method, scores in [
        ("small CATQ+ (its BLIP-2 is untrained)", model_scores),
        ("commonest predicate, with true masks", prior_scores),
    ]:
        recalls = scores["single_mask"]
        quality = scores.get("panoptic", {}).get("PQ")
        rows.append([method, recalls["R@20"], recalls["mR@20"], quality])
    return tabulate(rows, [f"{test_name}, single_mask", "R@20", "mR@20", "PQ"], floatfmt=".1f")
