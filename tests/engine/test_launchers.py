"""torchrun, srun, and a user's own code in every process. srun is mocked by its variables."""

import os
import signal
import subprocess
import sys

import pytest
import torch

from psg_blip import PsgError
from psg_blip.engine import launch
from psg_blip.engine.arguments import argument_parser
from psg_blip.engine.cluster import Cluster, find_cluster, first_host
from psg_blip.engine.output import read_last_checkpoint, steps_of
from tests.engine.helpers import (
    assert_same_run,
    free_port,
    srun_environment,
    start_training,
    wait_for,
)
from tests.helpers import ROOT, python, stored, train_net_command

RUN = "SOLVER.IMS_PER_BATCH 4 MODEL.DECODER.LAYERS 1 DATASETS.TEST ()"
SAMPLER = """
from psg_blip.data.sampler import SAMPLER_REGISTRY, TrainingSampler

@SAMPLER_REGISTRY.register()
class InOrder(TrainingSampler):
    def order(self, epoch):
        return range(len(self.repeats))
"""
SCRIPT = """
from pathlib import Path
from detectron2.engine import HookBase
from detectron2.utils import comm
from detectron2.utils.events import EventWriter, get_event_storage
from psg_blip.data.mapper import TrainingMapper
from psg_blip.engine.run import main
from psg_blip.engine.trainer import Trainer

def note(cfg, name, text):
    with Path(cfg.OUTPUT_DIR, f"{name}{comm.get_rank()}").open("a") as file:
        file.write(f"{text} ")

class Mapper(TrainingMapper):
    def __call__(self, record, rng):
        return super().__call__(record, rng) | {"mine": record["image_id"]}

class Hook(HookBase):
    def after_step(self):
        note(self.trainer.cfg, "hook", self.trainer.iter)

class Writer(EventWriter):
    def __init__(self, cfg):
        self.cfg = cfg

    def write(self):
        note(self.cfg, "writer", "total_loss" in get_event_storage().latest())

class Mine(Trainer):
    @classmethod
    def build_mapper(cls, cfg):
        return Mapper(cfg)

    def build_hooks(self):
        return [*super().build_hooks(), Hook()]

    def build_writers(self):
        return [*super().build_writers(), Writer(self.cfg)]

    def accumulate(self, batch):
        note(self.cfg, "samples", " ".join(sample["mine"] for sample in batch))
        return super().accumulate(batch)

if __name__ == "__main__":
    main(trainer_class=Mine)
"""


def torchrun(processes):
    address = ["--master-addr", "127.0.0.1", "--master-port", str(free_port())]
    return ["-m", "torch.distributed.run", "--nproc-per-node", str(processes), *address]


def test_a_users_code_ends_with_the_same_weights_under_torchrun_and_num_gpus(scenes, tmp_path):
    (tmp_path / "my_sampler.py").write_text(SAMPLER)
    (tmp_path / "my_train.py").write_text(SCRIPT)
    options = f"{RUN} SOLVER.MAX_ITER 2 DATALOADER.NUM_WORKERS 1 DATALOADER.SAMPLER_TRAIN InOrder"
    for name, launcher, flags in [("spawned", [], ["--num-gpus", 2]), ("joined", torchrun(2), [])]:
        output = tmp_path / name
        words = train_net_command(
            scenes, output, [*flags, "--import", "my_sampler.py"], options.split()
        )
        result = python(*launcher, "my_train.py", *words, cwd=tmp_path)
        assert "Traceback" not in result.stderr and "leaked" not in result.stderr
        assert (output / "samples0").read_text() == "train0 train2 train4 train6 "
        assert (output / "samples1").read_text() == "train1 train3 train5 train7 "
        assert (output / "hook0").read_text() == (output / "hook1").read_text() == "0 1 "
        assert "True" in (output / "writer0").read_text() and not (output / "writer1").exists()
    assert_same_run(tmp_path / "joined", tmp_path / "spawned")


@pytest.mark.soak
def test_torchrun_passes_on_a_signal_and_the_run_saves(scenes, tmp_path):
    options = f"{RUN} SOLVER.MAX_ITER 100000 DATALOADER.NUM_WORKERS 1".split()
    words = [
        *torchrun(2),
        ROOT / "tools/train_net.py",
        *train_net_command(scenes, tmp_path, (), options),
    ]
    with subprocess.Popen([sys.executable, *words], stdout=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: any(path.stat().st_size for path in tmp_path.glob("metrics.json")))
        finally:
            process.terminate()
    assert steps_of(read_last_checkpoint(tmp_path)) >= 20


def srun(scenes, output, options, tasks, machines, flags=""):
    port = free_port()
    environments = [srun_environment(task, tasks, machines, port) for task in range(tasks)]
    return [
        start_training(scenes, output, f"{RUN} {options}", f"--resume {flags}", **environment)
        for environment in environments
    ]


