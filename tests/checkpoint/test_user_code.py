"""A user's own parts, keys and models, from training to a packed folder."""

import json
import logging
import sys
from dataclasses import replace

import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.modeling import META_ARCH_REGISTRY

from psg_blip import Predictor, PsgError, Weights, modeling
from psg_blip.checkpoint import save_checkpoint
from psg_blip.checkpoint.loaded import LoadedCheckpoint
from psg_blip.config import defaults
from psg_blip.formats.graphs.writer import encode_graph
from psg_blip.utils.user_code import import_user_modules
from tests.helpers import WORDS, labelled_model, psg_blip, samples, small_model, stir, stored, train

# Each part is the default one, with a tensor that counts its calls.
MODULE = """
import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY
from psg_blip import CATQ, modeling
from psg_blip.config import register_config

@register_config
def add_my_config(cfg):
    cfg.MODEL.MINE = CfgNode({"STEP": 1})
    cfg.NOTES = CfgNode(new_allowed=True)

def register_counting(registry):
    (_, default), = registry

    class Counting(default):
        def __init__(self, cfg, *arguments):
            super().__init__(cfg, *arguments)
            self.step = cfg.MODEL.MINE.STEP
            self.calls = torch.nn.Buffer(torch.zeros(()))

        def forward(self, *arguments):
            self.calls += self.step
            return super().forward(*arguments)

    Counting.__name__ = "My" + default.__name__
    registry.register(Counting)

for part in ("RELATION_HEAD", "CONTEXT_FUSION", "SOAG", "MATCHER", "PREDICATE_LOSS"):
    register_counting(getattr(modeling, part + "_REGISTRY"))

@META_ARCH_REGISTRY.register()
class BareCATQ(CATQ):
    pass

@META_ARCH_REGISTRY.register()
class LargerCATQ(CATQ):
    def __init__(self, cfg):
        super().__init__(cfg)
        self.frozen_encoder = torch.nn.Linear(2, 2).requires_grad_(False)
"""
PARTS = {
    "RELATION_HEAD": ("MyMLPRelationHead", "predicate_head."),
    "CONTEXT_FUSION": ("MyContextFusion", "fusion."),
    "SOAG": ("MySOAG", "decoder.soag."),
    "MATCHER": ("MyHungarianMatcher", "criterion.matcher."),
    "PREDICATE_LOSS": ("MyCrossEntropyLoss", "criterion.predicate_loss."),
}


@pytest.fixture
def module(tmp_path, monkeypatch):
    """The user's file, not yet imported. `unload` undoes its import, as a new process would."""
    registries = [META_ARCH_REGISTRY, *(getattr(modeling, f"{part}_REGISTRY") for part in PARTS)]
    originals = [dict(registry) for registry in registries]

    class Module:
        path = tmp_path / "my_parts.py"

        def load(self):
            import_user_modules([str(self.path)])

        def unload(self):
            sys.modules.pop("my_parts", None)
            monkeypatch.setattr(defaults, "_user_configs", [])
            for registry, original in zip(registries, originals, strict=True):
                monkeypatch.setattr(registry, "_obj_map", dict(original))

    monkeypatch.setattr(sys, "path", list(sys.path))
    Module.path.write_text(MODULE)
    Module().unload()
    yield Module()
    sys.modules.pop("my_parts", None)


def test_all_five_parts_train_resume_pack_and_predict_with_their_keys(module, scenes, tmp_path):
    run = tmp_path / "run"
    names = " ".join(f"MODEL.{part}.NAME {name}" for part, (name, _) in PARTS.items())
    flags = f"--import {module.path}"
    train(scenes, run, f"{names} MODEL.MINE.STEP 7 NOTES.IDEA.TAG a DATASETS.TEST ()", flags)
    before = stored(run / "model_final.pth")["model"]
    for _, prefix in PARTS.values():
        assert before[f"{prefix}calls"] > 0 and before[f"{prefix}calls"] % 7 == 0

    module.unload()
    with pytest.raises(SystemExit, match="'My\\w+', which is not registered.*--import"):
        train(scenes, run, "SOLVER.MAX_ITER 4", "--resume")
    with pytest.raises(SystemExit, match="MODEL.MINE.STEP from 7 to 8"):
        train(scenes, run, "MODEL.MINE.STEP 8", f"{flags} --resume")
    train(scenes, run, "SOLVER.MAX_ITER 4 DATASETS.TEST ()", f"{flags} --resume")
    after = stored(run / "model_final.pth")["model"]
    assert after["fusion.calls"] == 2 * before["fusion.calls"]

    module.unload()
    packed = tmp_path / "packed"
    psg_blip("pack", run / "model_final.pth", "--output", packed, *flags.split())
    assert "needs its author's code for MyHungarianMatcher" in (packed / "README.md").read_text()
    assert json.loads((packed / "config.json").read_text())["config"]["MODEL"]["MINE"]["STEP"] == 7
    loaded = LoadedCheckpoint(packed)
    assert loaded.cfg.NOTES.IDEA.TAG == "a"
    predictor = Predictor(loaded)
    predictor(scenes / "coco/images/test0.png")
    assert predictor.model.fusion.calls == after["fusion.calls"] + 7


