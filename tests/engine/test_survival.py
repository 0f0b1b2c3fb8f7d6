"""Kills, signals and full disks."""

import json
import os
import random
import resource
import signal
import subprocess
import sys
import time

import pytest
import torch

from psg_blip import PsgError
from psg_blip.engine.hooks import CheckpointHook
from psg_blip.engine.output import last_checkpoint
from psg_blip.engine.stopping import StopRequest
from psg_blip.engine.trainer import Trainer
from psg_blip.utils.errors import exit_on_mistake
from tests.helpers import (
    ROOT,
    forked,
    psg_blip,
    small_model,
    status,
    stored,
    train_net,
    train_net_command,
)

STEPS = 60
RUN = f"SOLVER.MAX_ITER {STEPS} SOLVER.IMS_PER_BATCH 2 SOLVER.CHECKPOINT_PERIOD 1 MODEL.LOSS.SEESAW.ENABLED True"
RUN += (
    " INPUT.MIN_SIZE_TRAIN [48,64] MODEL.DECODER.LAYERS 1 DATALOADER.NUM_WORKERS 1 DATASETS.TEST ()"
)


def command(scenes, output, *options, flags=()):
    return train_net_command(scenes, output, ["--resume", *flags], [*RUN.split(), *options])


def resume(scenes, output, *options):
    return forked(psg_blip, "train", *command(scenes, output, *options))


def names(folder, pattern="model_*"):
    return sorted(path.name for path in folder.glob(pattern))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def same_run(folder, other):
    ours, theirs = (stored(path / "model_final.pth") for path in (folder, other))
    torch.testing.assert_close(ours["model"], theirs["model"], atol=0, rtol=0)
    torch.testing.assert_close(
        *(c["trainer"]["optimizer"]["state"] for c in (ours, theirs)), atol=0, rtol=0
    )


def test_20_kills_and_a_move_change_nothing(scenes, tmp_path):
    whole, broken, rng, cut_short = tmp_path / "whole", tmp_path / "broken", random.Random(0), 0
    assert status(resume(scenes, whole)) == 0
    assert names(whole) == [f"model_{step:07d}.pth" for step in range(STEPS - 4, STEPS - 1)] + [
        "model_final.pth"
    ]
    for kill in range(20):
        before, process = names(broken, "*.pth")[-1:], resume(scenes, broken)
        if kill % 5:  # else the kill comes while the run starts or resumes
            wait_for(lambda: names(broken, "*.pth")[-1:] != before)  # noqa: B023
        time.sleep(rng.uniform(0, 0.08 if kill % 5 else 0.5))
        if kill % 5 == 1:
            wait_for(lambda: names(broken, "*.partial"))
        process.kill()
        assert status(process) == -signal.SIGKILL
        cut_short += bool(names(broken, "*.partial"))
    print(f"{cut_short} of 20 kills left a checkpoint half written")
    moved = broken.rename(tmp_path / "moved")
    assert status(resume(scenes, moved)) == 0 and cut_short and names(moved) == names(whole)
    same_run(moved, whole)


def test_a_signal_to_the_parent_or_to_every_process_saves_and_exits(scenes, tmp_path):
    def start(output):
        words = command(scenes, output, "SOLVER.CHECKPOINT_PERIOD", 0, flags=["--num-gpus", 2])
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(
            [sys.executable, ROOT / "tools/train_net.py", *words], start_new_session=True, **pipes
        )

    done = [0]
    for send, number in ((os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)):
        process = start(tmp_path / "stopped")
        next(line for line in process.stdout if "total_loss" in line)
        send(process.pid, number)
        log = process.communicate(timeout=60)[0]
        done.append(stored(last_checkpoint(tmp_path / "stopped"))["trainer"]["steps"])
        assert (
            process.returncode == 128 + number
            and f"after {done[-1]} steps" in log
            and "Traceback" not in log
        ), log
        assert done[-2] < done[-1] < STEPS
    for output in ("stopped", "whole"):
        process = start(tmp_path / output)
        assert "Traceback" not in process.communicate(timeout=200)[0] and process.returncode == 0
    same_run(tmp_path / "stopped", tmp_path / "whole")


def test_a_full_disk_a_damaged_checkpoint_and_a_longer_schedule(scenes, tmp_path):
    def schedule(steps):
        return (
            "SOLVER.MAX_ITER",
            steps,
            "SOLVER.LR_SCHEDULER_NAME",
            "WarmupMultiStepLR",
            "SOLVER.STEPS",
            [4],
        )

    longer, whole = tmp_path / "longer", tmp_path / "whole"
    assert (
        status(resume(scenes, whole, *schedule(8)))
        == status(resume(scenes, longer, *schedule(3)))
        == 0
    )
    before = {path: path.read_bytes() for path in longer.glob("model_*")}
    full = subprocess.run(
        [
            sys.executable,
            ROOT / "tools/train_net.py",
            *command(scenes, longer, *schedule(8), "DATALOADER.NUM_WORKERS", 0),
        ],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6)),
        capture_output=True,
        text=True,
    )
    assert (
        full.returncode == 1
        and full.stderr == f"error: cannot write {longer}/model_0000003.pth: File too large\n"
    )
    assert before == {path: path.read_bytes() for path in longer.glob("model_*")}

    assert status(resume(scenes, longer, *schedule(6))) == 0
    (longer / "model_final.pth").write_bytes(before[longer / "model_final.pth"][:9999])
    assert last_checkpoint(longer).name == "model_0000004.pth"
    assert status(resume(scenes, longer, *schedule(8), "SOLVER.IMS_PER_BATCH", 4)) == 1
    assert status(resume(scenes, longer, *schedule(8))) == 0
    same_run(longer, whole)


