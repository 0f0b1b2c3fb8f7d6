import json
import shutil

import pytest
import torch
from detectron2.engine import HookBase
from detectron2.utils.events import EventStorage
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from psg_blip import CATQ, PsgError
from psg_blip.engine.datasets import load_run_data
from psg_blip.engine.run import main
from psg_blip.engine.trainer import Trainer
from tests.engine.helpers import assert_same_run, start_training
from tests.helpers import config, psg_blip, scores_in, small_model, stored, train, train_net_command


def trainer_for(split, *options):
    cfg, model = small_model(
        "SOLVER.IMS_PER_BATCH", 2, "SOLVER.WARMUP_ITERS", 0, *options, vocabulary=split.vocabulary
    )
    trainer = Trainer(cfg, model, split.records)
    trainer.storage = EventStorage()
    return trainer, {key: value.clone() for key, value in model.state_dict().items()}


def test_frozen_weights_never_change_and_all_others_do(split):
    resnet = """MODEL.BACKBONE.NAME build_resnet_backbone MODEL.RESNETS.DEPTH 18
        MODEL.RESNETS.RES2_OUT_CHANNELS 64"""
    trainer, before = trainer_for(split, *resnet.split())
    for trainer.iter in range(3):
        trainer.run_step()
    assert not any(module.training for module in trainer.model.blip2.modules())
    for key, value in trainer.model.state_dict().items():
        frozen = key.startswith("blip2.") or (key.startswith("backbone.") and ".norm." in key)
        assert torch.equal(value, before[key]) == frozen, key


def test_a_step_that_is_not_finite_never_reaches_the_weights(split):
    trainer, before = trainer_for(split)
    trainer.model.pixel_std.fill_(float("nan"))
    with pytest.raises(PsgError, match="not finite.* 10 in a row"):
        for trainer.iter in range(10):
            trainer.run_step()
    changed = [
        key
        for key, value in trainer.model.state_dict().items()
        if not torch.equal(value, before[key])
    ]
    assert changed == ["criterion.predicate_loss.counts"]  # of the labels that were seen


def test_a_run_learns_and_logs(trained):
    losses = [
        json.loads(line)["total_loss"]
        for line in (trained / "metrics.json").read_text().splitlines()
    ]
    assert losses[-1] < 0.8 * losses[0]
    tags = EventAccumulator(str(trained)).Reload().Tags()["scalars"]
    assert {"loss_guidance", "lr", "demo_test/single_mask/mR@20", "demo_test/panoptic/PQ"} <= set(
        tags
    )
    log = (trained / "log.txt").read_text()
    assert "5 images scored" in log and "Traceback" not in log


def test_the_first_screen_says_what_matters_and_the_log_has_the_rest(
    trained, scenes, tmp_path, capsys
):
    train(scenes, tmp_path, f"MODEL.WEIGHTS {trained}/model_final.pth")
    screen = capsys.readouterr().out
    assert screen.splitlines()[1:7] == [
        "  model    CATQ",
        f"  weights  {trained}/model_final.pth",
        "  data     8 images of demo_train to train on; 5 images of demo_test to score",
        "  device   CPU, in fp32",
        "  steps    2 at batch 2 (2 in a forward pass), 0.5 epochs, seed 0",
        f"  output   {tmp_path}; the details go to log.txt there",
    ]
    log = (tmp_path / "log.txt").read_text()
    assert "Saved" in screen and "Scores on demo_test" in screen
    assert "took tensors" in log and "took tensors" not in screen


def test_validation_periodic_evaluation_and_resuming(scenes, tmp_path, capsys):
    options = """SOLVER.MAX_ITER 4 SOLVER.CHECKPOINT_PERIOD 2 TEST.EVAL_PERIOD 2 SEED -1
        DATASETS.VAL_PHOTOS 3 MODEL.LOSS.SEESAW.ENABLED True"""
    whole = tmp_path / "whole"
    train(scenes, whole, options)
    log = capsys.readouterr().out
    assert (log.count("Scores on demo_train_val"), log.count("Scores on demo_test")) == (2, 1)
    scores = scores_in(whole / "metrics_demo_train_val.json")
    assert scores["images"] == 3
    data = "--annotations", scenes / "psg/psg.json", "--image-root", scenes / "coco"
    graphs = whole / "inference/demo_train_val/graphs.jsonl"
    psg_blip("score", graphs, "--val-photos", 3, *data, "--json", tmp_path / "again")
    assert scores_in(tmp_path / "again") == scores

    broken = tmp_path / "broken"
    broken.mkdir()
    shutil.copy(whole / "model_0000001.pth", broken)
    with pytest.raises(SystemExit, match="Add --resume"):
        train(scenes, broken, options)
    train(scenes, broken, options, "--resume")
    assert_same_run(broken, whole)


