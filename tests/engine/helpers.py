"""Commands in processes of their own, forked so that none waits for the imports."""

import os
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path

import pytest
import torch

from psg_blip import read_graphs
from psg_blip.engine import launch
from tests.helpers import forked, psg_blip, status, stored, train_net_command


def _run(folder, environment, function, words):
    os.setpgrp()
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may be under nohup
    os.environ.update({name: str(value) for name, value in environment.items()})
    for stream, name in ((sys.stdout, "stdout"), (sys.stderr, "stderr")):
        os.dup2(os.open(Path(folder, name), os.O_WRONLY | os.O_APPEND), stream.fileno())
    launch.START_METHOD = "fork"
    function(*words)


class Command:
    """`psg-blip WORDS`, or another function of them, in a process group of its own."""

    def __init__(self, *words, function=psg_blip, **environment):
        self.folder = tempfile.TemporaryDirectory()
        for name in ("stdout", "stderr"):
            Path(self.folder.name, name).touch()
        self.process = forked(_run, self.folder.name, environment, function, words)
        self.pid = self.process.pid

    @property
    def stdout(self):
        return Path(self.folder.name, "stdout").read_text()

    @property
    def stderr(self):
        return Path(self.folder.name, "stderr").read_text()

    def ends_with(self, expected=0):
        """Wait for it. A traceback is a fault, whatever the exit status."""
        actual = status(self.process)
        output = self.stdout + self.stderr
        assert actual == expected and "Traceback" not in output, output
        return self

    def wait_for_output(self, text):
        wait_for(lambda: text in self.stdout or not self.process.is_alive())
        assert text in self.stdout, self.stdout + self.stderr


def start_training(scenes, output, options="", flags="", **keywords):
    """The demo's config. The options and flags are plain words."""
    words = train_net_command(scenes, output, flags.split(), options.split())
    return Command("train", *words, **keywords)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def srun_environment(task, tasks, machines, port):
    """What srun gives each task of a step. The machines are all this one."""
    return {
        "SLURM_JOB_ID": 4711,
        "SLURM_STEP_ID": 0,
        "SLURM_STEP_NUM_TASKS": tasks,
        "SLURM_STEP_NUM_NODES": machines,
        "SLURM_STEP_NODELIST": "127.0.0.[1-2]",
        "SLURM_PROCID": task,
        "SLURM_LOCALID": task % (tasks // machines),
        "MASTER_PORT": port,
    }


def assert_same_run(folder, other):
    ours = stored(folder / "model_final.pth")
    theirs = stored(other / "model_final.pth")
    torch.testing.assert_close(ours["model"], theirs["model"], atol=0, rtol=0)
    moments = [content["trainer"]["optimizer"]["state"] for content in (ours, theirs)]
    torch.testing.assert_close(*moments, atol=0, rtol=0)


def assert_same_graphs(folder, other, dataset="demo_test"):
    """In the same order, and alike but for the rounding of another batch or of folded weights."""
    files = [path / f"inference/{dataset}/graphs.jsonl" for path in (folder, other)]
    for ours, theirs in zip(*map(read_graphs, files), strict=True):
        assert ours.image_id == theirs.image_id
        assert ours.graph.edges.tolist() == theirs.graph.edges.tolist()
        assert ours.graph.edge_scores == pytest.approx(theirs.graph.edge_scores, abs=1e-4)
        assert (ours.graph.masks.paint() == theirs.graph.masks.paint()).mean() > 0.999
