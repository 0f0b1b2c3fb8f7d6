"""Each key in turn is changed. It must be refused by name, or change what a real run computes."""

import hashlib
import re
from functools import cache

import numpy as np
import pytest
import torch
from detectron2.modeling import build_model
from detectron2.utils.events import EventStorage

from psg_blip import PsgError
from psg_blip.checkpoint import weights
from psg_blip.config import OnResume, set_vocabulary
from psg_blip.config.declarations import declaration_of
from psg_blip.config.nodes import flatten
from psg_blip.engine import arguments, output
from psg_blip.engine.arguments import argument_parser, make_plan
from psg_blip.engine.trainer import Trainer
from psg_blip.modeling.base.task import task_of
from psg_blip.settings.effects import Stage, stage_of
from psg_blip.settings.resuming import forbidden_changes, on_resume
from tests.helpers import config, stir

TINY = """MODEL.DIM 16 MODEL.PIXEL_DECODER.NORM_GROUPS 2 MODEL.SMALL_BACKBONE.WIDTHS [8,8,8,8]
MODEL.PIXEL_DECODER.FFN_DIM 8
MODEL.DECODER.FFN_DIM 8 MODEL.DECODER.LAYERS 1 MODEL.LOSS.POINTS 32 MODEL.LOSS.OVERSAMPLE 2
MODEL.LOSS.UNCERTAIN_SHARE 0.5 MODEL.INFERENCE.OVERLAP_THRESHOLD 0.01"""
CROPPED = """INPUT.CROP.ENABLED True INPUT.CROP.SHORT_SIDES [80] INPUT.CROP.SIDE_RANGE [40,70]
INPUT.MIN_SIZE_TRAIN [32,40] INPUT.MAX_SIZE_TRAIN 36 INPUT.MAX_SIZE_TEST 64"""
STEPWISE = """SOLVER.LR_SCHEDULER_NAME WarmupMultiStepLR SOLVER.DECAY_EPOCHS [9]
SOLVER.WARMUP_ITERS 4
DATALOADER.SAMPLER_TRAIN RepeatFactorTrainingSampler DATALOADER.REPEAT_THRESHOLD 1"""
ONE_HOT = "MODEL.LABELS.VECTORS one-hot MODEL.LABELS.WIDTH 16"
MODELS = {
    "CATQ+": f"""demo.yaml {TINY} {CROPPED} {STEPWISE} {ONE_HOT} MODEL.CATQ.GROUNDED True
        MODEL.LOSS.SEESAW.ENABLED True MODEL.BLIP2.QFORMER.num_hidden_layers 2
        MODEL.GCN.ENABLED True
        MODEL.GCN.HIDDEN 8 MODEL.INFERENCE.OBJECT_THRESHOLD 0.01
        MODEL.INFERENCE.RELATION_THRESHOLD 0.01 MODEL.INFERENCE.MISSED_END_THRESHOLD 0.01""",
    "Mask2Former": f"small/mask2former.yaml {TINY} MODEL.INFERENCE.OBJECT_THRESHOLD 0.01",
    "CRF": f"""demo.yaml MODEL.META_ARCHITECTURE CRF MODEL.CRF.MODE sgcls {ONE_HOT}
        MODEL.SMALL_BACKBONE.WIDTHS [8,8,8,8] MODEL.CRF.RANK 8 MODEL.CRF.MOST_EDGES 9""",
    "ContextCRF": f"small/context_crf.yaml {ONE_HOT} MODEL.CONTEXT_CRF.MAX_EDGES 9",
    "MLGCN": f"""demo.yaml MODEL.META_ARCHITECTURE MLGCN TEST.BEST_BY tags/mAP {ONE_HOT}
        MODEL.GCN.ENABLED True MODEL.GCN.HIDDEN 8 MODEL.SMALL_BACKBONE.WIDTHS [8,8,8,8]""",
    "expansion": "small/expansion.yaml MODEL.LABELS.WIDTH 16",
    "layout": "small/layout.yaml MODEL.LABELS.WIDTH 16",
    "image": "small/image.yaml MODEL.LABELS.WIDTH 16 INPUT.MIN_SIZE_TEST 32 INPUT.MAX_SIZE_TEST 32",
}
# These say what a run reads, or when it saves, and not what a step computes. Other tests hold them.
NOT_IN_A_STEP = re.compile(
    r"DATASETS\.|OUTPUT_DIR|MODEL\.(DEVICE|VOCABULARY|WEIGHTS|TIMM|META)|.*(_PERIOD|_KEPT|BEST_BY)"
    r"|.*(NUM_WORKERS|IMS_PER_FORWARD|AMP|BLIP2\.(WEIGHTS|TOKENIZER)|VECTORS|BACKBONE\.NAME)"
    r"|MODEL\.(GRADIENT_CHECKPOINTING|PIXEL_DECODER\.SAMPLING)|.*RATIO_GROUPING"
)
OTHER_VALUES = {
    "DATALOADER.SAMPLER_TRAIN": "TrainingSampler",
    "MODEL.CRF.MODE": "predcls",
    "MODEL.GCN.LINKS": "ends",
    "MODEL.GCN.TAGS": "predicates",
    "MODEL.BLIP2.VISION.hidden_act": "relu",
    "MODEL.BLIP2.QFORMER.hidden_act": "relu",
    "MODEL.LABELS.WIDTH": 24,
    "MODEL.SMALL_BACKBONE.WIDTHS": [16, 8, 8, 8],
    "MODEL.SGT.MOST_NODES": 3,
    "INPUT.CROP.LEAST_SHARE": 0.8,
    "INPUT.MAX_SIZE_TRAIN": 20,
    "INPUT.MAX_SIZE_TEST": 20,
    "MODEL.LOSS.SEESAW.EPS": 0.9,
    "MODEL.BLIP2.QFORMER.layer_norm_eps": 0.1,
    "SOLVER.WEIGHT_DECAY": 0.5,
    "SOLVER.STEPS": [1],
    "SOLVER.DECAY_EPOCHS": [19],
    "SOLVER.MAX_ITER": 2,
}


