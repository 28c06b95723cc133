"""A pattern is a function that is traced to a small graph, which is then looked for in another."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .builder import Builder, as_array
from .errors import MlcError
from .graph import Graph, Node, Value
from .op import ASSOCIATIVE, COMMUTATIVE, Function, Op
from .types import Array, Type

FLOAT16_TOLERANCE = 1e-3  # the nearest float16 may be this far from a pattern's number
NODE_SCORE = 2  # in `likeness`, where attributes and a constant count 1


@dataclass(frozen=True)
class _AnyAttribute:
    name: str


class _Tracer(Builder):
    """Records a pattern. Nothing is typed, and numbers keep their full precision."""

    multiplies = False  # whether `x / c` is recorded as `x * (1 / c)`

    def const(self, data: Any, dtype: Any = None) -> Value:
        return self.graph.constant(as_array(data))

    def _emit(
        self, op: Op, values: list[Any], attrs: dict[str, Any], types: Sequence[Type] | None
    ) -> list[Value]:
        if self.multiplies and _divides_by_number(op, values):
            op, values = self.lookup("mul"), [values[0], self.const(1 / values[1].const)]
        return list(self.graph.insert(Node(op, values, attrs), [Type()]).outputs)


def _divides_by_number(op: Op, values: Sequence[Any]) -> bool:
    return op.name == "div" and values[1].const is not None and bool(values[1].const.all())


class Pattern:
    def __init__(self, graph: Graph, root: Node, tolerance: float) -> None:
        graph.set_outputs([root.output])
        graph.prune()
        self.root, self.tolerance = root, tolerance
        self.ops = {node.op for node in graph}
        # A bare parameter fits anything, so it is tried last.
        self.terms = {
            node: sorted(_terms(node), key=lambda v: v.producer is None and v.const is None)
            for node in graph
            if COMMUTATIVE in node.op.traits and len(node.operands) == len(node.inputs) == 2
        }


def trace(pattern: Function, like: Graph, tolerance: float) -> list[Pattern]:
    """Each way in which exporters spell the pattern, in the ops of `like`."""
    parameters = list(inspect.signature(pattern).parameters.values())[1:]
    traced = []
    for multiplies in (False, True):
        graph = Graph(ops=like.ops)
        graph.cursor = tracer = _Tracer(graph, None, fold=False)
        tracer.multiplies = multiplies
        names = {
            p.name: _AnyAttribute(p.name)
            if p.kind is p.KEYWORD_ONLY
            else graph.add_input(p.name, Type())
            for p in parameters
        }
        result = pattern(tracer, **names)
        if not isinstance(result, Value) or result.producer is None:
            raise MlcError("a pattern must return the result of an op")
        traced.append(Pattern(graph, result.producer, tolerance))
        if not any(_divides_by_number(node.op, node.inputs) for node in graph):
            break
    return traced


class Match(NamedTuple):
    names: dict[str, Any]  # the pattern's parameters -> values and attributes
    nodes: tuple[Node, ...] = ()  # from the last to the first
    steps: int = 0  # how much of the pattern is matched

    def plus(self, *nodes: Node, names: dict[str, Any] | None = None) -> Match:
        known = self.names | names if names else self.names
        return Match(known, self.nodes + nodes, self.steps + 1)


class Matcher:
    """Each method yields every way to extend a match, so that commutative ops can backtrack."""

    def __init__(self, pattern: Pattern, explains: bool = False) -> None:
        self.pattern, self.tolerance, self._explains = pattern, pattern.tolerance, explains
        self.reason, self.progress = "", -1  # of the attempt that came furthest

    def fail(self, match: Match, reason: str) -> Iterator[Match]:
        if match.steps > self.progress:
            self.reason, self.progress = reason, match.steps
        return iter(())

    def node(self, pattern: Node, node: Node, match: Match) -> Iterator[Match]:
        if pattern.op is not node.op:
            return self.fail(match, f"{called(node)} is {node.op.name}, not {pattern.op.name}")
        match = match.plus(node)
        if len(pattern.inputs) != len(node.inputs):
            counts = f"{len(node.inputs)} inputs, not {len(pattern.inputs)}"
            return self.fail(match, f"{called(node)} has {counts}")
        for key, wanted in pattern.attrs.items():
            found = node.attrs[key]
            if isinstance(wanted, _AnyAttribute):
                match = match.plus(names={wanted.name: match.names.get(wanted.name, found)})
                wanted = match.names[wanted.name]
            if not self._same(found, wanted):
                return self.fail(match, f"{called(node)} has {key}={found!r}, not {wanted!r}")
        if pattern in self.pattern.terms and None not in node.inputs:
            return self._commuted(pattern, node, match)
        return self._values(pattern.inputs, node.inputs, match, choices=1)

    def _same(self, found: Any, wanted: Any) -> bool:
        if isinstance(found, float) and isinstance(wanted, int | float):
            return _is_near(found, wanted, self.tolerance)
        if isinstance(found, np.ndarray) or isinstance(wanted, np.ndarray):
            return np.array_equal(found, wanted)
        # NumPy takes None for float64 when it compares dtypes.
        return found is wanted if found is None or wanted is None else bool(found == wanted)

    def _commuted(self, pattern: Node, node: Node, match: Match) -> Iterator[Match]:
        terms = self.pattern.terms[pattern]
        if self._explains:
            self.fail(match, f"{called(node)} does not end a {node.op.name} of {len(terms)} values")
        wanted = set(map(_kind, terms)) - {None}
        for found, nodes in _chains(node.output, node.op, len(terms)):
            # A quick look spares most of the orders, but cannot say which came closest.
            if self._explains or wanted.issubset(map(_kind, found)):
                yield from self._values(terms, found, match.plus(*nodes), choices=len(terms))

    def _values(
        self, patterns: Sequence[Any], found: Sequence[Any], match: Match, choices: int
    ) -> Iterator[Match]:
        """Pair each pattern with one of the first `choices` values that are left."""
        if not patterns:
            yield match
        for index, value in enumerate(found[:choices]):
            for extended in self._value(patterns[0], value, match):
                rest = [*found[:index], *found[index + 1 :]]
                yield from self._values(patterns[1:], rest, extended, choices)

    def _value(self, pattern: Value | None, value: Value | None, match: Match) -> Iterator[Match]:
        if pattern is None or value is None:
            both = pattern is value
            return iter([match]) if both else self.fail(match, "an optional input differs")
        if pattern.const is not None:
            return self._constant(pattern.const, value, match)
        if pattern.producer is None:
            if (other := match.names.get(pattern.name, value)) is not value:
                names = f"{other.name!r} and {value.name!r}"
                return self.fail(match, f"{pattern.name} would stand for both {names}")
            return iter([match.plus(names={pattern.name: value})])
        if value.producer is None or value is not value.producer.output:
            wanted = pattern.producer.op.name
            return self.fail(match, f"{value.name!r} is not the result of {wanted}")
        return self.node(pattern.producer, value.producer, match.plus())

    def _constant(self, wanted: Array, value: Value, match: Match) -> Iterator[Match]:
        found = value.const
        if found is None:
            return self.fail(match, f"{value.name!r} is not the constant {wanted.tolist()}")
        match = match.plus()
        # Where ranks are unknown, no check of types would notice that [[1]] adds axes.
        may_be_boxed = match.nodes[0].output.type.shape is not None
        fits = found.shape == wanted.shape or (found.size == wanted.size == 1 and may_be_boxed)
        if not fits or found.dtype.kind not in "biuf":
            return self._other_constant(match, value, value.type, wanted)
        tolerance = self.tolerance if found.dtype.kind == "f" else 0
        if found.dtype == np.float16 and tolerance:
            tolerance = max(tolerance, FLOAT16_TOLERANCE)
        pairs = zip(found.ravel().tolist(), wanted.ravel().tolist(), strict=True)
        if all(_is_near(a, b, tolerance) for a, b in pairs):
            return iter([match])
        return self._other_constant(match, value, found.squeeze(), wanted)

    def _other_constant(
        self, match: Match, value: Value, found: object, wanted: Array
    ) -> Iterator[Match]:
        if not self._explains:  # printing an array takes longer than matching
            return iter(())
        reader = next(node for node in reversed(match.nodes) if value in node.inputs)
        where = f"in {called(reader)} ({reader.op.name})"
        return self.fail(match, f"a constant is {found!s}, not {wanted.tolist()}, {where}")


def called(node: Node) -> str:
    """A name for a message, by which `mlc opt --explain` finds the node."""
    names = (node.name, *node.sources, *(value.name for value in node.outputs))
    return repr(next(filter(None, names), node.op.name))


def likeness(pattern: Node, node: Node) -> int:
    """How many of the pattern's nodes, attributes and constants have their like at a node.

    Unlike a match, it looks on past a difference in an attribute, a number or the last op.
    """
    score = 0
    if pattern.op is node.op:
        score = NODE_SCORE + all(
            isinstance(wanted, _AnyAttribute) or repr(wanted) == repr(node.attrs[key])
            for key, wanted in pattern.attrs.items()
        )
    if COMMUTATIVE not in pattern.op.traits:
        return score + sum(map(_likeness_of_values, pattern.operands, node.operands))
    terms, found = _terms(pattern), node.operands
    for _ in terms[2:]:  # open as many links as the pattern's chain has
        if link := next(filter(None, (value.made_by(pattern.op.name) for value in found)), None):
            found = [value for value in found if value is not link.output] + link.operands
            score += NODE_SCORE + 1
    return score + sum(max((_likeness_of_values(t, v) for v in found), default=0) for t in terms)


def _likeness_of_values(pattern: Value, value: Value) -> int:
    if pattern.producer and value.producer and pattern.producer.op is value.producer.op:
        return likeness(pattern.producer, value.producer)
    return pattern.const is not None and value.const is not None


def _kind(value: Value) -> object:
    return value.producer.op if value.producer else None if value.const is None else "constant"


def _is_near(found: float, wanted: float, tolerance: float) -> bool:
    return found == wanted or abs(found - wanted) <= tolerance * abs(wanted) < float("inf")


def _terms(pattern: Node) -> list[Value]:
    """The operands, or for `a * (b * c)` all of a, b and c."""
    if ASSOCIATIVE not in pattern.op.traits or pattern.attrs:
        return pattern.operands
    terms = []
    for value in pattern.operands:
        inner = value.made_by(pattern.op.name)
        terms += _terms(inner) if inner and len(value.uses) == 1 else [value]
    return terms


def _chains(value: Value, op: Op, count: int) -> Iterator[tuple[list[Value], list[Node]]]:
    """Each way to read a value as `op` of so many terms: the terms, and the nodes among them."""
    if count == 1:
        yield [value], []
    elif (node := value.producer) and node.op is op:
        first, second = node.operands
        if count == 2:
            yield [first, second], [node]
            return
        for share in range(count - 1, 0, -1):
            for left, left_nodes in _chains(first, op, share):
                for right, right_nodes in _chains(second, op, count - share):
                    yield left + right, [node, *right_nodes, *left_nodes]
