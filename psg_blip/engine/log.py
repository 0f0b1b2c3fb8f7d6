"""A run's log. The terminal shows what a user follows, and log.txt holds everything."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from detectron2.utils import comm
from detectron2.utils.logger import setup_logger

from psg_blip.utils.errors import PsgError

logger = logging.getLogger(__name__)

# The terminal shows these loggers from INFO up, and all others from WARNING up.
TERMINAL_LOGGERS = ("psg_blip.engine.", "detectron2.utils.events")


@contextmanager
def logging_to(folder: str) -> Iterator[None]:
    """Log to the terminal and to the folder's log.txt. An error that ends the run is logged."""
    for name in ("detectron2", "psg_blip"):
        logging.getLogger(name).handlers.clear()  # an earlier run's
        # detectron2 caches this function, so a second run in a process would get no handlers.
        configured = setup_logger.__wrapped__(folder, comm.get_rank(), name=name, abbrev_name=name)
        if comm.is_main_process():
            terminal, _ = configured.handlers
            terminal.addFilter(_is_for_terminal)
    try:
        yield
    except Exception as error:
        logger.error(f"The run ended: {error}", exc_info=not isinstance(error, PsgError))
        raise


def _is_for_terminal(record: logging.LogRecord) -> bool:
    if record.name == __name__:
        return False  # whoever catches the error shows it
    if record.name.startswith(TERMINAL_LOGGERS):
        return record.levelno >= logging.INFO
    return record.levelno >= logging.WARNING
