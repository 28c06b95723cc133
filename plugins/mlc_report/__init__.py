"""Where a compiled model's time and memory go: `mlc profile` and `mlc report`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import mlc

if TYPE_CHECKING:
    import click


@mlc.hookimpl
def mlc_commands() -> list[click.Command]:
    from .commands import profile, report

    return [profile, report]
