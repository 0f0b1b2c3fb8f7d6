"""Checks of the machine: the versions, the devices, the link between processes, and the disk."""

import os
import platform
import shutil
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import detectron2
import torch
import torch.distributed as dist
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import nn

from psg_blip.engine.device import device_name, nvidia_smi
from psg_blip.utils.errors import PsgError
from psg_blip.utils.precision import has_bf16

from .report import Finding, show

GB = 1e9
TESTED_PYTORCH = ("2.10",)
LIBRARIES = ("torchvision", "transformers", "timm", "numpy", "pillow")
COLLECTIVE_VALUES = 2**24  # 64 MB, which is of the order of a model's gradient
COLLECTIVE_TIMEOUT = 120  # seconds
COLLECTIVE_ADVICE = (
    "Run it again with NCCL_DEBUG=INFO. If the GPUs cannot reach one another directly, set "
    "NCCL_P2P_DISABLE=1. Between machines, name the network in NCCL_SOCKET_IFNAME and "
    "GLOO_SOCKET_IFNAME"
)


def check_versions() -> Iterator[Finding]:
    """List the software. A version of PyTorch that is not tested gets a warning."""
    python = platform.python_version()
    yield Finding(f"psg-blip {_version('psg-blip')}, Python {python}, {platform.platform()}")
    libraries = ", ".join(f"{name} {_version(name)}" for name in LIBRARIES)
    yield Finding(f"detectron2 {detectron2.__version__}, {libraries}")

    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU"
    drivers = nvidia_smi("driver_version")
    driver = f"NVIDIA driver {drivers[0]}" if drivers else "no NVIDIA driver"
    yield Finding(f"PyTorch {torch.__version__}, built for {build}; {driver}")
    release = ".".join(torch.__version__.split(".")[:2])
    if release not in TESTED_PYTORCH:
        yield Finding(
            f"psg-blip is tested with PyTorch {' and '.join(TESTED_PYTORCH)}. "
            "Run `make test` before you rely on this version",
            "warning",
        )


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "(not installed by pip)"


def check_device(cfg: CfgNode) -> Iterator[Finding]:
    """Describe this process's device, and compare a matrix product on it with the CPU's."""
    device = torch.device(cfg.MODEL.DEVICE)
    matrix = torch.rand(256, 256, dtype=torch.float64)
    on_device = matrix.float().to(device)
    if not torch.allclose((on_device @ on_device).cpu().double(), matrix @ matrix, rtol=1e-2):
        raise PsgError(f"a matrix product on {device} came out wrong")

    bf16 = "has bf16" if has_bf16(device) else "lacks bf16, so it trains in fp32"
    if device.type == "cpu":
        yield Finding(f"the CPU, with {torch.get_num_threads()} threads; it {bf16}")
        return
    free, total = torch.cuda.mem_get_info(on_device.device)
    yield Finding(
        f"{socket.gethostname()} {on_device.device}, {device_name(device)}, with "
        f"{free / GB:.1f} of {total / GB:.1f} GB free; it {bf16}"
    )
    if free < 0.8 * total:
        yield Finding("another program holds part of its memory; see `nvidia-smi`", "warning")
    num_gpus = torch.cuda.device_count()
    if comm.get_local_size() < num_gpus:
        yield Finding(
            f"the run uses {comm.get_local_size()} of this machine's {num_gpus} GPUs. "
            f"To check and use them all, add --num-gpus {num_gpus}",
            "warning",
        )


def check_collective(cfg: CfgNode) -> Iterator[Finding]:
    """Sum a large tensor over the processes, as each step does with the gradient."""
    if not dist.is_initialized():
        yield Finding("the run has one process", "skipped")
        return
    world_size = comm.get_world_size()
    expected = world_size * (world_size + 1) / 2
    with _deadline(COLLECTIVE_TIMEOUT):
        for _ in range(2):  # the first sum also connects the processes
            values = torch.full([COLLECTIVE_VALUES], comm.get_rank() + 1.0, device=cfg.MODEL.DEVICE)
            start = time.perf_counter()
            dist.all_reduce(values)
            if not (values == expected).all():
                raise PsgError("a sum over the processes came out wrong")
            seconds = time.perf_counter() - start
    slowest = max(comm.all_gather(seconds))
    yield Finding(
        f"{world_size} processes sum {values.nbytes >> 20} MB over {dist.get_backend()} "
        f"in {1000 * slowest:.0f} ms"
    )


@contextmanager
def _deadline(seconds: float) -> Iterator[None]:
    """A collective that hangs cannot be interrupted, so the process says why it ends, and ends."""

    def give_up() -> None:
        text = f"process {comm.get_rank()} had no answer in {seconds} s\n{COLLECTIVE_ADVICE}"
        show("collective", Finding(text, "FAILED"))
        os._exit(1)

    timer = threading.Timer(seconds, give_up)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def check_output_folder(cfg: CfgNode, model: nn.Module | None) -> Iterator[Finding]:
    """See that OUTPUT_DIR can be written, and has room for the model's checkpoints."""
    folder = Path(cfg.OUTPUT_DIR).absolute()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise PsgError(f"cannot write in {existing}")

    parameters = model.parameters() if model else ()
    trained_bytes = sum(parameter.nbytes for parameter in parameters if parameter.requires_grad)
    # A checkpoint has the weights and AdamW's two moments. Beside those that are kept, there are
    # the best, the final one, and one that is being written.
    needed = 3 * trained_bytes * (cfg.SOLVER.CHECKPOINTS_KEPT + 3)
    free = shutil.disk_usage(existing).free
    if free < needed:
        raise PsgError(
            f"the checkpoints need {needed / GB:.1f} GB, and {existing} has {free / GB:.1f} GB free"
        )
    yield Finding(f"{cfg.OUTPUT_DIR} can be written, with {free / GB:.0f} GB free")
