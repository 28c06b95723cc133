"""Emits any op by copying the source of its NumPy meaning, and of all that this uses."""

from __future__ import annotations

import ast
import functools
import inspect
import symtable
import sys
import textwrap
from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

import mlc

from .module import Module, dtype_text


class CannotCopy(Exception):
    """Something has no spelling in a module that needs only NumPy."""


def is_plain(dtype: np.dtype[Any]) -> bool:
    """Whether NumPy itself has this type of number."""
    return dtype.kind in "biufc" and dtype.type.__module__ == "numpy"


def call(module: Module, node: mlc.Node, operands: Sequence[str]) -> str:
    """An expression that evaluates the node."""
    attrs = [f"{key}={spell(module, value)}" for key, value in node.attrs.items()]
    return f"{spell(module, node.op.evaluate)}({', '.join([*operands, *attrs])})"


def can_copy(node: mlc.Node) -> bool:
    try:
        for thing in (node.op.evaluate, *node.attrs.values()):
            _check(thing, set())
    except CannotCopy:
        return False
    return node.op.evaluate is not None


def _check(thing: Any, seen: set[Any]) -> None:
    def visit(part: Any) -> str:
        if isinstance(part, FunctionType) and part not in seen:
            seen.add(part)
            for used in _read(part)[1].values():
                _check(used, seen)
        return ""

    _expression(thing, visit)


def spell(module: Module, thing: Any) -> str:
    """An expression for a value, after adding to the module whatever that needs."""

    def add(part: Any) -> str:
        if isinstance(part, np.ndarray):
            return module.weight(part)
        if part not in module.copied:
            module.copied[part] = name = module.name(part.__name__)
            module.definitions.append(_definition(module, part, name))
        return module.copied[part]

    return _expression(thing, add)


def _definition(module: Module, thing: FunctionType | ModuleType, name: str) -> str:
    if isinstance(thing, ModuleType):
        return f"import {thing.__name__} as {name}".removesuffix(f" as {thing.__name__}")
    source, uses = _read(thing)
    tree: Any = ast.parse(source).body[0]
    tree.name, names = name, {}
    for key, used in uses.items():
        names[key] = spell(module, used)
        if not all(part.isidentifier() for part in names[key].split(".")):
            text, names[key] = names[key], module.name(key)
            module.definitions.append(f"{names[key]} = {text}")
    for part in ast.walk(tree):
        if isinstance(part, ast.Name):
            part.id = names.get(part.id, part.id)
    return ast.unparse(tree)


def _expression(thing: Any, add: Callable[[Any], str]) -> str:
    """`add` names the arrays, functions and modules, which cannot be written in place."""
    name = getattr(thing, "__name__", "")
    if thing is None or thing is ... or type(thing) in (bool, int, str, bytes):
        return repr(thing)
    if type(thing) is float:
        return repr(thing).replace("inf", "np.inf").replace("nan", "np.nan")
    if type(thing) in (tuple, list):
        items = ", ".join(_expression(item, add) for item in thing)
        return f"[{items}]" if type(thing) is list else f"({items}{',' * (len(thing) == 1)})"
    if type(thing) is dict:
        pairs = (f"{_expression(k, add)}: {_expression(v, add)}" for k, v in thing.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(thing, np.dtype) and is_plain(thing):
        return f"np.dtype({dtype_text(thing)})"
    if isinstance(thing, np.generic) and is_plain(thing.dtype):
        return f"{dtype_text(thing.dtype)}({_expression(thing.item(), add)})"
    if thing is np or vars(np).get(name) is thing:
        return "np" if thing is np else f"np.{name}"
    if thing is mlc.MlcError:
        return "ValueError"
    if isinstance(thing, np.ndarray) and is_plain(thing.dtype):
        return add(thing)
    if isinstance(thing, ModuleType) and _is_standard(name):
        return name if name in ("math", "itertools", "functools") else add(thing)
    home = getattr(thing, "__module__", None) or ""
    if _is_standard(home) and getattr(sys.modules.get(home), name, None) is thing:
        return f"{_expression(sys.modules[home], add)}.{name}"
    if isinstance(thing, FunctionType):
        return add(thing)
    raise CannotCopy


def _is_standard(module: str) -> bool:
    return module.partition(".")[0] in ("numpy", *sys.stdlib_module_names)


@functools.lru_cache(1024)
def _read(function: FunctionType) -> tuple[str, dict[str, Any]]:
    """A function's source without decorators and annotations, and what it uses by name."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function.__code__))).body[0]
    except (OSError, SyntaxError) as error:
        raise CannotCopy from error
    if not isinstance(tree, ast.FunctionDef) or tree.name != function.__code__.co_name:
        raise CannotCopy
    tree.decorator_list = []
    source = ast.unparse(_Plain().visit(tree))
    tables, outer, inner = [symtable.symtable(source, "", "exec")], set(), set()
    for table in tables:
        tables += table.get_children()
        outer |= {s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()}
        inner |= {s.get_name() for s in table.get_symbols() if not s.is_global()}
    scope = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    uses = {name: scope[name] for name in sorted(outer) if name in scope}
    if inner & uses.keys() or outer - uses.keys() - vars(sys.modules["builtins"]).keys():
        raise CannotCopy
    return source, uses


class _Plain(ast.NodeTransformer):
    """Drops annotations and MlcError, and refuses statements that reach outside."""

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        plain = ast.Assign([node.target], node.value) if node.value else ast.Pass()
        return self.generic_visit(ast.copy_location(plain, node))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return ast.Name("ValueError") if node.attr == "MlcError" else self.generic_visit(node)

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Global | ast.Nonlocal | ast.Import | ast.ImportFrom):
            raise CannotCopy
        for field in {"annotation", "returns"}.intersection(node._fields):
            setattr(node, field, None)
        return super().generic_visit(node)
