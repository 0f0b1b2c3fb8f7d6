"""The error that users see."""

import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class PsgError(Exception):
    """A mistake in the user's files or settings."""


def first_few(items: Sequence[object], separator: str = ", ") -> str:
    """For a message: the first ten items, and how many more there are."""
    more = [f"and {len(items) - 10} more"] if len(items) > 10 else []
    return separator.join([*map(str, items[:10]), *more])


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
