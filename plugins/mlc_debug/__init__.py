"""Look inside a running model: watches, expressions, dumps, the first NaN, and comparisons."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

import mlc

if TYPE_CHECKING:
    import click

    from .comparison import compare
    from .dumps import read_dump
    from .names import parse_name
    from .nans import first_nan
    from .watches import evaluate, watch

__all__ = ["compare", "evaluate", "first_nan", "parse_name", "read_dump", "watch"]
_HOMES = {
    "compare": "comparison",
    "evaluate": "watches",
    "first_nan": "nans",
    "parse_name": "names",
    "read_dump": "dumps",
    "watch": "watches",
}


def __getattr__(name: str) -> Any:
    """Every compilation imports this package, and few of them debug."""
    if home := _HOMES.get(name):
        return getattr(import_module(f".{home}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


@mlc.hookimpl
def mlc_commands() -> list[click.Command]:
    from .command import debug

    return [debug]
