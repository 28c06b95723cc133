"""`mlc plugins`."""

from __future__ import annotations

from typing import Any

import click

from ...extend.pass_options import named_passes, options_of
from ...extend.passes import Pass
from ...extend.registry import Registry

KINDS = ("importers", "exporters", "backends", "commands", "ops")
MAX_LISTED = 12


@click.command()
@click.pass_obj
def plugins(options: dict[str, Any]) -> None:
    """List the plugins, and the passes in the order they run."""
    registry = Registry(options["plugins"])
    offers = {kind: getattr(registry, kind) for kind in KINDS}
    offers["passes"] = [each.name for each in registry.passes]
    print("Plugins:")
    for plugin, _ in registry.manager.list_name_plugin():
        print(f"  {plugin}")
        owned = {
            kind: [name for name in offered if registry.owner(f"mlc_{kind}", name) == plugin]
            for kind, offered in offers.items()
        }
        owned["kernels"] = [
            op for (_, op), each in registry.kernels.items() if plugin in dict(each)
        ]
        for kind, names in owned.items():
            if names:
                listed = ", ".join(names) if len(names) <= MAX_LISTED else len(names)
                print(f"    {kind:10} {listed}")
    print("\nPasses, in order:")
    named = named_passes(options["passes"], registry)
    width = max(map(len, offers["passes"]), default=0)
    for each in registry.passes:
        line = f"  {each.stage:9} {each.name:{width}}  {registry.owner('mlc_passes', each.name)}"
        known = ", ".join(options_of(each))
        print(
            line + _state(each, named, options["skip_passes"]) + (known and f"; options: {known}")
        )


def _state(each: Pass, named: dict[str, Pass], skipped: list[str]) -> str:
    if each.name in skipped:
        return " (skipped)"
    if each.name in named:
        return " (named)"
    return "" if each.default else " (only when named)"
