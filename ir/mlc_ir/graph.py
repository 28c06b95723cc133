"""Graphs, nodes and values, in SSA form with use lists.

A subgraph is closed: what it reads from outside arrives as an input of the node that holds it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np

from .errors import MlcError, NotStatic
from .op import CORE_OPS, IMPURE, Op
from .types import KNOWN, Array, Shape, Type

# A pass that puts a tensor's elements in another layout names the result `name + MOVED`, so that
# reports and the debugger can still tell which tensor of the source it is.
MOVED = "'"


def _operator(name: str, swap: bool = False) -> Callable[..., Value]:
    def apply(self: Value, *others: Any) -> Value:
        operands = (*others, self) if swap else (self, *others)
        return (self.graph.cursor or self.graph.builder()).emit(name, operands)[0]

    return apply


class Value:
    """A graph input, a constant, or the result of a node. It is defined once.

    Attributes:
        graph: the graph that it belongs to.
        type: its dtype and shape, as far as they are known.
        name: its tensor's in the source, or "". See `MOVED`.
        producer: the node that computes it; None for an input or a constant.
        const: a constant's read-only array; otherwise None.
        uses: an ordered set of (node, input index) and, for graph outputs, (None, output name).
    """

    __slots__ = ("const", "graph", "name", "producer", "type", "uses")
    __array_ufunc__ = None  # makes `array * value` call __rmul__

    def __init__(self, graph: Graph, type: Type, name: str = "") -> None:
        self.graph, self.type, self.name = graph, type, name
        self.producer: Node | None = None
        self.const: Array | None = None
        self.uses: dict[tuple[Node | None, Any], None] = {}

    @property
    def consumers(self) -> list[Node]:
        """The distinct nodes that read this value."""
        return list({node: None for node, _ in self.uses if node is not None})

    @property
    def is_output(self) -> bool:
        return any(node is None for node, _ in self.uses)

    # These raise NotStatic when the answer is unknown, which postpones a decomposition or a rule.

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.type.dtype is None:
            raise NotStatic
        return self.type.dtype

    @property
    def dims(self) -> Shape:
        """The shape, in which some sizes may be unknown."""
        if self.type.shape is None:
            raise NotStatic
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def shape(self) -> tuple[int, ...]:
        if not KNOWN.issuperset(map(type, self.dims)):
            raise NotStatic
        return self.dims  # type: ignore[return-value]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def array(self) -> Array:
        if self.const is not None:
            return self.const
        return np.array([int(size) for size in self.elements], self.dtype).reshape(self.shape)

    @property
    def elements(self) -> list[Any]:
        """A constant as a flat list. Unlike `array`, it leaves sizes that vary as they are."""
        if self.const is not None:
            return self.const.reshape(-1).tolist()  # type: ignore[no-any-return]
        if not (sizes := self.made_by("sizes")):
            raise NotStatic
        return list(sizes.attrs["values"])

    def made_by(self, *ops: str) -> Node | None:
        """The producer, if it is one of these ops."""
        return self.producer if self.producer and self.producer.op.name in ops else None

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", swap=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", swap=True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __neg__ = _operator("neg")

    def __repr__(self) -> str:
        return f"<%{self.name}: {self.type}>"


class Node:
    """One use of an op. Builders make nodes.

    Attributes:
        op: the `Op`.
        inputs: its operands by position, with None for an absent one.
        attrs: every attribute of the op, by name.
        outputs: its results.
        name: its own in the source, or "".
        sources: the names of the nodes of the user's model that it stands for.
        graph: the graph that holds it; None once it is removed.
    """

    __slots__ = ("_next", "_prev", "attrs", "graph", "inputs", "name", "op", "outputs", "sources")

    def __init__(
        self,
        op: Op,
        inputs: Iterable[Value | None],
        attrs: Mapping[str, Any],
        name: str = "",
        sources: Iterable[str] = (),
    ) -> None:
        self.op, self.inputs, self.attrs = op, tuple(inputs), attrs
        self.name, self.sources = name, tuple(sources)
        self.outputs: tuple[Value, ...] = ()
        self.graph: Graph | None = None
        self._prev: Node | None = None
        self._next: Node | None = None

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def operands(self) -> list[Value]:
        """The inputs, without the optional ones that are absent."""
        return [value for value in self.inputs if value is not None]

    @property
    def subgraphs(self) -> list[Graph]:
        return [attr for attr in self.attrs.values() if isinstance(attr, Graph)]

    @property
    def label(self) -> str:
        """What to call this node in a message."""
        return self.name or next(iter(self.sources), self.op.name)

    @property
    def is_pure(self) -> bool:
        """Whether it may be folded, merged with its twin, or dropped when unused."""
        if IMPURE in self.op.traits:
            return False
        return all(node.is_pure for graph in self.subgraphs for node in graph)

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.label!r}>"


class Graph:
    """Nodes in an order in which they can run. Only the graph's methods edit its structure.

    Attributes:
        name: the model's, or "".
        ops: the ops that its builders know, by name.
        inputs: its input values, in order.
        outputs: its output values, by name.
        defaults: arrays for the inputs that a caller need not feed, by name.
        attrs: what an importer keeps for its exporter.
        cursor: the builder that was used last, which `a + b` goes through.
    """

    # From the layers above: the package's __init__ binds them.
    _make_builder: ClassVar[type]
    _print: ClassVar[Callable[..., str]]

    def __init__(self, name: str = "", ops: Mapping[str, Op] = CORE_OPS) -> None:
        self.name, self.ops = name, ops
        self.inputs: list[Value] = []
        self.outputs: dict[str, Value] = {}
        self.defaults: dict[str, Array] = {}
        self.attrs: dict[str, Any] = {}
        self.cursor: Any = None
        self._added: list[Node] | None = None
        self._first: Node | None = None
        self._last: Node | None = None

    def __iter__(self) -> Iterator[Node]:
        """Editing meanwhile is safe: removed nodes are skipped and new ones are not visited."""
        nodes, node = [], self._first
        while node is not None:
            nodes.append(node)
            node = node._next
        return (node for node in nodes if node.graph is self)

    @property
    def nodes(self) -> list[Node]:
        return list(self)

    def graphs(self) -> Iterator[Graph]:
        """This graph and every graph nested in it."""
        pending = [self]
        while pending:
            graph = pending.pop()
            yield graph
            pending += [sub for node in graph for sub in node.subgraphs]

    def all_nodes(self) -> list[Node]:
        """Those of this graph and of every graph nested in it."""
        return [node for graph in self.graphs() for node in graph]

    def values(self) -> list[Value]:
        """Every input, constant and result, once."""
        inner = [value for node in self for value in (*node.operands, *node.outputs)]
        return list(dict.fromkeys([*self.inputs, *inner, *self.outputs.values()]))

    def builder(self, before: Node | None = None, fold: bool = False) -> Any:
        """A builder that appends nodes, or inserts them before a node whose sources they take."""
        self.cursor = Graph._make_builder(self, before, fold)
        return self.cursor

    @contextmanager
    def recording(self) -> Iterator[list[Node]]:
        """Collects the nodes that are inserted meanwhile."""
        added: list[Node] = []
        outer, self._added = self._added, added
        try:
            yield added
        finally:
            self._added = outer
            if outer is not None:
                outer += added

    def add_input(self, name: str, type: Type) -> Value:
        self.inputs.append(Value(self, type, name))
        return self.inputs[-1]

    def constant(self, data: Any, name: str = "") -> Value:
        array = np.asarray(data)
        if array.dtype.kind in "SU" or not array.dtype.isnative:
            array = array.astype(object if array.dtype.kind in "SU" else array.dtype.name)
        if array.flags.writeable:
            array = array.view()
            array.flags.writeable = False
        value = Value(self, Type(array.dtype, array.shape), name)
        value.const = array
        return value

    def set_output(self, name: str, value: Value) -> None:
        if name in self.outputs:
            del self.outputs[name].uses[None, name]
        self.outputs[name] = value
        value.uses[None, name] = None

    def set_outputs(self, outputs: Mapping[str, Value] | Sequence[Value]) -> None:
        """Replace all outputs. Those given as a list are named by position."""
        named = outputs if isinstance(outputs, Mapping) else dict(enumerate(outputs))
        items = list(named.items())
        while self.outputs:
            name, value = self.outputs.popitem()
            del value.uses[None, name]
        for key, value in items:
            self.set_output(str(key), value)

    def insert(self, node: Node, types: Iterable[Type], before: Node | None = None) -> Node:
        if before and before.graph is not self:
            raise MlcError(f"cannot insert before {before!r}, which is not in the graph")
        node.graph = self
        self._link(before._prev if before else self._last, node)
        self._link(node, before)
        if self._added is not None:
            self._added.append(node)
        node.outputs = tuple(Value(self, type) for type in types)
        for value in node.outputs:
            value.producer = node
        for index, operand in enumerate(node.inputs):
            if operand is not None:
                operand.uses[node, index] = None
        return node

    def move(self, node: Node, before: Node) -> None:
        """The caller sees to it that values are still defined before they are read."""
        if node is before or not (node.graph is before.graph is self):
            raise MlcError(f"cannot move {node!r} before {before!r}")
        self._link(node._prev, node._next)
        self._link(before._prev, node)
        self._link(node, before)

    def _link(self, left: Node | None, right: Node | None) -> None:
        if left:
            left._next = right
        else:
            self._first = right
        if right:
            right._prev = left
        else:
            self._last = left

    def remove(self, node: Node) -> None:
        if node.graph is not self:
            raise MlcError(f"cannot remove {node!r}, which is not in the graph")
        self._link(node._prev, node._next)
        node.graph = node._prev = node._next = None
        for index, operand in enumerate(node.inputs):
            if operand is not None:
                del operand.uses[node, index]

    def set_input(self, node: Node, index: int, value: Value) -> None:
        if (old := node.inputs[index]) is not None:
            del old.uses[node, index]
        node.inputs = (*node.inputs[:index], value, *node.inputs[index + 1 :])
        value.uses[node, index] = None

    def replace_uses(self, old: Value, new: Value) -> None:
        """Make every reader of `old` read `new`, which takes its name if it has none."""
        if new.producer or new.const is not None:
            new.name = new.name or old.name
        for node, where in list(old.uses):
            if node is None:
                self.set_output(where, new)
            elif node is not new.producer:
                self.set_input(node, where, new)

    def replace(self, node: Node, values: Value | Sequence[Value]) -> None:
        """Put `values` in the place of a node's outputs, and drop what is then unused."""
        values = [values] if isinstance(values, Value) else values
        if len(values) != len(node.outputs):
            raise MlcError(
                f"the replacement of {node.label!r} has {len(values)} results, "
                f"not {len(node.outputs)}"
            )
        for old, new in zip(node.outputs, values, strict=True):
            self.replace_uses(old, new)
        self.prune([node])

    def prune(self, nodes: Iterable[Node] | None = None) -> None:
        """Drop the unused among these nodes (default: all), then what only they read."""
        pending = list(self if nodes is None else nodes)
        while pending:
            node = pending.pop()
            if node.graph is self and not any(v.uses for v in node.outputs) and node.is_pure:
                self.remove(node)
                pending += [value.producer for value in node.operands if value.producer]

    def twin(self, value: Value, twins: dict[Value, Value]) -> Value:
        """What stands here for another graph's value. A constant gets its twin on first use."""
        if value not in twins and value.const is not None:
            twins[value] = self.constant(value.const, value.name)
        return twins[value]

    def extract(
        self,
        nodes: Iterable[Node],
        inputs: Sequence[Value],
        outputs: Mapping[str, Value] | Sequence[Value],
    ) -> Graph:
        """A new graph with a copy of these nodes. The arrays of constants are shared."""
        graph = Graph(self.name, self.ops)
        twins = {value: graph.add_input(value.name, value.type) for value in inputs}
        for node in nodes:
            operands = [value and graph.twin(value, twins) for value in node.inputs]
            attrs = {k: a.copy() if isinstance(a, Graph) else a for k, a in node.attrs.items()}
            copy = Node(node.op, operands, attrs, node.name, node.sources)
            graph.insert(copy, [value.type for value in node.outputs])
            for old, new in zip(node.outputs, copy.outputs, strict=True):
                twins[old], new.name = new, old.name
        named = outputs.items() if isinstance(outputs, Mapping) else enumerate(outputs)
        graph.set_outputs({str(name): graph.twin(value, twins) for name, value in named})
        return graph

    def copy(self) -> Graph:
        graph = self.extract(self, self.inputs, self.outputs)
        graph.defaults, graph.attrs = dict(self.defaults), dict(self.attrs)
        return graph

    def __str__(self) -> str:
        return Graph._print(self, elide=True)


def boundary(nodes: Sequence[Node]) -> tuple[list[Value], list[Value]]:
    """What a set of nodes reads from outside, constants aside, and what the outside reads of it."""
    inside = set(nodes)
    reads = (value for node in nodes for value in node.operands)
    inputs = {v: None for v in reads if v.const is None and v.producer not in inside}
    results = (value for node in nodes for value in node.outputs)
    return list(inputs), [v for v in results if any(user not in inside for user, _ in v.uses)]
