"""Reads the text form. Result types may be left out, and numbers may stand for constants."""

from __future__ import annotations

import base64
import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from .errors import BAD_OPERANDS, MlcError
from .graph import Graph, Value
from .op import CORE_OPS, Op
from .printer import TEXT_VERSION
from .types import CONTAINERS, Array, Dim, Type, parse_dtype
from .verifier import verify

T = TypeVar("T")
STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
TOKEN = re.compile(
    rf"""(?:\s|//[^\n]*)*+(
      %(?:{STRING}|[A-Za-z0-9_./]*)(?:\#\d+)? | {STRING} | \.\.\.
    | -?(?:\d+\.?\d*(?:e[-+]?\d+)?|inf\b|nan\b) | \w+ | \S | \Z)""",
    re.VERBOSE,
)
NUMBER = re.compile(r"-?(\d|inf$|nan$)")
WORDS = {"true": True, "false": False, "none": None}
ELEMENTS: dict[str, Any] = {"b": bool, "i": int, "u": int, "O": str | bytes}  # by dtype kind
MAX_NESTING = 64


def from_text(
    text: str, ops: Mapping[str, Op] = CORE_OPS, fetch: Callable[[int, Type], Array] | None = None
) -> Graph:
    """Parse and verify a graph. `fetch` supplies the arrays that `to_text` gave to `store`."""
    parser = _Parser(text, ops, fetch)
    try:
        if parser.accept("mlcir") and (version := int(parser.take())) != TEXT_VERSION:
            raise MlcError(f"this is version {version} of the format; mlc reads {TEXT_VERSION}")
        parser.expect("graph")
        graph = parser.graph()
        parser.expect("")
    except (MlcError, *BAD_OPERANDS) as error:
        line = text.count("\n", 0, parser.start) + 1
        raise MlcError(f"IR text, line {line}: {error}") from error
    verify(graph)
    return graph