def test_a_folder_of_only_damaged_checkpoints_is_not_started_afresh(tmp_path):
    (tmp_path / "model_0000009.pth").write_bytes(b"PK")
    with pytest.raises(PsgError, match="cannot read .*model_0000009.pth"):
        last_checkpoint(tmp_path)


def _in_own_group(*arguments):
    os.setpgrp()
    psg_blip(*arguments)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP, signal.SIGTERM])
def test_each_signal_to_the_whole_job_saves_a_checkpoint(scenes, tmp_path, number):
    options = "SOLVER.MAX_ITER", 10**5, "SOLVER.CHECKPOINT_PERIOD", 0
    process = forked(_in_own_group, "train", *command(scenes, tmp_path, *options))
    wait_for(
        lambda: (tmp_path / "metrics.json").exists() and (tmp_path / "metrics.json").read_text()
    )
    os.killpg(process.pid, number)
    assert status(process) == 128 + number and len(names(tmp_path)) == 1
    assert "Traceback" not in (tmp_path / "log.txt").read_text()


def _interrupted_twice():
    with StopRequest().listening():
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        time.sleep(100)


def test_a_second_ctrl_c_stops_at_once_and_other_commands_end_in_one_line(capsys):
    assert status(forked(_interrupted_twice)) == 130
    with pytest.raises(SystemExit, match="130"), exit_on_mistake():
        raise KeyboardInterrupt
    assert capsys.readouterr().err.strip() == "Stopped."


def test_a_second_run_in_a_folder_is_refused_and_one_process_saves_at_sigterm(scenes, tmp_path):
    first = resume(scenes, tmp_path, "SOLVER.MAX_ITER", 10**5, "SOLVER.CHECKPOINT_PERIOD", 0)
    try:
        wait_for((tmp_path / "metrics.json").exists)
        with pytest.raises(SystemExit, match="another run is training"):
            psg_blip("train", *command(scenes, tmp_path))
        wait_for((tmp_path / "metrics.json").read_text)
    finally:
        first.terminate()
    assert status(first) == 143 and len(names(tmp_path)) == 1


def test_the_best_on_validation_outlives_pruning_and_resuming(split, tmp_path):
    def train(steps, scores, state=None):
        options = (
            "SOLVER.CHECKPOINTS_KEPT",
            1,
            "TEST.EVAL_PERIOD",
            1,
            "SOLVER.IMS_PER_BATCH",
            1,
            "OUTPUT_DIR",
            tmp_path,
        )
        cfg, model = small_model("SOLVER.MAX_ITER", steps, *options, vocabulary=split.vocabulary)
        figures = (
            {"val/single_mask/mR@20": score, "test/single_mask/mR@20": -score} for score in scores
        )
        Trainer(cfg, model, split.records, state).run(
            CheckpointHook(lambda *_: next(figures), ["val"], {})
        )
        return stored(tmp_path / "model_best.pth")["trainer"]["steps"]

    assert train(4, [1, 7, 3, 2]) == 2
    assert train(6, [2, 6, 5], stored(tmp_path / "model_final.pth")["trainer"]) == 2
    assert names(tmp_path) == ["model_0000004.pth", "model_best.pth", "model_final.pth"]


POISONED = """
import sys
from detectron2.utils import comm
from psg_blip.engine.run import main
from psg_blip.engine.stopping import StopRequest
from psg_blip.errors import exit_on_mistake
from psg_blip.engine.trainer import Trainer

def accumulate(self, batch, plain=Trainer.accumulate):
    if comm.get_rank() == 1 and self.iter not in (0, 2):
        batch[0]["image"] = batch[0]["image"] * float("inf")
    return plain(self, batch)

Trainer.accumulate = accumulate
if __name__ == "__main__":
    main()
"""


def test_a_step_that_is_not_finite_on_one_rank_is_skipped_on_all(scenes, tmp_path):
    (tmp_path / "poisoned.py").write_text(POISONED)
    words = command(scenes, tmp_path, "SOLVER.CHECKPOINTS_KEPT", 0, flags=["--num-gpus", 2])
    result = subprocess.run(
        [sys.executable, tmp_path / "poisoned.py", *words],
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert result.returncode == 1 and "Traceback" not in result.stdout + result.stderr
    assert (
        result.stderr.count("error: step 12 is not finite") == 1
        and result.stdout.count("Skipped") == 10
    )
    first, second, third, last = (
        stored(tmp_path / f"model_{step:07d}.pth") for step in (0, 1, 2, 11)
    )
    key = "decoder.queries"
    assert first["model"][key].equal(second["model"][key]) and not first["model"][key].equal(
        third["model"][key]
    )
    assert last["model"][key].equal(third["model"][key]) and last["trainer"]["skipped"] == 10


def test_a_mistake_on_one_rank_ends_all_in_one_line(scenes, tmp_path):
    content = json.loads((scenes / "psg/psg.json").read_text())
    content["data"][3]["height"] = 5
    (tmp_path / "a.json").write_text(json.dumps(content))
    flags = "--num-gpus", 2, "--annotations", tmp_path / "a.json", "--image-root", scenes / "coco"
    result = train_net(scenes, tmp_path / "out", flags, ["SOLVER.IMS_PER_BATCH", 2], check=False)
    assert result.returncode == 1 and "Traceback" not in result.stdout
    assert len(result.stderr.splitlines()) == 1 and "'train3' says 128×5" in result.stderr
