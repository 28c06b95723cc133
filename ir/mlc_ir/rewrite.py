"""Declarative rewrite rules, and the driver that keeps them safe."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from .builder import Builder, as_list
from .errors import MlcError, NotStatic
from .graph import Graph, Node, Value
from .op import COMMUTATIVE, Function, Op
from .types import Type

MAX_ROUNDS = 32  # rules that still match after this many sweeps are undoing each other


@dataclass(frozen=True)
class _Variable:
    """Stands in a pattern for an attribute that may have any value."""

    name: str


@dataclass(frozen=True)
class _Match:
    names: dict[str, Any]  # the pattern's parameters -> values and attributes
    nodes: dict[Node, Node]  # the pattern's nodes -> the graph's


class _Tracer(Builder):
    """Records a pattern. Nothing is typed, and numbers keep their full precision."""

    def const(self, data: Any, dtype: Any = None) -> Value:
        return self.graph.constant(np.asarray(data))

    def _emit(
        self, op: Op, values: list[Any], attrs: dict[str, Any], types: Sequence[Type] | None
    ) -> list[Value]:
        return list(self.graph.insert(Node(op, values, attrs), [Type()]).outputs)


class Rule:
    """Patterns and their replacement. See `rule`."""

    def __init__(
        self, patterns: Sequence[Function], build: Function, when: Function | None, tolerance: float
    ) -> None:
        self.name = build.__name__
        self._patterns, self._build, self._when = patterns, build, when
        self._tolerance = tolerance

    def roots(self, graph: Graph) -> list[Node]:
        """The last node of each pattern, traced with the ops that this graph knows."""
        return [_trace(pattern, graph) for pattern in self._patterns]

    def explain(self, node: Node) -> str:
        """Why the rule does not apply where `node` is the last node; "" if it does."""
        assert node.graph is not None
        graph = node.graph.copy()
        twin = graph.nodes[node.graph.nodes.index(node)]
        reasons: list[tuple[int, str]] = []
        if any(self.apply(root, twin, reasons) for root in self.roots(graph)):
            return ""
        return max(reasons, key=lambda reason: reason[0])[1]

    def apply(self, root: Node, node: Node, reasons: list[tuple[int, str]]) -> bool:
        """Rewrite at `node`. Failures go to `reasons`, with how far the match had come."""
        for match in _Matcher(self._tolerance, reasons).node(root, node, _Match({}, {})):
            try:
                reason = self._replace(node, match)
            except NotStatic:
                reason = "the rule needs a size or a constant that is not known at this stage"
            if not reason:
                return True
            reasons.append((len(match.nodes) + len(match.names) + 1, reason))
        return False

    def _replace(self, node: Node, match: _Match) -> str:
        graph = node.graph
        assert graph is not None
        if self._when and not _call(self._when, match.names):
            return "the pattern matches, but the guard is false"
        op = graph.builder(before=node, fold=True)
        matched = reversed(match.nodes.values())
        op.sources = tuple({source: None for each in matched for source in each.sources})
        result = _call(self._build, match.names, op)
        if result is None:
            return "the pattern matches, but the rule returned None"
        values = as_list(result)
        if not all(isinstance(value, Value) for value in values):
            raise MlcError(f"rule {self.name} returned {result!r}, not a value")
        old, new = ([value.type for value in each] for each in (node.outputs, values))
        if len(old) != len(new) or not all(map(Type.admits, old, new)):
            graph.prune(value.producer for value in values if value.producer)
            return f"the replacement has type {new[0]}, not {old[0]}"
        graph.replace(node, values)
        return ""


def rule(
    *patterns: Function, when: Function | None = None, tolerance: float = 1e-5
) -> Callable[[Function], Rule]:
    """Make a rule from `pattern(op, x, ...)` and the function below, which builds its replacement.

    Positional parameters match any value, and keyword-only ones any attribute. Attributes that
    the pattern leaves out must have their defaults. Numbers match constants within the relative
    `tolerance`. The guard `when` and the replacement take the parameters they need, by name.
    """
    return lambda build: Rule(patterns, build, when, tolerance)


def apply_rules(
    graph: Graph, rules: Sequence[Rule], applied: Callable[[Rule, Node], None] | None = None
) -> None:
    """Apply rules until none matches, in subgraphs too. No rule is applied to its own result."""
    table: dict[Op, list[tuple[Rule, Node]]] = {}
    for each in rules:
        for root in each.roots(graph):
            table.setdefault(root.op, []).append((each, root))
    for subgraph in graph.graphs():
        made_by: dict[Node, Rule] = {}
        for _ in range(MAX_ROUNDS):
            fired = list(_sweep(subgraph, table, made_by))
            for each, node in fired if applied else ():
                applied(each, node)  # type: ignore[misc]
            if not fired:
                break
        else:
            names = ", ".join(sorted({each.name for each, _ in fired}))
            raise MlcError(f"these rules never settle: {names}")
        if made_by:
            subgraph.prune(made_by)


def _sweep(
    graph: Graph, table: dict[Op, list[tuple[Rule, Node]]], made_by: dict[Node, Rule]
) -> Iterator[tuple[Rule, Node]]:
    for node in graph:
        for each, root in table.get(node.op, ()):
            if made_by.get(node) is each:
                continue
            with graph.recording() as added:
                done = each.apply(root, node, [])
            made_by.update(dict.fromkeys(added, each))
            if done:
                yield each, node
                break


@cache
def _parameters(function: Function) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


def _call(function: Function, names: dict[str, Any], *first: Any) -> Any:
    wanted = [p.name for p in _parameters(function)[len(first) :]]
    return function(*first, **{name: names[name] for name in wanted if name in names})


def _trace(pattern: Function, like: Graph) -> Node:
    graph = Graph(ops=like.ops)
    graph.cursor = tracer = _Tracer(graph, None, fold=False)
    names = {
        p.name: _Variable(p.name) if p.kind is p.KEYWORD_ONLY else graph.add_input(p.name, Type())
        for p in _parameters(pattern)[1:]
    }
    result = pattern(tracer, **names)
    if not isinstance(result, Value) or result.producer is None:
        raise MlcError("a pattern must return the result of an op")
    return result.producer


@dataclass
class _Matcher:
    """Each method yields every way to extend a match, so commutative ops can backtrack."""

    tolerance: float
    reasons: list[tuple[int, str]]

    def fail(self, match: _Match, reason: str) -> Iterator[_Match]:
        self.reasons.append((len(match.nodes) + len(match.names), reason))
        return iter(())

    def node(self, pattern: Node, node: Node, match: _Match) -> Iterator[_Match]:
        if pattern.op is not node.op:
            return self.fail(match, f"{node.label!r} is {node.op.name}, not {pattern.op.name}")
        if len(pattern.inputs) != len(node.inputs):
            counts = f"{len(node.inputs)} inputs, not {len(pattern.inputs)}"
            return self.fail(match, f"{node.label!r} has {counts}")
        match = _Match(dict(match.names), {**match.nodes, pattern: node})
        for key, wanted in pattern.attrs.items():
            found = node.attrs[key]
            if isinstance(wanted, _Variable):
                wanted = match.names.setdefault(wanted.name, found)
            if not self.same(found, wanted):
                return self.fail(match, f"{node.label!r} has {key}={found!r}, not {wanted!r}")
        orders = [node.inputs, node.inputs[::-1]][: 1 + (COMMUTATIVE in node.op.traits)]
        return (m for order in orders for m in self.values(pattern.inputs, order, match))

    def same(self, found: Any, wanted: Any) -> bool:
        if isinstance(found, float) and isinstance(wanted, int | float):
            return bool(np.isclose(found, wanted, self.tolerance, 0))
        if isinstance(found, np.ndarray) or isinstance(wanted, np.ndarray):
            return np.array_equal(found, wanted)
        return found is wanted or bool(found == wanted)

    def values(
        self, patterns: Sequence[Any], found: Sequence[Any], match: _Match
    ) -> Iterator[_Match]:
        if not patterns:
            yield match
            return
        for extended in self.value(patterns[0], found[0], match):
            yield from self.values(patterns[1:], found[1:], extended)

    def value(self, pattern: Value | None, value: Value | None, match: _Match) -> Iterator[_Match]:
        if pattern is None or value is None:
            both = pattern is value
            return iter([match]) if both else self.fail(match, "an optional input differs")
        if pattern.const is not None:
            return self.constant(pattern.const, value, match)
        if pattern.producer is None:
            if match.names.get(pattern.name, value) is not value:
                return self.fail(match, f"{pattern.name} would stand for two different values")
            return iter([_Match({**match.names, pattern.name: value}, match.nodes)])
        if value.producer is None or value is not value.producer.output:
            wanted = pattern.producer.op.name
            return self.fail(match, f"{value.name!r} is not the result of {wanted}")
        return self.node(pattern.producer, value.producer, match)

    def constant(self, wanted: Any, value: Value, match: _Match) -> Iterator[_Match]:
        found = value.const
        if found is None:
            return self.fail(match, f"{value.name!r} is not a constant, but {wanted} is wanted")
        fits = found.size == 1 if wanted.ndim == 0 else found.shape == wanted.shape
        rtol = self.tolerance if found.dtype.kind == "f" else 0
        if found.dtype == np.float16:
            rtol = max(rtol, 1e-3)  # the nearest float16 may be this far off
        if fits and found.dtype.kind in "biuf" and np.allclose(found, wanted, rtol, 0):
            return iter([match])
        shown = found.item() if found.size == 1 else value.type
        return self.fail(
            _Match({**match.names, "": 0}, match.nodes), f"a constant is {shown}, not {wanted}"
        )
