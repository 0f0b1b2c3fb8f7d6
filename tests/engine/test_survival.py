"""Kills, signals and full disks."""

import json
import os
import random
import resource
import signal
import time

import pytest
from detectron2.utils import comm

from psg_blip import PsgError
from psg_blip.engine.hooks import CheckpointHook
from psg_blip.engine.output import read_last_checkpoint, steps_of
from psg_blip.engine.run import main
from psg_blip.engine.stopping import StopRequest
from psg_blip.engine.trainer import Trainer
from psg_blip.utils import weight_files
from psg_blip.utils.errors import exit_on_mistake
from tests.engine.helpers import Command, assert_same_run, start_training, wait_for
from tests.helpers import psg_blip, small_model, stored, train

RUN = """SOLVER.IMS_PER_BATCH 2 SOLVER.CHECKPOINT_PERIOD 1 MODEL.LOSS.SEESAW.ENABLED True
    INPUT.MIN_SIZE_TRAIN [48,64] MODEL.DECODER.LAYERS 1 DATALOADER.NUM_WORKERS 1 DATASETS.TEST ()"""
ENDLESS = "SOLVER.MAX_ITER 100000"


def resume(scenes, output, options, flags="", **keywords):
    return start_training(scenes, output, f"{RUN} {options}", f"--resume {flags}", **keywords)


def names(folder, pattern="model_*"):
    return sorted(path.name for path in folder.glob(pattern))


@pytest.mark.parametrize("kills", [5, pytest.param(20, marks=pytest.mark.soak)])
def test_kills_and_a_move_change_nothing(scenes, tmp_path, kills):
    steps = 4 * kills
    options = f"SOLVER.MAX_ITER {steps}"
    whole = tmp_path / "whole"
    resume(scenes, whole, options).ends_with(0)
    kept = [f"model_{step:07d}.pth" for step in range(steps - 4, steps - 1)]
    assert names(whole) == [*kept, "model_final.pth"]

    broken = tmp_path / "broken"
    rng = random.Random(0)
    for kill in range(kills):
        before = names(broken, "*.pth")[-1:]
        command = resume(scenes, broken, options)
        if kill % 5:  # else the kill comes while the run starts or resumes
            wait_for(lambda: names(broken, "*.pth")[-1:] != before)  # noqa: B023
        time.sleep(rng.uniform(0, 0.08 if kill % 5 else 0.5))
        if kill % 5 == 1:  # or while it saves
            wait_for(lambda: names(broken, "*.partial"))
        command.process.kill()
        command.ends_with(-signal.SIGKILL)
    (broken / "model_0000001.pth.0a0a.partial").write_bytes(b"PK")
    moved = broken.rename(tmp_path / "moved")
    resume(scenes, moved, options).ends_with(0)
    assert names(moved) == names(whole)
    assert_same_run(moved, whole)


def test_a_signal_to_the_parent_or_to_every_process_saves_and_exits(scenes, tmp_path):
    steps = 24
    options = f"SOLVER.MAX_ITER {steps} SOLVER.CHECKPOINT_PERIOD 4"
    stopped = tmp_path / "stopped"
    done = [0]
    for send, number in ((os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)):
        command = resume(scenes, stopped, options, "--num-gpus 2")
        command.wait_for_output("Saved")
        send(command.pid, number)
        command.ends_with(128 + number)
        done.append(steps_of(read_last_checkpoint(stopped)))
        assert f"Stopped after {done[-1]} steps" in command.stdout
        assert done[-2] < done[-1] < steps
    for output in (stopped, tmp_path / "whole"):
        resume(scenes, output, options, "--num-gpus 2").ends_with(0)
    assert_same_run(stopped, tmp_path / "whole")


def _on_a_full_disk(*words):
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))
    psg_blip(*words)


def test_a_full_disk_a_damaged_checkpoint_and_a_longer_schedule(scenes, tmp_path):
    def run(output, steps, options="", **keywords):
        schedule = "SOLVER.LR_SCHEDULER_NAME WarmupMultiStepLR SOLVER.STEPS [4] SOLVER.MAX_ITER"
        return resume(scenes, output, f"{schedule} {steps} {options}", **keywords)

    whole = tmp_path / "whole"
    longer = tmp_path / "longer"
    run(whole, 8).ends_with(0)
    run(longer, 3).ends_with(0)
    before = {path: path.read_bytes() for path in longer.glob("model_*")}
    full = run(longer, 8, "DATALOADER.NUM_WORKERS 0", function=_on_a_full_disk).ends_with(1)
    assert full.stderr == f"error: cannot write {longer}/model_0000003.pth: File too large\n"
    assert before == {path: path.read_bytes() for path in longer.glob("model_*")}

    run(longer, 6).ends_with(0)
    (longer / "model_final.pth").write_bytes(before[longer / "model_final.pth"][:9999])
    assert read_last_checkpoint(longer).source == str(longer / "model_0000004.pth")
    run(longer, 8, "SOLVER.IMS_PER_BATCH 4").ends_with(1)
    run(longer, 8).ends_with(0)
    assert_same_run(longer, whole)


