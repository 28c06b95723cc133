"""The `mlc` program, its commands, and batch runs."""

from __future__ import annotations

import io
import sys
from collections.abc import Sequence
from typing import NoReturn

from mlc_ir import MlcError

from ..errors import CheckFailed


def main(args: Sequence[str] | None = None) -> NoReturn:
    """Exit with 0, 1 for a user's error, 2 for usage, or 3 when a check finds something."""
    from .program import run  # here, so that `import mlc` does not pay for click

    args = list(sys.argv[1:] if args is None else args)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a model's names may be any text
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        run(args)
    except MlcError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(3 if isinstance(error, CheckFailed) else 1)