def test_srun_survives_preemption_and_keeps_a_second_job_out(scenes, tmp_path):
    options = "SOLVER.MAX_ITER 10 SOLVER.CHECKPOINT_PERIOD 1 DATALOADER.NUM_WORKERS 1"
    job = tmp_path / "job"
    tasks = srun(scenes, job, options, tasks=2, machines=2)
    try:
        tasks[0].wait_for_output("Saved")
        os.kill(tasks[0].pid, signal.SIGSTOP)  # so that the job outlasts the second one
        for task in srun(scenes, job, options, tasks=2, machines=1):
            assert "another run is training" in task.ends_with(1).stderr
    finally:
        for task in tasks:
            os.killpg(task.pid, signal.SIGTERM)
        os.kill(tasks[0].pid, signal.SIGCONT)
    for task in tasks:
        task.ends_with(143)
    assert not tasks[1].stdout and steps_of(read_last_checkpoint(job)) < 10

    for task in srun(scenes, job, options, tasks=2, machines=1):
        task.ends_with(0)
    start_training(scenes, tmp_path / "whole", f"{RUN} {options}", "--num-gpus 2").ends_with(0)
    assert_same_run(job, tmp_path / "whole")


def test_one_srun_task_on_each_machine_spawns_its_processes(scenes, tmp_path):
    for task in srun(scenes, tmp_path, "SOLVER.MAX_ITER 1", 2, machines=2, flags="--num-gpus 2"):
        task.ends_with(0)
    assert stored(tmp_path / "model_final.pth")["trainer"]["steps"] == 1
    assert len(list(tmp_path.glob("log.txt*"))) == 4


TORCHRUN = {"RANK": 5, "LOCAL_RANK": 1, "WORLD_SIZE": 8, "MASTER_ADDR": "a", "MASTER_PORT": 1}
SRUN = srun_environment(5, tasks=8, machines=2, port="") | {"SLURM_STEP_NODELIST": "gpu[07-08]"}
SBATCH = {"SLURM_JOB_ID": 1, "SLURM_NTASKS": 8, "SLURM_PROCID": 0, "SLURM_LOCALID": 0}


def cluster_in(environment, flags, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, str(value))
    return find_cluster(argument_parser().parse_args(flags.split()))


@pytest.mark.parametrize(
    ("environment", "flags", "expected"),
    [
        (TORCHRUN, "", Cluster(8, 1, 5, 1, "env://", "torchrun")),
        (SRUN | TORCHRUN, "", Cluster(8, 1, 5, 1, "env://", "torchrun")),
        (SRUN, "", Cluster(8, 1, 5, 1, "tcp://gpu07:24711", "srun")),
        (SRUN, "--dist-url tcp://b:2", Cluster(8, 1, 5, 1, "tcp://b:2", "srun")),
        (SRUN | {"SLURM_PTY_PORT": 1}, "--num-gpus 4", Cluster(4, 4)),
        (SBATCH, "--num-gpus 8", Cluster(8, 8)),
        (SRUN, "--num-machines 2 --machine-rank 1 --dist-url u", Cluster(2, 1, 1, 0, "u")),
    ],
)
def test_the_group_that_the_environment_describes(environment, flags, expected, monkeypatch):
    assert cluster_in(environment, flags, monkeypatch) == expected


@pytest.mark.parametrize(
    ("environment", "flags", "message"),
    [
        (TORCHRUN, "--num-gpus 8", "leave out --num-gpus"),
        (SRUN, "--num-gpus 4", "--ntasks-per-node 1"),
        (TORCHRUN | {"RANK": "first"}, "", "RANK must be a whole number"),
        ({}, "--machine-rank 1", "from 0 to 0"),
    ],
)
def test_flags_that_contradict_the_launcher(environment, flags, message, monkeypatch):
    with pytest.raises(PsgError, match=message):
        cluster_in(environment, flags, monkeypatch)


def test_slurms_lists_of_hosts():
    lists = ["a1", "a1,b2", "gpu[07-09,12],big3", "r[1,3]n[05-06]-ib", "big3,gpu[1-2]"]
    assert list(map(first_host, lists)) == ["a1", "a1", "gpu07", "r1n05-ib", "big3"]


def test_a_gpus_process_gets_one_thread_unless_the_user_chooses(monkeypatch):
    limits = []
    monkeypatch.setattr(torch, "set_num_threads", limits.append)
    launch.launch(lambda: limits.append("chosen"), "cuda", Cluster())
    monkeypatch.delenv("OMP_NUM_THREADS")
    launch.launch(lambda: limits.append("left"), "cuda", Cluster())
    assert limits == ["chosen", 1, "left"]
