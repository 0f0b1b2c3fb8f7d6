"""`psg-blip doctor`, on the demo's small model. Its pretrained files come from loopback."""

import hashlib
import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from detectron2.utils import comm

from psg_blip.engine.doctor import dataset, machine
from psg_blip.engine.doctor.steps import largest_records
from psg_blip.engine.trainer import Trainer
from tests.engine.helpers import Command
from tests.helpers import config, psg_blip, train_net_command

SHORT = "SOLVER.MAX_ITER 2 SOLVER.IMS_PER_BATCH 2 INPUT.MIN_SIZE_TRAIN [32,48]"


def words(scenes, output, options="", flags=""):
    return [
        "doctor",
        *train_net_command(scenes, output, flags.split(), f"{SHORT} {options}".split()),
    ]


def statuses(report):
    """The last status of each check."""
    return {name: status for status, name in re.findall(r"^(\w+) +([a-z]+) ", report, re.M)}


def test_two_processes_pass_and_write_nothing(scenes, tmp_path):
    report = Command(*words(scenes, tmp_path / "out", flags="--num-gpus 2")).ends_with(0).stdout
    checks = ["device", "collective", "dataset", "weights", "tokenizer", "output", "steps"]
    assert [statuses(report)[name] for name in checks] == ["ok"] * len(checks)
    assert f"PyTorch {torch.__version__}" in report and "2 processes sum 64 MB over gloo" in report
    assert "8 images of demo_train" in report and "of up to 48×48" in report
    assert not (tmp_path / "out").exists()


def test_the_hours_are_those_of_the_steps_that_are_left(scenes, trained, capsys, monkeypatch):
    clock = [0]
    monkeypatch.setattr("psg_blip.engine.doctor.steps.time.perf_counter", lambda: clock[0])
    accumulate = Trainer.accumulate

    def slow(self, batch):
        clock[0] += 36 if self.iter else 1000
        return accumulate(self, batch)

    monkeypatch.setattr(Trainer, "accumulate", slow)
    psg_blip("doctor", *train_net_command(scenes, trained, ["--resume"], ["SOLVER.MAX_ITER", 560]))
    assert "500 steps will take about 5.0 hours" in capsys.readouterr().out


def test_files_are_fetched_before_there_is_data(trained, scenes, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    handler = partial(SimpleHTTPRequestHandler, directory=trained)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        weights = f"MODEL.WEIGHTS http://127.0.0.1:{server.server_port}/model_final.pth"
        try:
            with pytest.raises(SystemExit, match="these checks failed: dataset$"):
                psg_blip(
                    *words(scenes, tmp_path, weights, "--annotations gone.json --image-root .")
                )
        finally:
            server.shutdown()
    report = capsys.readouterr().out
    assert "datasets/README.md" in report and statuses(report)["steps"] == "skipped"

    psg_blip(*words(scenes, tmp_path, weights, "--no-steps"))  # as on a node with no network
    assert statuses(capsys.readouterr().out)["weights"] == "ok"
    shutil.rmtree(tmp_path / "cache")
    with pytest.raises(SystemExit, match="failed: weights"):
        psg_blip(*words(scenes, tmp_path, weights))
    assert "If this machine is offline" in capsys.readouterr().out


def test_each_failure_says_what_to_do(scenes, tmp_path, capsys, monkeypatch):
    def failure(options="", output=tmp_path):
        with pytest.raises(SystemExit):
            psg_blip(*words(scenes, output, options))
        report = capsys.readouterr().out
        assert "PyTorch" in report and "Traceback" not in report
        return report[report.index("FAILED") :]

    assert "did you mean" in failure("SOLVER.BASE_RL 1")
    (tmp_path / "file").touch()
    assert "Give another OUTPUT_DIR" in failure(output=tmp_path / "file/run")
    assert (
        "MODEL.BLIP2.TOKENIZER" in failure(f"MODEL.BLIP2.TOKENIZER {tmp_path}").split("skipped")[0]
    )
    assert "not finite" in failure("MODEL.PIXEL_STD [1e-44,1.0,1.0]")

    def run_out(self, batch):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Trainer, "accumulate", run_out)
    assert "Lower SOLVER.IMS_PER_FORWARD" in failure()


def test_the_counts_are_compared_with_openpsgs(scenes, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(dataset, "OPENPSG_NAMES", ("demo_train",))
    psg_blip(*words(scenes, tmp_path, flags="--no-steps"))
    report = capsys.readouterr().out
    assert statuses(report)["dataset"] == "warning"
    assert (
        "13 records, not 48,749" in report and "5 test images with relations, not 2,177" in report
    )
    assert hashlib.sha256((scenes / "psg/psg.json").read_bytes()).hexdigest() in report


def _with_a_silent_process(*words):
    def all_reduce(values):
        if comm.get_rank() == 1:
            threading.Event().wait()
        reduce(values)

    reduce = machine.dist.all_reduce
    machine.dist.all_reduce = all_reduce
    machine.COLLECTIVE_TIMEOUT = 0.3
    psg_blip(*words)


def test_a_collective_that_hangs_is_reported(scenes, tmp_path):
    command = Command(
        *words(scenes, tmp_path, flags="--num-gpus 2"), function=_with_a_silent_process
    )
    command.process.join(120)
    assert command.process.exitcode == 1 and "NCCL_DEBUG=INFO" in command.stdout


def test_the_largest_step_pads_the_widest_photo_with_the_tallest():
    cfg = config("INPUT.MIN_SIZE_TRAIN", [800], "INPUT.MAX_SIZE_TRAIN", 1333)
    sizes = [(100, 1000), (300, 500), (480, 640), (640, 480), (4000, 4000)]
    records = [{"height": h, "width": w, "relations": [0] * (h == 480)} for h, w in sizes]

    def heights(per_forward):
        return [record["height"] for record in largest_records(cfg, records, per_forward)]

    assert heights(1) == [300, 480] and heights(4) == [300, 640, 480, 480]
