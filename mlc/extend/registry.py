"""Loads plugins and collects what they register. Each compilation has a registry of its own."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property, partial
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pluggy

from mlc_ir import CORE_OPS, MlcError, Node, Op

from ..errors import InternalError, blaming, fault, frames, unknown
from ..storage.fingerprints import built_in
from . import hooks
from .backend import Backend, OpKernel
from .formats import Exporter, Importer
from .passes import Pass, in_order

if TYPE_CHECKING:
    import click

HOOKS = [name for name in vars(hooks) if name.startswith("mlc_")]


@cache
def _installed() -> EntryPoints:
    return entry_points(group="mlc")


def _load_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise MlcError(f"plugin {path} is not a file")
    # Dataclasses look their module up by name, and the file's own name may be taken.
    module = ModuleType(f"mlc_plugin_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    with blaming(f"plugin {path} failed to import", always=True):
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def _module_of(plugin: Any) -> str:
    return plugin.__name__ if isinstance(plugin, ModuleType) else type(plugin).__module__


def _name_of(plugin: Any) -> str:
    if isinstance(plugin, ModuleType) and plugin.__name__.startswith("mlc_plugin_"):
        return str(plugin.__file__)
    return getattr(plugin, "__name__", type(plugin).__name__)


class Registry:
    def __init__(self, plugins: Iterable[Any] = (), skip_kernels: Collection[str] = ()) -> None:
        self._skip_kernels = skip_kernels
        self.manager = pluggy.PluginManager("mlc")
        self.manager.add_hookspecs(hooks)
        self._owners: dict[tuple[str, str], str] = {("mlc_ops", op): "host" for op in CORE_OPS}
        for entry in _installed():
            with blaming(f"plugin {entry.name} ({entry.value}) failed to import", always=True):
                plugin = entry.load()
            self._register(plugin, entry.name)
        given = [plugins] if isinstance(plugins, str | os.PathLike | ModuleType) else plugins
        # The plugins that were given beside the installed ones.
        self.extra = [_load_file(Path(p)) if isinstance(p, str | os.PathLike) else p for p in given]
        for plugin in self.extra:
            self._register(plugin, _name_of(plugin))
            if not self.manager.get_hookcallers(plugin):
                raise MlcError(
                    f"plugin {_name_of(plugin)} has none of the hooks {', '.join(HOOKS)}"
                )

    def _register(self, plugin: Any, name: str) -> None:
        if self.manager.is_registered(plugin):
            return
        while self.manager.has_plugin(name):
            name += "'"
        with blaming(f"plugin {name}", always=True):
            for attr in dir(plugin):
                is_marked = self.manager.parse_hookimpl_opts(plugin, attr) is not None
                if is_marked and attr not in HOOKS:
                    raise unknown("hook", attr, HOOKS)
                if not is_marked and attr in HOOKS and callable(getattr(plugin, attr)):
                    raise MlcError(f"{attr} needs the decorator @mlc.hookimpl")
            self.manager.register(plugin, name)

    def _offers(self, hook: str, kind: type) -> Iterator[tuple[str, Any]]:
        """What each plugin returns from a hook, with that plugin's name."""
        for each in getattr(self.manager.hook, hook).get_hookimpls():
            with blaming(f"plugin {each.plugin_name}, in {hook}", always=True):
                items = each.function() or ()
                for item in (items := list(items) if isinstance(items, Iterable) else [items]):
                    if not isinstance(item, kind):
                        what, wanted = type(item).__name__, getattr(hooks, hook).__doc__
                        raise MlcError(f"it returned a {what}, not a {kind.__name__}. {wanted}")
            yield from ((each.plugin_name, item) for item in items)

    def _collect(self, hook: str, kind: type) -> dict[str, Any]:
        found = {}
        for plugin, item in self._offers(hook, kind):
            with blaming(f"plugin {plugin}, in {hook}", always=True):
                owner = self._owners.setdefault((hook, item.name), plugin)
                if item.name in found or owner != plugin:
                    raise MlcError(f"the name {item.name!r} is taken by plugin {owner}")
            found[item.name] = item
        return found

    def picklable_extra(self) -> list[Any]:
        """Modules do not pickle, so one goes by its name, or else by its file."""
        return [
            (p.__name__ if p.__spec__ else Path(str(p.__file__)).absolute())
            if isinstance(p, ModuleType)
            else p
            for p in self.extra
        ]

    def owner(self, hook: str, name: str) -> str:
        """The plugin that registered something."""
        getattr(self, hook.removeprefix("mlc_"))  # collects them
        return self._owners[hook, name]

    def third_party(self) -> dict[str, Any]:
        """The plugins that are not built in, by name."""
        return {name: p for name, p in self.manager.list_name_plugin() if name not in built_in()}

    @contextmanager
    def explaining(self, where: str) -> Iterator[None]:
        """The last net: no model and no plugin ends in one of Python's own exceptions."""
        try:
            yield
        except (MlcError, MemoryError, OSError):
            raise
        except Exception as error:
            ours = [package for package, _ in frames(error) if package.startswith("mlc")]
            what = f"the model is malformed, or mlc is at fault, {where}"
            raise self.blame(error) or InternalError(str(fault(what, error, ours[-1]))) from error

    def blame(self, error: Exception) -> MlcError | None:
        """The error as the fault of a plugin that is not built in, if it came through one."""
        named = self.third_party().items()
        packages = {_module_of(plugin).partition(".")[0]: name for name, plugin in named}
        culprits = [package for package, _ in frames(error) if package in packages]
        if not culprits:
            return None
        return fault(f"plugin {packages[culprits[-1]]} failed", error, culprits[-1])

    @cached_property
    def ops(self) -> dict[str, Op]:
        return {**CORE_OPS, **self._collect("mlc_ops", Op)}

    @cached_property
    def importers(self) -> dict[str, Importer]:
        return self._collect("mlc_importers", Importer)

    @cached_property
    def exporters(self) -> dict[str, Exporter]:
        exporters = self._collect("mlc_exporters", Exporter)
        writers: dict[str, str] = {}
        for name, each in exporters.items():
            for suffix in each.suffixes:
                if writers.setdefault(suffix, name) != name:
                    raise MlcError(f"exporters {writers[suffix]} and {name} both write {suffix}")
        return exporters

    @cached_property
    def passes(self) -> list[Pass]:
        return in_order(self._collect("mlc_passes", Pass).values())

    @cached_property
    def backends(self) -> dict[str, Backend]:
        found = self._collect("mlc_backends", Backend)
        return {name: b.with_kernels(partial(self._kernel_for, name)) for name, b in found.items()}

    @cached_property
    def kernels(self) -> dict[tuple[str, str], list[tuple[str, OpKernel]]]:
        """By backend and op, each with its plugin, in the order in which they are asked."""
        found: dict[tuple[str, str], list[tuple[str, OpKernel]]] = {}
        offers = self._offers("mlc_kernels", OpKernel)
        for plugin, each in sorted(offers, key=lambda offer: offer[0] in built_in()):
            with blaming(f"plugin {plugin}, in mlc_kernels", always=True):
                self.backend(each.backend)
                if each.op not in self.ops:
                    raise unknown("op", each.op, self.ops)
            if Path(plugin).name not in self._skip_kernels:
                found.setdefault((each.backend, each.op), []).append((plugin, each))
        return found

    def _kernel_for(self, backend: str, node: Node) -> OpKernel | None:
        offers = self.kernels.get((backend, node.op.name), ())
        return next((each for _, each in offers if each.claims(node)), None)

    @cached_property
    def commands(self) -> dict[str, click.Command]:
        import click

        return self._collect("mlc_commands", click.Command)

    def find_pass(self, name: str) -> Pass:
        by_name = {each.name: each for each in self.passes}
        if name not in by_name:
            raise unknown("pass", name, by_name)
        return by_name[name]

    def exporter(self, path: Path) -> Exporter:
        by_suffix = {suffix: each for each in self.exporters.values() for suffix in each.suffixes}
        if path.suffix.lower() not in by_suffix:
            raise MlcError(f"no exporter writes {path}; the suffixes are {' '.join(by_suffix)}")
        return by_suffix[path.suffix.lower()]

    def backend(self, name: str) -> Backend:
        if name == "auto" and self.backends:
            return max(self.backends.values(), key=lambda backend: backend.priority)
        if name not in self.backends:
            raise unknown("backend", name, self.backends)
        return self.backends[name]
