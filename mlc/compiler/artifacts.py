"""What an artifact remembers of its compilation: the options, and the plugins that it needs."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mlc_ir import Graph, MlcError

from ..extend.context import Context, Options
from ..extend.pass_options import ENTRY, named_passes
from ..extend.passes import STAGES
from ..storage import artifact
from ..storage.fingerprints import built_in
from .feeds import as_shapes
from .pipeline import chosen_passes


def _names(items: Any) -> tuple[str, ...]:
    return tuple(map(str.__str__, items))


# The options that an artifact remembers, and how each is read.
OPTIONS: dict[str, Callable[[Any], Any]] = {
    "backend": str.__str__,
    "input_shapes": as_shapes,
    "outputs": _names,
    "exact": bool,
    "passes": _names,
    "skip_passes": _names,
}


def stored_options(source: Any, given: Options) -> dict[str, Any]:
    """What an artifact remembers of the options that the caller left alone."""
    if not artifact.is_artifact(source):
        return {}
    with artifact.reading(source):
        stored, unset = artifact.read_manifest(source)["options"], Options()
        left = [key for key in OPTIONS if getattr(given, key) == getattr(unset, key)]
        options = {key: OPTIONS[key](stored[key]) for key in left if key in stored}
    if "skip_passes" in options:  # a pass that the caller names is turned on again
        named = [name for text in given.passes for name, _ in ENTRY.findall(text)]
        options["skip_passes"] = tuple(n for n in options["skip_passes"] if n not in named)
    return options


def with_stored_options(source: Any, context: Context) -> Context:
    return context.fork(**stored_options(source, context.options))


def check_artifact(path: Path, context: Context) -> dict[str, Any]:
    """The manifest, once every file is found whole and every plugin that it needs is there."""
    manifest = artifact.check(path, context.options.threads)
    with artifact.reading(path):
        for plugin, needs in manifest["plugins"].items():
            for kind, name in ((k, n) for k, names in needs.items() for n in names):
                if name not in _offers(context)[kind]:
                    raise MlcError(
                        f"{path} needs the plugin {plugin!r} ({kind}: {name}): "
                        "install it, or give it with --plugin or plugins=[...]"
                    )
    return manifest


def load_artifact(path: Path, context: Context) -> Graph:
    return artifact.read(path, check_artifact(path, context), context.ops, context.cache.shelf())


def describe(graph: Graph, context: Context) -> dict[str, Any]:
    """What the manifest says of a compilation."""
    options, unset = vars(context.options), vars(Options())
    return {
        "options": {key: options[key] for key in OPTIONS if options[key] != unset[key]},
        "plugins": _needed_plugins(graph, context),
    }


def _offers(context: Context) -> dict[str, Any]:
    passes = [each.name for each in context.registry.passes]
    return {"ops": context.ops, "passes": passes}


def _needed_plugins(graph: Graph, context: Context) -> dict[str, dict[str, list[str]]]:
    """Whatever is not built in, and defines one of the graph's ops or a pass that matters to it."""
    registry = context.registry
    ops = {node.op.name for node in graph.all_nodes()}
    named = named_passes(context.options.passes, registry)
    passes = [
        p.name for p in chosen_passes(STAGES, context) if p.stage != "analyse" or p.name in named
    ]
    used = {"ops": sorted(ops), "passes": passes}
    needs: dict[str, dict[str, list[str]]] = {}
    for kind, names in used.items():
        for name in names:
            if (plugin := registry.owner(f"mlc_{kind}", name)) not in built_in():
                needs.setdefault(Path(plugin).name, {}).setdefault(kind, []).append(name)
    return needs
