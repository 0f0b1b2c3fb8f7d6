"""The error that users see."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class PsgError(Exception):
    """A mistake in the user's files or settings."""


@contextmanager
def exit_on_mistake() -> Iterator[None]:
    """End the process with one line, and no traceback, on a PsgError or a fault of the disk."""
    try:
        yield
    except (PsgError, OSError) as error:
        sys.exit("error: " + " ".join(line.strip() for line in str(error).splitlines()))
