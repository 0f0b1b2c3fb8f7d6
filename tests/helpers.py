import json
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from detectron2.modeling import build_model
from pycocotools import mask as coco

from psg_blip import cli
from psg_blip.config import set_vocabulary
from psg_blip.data.mapper import TrainingMapper
from psg_blip.data.records import Split
from psg_blip.evaluation import Scorer
from psg_blip.settings import load_config
from psg_blip.structures import SceneGraph, Vocabulary
from psg_blip.structures.masks import RunLengths

ROOT = Path(__file__).parent.parent
WORDS = Vocabulary(("cat", "dog"), ("grass", "sky"), ("on", "near", "over"))
SMALL_RESNET = (
    *("MODEL.BACKBONE.NAME", "build_resnet_backbone"),
    *("MODEL.RESNETS.RES2_OUT_CHANNELS", 8, "MODEL.RESNETS.WIDTH_PER_GROUP", 2),
)


def config(*options, file="demo.yaml", vocabulary=WORDS):
    cfg = load_config(file, ["MODEL.DEVICE", "cpu", *map(str, options)])
    set_vocabulary(cfg, vocabulary)
    return cfg


def small_model(*options, vocabulary=WORDS):
    cfg = config(*options, vocabulary=vocabulary)
    return cfg, build_model(cfg)


def labelled_model(split, *options):
    """With one-hot label vectors, unless the options name others."""
    cfg, model = small_model(
        "MODEL.LABELS.VECTORS", "one-hot", *options, vocabulary=split.vocabulary
    )
    model.read_labels(split.records)
    return cfg, stir(model)


def stir(model):
    """Move the weights off their initial values, as zeros would hide a fault."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter) * parameter.requires_grad
    return model


def samples(cfg, records):
    return [
        TrainingMapper(cfg)(record, np.random.default_rng(i)) for i, record in enumerate(records)
    ]


def graph_of(labels, masks, edges=(), **fields):
    """From dense masks, through pycocotools' own encoder."""
    masks = np.asarray(masks, np.uint8)
    rles = [coco.encode(np.asfortranarray(mask)) for mask in masks]
    return SceneGraph(WORDS, labels, RunLengths(rles, masks.shape[1:]), edges, **fields)


def score(*images):
    scorer = Scorer(WORDS)
    for prediction, truth in images:
        scorer.add(prediction, truth)
    return scorer.scores(Split(WORDS, [], set(range(len(images))), ROOT, [1, 20, 300]))


def strips(*spans, width=20):
    """Masks of one row: each is on from start to stop."""
    return np.array([[[start <= x < stop for x in range(width)]] for start, stop in spans]).reshape(
        -1, 1, width
    )


def train_net_command(scenes, output, flags=(), options=()):
    settings = ["MODEL.DEVICE", "cpu", "DATASETS.DEMO_ROOT", scenes, "OUTPUT_DIR", output, *options]
    return [str(word) for word in ["--config-file", ROOT / "configs/demo.yaml", *flags, *settings]]


def python(*arguments, check=True, cwd=None, **environment):
    command = [sys.executable, *map(str, arguments)]
    environment = (
        os.environ
        | {"PYTHONPATH": str(ROOT)}
        | {key: str(value) for key, value in environment.items()}
    )
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=400, env=environment, cwd=cwd
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def train_net(scenes, output, flags=(), options=(), **keywords):
    """tools/train_net.py on the demo's config, in a process of its own."""
    return python(
        ROOT / "tools/train_net.py", *train_net_command(scenes, output, flags, options), **keywords
    )


def scores_in(path):
    """A metrics file, less the names of what was scored."""
    return {key: value for key, value in json.loads(path.read_text()).items() if key != "source"}


def train(scenes, output, options="", flags=""):
    """Two steps of the demo's model, in this process. The options and flags are plain words."""
    settings = ["SOLVER.MAX_ITER", 2, "SOLVER.IMS_PER_BATCH", 2] * ("--eval-only" not in flags)
    psg_blip("train", *train_net_command(scenes, output, flags.split(), settings + options.split()))


def stored(path):
    return torch.load(path, weights_only=True)


def psg_blip(*arguments):
    cli.main([str(argument) for argument in arguments])


def forked(function, *arguments):
    """Start a process of its own, without the wait for the imports."""
    context = multiprocessing.get_context("forkserver")
    slow = [
        "transformers.models.blip_2.modeling_blip_2",
        "transformers.models.clip.modeling_clip",
        "scipy.optimize",
    ]
    context.set_forkserver_preload(
        ["tests.helpers", "torch.utils.tensorboard", "matplotlib.figure", *slow]
    )
    process = context.Process(target=function, args=arguments)
    process.start()
    return process


def status(process):
    process.join(120)
    process.kill()
    return process.exitcode
