"""Writing files so that nothing is lost."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from .errors import PsgError


def partial_path(path: Path) -> Path:
    """Where a file is written until it is whole. No two writers get the same name."""
    return path.with_name(f"{path.name}.{secrets.token_hex(4)}.partial")


@contextmanager
def written_whole(path: Path) -> Iterator[BinaryIO]:
    """Open a file to write. It appears whole or not at all, and an old one stays until then."""
    partial = partial_path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise PsgError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        if partial.is_file():
            partial.unlink()


def require_unused(path: Path) -> None:
    """Refuse an output path that exists, unless it is an empty folder."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise PsgError(f"{path} is in use; give a new name as --output")
