"""Starting a run's processes, or joining those of torchrun or srun.

Beyond detectron2's launcher, processes may run on the CPU, a user's mistake ends in one line, and
a signal reaches each process, so that the run saves before it ends.
"""

import logging
import os
import signal
import socket
import sys
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from typing import NoReturn

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from detectron2.utils import comm
from tqdm import tqdm

from psg_blip.utils.errors import PsgError
from psg_blip.utils.user_code import import_user_modules, user_modules

from .cluster import Cluster
from .stopping import EXIT_TERMINATED, StopRequest, leave_terminal_to_parent

TIMEOUT = timedelta(minutes=30)  # that a process waits for the others, as in detectron2
START_METHOD = "spawn"  # CUDA does not survive a fork
MAX_ERROR_LENGTH = 4000  # a pipe must hold every process's message until the parent reads one


@dataclass(frozen=True)
class _Job:
    main: Callable[[], None]
    device: str
    cluster: Cluster


def launch(main: Callable[[], None], device: str, cluster: Cluster) -> None:
    """Run `main` in each of this command's processes.

    If this process is itself one of a group, as under torchrun, it exits when `main` is done.

    Args:
        main: what each process does. It must be picklable.
        device: MODEL.DEVICE. On "cuda", each process takes a GPU of its own.
        cluster: the run's processes.
    """
    job = _Job(main, device, cluster)
    if cluster.num_processes > 1:
        _spawn(job)
    elif cluster.world_size > 1 or cluster.launcher:
        _run_in_group(job, index=0, report=_print_error)
    else:
        _limit_threads(device, num_local_processes=1)
        main()


def _spawn(job: _Job) -> None:
    if job.cluster.url == "auto":
        job = replace(job, cluster=replace(job.cluster, url=_free_address()))
    errors = mp.get_context(START_METHOD).SimpleQueue()
    stopping = StopRequest()

    def pass_signal_on() -> None:
        children = mp.active_children()
        for child in children:
            child.terminate()
        if not children:
            sys.exit(stopping.exit_status)

    logging.getLogger("torch.multiprocessing.spawn").setLevel(logging.ERROR)
    try:
        with stopping.listening(on_signal=pass_signal_on):
            mp.start_processes(
                _spawned_main,
                args=(job, user_modules(), errors),
                nprocs=job.cluster.num_processes,
                start_method=START_METHOD,
            )
    except (mp.ProcessExitedException, mp.ProcessRaisedException) as error:
        # When one process ends, the others fail without it, and any of them may be seen first.
        if not errors.empty():
            raise PsgError(errors.get()) from None
        was_terminated = getattr(error, "exit_code", None) in (EXIT_TERMINATED, -signal.SIGTERM)
        if stopping.is_set() or was_terminated:
            sys.exit(stopping.exit_status)
        if isinstance(error, mp.ProcessExitedException):
            raise PsgError(f"the run stopped: {error}") from None
        raise


def _free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


def _spawned_main(index: int, job: _Job, modules: list[str], errors: SimpleQueue) -> None:
    leave_terminal_to_parent()
    # If the parent is killed, PyTorch would send SIGINT, which is now ignored.
    mp._prctl_pr_set_pdeathsig(signal.SIGKILL)  # type: ignore[attr-defined]
    import_user_modules(modules)
    _run_in_group(job, index, report=errors.put)


def _print_error(message: str) -> None:
    print(f"error: {' '.join(message.splitlines())}", file=sys.stderr)


def _run_in_group(job: _Job, index: int, report: Callable[[str], None]) -> NoReturn:
    """Join the other processes, run the job, and exit.

    Args:
        job: what to run, and with whom.
        index: this process's place among those of its command.
        report: takes the message of a user's mistake.
    """
    warnings.filterwarnings("ignore", "TypedStorage is deprecated")  # from detectron2 0.6's comm
    # tqdm's default lock is a named semaphore, which os._exit would leave behind.
    tqdm.set_lock(threading.RLock())
    status = 0
    try:
        with _stdout_muted():  # gloo prints a line for each process and each group
            _join_group(job.device, job.cluster, index)
        job.main()
        comm.synchronize()
        dist.destroy_process_group()
    except (PsgError, OSError) as error:
        report(str(error)[:MAX_ERROR_LENGTH])
        status = 1
    except SystemExit as request:
        if isinstance(request.code, str):
            report(request.code[:MAX_ERROR_LENGTH])
            status = 1
        else:
            status = request.code or 0

    for child in mp.active_children():
        child.kill()
    with suppress(OSError):
        sys.stdout.flush()
    # gloo's threads outlive the group. They abort the process if they free a tensor while Python
    # is shutting down, so it must not shut down in the usual way.
    os._exit(status)


@contextmanager
def _stdout_muted() -> Iterator[None]:
    """Discard what even a C++ library prints."""
    stdout = os.dup(1)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def _join_group(device: str, cluster: Cluster, index: int) -> None:
    if device == "cuda":
        # With srun's --gpus-per-task, each process sees only its own GPU, as number 0.
        torch.cuda.set_device((cluster.first_local_rank + index) % torch.cuda.device_count())
    try:
        dist.init_process_group(
            "gloo" if device == "cpu" else "nccl",
            init_method=cluster.url,
            world_size=cluster.world_size,
            rank=cluster.first_rank + index,
            timeout=TIMEOUT,
        )
    except (RuntimeError, ValueError) as error:
        raise PsgError(
            f"the processes cannot meet at {cluster.url}: {str(error).splitlines()[0]}. "
            "Check that each machine reaches that address, and that the port is free"
        ) from None
    if device == "cuda":
        _require_separate_gpus()

    ranks_by_host = defaultdict(list)
    for rank, host in enumerate(comm.all_gather(socket.gethostname())):
        ranks_by_host[host].append(rank)
    # detectron2 0.6 has no public way to set the group that `comm.get_local_rank` reads.
    comm._LOCAL_PROCESS_GROUP, _ = dist.new_subgroups_by_enumeration(list(ranks_by_host.values()))
    _limit_threads(device, comm.get_local_size())


def _require_separate_gpus() -> None:
    gpu_ids = comm.all_gather(str(torch.cuda.get_device_properties().uuid))
    if len(set(gpu_ids)) < len(gpu_ids):
        raise PsgError(
            f"the run has {len(gpu_ids)} processes but only {len(set(gpu_ids))} GPUs. "
            "Start one process for each GPU"
        )


def _limit_threads(device: str, num_local_processes: int) -> None:
    """Share out the cores, unless OMP_NUM_THREADS does.

    A process that drives a GPU gets one thread. A pool of them would spin beside the loader.
    """
    if "OMP_NUM_THREADS" in os.environ:
        return
    if device != "cpu":
        torch.set_num_threads(1)
    elif num_local_processes > 1:
        torch.set_num_threads(max(1, torch.get_num_threads() // num_local_processes))