@pytest.mark.parametrize(
    ("key", "name"),
    [
        *((f"MODEL.{part}.NAME", name) for part, (name, _) in PARTS.items()),
        ("MODEL.META_ARCHITECTURE", "BareCATQ"),
    ],
)
def test_a_checkpoint_names_the_class_that_it_needs(module, scenes, tmp_path, key, name):
    module.load()
    cfg, model = small_model(key, name)
    save_checkpoint(tmp_path / "a.pth", stir(model), cfg)
    module.unload()

    photo = scenes / "coco/images/test0.png"
    predict = ["predict", photo, "--weights", tmp_path / "a.pth", "--output", tmp_path / "out"]
    with pytest.raises(SystemExit, match=f"a.pth: {key} is '{name}'.* give --import MODULE"):
        psg_blip(*predict)
    assert "my_parts" not in sys.modules
    psg_blip(*predict, "--no-pictures", "--import", module.path)
    loaded = LoadedCheckpoint(tmp_path / "a.pth", "cpu").build()
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)


def test_the_crf_takes_a_users_predicate_loss_too(module, split):
    module.load()
    loss = "MODEL.PREDICATE_LOSS.NAME", "MyCrossEntropyLoss"
    cfg, model = labelled_model(split, "MODEL.META_ARCHITECTURE", "CRF", *loss)
    model(samples(cfg, split.records[:1]))
    assert model.state_dict()["crf.loss.calls"] > 0


def saved_catq(path, *options):
    cfg, model = small_model(*options)
    model.predicate_loss.counts += 5
    save_checkpoint(path, stir(model), cfg)
    return Weights(str(path))


def untouched_by(weights, model, cfg):
    """The names of the model's tensors that do not come from the file."""
    weights.initialise(model, cfg)
    state = model.state_dict()
    return {k for k in state if k not in weights.state or not state[k].equal(weights.state[k])}


@pytest.mark.parametrize("part", PARTS)
def test_only_a_replaced_part_starts_fresh(module, tmp_path, caplog, part):
    module.load()
    name, prefix = PARTS[part]
    weights = saved_catq(tmp_path / "a.pth")
    cfg, model = small_model(f"MODEL.{part}.NAME", name)
    with caplog.at_level(logging.INFO):
        fresh = untouched_by(weights, model, cfg)
    assert fresh == {key for key in model.state_dict() if key.startswith(prefix)} != set()
    assert f"{name}, which {weights.source} does not hold, so that part starts fresh" in caplog.text

    del weights.state["decoder.queries"]
    with pytest.raises(PsgError, match="it lacks decoder.queries"):
        weights.initialise(model, cfg)


def test_an_added_part_starts_fresh_even_if_it_is_frozen(module, tmp_path, caplog):
    module.load()
    cfg, model = small_model("MODEL.META_ARCHITECTURE", "LargerCATQ")
    with caplog.at_level(logging.INFO):
        fresh = untouched_by(saved_catq(tmp_path / "a.pth"), model, cfg)
    assert fresh == {"frozen_encoder.weight", "frozen_encoder.bias"}
    assert "at their initial values: frozen_encoder" in caplog.text


def test_a_users_head_never_keeps_rows_that_are_in_another_order(module, tmp_path):
    module.load()
    head = "MODEL.RELATION_HEAD.NAME", "MyMLPRelationHead"
    weights = saved_catq(tmp_path / "a.pth", *head)
    cfg, model = small_model(*head)
    assert not untouched_by(weights, model, cfg)

    cfg, model = small_model(*head, vocabulary=replace(WORDS, predicates=("near", "over", "on")))
    assert {"predicate_head.0.weight", "predicate_head.2.weight"} < untouched_by(
        weights, model, cfg
    )
    with pytest.raises(PsgError, match="another vocabulary"):
        weights.restore(model, cfg)


def test_a_file_of_detectron2s_checkpointer_opens_with_its_config(scenes, tmp_path):
    cfg, model = small_model("MODEL.DIM", 32)
    optimizer = torch.optim.AdamW(model.parameters())
    DetectionCheckpointer(stir(model), str(tmp_path), trainer=optimizer).save("a", iteration=3)
    file = tmp_path / "a.pth"
    (tmp_path / "a.yaml").write_text(cfg.dump())
    psg_blip("pack", file, "--config-file", tmp_path / "a.yaml", "--output", tmp_path / "packed")

    for source, config in [(file, cfg), (file, tmp_path / "a.yaml"), (tmp_path / "packed", None)]:
        loaded = LoadedCheckpoint(source, "cpu", config=config).build()
        assert loaded.vocabulary == WORDS
        torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)

    photo = scenes / "coco/images/test0.png"
    both = Predictor(file, threshold=0, config=cfg), Predictor(tmp_path / "packed", threshold=0)
    direct, packed = (encode_graph(predictor(photo), "a", None) for predictor in both)
    assert direct == packed

    with pytest.raises(PsgError, match="needs its config"):
        Predictor(file)
    with pytest.raises(PsgError, match="pack FILE --config-file"):
        Weights(str(file)).initialise(model, cfg)
    with pytest.raises(PsgError, match="holds its own config"):
        LoadedCheckpoint(tmp_path / "packed", config=cfg)
    cfg.MODEL.DIM = 64
    with pytest.raises(PsgError, match="does not fit CATQ"):
        LoadedCheckpoint(file, config=cfg).build()
