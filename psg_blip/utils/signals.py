"""The signals that a terminal sends to every process of a job."""

import signal

TERMINAL_SIGNALS = (signal.SIGINT, signal.SIGHUP)  # Ctrl-C, and a terminal that was closed


def ignore_terminal_signals() -> None:
    """In a child process: leave them to the parent, which decides when its children end."""
    for number in TERMINAL_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