def other_value(key, value):
    """A sound value that is not the present one."""
    if OTHER_VALUES.get(key, value) != value:
        return OTHER_VALUES[key]
    if (declaration := declaration_of(key)) and declaration.valid.choices:
        return next((choice for choice in declaration.valid.choices if choice != value), 9)
    if isinstance(value, list | tuple):
        return [other_value("", item) for item in value] or ["other"]
    if isinstance(value, bool):
        return not value
    if isinstance(value, str):
        return "other"
    if key.endswith("THRESHOLD"):
        return 0.99 if value < 0.5 else 0.01
    if isinstance(value, float):
        return value / 2 or 0.5
    return abs(value or 0) // 2 or abs(value or 0) + 1


def plan_of(words, *flags):
    file, *options = map(str, words)
    args = argument_parser().parse_args(["--config-file", file, *flags, *options])
    return make_plan(args)


def read_keys(cfg):
    """The keys that some model reads. One run changes all the others at once."""
    return {key: value for key, value in flatten(cfg).items() if stage_of(key)}


def fingerprint(cfg, split):
    """A hash of the weights after three steps, and of the graph or the scores that they give."""
    set_vocabulary(cfg, split.vocabulary)
    torch.manual_seed(cfg.SEED)
    model = build_model(cfg)
    model.read_labels(split.records)
    trainer = Trainer(cfg, stir(model), split.records)
    with EventStorage() as trainer.storage:
        for step in range(min(3, len(trainer.steps))):
            trainer.iter = step
            trainer.run_step()
    sample = task_of(cfg).inference_mapper(cfg, split)(split.records[0])
    (result,) = model.eval()([sample])
    arrays = [*model.state_dict().values(), np.shape(sample.get("image", 0))]
    # An untrained model finds too few segments to show each threshold. test_postprocessing.py does.
    arrays.append(repr(getattr(model, "postprocessor", "")))
    graph = result.get("graph")
    for part in (graph, graph.unmerged or graph) if graph else ():
        arrays += [part.edge_scores, part.scores, list(part.tags.values())]
    return hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).digest()


