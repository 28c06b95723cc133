"""Prints the text form, which docs/ir.md describes and `parser` reads back."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .errors import MlcError
from .graph import Graph, Node, Value
from .size import Size
from .types import SHORT_NAMES, Array, Type, dtype_name

TEXT_VERSION = 1
MAX_LISTED = 16  # elements that are written out as numbers
PLAIN_NAME = re.compile(r"[A-Za-z0-9_./]+")


def to_text(graph: Graph, elide: bool = False, store: Callable[[Array], int] | None = None) -> str:
    """The graph as text. Large arrays are left out with `elide`, or numbered by `store`."""
    return f"mlcir {TEXT_VERSION}\n" + "\n".join(_Printer(elide, store).graph(graph)) + "\n"


class _Printer:
    def __init__(self, elide: bool, store: Callable[[Array], int] | None) -> None:
        self.elide, self.store = elide, store

    def graph(self, graph: Graph) -> Iterator[str]:
        names = _names(graph)
        inputs = [
            f"{names[v]}: {v.type}"
            + (f" = {self.array(graph.defaults[v.name])}" if v.name in graph.defaults else "")
            for v in graph.inputs
        ]
        title = f" {json.dumps(graph.name)}" if graph.name else ""
        attrs = f" with {self.attr(graph.attrs)}" if graph.attrs else ""
        yield f"graph{title}({', '.join(inputs)}){attrs} {{"
        shown: set[Value] = set()
        for node in graph:
            yield from self.constants(node.operands, names, shown)
            yield "  " + self.node(node, names).replace("\n", "\n  ")
        yield from self.constants(list(graph.outputs.values()), names, shown)
        results = [
            names[v] if names[v] == _reference(name) else f"{names[v]} as {json.dumps(name)}"
            for name, v in graph.outputs.items()
        ]
        yield f"  return {', '.join(results)}".rstrip()
        yield "}"

    def constants(
        self, values: list[Value], names: dict[Value, str], shown: set[Value]
    ) -> Iterator[str]:
        for value in values:
            if value.const is not None and value not in shown:
                shown.add(value)
                yield f"  {names[value]} = const {self.array(value.const)}"

    def node(self, node: Node, names: dict[Value, str]) -> str:
        arguments = ["_" if value is None else names[value] for value in node.inputs]
        for key, attr in node.attrs.items():
            default = node.op.attrs[key]
            if type(attr) is not type(default) or repr(attr) != repr(default):
                arguments.append(f"{key}={self.attr(attr)}")
        text = f"{node.op.name}({', '.join(arguments)})"
        if node.outputs:
            results = ", ".join(names[value] for value in node.outputs)
            text = f"{results} = {text} : {', '.join(str(value.type) for value in node.outputs)}"
        if node.name:
            text += f" @{json.dumps(node.name)}"
        if node.sources != ((node.name,) if node.name else ()):
            text += f" from {self.attr(node.sources)}"
        return text

    def attr(self, attr: Any) -> str:
        if isinstance(attr, Graph):
            return "\n".join(self.graph(attr))
        if isinstance(attr, tuple | list):
            return f"[{', '.join(map(self.attr, attr))}]"
        if isinstance(attr, np.generic):
            return self.attr(attr.item())
        if isinstance(attr, dict) and all(isinstance(key, str) for key in attr):
            items = (f"{json.dumps(key)}: {self.attr(item)}" for key, item in attr.items())
            return f"{{{', '.join(items)}}}"
        if isinstance(attr, np.ndarray):
            return f"const {self.array(attr)}"
        if isinstance(attr, np.dtype):
            return dtype_name(attr)
        if isinstance(attr, Type):
            return f"type {attr}"
        if isinstance(attr, bytes):
            return f'bytes "{base64.b64encode(attr).decode()}"'
        if isinstance(attr, str):
            return json.dumps(attr)
        if attr is None or isinstance(attr, bool | int | float):
            return repr(attr).lower()
        if isinstance(attr, Size) and self.elide:
            return repr(attr)
        raise MlcError(f"an attribute of type {type(attr).__name__} has no text form")

    def array(self, array: Array) -> str:
        type = Type.of(array)
        if array.dtype.kind == "O":
            return f"{type} {self.attr(array.ravel().tolist())}"
        if array.size <= MAX_LISTED and (numbers := _numbers(array)) is not None:
            return f"{type} [{', '.join(numbers)}]"
        if self.elide and array.size > MAX_LISTED:
            return f"{type} ..."
        if self.store:
            return f"{type} stored {self.store(array)}"
        return f"{type} {self.attr(array.tobytes())}"


def _numbers(array: Array) -> list[str] | None:
    """The elements as text, if that reads back to the same bits. A NaN's sign would not."""
    if array.dtype.kind in "biu":
        return [str(item).lower() for item in array.flat]
    if array.dtype.name not in SHORT_NAMES:
        return None
    numbers = [str(item) for item in array.flat]
    again = np.array([float(number) for number in numbers], array.dtype)
    return numbers if again.tobytes() == array.tobytes() else None


def _reference(name: str) -> str:
    return "%" + (name if PLAIN_NAME.fullmatch(name) else json.dumps(name))


def _names(graph: Graph) -> dict[Value, str]:
    """`%name`. A value with no name, or with one that is taken, gets a number: `%#3`, `%x#4`."""
    names: dict[Value, str] = {}
    taken, count = {""}, 0
    for value in graph.values():
        names[value] = _reference(value.name) if value.name else "%"
        if value.name in taken:
            names[value] += f"#{count}"
            count += 1
        taken.add(value.name)
    return names
