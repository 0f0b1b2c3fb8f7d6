"""The checkpoints in a run's OUTPUT_DIR, and the lock that keeps a second run out."""

import fcntl
import logging
import math
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from detectron2.utils import comm

from psg_blip.checkpoint import Weights
from psg_blip.utils.errors import PsgError
from psg_blip.utils.weight_files import read_file

logger = logging.getLogger(__name__)

FINAL = "model_final.pth"
BEST = "model_best.pth"
CONFIG = "config.yaml"
CHECKPOINT_NAME = re.compile(r"model_(\d{7}|best|final)\.pth")


def checkpoints(folder: Path) -> list[Path]:
    """A run's checkpoints: the numbered ones, oldest first, then the best and the final one."""
    paths = folder.glob("model_*.pth")
    return sorted(path for path in paths if CHECKPOINT_NAME.fullmatch(path.name))


def read_last_checkpoint(folder: Path) -> Weights | None:
    """Read the whole checkpoint with the most steps. A damaged one is passed over.

    The names cannot tell which that is, as a longer schedule goes on past the final one.

    Returns:
        None if the folder has no checkpoint. If it has only damaged ones, that is an error.
    """
    candidates = []
    errors = []
    for path in reversed(checkpoints(folder)):
        try:
            content = read_file(str(path))
        except PsgError as error:
            logger.warning(f"Passing over a damaged checkpoint: {error}")
            errors.append(error)
            continue
        candidates.append(Weights(str(path), content))
        if _is_numbered(path):
            break  # the rest are older
    if errors and not candidates:
        raise errors[0]
    return max(candidates, key=lambda weights: steps_of(weights) or 0, default=None)


def steps_of(weights: Weights) -> int | None:
    """The steps that a checkpoint was trained for, if it says."""
    return (weights.trainer or {}).get("steps")


def _is_numbered(path: Path) -> bool:
    return path.name not in (FINAL, BEST)


def best_score(folder: Path, metric: str) -> float:
    """The best checkpoint's score, or minus infinity if none was chosen by this metric."""
    with suppress(PsgError, KeyError):
        return read_file(str(folder / BEST))["trainer"]["scores"][metric]
    return -math.inf


def prune(newest: Path, num_kept: int) -> None:
    """Delete old checkpoints, and any that a kill cut short.

    Args:
        newest: the checkpoint that was just saved. Later ones are left alone.
        num_kept: how many numbered checkpoints stay. 0 keeps all.
    """
    folder = newest.parent
    numbered = [path for path in checkpoints(folder) if _is_numbered(path) and path <= newest]
    old = numbered[:-num_kept] if num_kept else []
    for path in (*old, *folder.glob("model_*.partial")):
        path.unlink()


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Refuse a second run in one folder. Each process calls this, and the main one locks."""
    with ExitStack() as stack:
        is_taken = False
        if comm.is_main_process():
            folder.mkdir(parents=True, exist_ok=True)
            lock_file = stack.enter_context((folder / ".lock").open("w"))
            is_taken = not _try_lock(lock_file.fileno())
        if any(comm.all_gather(is_taken)):
            raise PsgError(f"another run is training into {folder}; give another OUTPUT_DIR")
        yield


def _try_lock(descriptor: int) -> bool:
    """Unlike flock's, this lock is not inherited, so a killed run's workers do not keep it."""
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError:
        pass  # some cluster file systems have no locks
    return True
