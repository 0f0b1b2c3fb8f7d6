"""detectron2's launcher, with a gloo path for processes on the CPU, one line for a mistake, and signals passed on."""

import logging
import os
import signal
import socket
import sys
import threading
import warnings
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.queues import SimpleQueue

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from detectron2.engine import launch as launch_on_gpus
from detectron2.utils import comm
from tqdm import tqdm

from psg_blip.utils.errors import PsgError

from .stopping import TERMINATED, StopRequest, leave_terminal_to_parent

Main = Callable[[], None]


def launch(main: Main, device: str, args: Namespace) -> None:
    """Run `main` in each of this machine's processes, as detectron2's flags in `args` say."""
    processes = args.num_gpus
    if processes * args.num_machines == 1:
        main()
        return
    mistakes = mp.get_context("spawn").SimpleQueue()
    stopping = StopRequest()

    def pass_on() -> None:
        for child in mp.active_children():
            child.terminate()
        if not mp.active_children():
            sys.exit(stopping.exit_status)

    logging.getLogger("torch.multiprocessing.spawn").setLevel(logging.ERROR)
    try:
        with stopping.listening(then=pass_on):
            if device == "cpu":
                url = _free_address() if args.dist_url == "auto" else args.dist_url
                mp.spawn(_cpu_worker, (url, args, main, mistakes), nprocs=processes)
            else:
                launch_on_gpus(
                    _worker,
                    processes,
                    args.num_machines,
                    args.machine_rank,
                    args.dist_url,
                    args=(main, mistakes),
                )
    except (mp.ProcessExitedException, mp.ProcessRaisedException) as error:
        # When one process ends, the others fail for want of it, and any of them may be the first to be seen.
        if not mistakes.empty():
            raise PsgError(mistakes.get()) from None
        if stopping.is_set() or getattr(error, "exit_code", None) in (TERMINATED, -signal.SIGTERM):
            sys.exit(stopping.exit_status)
        if isinstance(error, mp.ProcessExitedException):
            raise PsgError(f"the run stopped: {error}") from None
        raise


def _free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


def _cpu_worker(
    local_rank: int, url: str, args: Namespace, main: Main, mistakes: SimpleQueue
) -> None:
    processes = args.num_gpus
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // processes))
    rank = args.machine_rank * processes + local_rank
    dist.init_process_group("gloo", url, world_size=processes * args.num_machines, rank=rank)
    comm._LOCAL_PROCESS_GROUP, _ = dist.new_subgroups(processes)
    _worker(main, mistakes)


def _worker(main: Main, mistakes: SimpleQueue) -> None:
    leave_terminal_to_parent()
    # If the parent is killed, PyTorch would send SIGINT, which is now ignored.
    mp._prctl_pr_set_pdeathsig(signal.SIGKILL)  # type: ignore[attr-defined]
    warnings.filterwarnings("ignore", "TypedStorage is deprecated")  # from detectron2 0.6's comm
    # tqdm's own lock is a named semaphore, which os._exit would leave behind.
    tqdm.set_lock(threading.RLock())
    try:
        main()
        comm.synchronize()
        dist.destroy_process_group()
        status = 0
    except (PsgError, OSError) as error:
        # No more than a pipe holds for every process, as the parent reads it later.
        mistakes.put(str(error)[:4000])
        status = 1
    except SystemExit:
        status = TERMINATED
    for child in mp.active_children():
        child.kill()
    with suppress(OSError):
        sys.stdout.flush()
    # gloo's threads outlive the group, and abort the process if they free a tensor while Python is shutting down.
    os._exit(status)
