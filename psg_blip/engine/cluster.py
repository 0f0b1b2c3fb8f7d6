"""How many processes a run has, and who starts them: this command, torchrun or SLURM's srun."""

import os
import re
from argparse import Namespace
from dataclasses import dataclass

from psg_blip.utils.errors import PsgError

TORCHRUN_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
SLURM_PORTS = range(20000, 30000)  # below the ports that Linux hands out by itself


@dataclass(frozen=True)
class Cluster:
    """A run's processes, as one command sees them.

    Attributes:
        world_size: the processes on all machines.
        num_processes: those that this command runs. Over 1, it spawns them.
        first_rank: the rank of this command's first process, among all of them.
        first_local_rank: its rank on this machine, which chooses its GPU.
        url: where the processes meet. "auto" is a free port on this machine.
        launcher: "torchrun" or "srun", if one of them started this command.
    """

    world_size: int = 1
    num_processes: int = 1
    first_rank: int = 0
    first_local_rank: int = 0
    url: str = "auto"
    launcher: str = ""


def find_cluster(args: Namespace) -> Cluster:
    """Read torchrun's or srun's environment variables or, without them, detectron2's flags."""
    if min(args.num_gpus, args.num_machines) < 1:
        raise PsgError("--num-gpus and --num-machines must be 1 or more")
    # torchrun comes first, as srun may start one torchrun on each machine.
    if all(name in os.environ for name in TORCHRUN_VARIABLES):
        return _from_torchrun(args)
    if args.num_machines == 1 and _is_one_of_several_slurm_tasks():
        return _from_srun(args)
    return _from_flags(args)


def _from_flags(args: Namespace) -> Cluster:
    if args.num_machines > 1 and args.dist_url == "auto":
        raise PsgError("several machines need --dist-url tcp://FIRST_MACHINE:PORT")
    if not 0 <= args.machine_rank < args.num_machines:
        raise PsgError(f"--machine-rank must be from 0 to {args.num_machines - 1}")
    return Cluster(
        world_size=args.num_gpus * args.num_machines,
        num_processes=args.num_gpus,
        first_rank=args.machine_rank * args.num_gpus,
        url=args.dist_url,
    )


def _from_torchrun(args: Namespace) -> Cluster:
    if args.num_gpus > 1 or args.num_machines > 1:
        raise PsgError("torchrun starts the processes, so leave out --num-gpus and --num-machines")
    return Cluster(
        world_size=_number("WORLD_SIZE"),
        first_rank=_number("RANK"),
        first_local_rank=_number("LOCAL_RANK"),
        url="env://",
        launcher="torchrun",
    )


def _is_one_of_several_slurm_tasks() -> bool:
    """Only srun sets SLURM_STEP_NUM_TASKS. A batch script has SLURM_NTASKS too, but runs once."""
    is_a_shell = "SLURM_PTY_PORT" in os.environ  # srun --pty, where one task has the terminal
    if is_a_shell or "SLURM_STEP_NUM_TASKS" not in os.environ:
        return False
    return _number("SLURM_STEP_NUM_TASKS") > 1


def _from_srun(args: Namespace) -> Cluster:
    """Each task is one process or, with one task a machine, spawns --num-gpus of them."""
    num_tasks = _number("SLURM_STEP_NUM_TASKS")
    if args.num_gpus > 1 and num_tasks != _number("SLURM_STEP_NUM_NODES"):
        raise PsgError(
            "srun starts several tasks on a machine, so leave out --num-gpus. "
            "Or give srun --ntasks-per-node 1"
        )
    return Cluster(
        world_size=num_tasks * args.num_gpus,
        num_processes=args.num_gpus,
        first_rank=_number("SLURM_PROCID") * args.num_gpus,
        first_local_rank=_number("SLURM_LOCALID"),
        url=_slurm_url() if args.dist_url == "auto" else args.dist_url,
        launcher="srun",
    )


def _slurm_url() -> str:
    """The step's first machine, and a port that differs between the jobs that may share it."""
    host = os.environ.get("MASTER_ADDR") or first_host(_variable("SLURM_STEP_NODELIST"))
    step = 100 * _number("SLURM_STEP_ID") + _number("SLURM_JOB_ID")
    port = os.environ.get("MASTER_PORT") or SLURM_PORTS[step % len(SLURM_PORTS)]
    return f"tcp://{host}:{port}"


def first_host(node_list: str) -> str:
    """The first name in one of SLURM's lists of hosts: "gpu07" in "gpu[07-09,12],big3"."""
    first_of_each_range = re.sub(r"\[(\d+)[^\]]*\]", r"\1", node_list)
    return first_of_each_range.split(",")[0]


def _variable(name: str) -> str:
    if name not in os.environ:
        raise PsgError(f"the environment describes a group of processes, but it lacks {name}")
    return os.environ[name]


def _number(name: str) -> int:
    value = _variable(name)
    if not value.isdecimal():
        raise PsgError(f"the environment variable {name} must be a whole number, not {value!r}")
    return int(value)
