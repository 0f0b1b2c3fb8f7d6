"""The checkpoints in a run's OUTPUT_DIR."""

import fcntl
import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from psg_blip.utils.errors import PsgError
from psg_blip.utils.weight_files import read_file

logger = logging.getLogger(__name__)

FINAL = "model_final.pth"
BEST = "model_best.pth"
CONFIG = "config.yaml"


def checkpoints(folder: Path) -> list[Path]:
    """Those that a run writes: the numbered ones, oldest first, then the best and the final one."""
    paths = folder.glob("model_*.pth")
    return sorted(
        path for path in paths if re.fullmatch(r"model_(\d{7}|best|final)\.pth", path.name)
    )


def last_checkpoint(folder: Path) -> Path | None:
    """The whole checkpoint with the most steps. A name cannot tell: a longer schedule goes on past the final one."""
    steps, damaged = {}, []
    for path in reversed(checkpoints(folder)):
        try:
            steps[path] = (read_file(str(path)).get("trainer") or {}).get("steps", 0)
        except PsgError as error:
            logger.warning(f"Passing over a damaged checkpoint: {error}")
            damaged.append(error)
            continue
        if path.name not in (FINAL, BEST):
            break
    if damaged and not steps:
        raise damaged[0]
    return max(steps, key=steps.__getitem__, default=None)


def best_score(folder: Path, measure: str) -> float:
    """That of the best checkpoint so far, if it was chosen by this measure."""
    with suppress(PsgError, KeyError):
        return read_file(str(folder / BEST))["trainer"]["scores"][measure]
    return -math.inf


def prune(newest: Path, kept: int) -> None:
    """Keep so many numbered checkpoints up to `newest` (0 for all). Drop what a kill cut short."""
    earlier = [path for path in checkpoints(newest.parent) if path <= newest]
    numbered = [path for path in earlier if path.name not in (FINAL, BEST)]
    for path in (*numbered[:-kept], *newest.parent.glob("model_*.partial")):
        path.unlink()


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Refuse a second run in one folder. Unlike flock, this lock is not held on by a killed run's loader."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("w") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise PsgError(
                f"another run is training into {folder}; give another OUTPUT_DIR"
            ) from None
        except OSError:  # some cluster file systems have no locks
            pass
        yield
