"""Times rivals in turn. Each runs in a process of its own, so that its peak memory is its own.

It needs Linux. It imports nothing of psg-blip, as a process may hold an earlier version of that.
"""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from statistics import mean, median
from typing import Any, Protocol

import torch
from tqdm import tqdm

from .operations import OperationCounter

Row = dict[str, Any]
GPU_WARM_UPS = 2


class Side(Protocol):
    """One of the rivals."""

    precision: str

    def prepare(self, item: Any) -> Callable[[], Any]:
        """The work to time. If it returns a dict, that joins the report."""


Sides = Mapping[str, Callable[[], Side]]
_side: Side  # of this worker process


def compare(sides: Sides, cases: Mapping[str, Sequence[Any]]) -> Iterator[Row]:
    """A row for each case and side.

    Args:
        sides: how to make each, by name. The first is the baseline.
        cases: the items of each, by name. The first item warms up, and is reported apart.
    """
    with ExitStack() as stack:
        context = get_context("spawn")
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, context)) for name in sides}
        for started in [workers[name].submit(_start, make) for name, make in sides.items()]:
            started.result()
        for case, items in cases.items():
            yield from _compare_on(workers, case, items)


def _compare_on(
    workers: dict[str, ProcessPoolExecutor], case: str, items: Sequence[Any]
) -> Iterator[Row]:
    first, *timed = items
    warm_ups = {name: worker.submit(_warm_up, first).result() for name, worker in workers.items()}
    runs: dict[str, list[Row]] = {name: [] for name in workers}
    for item in tqdm(timed, case, leave=False, disable=None):
        for name, worker in workers.items():
            runs[name].append(worker.submit(_time, item).result())

    average = median if len(set(timed)) == 1 else mean  # where items differ, their total counts
    baseline_seconds = None
    for name, results in runs.items():
        times = [result["seconds"] for result in results]
        baseline_seconds = baseline_seconds or average(times)
        yield {
            "case": case,
            "side": name,
            **results[-1],
            "seconds": average(times),
            "speed_up": baseline_seconds / average(times),
            **warm_ups[name],
            "peak_mb": max(result["peak_mb"] for result in results),
            "times": times,
        }


def _start(make: Callable[[], Side]) -> None:
    global _side
    torch.manual_seed(0)
    _side = make()


def _warm_up(item: Any) -> Row:
    """Time the first call. On a GPU, also count the operations of a later one."""
    row = {"warm_up_seconds": _time(item)["seconds"]}
    if torch.cuda.is_initialized():
        for _ in range(GPU_WARM_UPS):
            _time(item)
        work = _side.prepare(item)
        with OperationCounter() as counter:
            work()
        row["operations"] = counter.counts.total()
    return row


def _time(item: Any) -> Row:
    work = _side.prepare(item)
    on_gpu = torch.cuda.is_initialized()
    if on_gpu:
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
    else:
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far

    start = time.perf_counter()
    result = work()
    if on_gpu:
        torch.cuda.synchronize()
    seconds = time.perf_counter() - start

    peak_bytes = torch.cuda.max_memory_allocated() if on_gpu else _peak_resident_bytes()
    row = {"precision": _side.precision, "seconds": seconds, "peak_mb": peak_bytes / 1e6}
    return row | result if isinstance(result, dict) else row


def _peak_resident_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])
