"""Choosing between the CPU and the GPUs. A machine with a GPU never falls back to its CPU."""

import os
import re
import subprocess

import torch

from psg_blip.utils.errors import PsgError

from .cluster import Cluster


def choose_device(requested: str, cluster: Cluster) -> str:
    """Check MODEL.DEVICE against the machine.

    Args:
        requested: "auto", "cpu", "cuda" or "cuda:N".
        cluster: the run's processes. Several of them run on the CPU only if that is asked for.

    Returns:
        The device, which is never "auto".
    """
    is_numbered = bool(re.fullmatch(r"cuda:\d+", requested))
    if requested not in ("auto", "cpu", "cuda") and (not is_numbered or cluster.world_size > 1):
        raise PsgError(
            f"MODEL.DEVICE must be cpu, cuda or, for one process, cuda:N; not {requested!r}"
        )
    if requested == "cpu":
        return "cpu"

    num_gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not num_gpus:
        _refuse_unusable_gpus()
        if requested == "auto" and cluster.num_processes == 1 and not cluster.launcher:
            return "cpu"
    seen = f"PyTorch {torch.__version__} sees {num_gpus} GPUs"
    if cluster.num_processes > max(num_gpus, 1):
        raise PsgError(
            f"--num-gpus is {cluster.num_processes}, but {seen}. "
            "For that many processes on the CPU, add MODEL.DEVICE cpu"
        )
    if (torch.device(requested).index if is_numbered else 0) >= num_gpus:
        raise PsgError(
            f"MODEL.DEVICE is {requested}, but {seen}. For the CPU, add MODEL.DEVICE cpu"
        )
    return requested if is_numbered else "cuda"


def _refuse_unusable_gpus() -> None:
    """PyTorch sees no GPU. Stop if the machine has one that the user has not hidden."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return
    gpus = nvidia_smi("name")
    if not gpus:
        return
    if torch.version.cuda is None:
        cause = "is a CPU build. Run `make env CUDA=1` for a CUDA build"
    else:
        cause = (
            f"cannot use it. That build needs a driver for CUDA {torch.version.cuda}: compare "
            "what `nvidia-smi` shows, and check CUDA_VISIBLE_DEVICES"
        )
    raise PsgError(
        f"this machine has a GPU ({gpus[0]}), but PyTorch {torch.__version__} {cause}. "
        "To run on the CPU anyway, add MODEL.DEVICE cpu"
    )


def nvidia_smi(field: str) -> list[str]:
    """Ask the NVIDIA driver for a field, such as "name", of each GPU. With no driver, none."""
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return result.stdout.strip().splitlines()


def device_name(device: torch.device) -> str:
    """Such as "NVIDIA H100 80GB HBM3", or "CPU"."""
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