@pytest.mark.parametrize(
    "name", [n if n == "CATQ+" else pytest.param(n, marks=pytest.mark.soak) for n in MODELS]
)
def test_in_training_each_key_has_an_effect_or_is_refused_by_name(name, split, tmp_path):
    words = [*MODELS[name].split(), "SOLVER.IMS_PER_BATCH", 2, "SOLVER.MAX_ITER", 4]
    words += ["MODEL.DEVICE", "cpu", "OUTPUT_DIR", tmp_path]
    cfg = plan_of(words).cfg
    values = read_keys(cfg)
    unchanged = fingerprint(cfg, split)
    assert unchanged == fingerprint(plan_of(words).cfg, split)

    ignored = []
    for key, value in values.items():
        if NOT_IN_A_STEP.match(key):
            continue
        other = other_value(key, value)
        try:
            changed = plan_of([*words, key, other]).cfg
            if other != value and fingerprint(changed, split) == unchanged:
                ignored.append(key)
        except PsgError as error:
            # Switching a part off may leave another of these settings with no effect.
            assert key.rpartition(".")[2] in str(error) or "has no effect" in str(error), key
    assert not ignored, " ".join(ignored)


@pytest.mark.parametrize("flags", [[], ["--eval-only"], ["--resume"]])
def test_each_key_that_no_model_reads_is_refused_by_name(trained, flags):
    words = ["demo.yaml", "MODEL.DEVICE", "cpu", "OUTPUT_DIR", trained]
    unread = {key: value for key, value in flatten(config()).items() if not stage_of(key)}
    assert len(unread) > 100
    for key, value in unread.items():
        words += [key, other_value(key, value)]
    with pytest.raises(PsgError) as refusal:
        plan_of(words, *flags)
    named = re.findall(r"(\S+) in the command line has no effect", str(refusal.value))
    assert set(named) == unread.keys()


@pytest.fixture
def read_once(monkeypatch):
    """Each of the hundreds of plans would read the same checkpoint again."""
    read_file = cache(output.read_file)
    for module in (output, weights):
        monkeypatch.setattr(module, "read_file", read_file)
    weights_of = cache(weights.Weights)
    for module in (arguments, output):
        monkeypatch.setattr(module, "Weights", lambda source, content=None: weights_of(source))


@pytest.mark.usefixtures("read_once")
def test_with_eval_only_each_key_reaches_the_model_or_is_refused_by_name(trained):
    words = ["demo.yaml", "MODEL.DEVICE", "cpu", "OUTPUT_DIR", trained]
    for key, value in read_keys(plan_of(words, "--eval-only").cfg).items():
        if stage_of(key) == Stage.RUN or key == "MODEL.META_ARCHITECTURE":
            continue
        other = {"SOLVER.MAX_ITER": 7, "SOLVER.IMS_PER_BATCH": 7}.get(key, other_value(key, value))
        try:
            applied = flatten(plan_of([*words, key, other], "--eval-only").cfg)[key]
        except PsgError as error:
            assert key in str(error)
        else:
            assert applied == other and stage_of(key) in (Stage.MODEL, Stage.INFERENCE), key


@pytest.mark.usefixtures("read_once")
def test_with_resume_each_key_is_refused_by_name_unless_it_changes_no_weight(trained):
    words = ["demo.yaml", "MODEL.DEVICE", "cpu", "OUTPUT_DIR", trained]
    for key, value in read_keys(plan_of(words, "--resume").cfg).items():
        may_change = on_resume(key) in (OnResume.FREE, OnResume.LONGER_RUN)
        if may_change or key in ("MODEL.META_ARCHITECTURE", "TEST.BEST_BY"):
            continue
        try:
            plan = plan_of([*words, key, other_value(key, value)], "--resume")
            refusal = str(forbidden_changes(plan.cfg, plan.earlier, is_longer=True))
        except PsgError as error:
            refusal = str(error)
        assert key in refusal
