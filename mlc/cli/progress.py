"""Shows on stderr what slow work is doing. The messages are those of the logger `mlc`."""

from __future__ import annotations

import logging
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ..extend.context import log

ERASE_LINE = "\r\x1b[K"
TERMINAL_PAUSE = 0.25  # seconds between redraws of the status line
LOG_PAUSE = 2.0  # between lines, where stderr is no terminal


class _Status(logging.Handler):
    def __init__(self, message: str) -> None:
        super().__init__()
        self.message, self.done = message, threading.Event()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            self.message = record.getMessage()
        else:
            start = ERASE_LINE if sys.stderr.isatty() else ""
            print(f"{start}note: {record.getMessage()}", file=sys.stderr)

    def show(self) -> None:
        start, shown, on_terminal = time.monotonic(), "", sys.stderr.isatty()
        while not self.done.wait(TERMINAL_PAUSE if on_terminal else LOG_PAUSE):
            line = f"[{time.monotonic() - start:.0f} s] {self.message}"
            if on_terminal:
                width = shutil.get_terminal_size().columns - 1
                print(ERASE_LINE + line[:width], end="", file=sys.stderr, flush=True)
            elif shown != self.message:
                print(line, file=sys.stderr, flush=True)
            shown = self.message
        if on_terminal and shown:
            print(ERASE_LINE, end="", file=sys.stderr, flush=True)


@contextmanager
def showing_progress(message: str) -> Iterator[None]:
    """Quick work shows nothing."""
    if any(isinstance(handler, _Status) for handler in log.handlers):
        log.info(message)
        yield
        return
    status, level, propagate = _Status(message), log.level, log.propagate
    thread = threading.Thread(target=status.show, daemon=True)
    log.addHandler(status)
    log.setLevel(logging.INFO)
    log.propagate = False
    thread.start()
    try:
        yield
    finally:
        status.done.set()
        thread.join()
        log.removeHandler(status)
        log.setLevel(level)
        log.propagate = propagate
