"""A machine with a GPU gets a CUDA build, and never trains on its CPU unasked."""

import os
import shutil
import subprocess

import pytest
import torch

from psg_blip import PsgError
from psg_blip.engine.cluster import Cluster
from psg_blip.engine.device import choose_device
from tests.helpers import ROOT

# It makes an environment that holds only the record of detectron2's build, and a silent Python.
FAKE_CONDA = r"""#!/bin/sh
case "$*" in *--dry-run*) exit "${SOLVE_STATUS:-0}" ;; esac
while [ $# -gt 0 ]; do case $1 in --prefix) prefix=$2 ;; --file) file=$2 ;; esac; shift; done
build=$(sed -n 's/.*detectron2 =0.6=\([a-z]*\)\*$/\1/p' "$file")
mkdir -p "$prefix/conda-meta" "$prefix/bin"
printf '#!/bin/sh\n' > "$prefix/bin/python" && chmod +x "$prefix/bin/python"
touch "$prefix/conda-meta/detectron2-0.6-${build}_py312_1.json"
echo "$build$CONDA_OVERRIDE_CUDA" >> solves
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put a script first on the PATH. The machine starts with no GPU."""
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    for name in ("CUDA", "CUDA_VISIBLE_DEVICES", "CONDA_OVERRIDE_CUDA", "MAKEFLAGS"):
        monkeypatch.delenv(name, raising=False)

    def install(name, script):
        (tmp_path / "bin" / name).write_text(script)
        (tmp_path / "bin" / name).chmod(0o755)

    install("nvidia-smi", "#!/bin/sh\necho No devices were found; exit 6")
    return install


def with_gpus(monkeypatch, count, build):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(torch.version, "cuda", build)


@pytest.mark.parametrize(("build", "remedy"), [(None, "make env CUDA=1"), ("13.0", "a driver for")])
def test_a_gpu_that_pytorch_cannot_use_stops_the_run(install, monkeypatch, build, remedy):
    with_gpus(monkeypatch, 0, build)
    assert choose_device("auto", Cluster()) == "cpu"
    install("nvidia-smi", "#!/bin/sh\necho NVIDIA H100")
    for device, cluster in [("auto", Cluster()), ("auto", Cluster(8, 8)), ("cuda", Cluster())]:
        with pytest.raises(PsgError, match=f"has a GPU .NVIDIA H100.*{remedy}"):
            choose_device(device, cluster)
    assert choose_device("cpu", Cluster()) == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choose_device("auto", Cluster()) == "cpu"


def test_the_gpus_that_a_run_needs(install, monkeypatch):
    with_gpus(monkeypatch, 0, "13.0")
    with pytest.raises(PsgError, match="sees 0 GPUs. For the CPU"):  # a job that asked for none
        choose_device("auto", Cluster(8, launcher="srun"))
    with_gpus(monkeypatch, 2, "13.0")
    assert choose_device("auto", Cluster(2, 2)) == "cuda"
    assert choose_device("cuda:1", Cluster()) == "cuda:1"
    for device, cluster in [("auto", Cluster(3, 3)), ("cuda:2", Cluster())]:
        with pytest.raises(PsgError, match="sees 2 GPUs"):
            choose_device(device, cluster)


def test_make_env_follows_the_machine_and_rebuilds_when_that_changes(install, tmp_path):
    for name in ("Makefile", "environment.yml", "pyproject.toml", "setup.py"):
        shutil.copy(ROOT / name, tmp_path)
    install("micromamba", FAKE_CONDA)

    def make(*words):
        command = ["make", "-s", "env", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    assert "CPU build" in make() and "CPU build" in make()
    assert make("CUDA=1", "SOLVE_STATUS=1") == "" and "CPU build" in make()  # it is kept
    assert "CUDA build" in make("CUDA=1") and "CUDA build" in make()  # as on a login node
    assert "CPU build" in make("CUDA=0")
    install("nvidia-smi", "#!/bin/sh\necho 'GPU 0: NVIDIA H100 (UUID: GPU-0)'")
    assert "CUDA build" in make() and make("CUDA=yes") == ""
    assert (tmp_path / "solves").read_text().split() == ["cpu", "cuda12.9", "cpu", "cuda"]