def test_a_folder_of_only_damaged_checkpoints_is_not_started_afresh(tmp_path):
    (tmp_path / "model_0000009.pth").write_bytes(b"PK")
    with pytest.raises(PsgError, match="cannot read .*model_0000009.pth"):
        read_last_checkpoint(tmp_path)


def test_a_resumed_run_reads_its_checkpoint_once(scenes, tmp_path, monkeypatch):
    train(scenes, tmp_path, "DATASETS.TEST ()")
    read = []
    find = weight_files.local_file
    monkeypatch.setattr(weight_files, "local_file", lambda path: read.append(path) or find(path))
    train(scenes, tmp_path, "DATASETS.TEST () SOLVER.MAX_ITER 3", "--resume")
    assert read == [str(tmp_path / "model_final.pth")]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP, signal.SIGTERM])
def test_each_signal_to_the_whole_job_saves_a_checkpoint(scenes, tmp_path, number):
    command = resume(scenes, tmp_path, f"{ENDLESS} SOLVER.CHECKPOINT_PERIOD 0")
    command.wait_for_output("total_loss")
    os.killpg(command.pid, number)
    command.ends_with(128 + number)
    assert len(names(tmp_path)) == 1
    assert "Traceback" not in (tmp_path / "log.txt").read_text()


def _interrupted_twice():
    with StopRequest().listening():
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        time.sleep(100)


def test_a_second_ctrl_c_stops_at_once_and_other_commands_end_in_one_line(capsys):
    Command(function=_interrupted_twice).ends_with(130)
    with pytest.raises(SystemExit, match="130"), exit_on_mistake():
        raise KeyboardInterrupt
    assert capsys.readouterr().err.strip() == "Stopped."


def test_a_second_run_in_a_folder_is_refused(scenes, tmp_path):
    first = resume(scenes, tmp_path, ENDLESS)
    try:
        first.wait_for_output("Saved")
        for flags in ("", "--num-gpus 2"):
            second = resume(scenes, tmp_path, ENDLESS, flags).ends_with(1)
            assert "another run is training" in second.stderr
    finally:
        first.process.terminate()
    first.ends_with(143)


def test_the_best_on_validation_outlives_pruning_and_resuming(split, tmp_path):
    def best_after(steps, scores, state=None):
        options = "SOLVER.CHECKPOINTS_KEPT 1 TEST.EVAL_PERIOD 1 SOLVER.IMS_PER_BATCH 1"
        options += f" OUTPUT_DIR {tmp_path} SOLVER.MAX_ITER {steps}"
        cfg, model = small_model(*options.split(), vocabulary=split.vocabulary)
        results = ({"val/single_mask/mR@20": x, "test/single_mask/mR@20": -x} for x in scores)
        hook = CheckpointHook(lambda *_: next(results), ["val"], {})
        Trainer(cfg, model, split.records, state).run(hook)
        return stored(tmp_path / "model_best.pth")["trainer"]["steps"]

    assert best_after(4, [1, 7, 3, 2]) == 2
    assert best_after(6, [2, 6, 5], stored(tmp_path / "model_final.pth")["trainer"]) == 2
    assert names(tmp_path) == ["model_0000004.pth", "model_best.pth", "model_final.pth"]


class PoisonedTrainer(Trainer):
    def accumulate(self, batch):
        if comm.get_rank() == 1 and self.iter not in (0, 2):
            batch[0]["image"] = batch[0]["image"] * float("inf")
        return super().accumulate(batch)


def _poisoned(command, *words):
    main(words, PoisonedTrainer)


def test_a_step_that_is_not_finite_on_one_rank_is_skipped_on_all(scenes, tmp_path):
    options = "SOLVER.MAX_ITER 60 SOLVER.CHECKPOINTS_KEPT 0"
    command = resume(scenes, tmp_path, options, "--num-gpus 2", function=_poisoned).ends_with(1)
    assert command.stderr.count("error: step 12 is not finite") == 1
    assert command.stdout.count("Skipped") == 10
    saved = [stored(tmp_path / f"model_{step:07d}.pth") for step in (0, 1, 2, 11)]
    first, second, third, last = (content["model"]["decoder.queries"] for content in saved)
    assert first.equal(second) and not first.equal(third) and last.equal(third)
    assert saved[-1]["trainer"]["skipped"] == 10


def test_a_mistake_on_one_rank_ends_all_in_one_line(scenes, tmp_path):
    content = json.loads((scenes / "psg/psg.json").read_text())
    content["data"][3]["height"] = 5
    (tmp_path / "a.json").write_text(json.dumps(content))
    flags = f"--num-gpus 2 --annotations {tmp_path}/a.json --image-root {scenes}/coco"
    command = start_training(scenes, tmp_path / "out", "SOLVER.IMS_PER_BATCH 2", flags).ends_with(1)
    assert len(command.stderr.splitlines()) == 1 and "'train3' says 128×5" in command.stderr
