"""detectron2's launcher, with a gloo path for processes on the CPU."""

import os
import socket
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from detectron2.config import CfgNode
from detectron2.engine import launch as launch_on_gpus
from detectron2.utils import comm

from ..errors import PsgError, exit_on_mistake

Main = Callable[[CfgNode, Namespace], None]


def launch(main: Main, cfg: CfgNode, args: Namespace) -> None:
    """Run `main(cfg, args)` in each of this machine's processes, as detectron2's flags in `args` say."""
    processes, job = args.num_gpus, (main, cfg, args)
    try:
        if processes * args.num_machines == 1:
            main(cfg, args)
        elif cfg.MODEL.DEVICE == "cpu":
            url = _free_address() if args.dist_url == "auto" else args.dist_url
            mp.spawn(_cpu_worker, (url, *job), nprocs=processes)
        else:
            launch_on_gpus(_worker, processes, args.num_machines, args.machine_rank, args.dist_url, args=job)
    except mp.ProcessExitedException as error:
        raise PsgError(f"the run stopped: {error}") from None


def _free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


def _cpu_worker(local_rank: int, url: str, main: Main, cfg: CfgNode, args: Namespace) -> None:
    processes = args.num_gpus
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // processes))
    rank = args.machine_rank * processes + local_rank
    dist.init_process_group("gloo", url, world_size=processes * args.num_machines, rank=rank)
    comm._LOCAL_PROCESS_GROUP, _ = dist.new_subgroups(processes)
    _worker(main, cfg, args)


def _worker(main: Main, cfg: CfgNode, args: Namespace) -> None:
    # A spawned process would spawn its loader's workers too, each with its own copy of the annotations.
    if sys.platform == "linux":
        mp.set_start_method("fork", force=True)
    warnings.filterwarnings("ignore", "TypedStorage is deprecated")  # from detectron2 0.6's comm
    with exit_on_mistake():
        main(cfg, args)
    comm.synchronize()
    dist.destroy_process_group()
    # gloo's threads outlive the group, and abort the process if they free a tensor while Python is shutting down.
    sys.stdout.flush()
    os._exit(0)
