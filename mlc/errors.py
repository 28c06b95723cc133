"""The host's errors, and how a fault in a plugin's code becomes one."""

from __future__ import annotations

import difflib
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import mlc_ir
from mlc_ir import MlcError

_LIBRARIES = ("numpy", "pluggy", "click")
_OURS = {Path(__file__).parent, Path(mlc_ir.__file__).parent}


class CheckFailed(MlcError):
    """A check that was asked for found something. The command line exits with status 3."""


def unknown(kind: str, name: str, known: Iterable[str]) -> MlcError:
    known = list(known)
    if close := difflib.get_close_matches(name, known, 1):
        return MlcError(f"there is no {kind} {name!r}; did you mean {close[0]!r}?")
    return MlcError(f"there is no {kind} {name!r}; choose from: {', '.join(known) or '(none)'}")


@contextmanager
def blaming(who: str, passing: type[Exception] | tuple[()] = MlcError) -> Iterator[None]:
    """Report an exception as the fault of `who`, unless it is of the class `passing`."""
    try:
        yield
    except (MemoryError, passing) if passing else MemoryError:  # noqa: B030
        raise
    except Exception as error:
        what = str(error) if isinstance(error, MlcError) else f"{type(error).__name__}: {error}"
        raise MlcError(f"{who}: {what}{_last_line(error)}") from error


def _last_line(error: BaseException) -> str:
    """In place of a traceback: the innermost line that is neither mlc's nor a library's."""
    standard = sysconfig.get_path("stdlib")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        is_standard = frame.filename.startswith(standard) and "site-packages" not in path.parts
        is_library = is_standard or not set(_LIBRARIES).isdisjoint(path.parts)
        if frame.line and not is_library and _OURS.isdisjoint(path.parents):
            return f"\n  {path}, line {frame.lineno}: {frame.line}"
    return ""
