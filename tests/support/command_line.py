"""Runs `mlc` inside the test's process."""

import contextlib
import io
from types import SimpleNamespace

import pytest

from mlc.cli import main


def run_mlc(*args):
    out, err = io.StringIO(), io.StringIO()
    redirected = contextlib.redirect_stdout(out), contextlib.redirect_stderr(err)
    with redirected[0], redirected[1], pytest.raises(SystemExit) as stop:
        main([str(arg) for arg in args])
    return SimpleNamespace(status=stop.value.code, out=out.getvalue(), err=err.getvalue())
