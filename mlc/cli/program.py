"""Runs a command. Every command, built in or not, comes from the `mlc_commands` hook."""

from __future__ import annotations

import copy
from typing import NoReturn

import click

from mlc_ir.errors import MlcError, NodeError

from ..extend.pass_options import named_passes
from ..extend.registry import Registry

EVERYWHERE = [
    click.Option([flag, name], metavar=metavar, multiple=True, expose_value=False, help=text)
    for flag, name, metavar, text in [
        ("--plugin", "plugins", "FILE.py", "Load a plugin from a file. May be repeated."),
        ("--pass", "passes", "'NAME{X=1}'", "Turn on or configure a pass. May be repeated."),
        ("--skip-pass", "skip_passes", "NAME", "Leave out a pass. May be repeated."),
    ]
]


def run(args: list[str]) -> NoReturn:
    given = _read_ahead(args)
    registry = Registry(dict.fromkeys(given.get("plugins", ())))
    try:
        with registry.explaining("in this command"):
            _program(registry, given).main(args, "mlc")
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        raise MlcError(f"{where}{error.strerror or error}") from error
    except MemoryError as error:
        raise MlcError("out of memory") from error
    except NodeError as error:  # it may stand for an exception in a plugin's op
        raise registry.blame(error) or error from error.__cause__


def _program(registry: Registry, given: dict[str, list[str]]) -> click.Group:
    skipped = [name for names in given.get("skip_passes", ()) for name in names.split(",")]
    for name in skipped:
        registry.find_pass(name)
    named_passes(passes := given.get("passes", []), registry)
    shared = {"plugins": registry.extra, "passes": passes, "skip_passes": skipped}
    program = click.Group(
        commands=[_with_shared_options(each) for each in registry.commands.values()],
        params=list(EVERYWHERE),
        help="Compile ML models for this CPU.",
        context_settings={"obj": shared, "help_option_names": ["-h", "--help"]},
    )
    return click.version_option(package_name="mlc")(program)


def _read_ahead(args: list[str]) -> dict[str, list[str]]:
    """The options that every command takes. They come first, as a plugin may add the command."""
    reader = click.Command(None, params=list(EVERYWHERE), add_help_option=False)
    context = click.Context(reader, resilient_parsing=True, ignore_unknown_options=True)
    return reader.make_parser(context).parse_args(list(args))[0]


def _with_shared_options(command: click.Command) -> click.Command:
    command = copy.copy(command)
    command.params = [*command.params, *EVERYWHERE]
    if isinstance(command, click.Group):
        command.commands = {k: _with_shared_options(c) for k, c in command.commands.items()}
    return command
