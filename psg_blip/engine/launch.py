"""detectron2's launcher, with a gloo path for processes on the CPU."""

import os
import socket
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from detectron2.engine import launch as launch_on_gpus
from detectron2.utils import comm

from ..errors import PsgError, exit_on_mistake


def launch(
    main: Callable[..., None], args: tuple, *, device: str, processes: int, machines: int, machine: int, url: str
) -> None:
    """Run `main(*args)` in this machine's `processes` processes."""
    if processes * machines == 1:
        main(*args)
        return
    try:
        if device != "cpu":
            launch_on_gpus(_guarded, processes, machines, machine, url, args=(main, args))
            return
        if url == "auto":
            with socket.create_server(("127.0.0.1", 0)) as probe:
                url = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
        mp.spawn(_cpu_worker, (main, args, processes, machines, machine, url), nprocs=processes)
    except mp.ProcessExitedException as error:
        raise PsgError(f"the run stopped: {error}") from None


def _cpu_worker(
    local_rank: int, main: Callable[..., None], args: Any, processes: int, machines: int, machine: int, url: str
) -> None:
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // processes))
    dist.init_process_group("gloo", url, world_size=processes * machines, rank=machine * processes + local_rank)
    comm._LOCAL_PROCESS_GROUP, _ = dist.new_subgroups(processes)
    _guarded(main, args)


def _guarded(main: Callable[..., None], args: Any) -> None:
    # A spawned process would spawn its loader's workers too, each with its own copy of the annotations.
    if sys.platform == "linux":
        mp.set_start_method("fork", force=True)
    with exit_on_mistake():
        main(*args)
    comm.synchronize()
    dist.destroy_process_group()