class Counting(HookBase):
    steps = 0

    def after_step(self):
        self.steps += 1

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]


class CountingTrainer(Trainer):
    def build_hooks(self):
        return [*super().build_hooks(), Counting()]


def test_a_hooks_state_is_resumed_and_must_be_plain(scenes, tmp_path, monkeypatch):
    def run(steps):
        options = ["SOLVER.MAX_ITER", steps, "SOLVER.IMS_PER_BATCH", 1, "DATASETS.TEST", "()"]
        main(train_net_command(scenes, tmp_path, ["--resume"], options), CountingTrainer)
        return stored(tmp_path / "model_final.pth")["trainer"]["hooks"]

    assert run(2) == {"Counting": {"steps": 2}} and run(3) == {"Counting": {"steps": 3}}
    monkeypatch.setattr(Counting, "state_dict", lambda self: {"path": tmp_path})
    with pytest.raises(SystemExit, match="Counting.state_dict.. may hold only"):
        run(4)


def test_the_model_prepares_before_the_first_step_and_an_old_run_keeps_its_order(
    scenes, tmp_path, monkeypatch
):
    calls = []
    monkeypatch.setattr(CATQ, "prepare_training", lambda model: calls.append("prepare"))
    monkeypatch.setattr(
        Trainer, "run_step", lambda self: calls.append(self.cfg.DATALOADER.ASPECT_RATIO_GROUPING)
    )
    train(scenes, tmp_path, "DATASETS.TEST () SOLVER.MAX_ITER 1")
    content = stored(tmp_path / "model_final.pth")
    del content["trainer"]["version"]
    torch.save(content, tmp_path / "model_final.pth")
    for steps in (2, 3):
        train(scenes, tmp_path, f"DATASETS.TEST () SOLVER.MAX_ITER {steps}", "--resume")
    assert calls == ["prepare", True, "prepare", False, "prepare", False]


def test_eval_only_takes_the_architecture_from_the_checkpoint(trained, scenes, tmp_path):
    options = "MODEL.WEIGHTS", trained / "model_final.pth", "MODEL.DEVICE", "cpu", "TEST.AMP", False
    data = "--annotations", scenes / "psg/psg.json", "--image-root", scenes / "coco"
    psg_blip("train", "--eval-only", *data, *options, "OUTPUT_DIR", tmp_path)
    expected = scores_in(trained / "metrics_demo_test.json")
    assert scores_in(tmp_path / "metrics_own_test.json") == expected


def test_a_broken_photo_ends_the_run_in_one_line(scenes, tmp_path):
    root = shutil.copytree(scenes, tmp_path / "scenes")
    (root / "coco/images/train3.png").write_bytes(b"not a picture")
    command = start_training(root, tmp_path / "out", "DATALOADER.NUM_WORKERS 1").ends_with(1)
    assert "train3.png: not an image" in command.stderr


def test_records_with_only_boxes_are_left_out_for_a_model_that_needs_masks(scenes, tmp_path):
    content = json.loads((scenes / "psg/psg.json").read_text())

    def data_without_masks(records):
        for record in records:
            record["pan_seg_file_name"] = ""
        (tmp_path / "a.json").write_text(json.dumps(content))
        options = (
            "DATASETS.ANNOTATIONS",
            tmp_path / "a.json",
            "DATASETS.IMAGE_ROOT",
            scenes / "coco",
        )
        return load_run_data(config(*options), training=True)

    data = data_without_masks(content["data"][6:9])
    assert (len(data.training), len(data.test["own_test"].records)) == (6, 4)
    with pytest.raises(PsgError, match="no record of own_train has both"):
        data_without_masks(content["data"])
