"""The host's errors, and how a fault in a plugin's code becomes one."""

from __future__ import annotations

import difflib
import linecache
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from mlc_ir import MlcError

# The packages that call plugins.
_CALLERS = {"mlc", "mlc_ir", "click", "pluggy", *sys.stdlib_module_names}


class CheckFailed(MlcError):
    """A check that was asked for found something. The command line exits with status 3."""


class InternalError(MlcError):
    """mlc's own code tripped, most likely over a model that it should have refused."""


def unknown(kind: str, name: str, known: Iterable[str]) -> MlcError:
    known = list(known)
    if close := difflib.get_close_matches(str(name), known, 1):
        return MlcError(f"there is no {kind} {name!r}; did you mean {close[0]!r}?")
    listed = ", ".join(known[:20]) + ", ..." * (len(known) > 20)
    return MlcError(f"there is no {kind} {name!r}; choose from: {listed or '(none)'}")


@contextmanager
def blaming(who: str, always: bool = False) -> Iterator[None]:
    """Report an exception as the fault of `who`. An MlcError passes, unless `always`."""
    try:
        yield
    except Exception as error:
        if isinstance(error, MemoryError | CheckFailed if always else MemoryError | MlcError):
            raise
        called = (package for package, _ in frames(error) if package not in _CALLERS)
        raise fault(who, error, next(called, "")) from error


def fault(who: str, error: Exception, package: str) -> MlcError:
    """In place of a traceback, the message ends with the last line that ran in `package`."""
    what = str(error) if isinstance(error, MlcError) else f"{type(error).__name__}: {error}"
    lines = [line for owner, line in frames(error) if owner == package]
    return MlcError("\n  ".join([f"{who}: {what}", *lines[-1:]]))


def frames(error: BaseException | None) -> Iterator[tuple[str, str]]:
    """The package and the line of each call that led to an error or its causes, outermost first."""
    while error:
        for frame, number in traceback.walk_tb(error.__traceback__):
            file, module = frame.f_code.co_filename, frame.f_globals.get("__name__", "")
            linecache.checkcache(file)
            text = linecache.getline(file, number).strip()
            yield module.partition(".")[0], f"{file}, line {number}: {text}"
        error = error.__cause__
