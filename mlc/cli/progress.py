"""Shows on stderr what slow work is doing. The messages are those of the logger `mlc`."""

from __future__ import annotations

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ..extend.context import log

TERMINAL_PAUSE = 0.25  # seconds before a bar appears, and between its redraws
LOG_PAUSE = 2.0  # between lines, where stderr is no terminal


class _Status(logging.Handler):
    """A message may come with `extra={"share": ...}`: how much of the work is done."""

    def __init__(self, message: str) -> None:
        super().__init__()
        self.message, self.share, self.done = message, None, threading.Event()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            self.message, self.share = record.getMessage(), getattr(record, "share", self.share)
        else:
            print(f"note: {record.getMessage()}", file=sys.stderr)

    def show(self) -> None:
        start, shown = time.monotonic(), ""
        if sys.stderr.isatty() and not self.done.wait(TERMINAL_PAUSE):
            self._show_bar()
        while not self.done.wait(LOG_PAUSE):
            if shown != (shown := self.message):
                print(f"[{time.monotonic() - start:.0f} s] {shown}", file=sys.stderr, flush=True)

    def _show_bar(self) -> None:
        from rich import console, progress  # slow to import

        text = progress.TextColumn("{task.description}", markup=False)
        columns = progress.BarColumn(20), progress.TimeElapsedColumn(), text
        screen = console.Console(stderr=True)
        with progress.Progress(
            *columns, console=screen, transient=True, redirect_stdout=False
        ) as bar:
            task = bar.add_task(self.message, total=None)
            while not self.done.wait(TERMINAL_PAUSE):
                bar.update(
                    task, description=self.message, completed=self.share, total=self.share and 1
                )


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
