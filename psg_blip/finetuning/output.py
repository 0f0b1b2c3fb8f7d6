"""The output folder of a fine-tuning."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from psg_blip.utils.errors import PsgError
from psg_blip.utils.files import require_unused, written_whole

CHECKPOINT = "model_final.pth"
REPORT = "finetune.json"
FEATURES = "features"
LOCK = ".lock"
FORMAT = "psg-blip fine-tuning"
VERSION = 1


def require_usable(folder: Path) -> None:
    """Refuse a folder that is not empty, unless it is that of a fine-tuning that was stopped."""
    if not (folder / REPORT).is_file() or (folder / CHECKPOINT).exists():
        require_unused(folder)


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Create the folder, and keep any other fine-tuning out of it meanwhile."""
    require_usable(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / LOCK, blocking=False).acquire()
    except Timeout:
        raise PsgError(f"another run is writing to {folder}; give another --output") from None
    except OSError as error:
        raise PsgError(f"cannot write to {folder}: {error.strerror or error}") from None
    with lock:
        write_report(folder, {})  # it marks the folder as that of a fine-tuning
        yield


def write_report(folder: Path, report: dict[str, Any]) -> None:
    """Save the settings and the scores as JSON."""
    content = {"format": FORMAT, "version": VERSION} | report
    with written_whole(folder / REPORT) as file:
        file.write(json.dumps(content, indent=1, ensure_ascii=False).encode() + b"\n")
