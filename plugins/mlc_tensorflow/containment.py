"""Keeps TensorFlow's noise, global state and exceptions from the process that uses mlc."""

from __future__ import annotations

import importlib.util
import logging
import os
import re
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from pathlib import Path

from mlc import MlcError, ShapesNeeded

LOGGERS = ("absl", "tensorflow")
NATIVE_NOISE = re.compile(
    rb"[IWE]\d{4} |\d{4}-\d\d-\d\d [\d:.]+: [IWE] |WARNING: All log messages|To enable the"
)
# What Keras and AutoGraph put around a message.
WRAPPING = re.compile(r"\x1b\[\d+m|Exception encountered when.*|in user code:| +File .*\n.*")
_LOCK = threading.RLock()  # descriptor 2 and the loggers belong to the whole process


@contextmanager
def contained_tensorflow(source: object) -> Iterator[None]:
    """Run one import: alone, quietly, and with any failure as an MlcError about `source`."""
    title = str(source) if isinstance(source, Path) else "the model"
    if not importlib.util.find_spec("tensorflow"):
        raise MlcError(f"reading {title} needs TensorFlow: pip install 'mlc[tensorflow]'")
    with _LOCK, _filtered_native_log(), _muted_python_log():
        try:
            yield
        except ShapesNeeded:
            raise
        except MlcError as error:
            raise MlcError(f"{title}: {str(error).removeprefix('the model: ')}") from error
        except Exception as error:  # the libraries raise all kinds, from assertions up
            raise MlcError(f"{title} is damaged, or cannot be read: {_summary(error)}") from error


def _summary(error: BaseException) -> str:
    """The line of a library's message that gives the cause."""
    while error.__cause__ or (error.__context__ and not error.__suppress_context__):
        error = error.__cause__ or error.__context__ or error
    lines = WRAPPING.sub("", str(error)).strip().splitlines() or [""]
    is_key = isinstance(error, KeyError) and " " not in lines[0]
    return f"it lacks the entry {lines[0]}" if is_key else lines[0][:300] or "a check failed"


@contextmanager
def _muted_python_log() -> Iterator[None]:
    with warnings.catch_warnings(), ExitStack() as undo:
        warnings.simplefilter("ignore")
        # Without a handler, a warning through the root logger would install one that prints.
        logging.root.addHandler(nothing := logging.NullHandler())
        undo.callback(logging.root.removeHandler, nothing)
        importlib.import_module("tensorflow")  # which sets up its own logger
        for logger in map(logging.getLogger, LOGGERS):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


@contextmanager
def _filtered_native_log() -> Iterator[None]:
    """C++ writes straight to descriptor 2. Spool that, and pass on what is not TensorFlow's."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with tempfile.TemporaryFile() as spool, open(os.dup(2), "w", buffering=1) as terminal:
        os.dup2(spool.fileno(), 2)
        try:
            with redirect_stderr(terminal if sys.stderr is sys.__stderr__ else sys.stderr):
                yield
        finally:
            os.dup2(terminal.fileno(), 2)
            spool.seek(0)
            os.write(2, b"".join(line for line in spool if not NATIVE_NOISE.match(line)))
