"""Requests to stop: Ctrl-C, a closed terminal, or a scheduler's warning before it kills a job."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from detectron2.utils import comm

from psg_blip.utils.signals import TERMINAL_SIGNALS, ignore_terminal_signals

EXIT_TERMINATED = 128 + signal.SIGTERM  # the exit status, as a shell gives it

_leaves_terminal_to_parent = False


def leave_terminal_to_parent() -> None:
    """In a spawned process: ignore the terminal. The parent passes its signals on as SIGTERM."""
    global _leaves_terminal_to_parent
    _leaves_terminal_to_parent = True
    ignore_terminal_signals()


class StopRequest:
    """Notes the signals that ask the run to save and stop. A second Ctrl-C ends it at once."""

    def __init__(self) -> None:
        self.signals: list[int] = []

    def is_set(self) -> bool:
        """Whether this process has been asked to stop."""
        return bool(self.signals)

    @property
    def exit_status(self) -> int:
        """What a shell would give for the first signal. SIGTERM's, if another process got it."""
        return 128 + self.signals[0] if self.signals else EXIT_TERMINATED

    @contextmanager
    def listening(self, on_signal: Callable[[], object] | None = None) -> Iterator[None]:
        """Take the signals while the block runs, and call `on_signal` after each."""

        def handle(number: int, frame: object) -> None:
            self._note(number)
            if on_signal:
                on_signal()

        previous = {number: signal.signal(number, handle) for number in _stop_signals()}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _note(self, number: int) -> None:
        if number == signal.SIGINT and number in self.signals:
            for child in multiprocessing.active_children():
                child.kill()
            os._exit(128 + number)
        self.signals.append(number)
        logging.raiseExceptions = False  # the terminal, or the pipe to `tee`, may be gone
        if number == signal.SIGINT and comm.is_main_process():
            with suppress(OSError):
                os.write(2, b"\nSaving a checkpoint. Press Ctrl-C again to stop at once.\n")


def _stop_signals() -> list[int]:
    if threading.current_thread() is not threading.main_thread():
        return []  # Python lets no other thread take signals
    if _leaves_terminal_to_parent:
        return [signal.SIGTERM]
    numbers: list[int] = [signal.SIGTERM, *TERMINAL_SIGNALS]
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # as it is under nohup
        numbers.remove(signal.SIGHUP)
    return numbers