class _Parser:
    def __init__(
        self, text: str, ops: Mapping[str, Op], fetch: Callable[[int, Type], Array] | None
    ) -> None:
        self.ops, self.fetch = ops, fetch
        self.tokens = TOKEN.finditer(text)
        self.token, self.start, self.next_start, self.depth = "", 0, 0, 0
        self.take()

    def take(self) -> str:
        token, match = self.token, next(self.tokens, None)
        self.start = self.next_start
        self.token, self.next_start = (match[1], match.start(1)) if match else ("", self.start)
        return token

    def accept(self, token: str) -> bool:
        found = self.token == token
        if found:
            self.take()
        return found

    def expect(self, token: str) -> None:
        if (found := self.take()) != token:
            wanted, found = (repr(t[:40]) if t else "the end" for t in (token, found))
            raise MlcError(f"expected {wanted}, found {found}")

    def several(self, item: Callable[[], T]) -> list[T]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def enclosed(self, brackets: str, item: Callable[[], T]) -> list[T]:
        self.expect(brackets[0])
        items = [] if self.token == brackets[1] else self.several(item)
        self.expect(brackets[1])
        return items

    def string(self) -> str:
        if not self.token.startswith('"'):
            raise MlcError(f"expected a string, found {self.take()[:40]!r}")
        return str(json.loads(self.take()))

    def reference(self) -> str:
        if not self.token.startswith("%"):
            raise MlcError(f"expected a value such as %x, found {self.take()[:40]!r}")
        return self.take()

    def graph(self) -> Graph:
        graph = Graph(self.string() if self.token != "(" else "", self.ops)
        scope: dict[str, Value] = {}
        self.enclosed("()", lambda: self.input(graph, scope))
        if self.accept("with"):
            graph.attrs = dict(self.attr())
        self.expect("{")
        while not self.accept("return"):
            self.statement(graph, scope)
        if self.token != "}":
            self.several(lambda: self.output(graph, scope))
        self.expect("}")
        return graph

    def input(self, graph: Graph, scope: dict[str, Value]) -> None:
        reference = self.reference()
        self.expect(":")
        value = _define(scope, reference, graph.add_input("", self.type()))
        if self.accept("="):
            graph.defaults[value.name] = self.array()

    def output(self, graph: Graph, scope: dict[str, Value]) -> None:
        value = self.value(scope)
        name = (
            str(len(graph.outputs)) if value.name in graph.outputs or not value.name else value.name
        )
        if self.accept("as"):
            name = self.string()
        if name in graph.outputs:
            raise MlcError(f"two outputs are named {name!r}")
        graph.set_output(name, value)

    def value(self, scope: dict[str, Value]) -> Value:
        if (reference := self.reference()) not in scope:
            raise MlcError(f"{reference} is not defined")
        return scope[reference]

    def statement(self, graph: Graph, scope: dict[str, Value]) -> None:
        targets = []
        if not self.token.isidentifier():
            targets = self.several(self.reference)
            self.expect("=")
        is_constant = self.accept("const")
        results = [graph.constant(self.array())] if is_constant else self.node(graph, scope)
        if len(results) != len(targets):
            raise MlcError(f"the op has {len(results)} results, not {len(targets)}")
        for target, value in zip(targets, results, strict=True):
            _define(scope, target, value)

    def node(self, graph: Graph, scope: dict[str, Value]) -> list[Value]:
        builder = graph.builder()
        try:
            op = builder.lookup(self.take())
        except MlcError as error:
            hint = " (the ops of plugins need from_text(text, graph.ops))" * (self.ops is CORE_OPS)
            raise MlcError(f"{error}{hint}") from None
        inputs: list[Any] = []
        attrs: dict[str, Any] = {}

        def argument() -> None:
            if self.token.startswith("%"):
                inputs.append(self.value(scope))
            elif self.accept("_"):
                inputs.append(None)
            elif NUMBER.match(self.token):
                inputs.append(self.attr())
            else:
                key = self.take()
                self.expect("=")
                if key in attrs:
                    raise MlcError(f"the attribute {key} is given twice")
                attrs[key] = self.attr()

        self.enclosed("()", argument)
        types = self.several(self.type) if self.accept(":") else None
        if types is None and not (op.infer or op.decompose):
            types = []
        if self.accept("@"):
            builder.name = self.string()
            builder.sources = (builder.name,)
        if self.accept("from"):
            builder.sources = tuple(self.enclosed("[]", self.string))
        return builder.emit(op, inputs, attrs, types)

    def type(self) -> Type:
        container = self.take() if self.token in CONTAINERS else ""
        if container:
            self.expect("<")
        dtype = None if self.accept("?") else parse_dtype(self.take())
        dims = self.enclosed("[]", self.dim)
        if container:
            self.expect(">")
        return Type(dtype, None if dims == [...] else dims, container)

    def dim(self) -> Any:
        if self.token.startswith('"'):
            return self.string()
        token = self.take()
        marks: dict[str, Dim | Any] = {"?": None, "*": ...}
        if token not in marks and not token.isdigit() and not token.isidentifier():
            raise MlcError(f"{token[:40]!r} is not a dimension")
        return int(token) if token.isdigit() else marks.get(token, token)

    def array(self) -> Array:
        type = self.type()
        shape: Any = type.shape
        if not type.is_static:
            raise MlcError(f"a constant cannot have the type {type}")
        if self.accept("..."):
            raise MlcError("this constant was left out of a printout: write the file with -o")
        if self.accept("stored"):
            if self.fetch is None:
                raise MlcError("this constant is stored in an artifact: open the artifact")
            return self.fetch(int(self.take()), type)
        data = self.attr()
        if isinstance(data, bytes):
            return np.frombuffer(data, type.dtype).reshape(shape)
        items = data if isinstance(data, tuple) else (data,)
        wanted = ELEMENTS.get(np.dtype(type.dtype).kind, int | float)
        if len(items) != math.prod(shape) or not all(isinstance(i, wanted) for i in items):
            raise MlcError(f"these are not the elements of a constant of type {type}")
        with np.errstate(over="ignore"):
            return np.array(items, type.dtype).reshape(shape)

    def attr(self) -> Any:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise MlcError(f"attributes nest more than {MAX_NESTING} deep")
        attr = self._attr()
        self.depth -= 1
        return attr

    def _attr(self) -> Any:
        if self.token == "[":
            return tuple(self.enclosed("[]", self.attr))
        if self.token == "{":
            return dict(self.enclosed("{}", self.entry))
        if self.token.startswith('"'):
            return self.string()
        token = self.take()
        readers = {"graph": self.graph, "const": self.array, "type": self.type}
        if token in readers:
            return readers[token]()
        if token == "bytes":
            return base64.b64decode(self.string(), validate=True)
        if NUMBER.match(token):
            return int(token) if token.lstrip("-").isdigit() else float(token)
        return WORDS[token] if token in WORDS else parse_dtype(token)

    def entry(self) -> tuple[str, Any]:
        key = self.string()
        self.expect(":")
        return key, self.attr()


def _define(scope: dict[str, Value], reference: str, value: Value) -> Value:
    if reference in scope:
        raise MlcError(f"{reference} is defined twice")
    name = re.sub(r"#\d+$", "", reference[1:])
    value.name = json.loads(name) if name.startswith('"') else name
    scope[reference] = value
    return value
