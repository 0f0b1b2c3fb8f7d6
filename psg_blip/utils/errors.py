"""The error that users see."""

import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

MAX_LISTED = 10


class PsgError(Exception):
    """A mistake in the user's files or settings. A command prints it with no traceback."""


def first_few(items: Sequence[object], separator: str = ", ") -> str:
    """For a message: the first ten items, and how many more there are."""
    words = [str(item) for item in items[:MAX_LISTED]]
    if len(items) > MAX_LISTED:
        words.append(f"and {len(items) - MAX_LISTED} more")
    return separator.join(words)


@contextmanager
def errors_at(place: str) -> Iterator[None]:
    """Start the message of any PsgError with its place, such as the file and the record."""
    try:
        yield
    except PsgError as error:
        raise PsgError(f"{place}: {error}") from None


@contextmanager
def exit_on_mistake() -> Iterator[None]:
    """End the process with one line, and no traceback, on a PsgError, a disk's fault or Ctrl-C."""
    try:
        yield
    except KeyboardInterrupt:
        print("\nStopped.", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)
    except (PsgError, OSError) as error:
        sys.exit("error: " + " ".join(line.strip() for line in str(error).splitlines()))
