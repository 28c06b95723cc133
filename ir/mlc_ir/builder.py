"""The builder adds typed nodes to a graph: `op.add(x, 1)`, `op.softmax(x, axis=-1)`."""

from __future__ import annotations

import difflib
import math
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from .errors import MlcError, NodeError, NotStatic
from .graph import Graph, Node, Value
from .op import ELEMENTWISE, IMPURE, INLINE, Op
from .types import Type, broadcast_shapes

# Folding may make a constant of this many elements, or one as large as its operands together.
MAX_FOLDED_ELEMENTS = 1 << 22
# One builder's folds together may make this many, plus some copies of the constants they read.
FOLD_BUDGET, FOLDED_COPIES = 1 << 26, 8
FEW_ELEMENTS = 64  # shapes and axes, which are always folded
# What a rule or a NumPy meaning raises on operands or attributes that make no sense.
BAD_OPERANDS = (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError)


class Builder:
    """Made by `Graph.builder`. With `fold`, an op on constants gives a constant and no node."""

    def __init__(self, graph: Graph, before: Node | None, fold: bool) -> None:
        self.graph, self.before, self.fold = graph, before, fold
        self.name = ""  # for the nodes to come, like `sources`
        self.sources: tuple[str, ...] = before.sources if before else ()
        self._budget = FOLD_BUDGET
        self._counted: set[Value] = set()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        op = self.lookup(name.rstrip("_"))

        def call(*inputs: Any, **attrs: Any) -> Any:
            results = self.emit(op, inputs, attrs)
            return results[0] if len(results) == 1 else results

        return call

    def lookup(self, name: str) -> Op:
        if name not in self.graph.ops:
            close = difflib.get_close_matches(name, self.graph.ops, 1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise MlcError(f"there is no op named {name!r}{hint}")
        return self.graph.ops[name]

    def const(self, data: Any, dtype: Any = None) -> Value:
        return self.graph.constant(np.asarray(data, dtype))

    def emit(
        self,
        op: Op | str,
        inputs: Sequence[Any],
        attrs: Mapping[str, Any] | None = None,
        types: Sequence[Type] | None = None,
    ) -> list[Value]:
        """Add a node and return all its results. `types` stands in for the op's type rule."""
        op = self.lookup(op) if isinstance(op, str) else op
        inputs = list(inputs)
        while len(inputs) > op.arity[0] and inputs[-1] is None:
            inputs.pop()
        attrs = op.bind(len(inputs), attrs or {})
        self.graph.cursor = self
        try:
            return self._emit(op, self._values(inputs, op), attrs, types)
        except (MlcError, *BAD_OPERANDS) as error:
            raise self._blame(error, op) from error

    def _emit(
        self, op: Op, values: list[Any], attrs: dict[str, Any], types: Sequence[Type] | None
    ) -> list[Value]:
        if types is None:
            types = infer_types(op, values, attrs, self.graph.ops)
        if self.fold and (folded := self._folded(op, values, attrs, types)):
            return folded
        if self.fold and op.name == "fused":  # regions are made afresh for each backend and size
            return self.inline(attrs["body"], values)
        if self.fold and INLINE in op.traits and (parts := self.expand(op, values, attrs)):
            return parts
        if self.fold:  # passes edit subgraphs in place, so the result must own its own
            attrs = {key: a.copy() if isinstance(a, Graph) else a for key, a in attrs.items()}
        node = Node(op, values, attrs, self.name, self.sources)
        return list(self.graph.insert(node, types, self.before).outputs)

    def _values(self, inputs: list[Any], op: Op) -> list[Value | None]:
        """Wrap arrays and numbers. A Python number takes the dtype of the tensors beside it."""
        if all(item is None or isinstance(item, Value) for item in inputs):
            return inputs
        typed = (x.type if isinstance(x, Value) else x for x in inputs)
        dtypes = [d for x in typed if (d := getattr(x, "dtype", None)) is not None and d != "bool"]

        def wrap(item: Any) -> Value:
            if type(item) not in (int, float):
                return self.const(item)
            if (
                dtypes
                and ELEMENTWISE in op.traits
                and (dtypes[0].kind not in "iu" or item % 1 == 0)
            ):
                return self.const(item, dtypes[0])
            return self.const(item, np.int64 if isinstance(item, int) else np.float32)

        return [x if x is None or isinstance(x, Value) else wrap(x) for x in inputs]

    def _folded(
        self, op: Op, values: list[Any], attrs: dict[str, Any], types: Sequence[Type]
    ) -> list[Value] | None:
        if any(v is not None and v.const is None for v in values):
            return None
        from .interpreter import evaluate

        if IMPURE in op.traits or not (op.evaluate or op.decompose):
            return None
        if any(t.container for t in types) or any(isinstance(a, Graph) for a in attrs.values()):
            return None
        read = {value for value in values if value}
        self._budget += FOLDED_COPIES * sum(value.size for value in read - self._counted)
        self._counted |= read
        limit = max(MAX_FOLDED_ELEMENTS, sum(value.size for value in values if value))
        size = sum(math.prod(t.shape) for t in types if t.is_static)  # type: ignore[arg-type,misc]
        if size > max(min(limit, self._budget), FEW_ELEMENTS):
            return None
        arrays = evaluate(op, [v and v.const for v in values], attrs, self.graph.ops)
        check_results(arrays, types)
        results = [self.graph.constant(array) for array in arrays]
        self._budget -= sum(value.size for value in results)
        self._counted.update(results)
        return results

    def expand(
        self, op: Op, inputs: Sequence[Value | None], attrs: Mapping[str, Any]
    ) -> list[Value] | None:
        """Add a composite's decomposition. None if that needs something not yet known."""
        assert op.decompose is not None
        self.graph.cursor = self
        try:
            return as_list(op.decompose(self, *inputs, **attrs))
        except NotStatic:
            return None
        except (MlcError, *BAD_OPERANDS) as error:
            raise self._blame(error, op) from error

    def _blame(self, error: Exception, op: Op) -> MlcError:
        return blame(error, op, self.name or next(iter(self.sources), ""))

    def inline(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        """Add another graph's nodes, typed afresh for these inputs, and return its outputs."""
        if len(inputs) != len(graph.inputs):
            raise MlcError(f"a subgraph takes {len(graph.inputs)} inputs, not {len(inputs)}")
        twins = dict(zip(graph.inputs, inputs, strict=True))
        outer, given = (self.name, self.sources), set(inputs)
        for node in graph:
            self.name, self.sources = node.name, node.sources or outer[1]
            operands = [value and self.graph.twin(value, twins) for value in node.inputs]
            kept = None if node.op.infer or node.op.decompose else [v.type for v in node.outputs]
            results = self.emit(node.op, operands, node.attrs, kept)
            for old, new in zip(node.outputs, results, strict=True):
                twins[old] = new
                if new not in given and (new.producer or new.const is not None):
                    new.name = new.name or old.name
        self.name, self.sources = outer
        return [self.graph.twin(value, twins) for value in graph.outputs.values()]

    def subgraph(self, types: Sequence[Type], body: Callable[..., Any]) -> Graph:
        """The graph that `body(op, *inputs)` builds, to be an attribute of a control-flow op."""
        graph = Graph(ops=self.graph.ops)
        op = graph.builder()
        op.sources = self.sources
        graph.set_outputs(as_list(body(op, *[graph.add_input("", type) for type in types])))
        return graph


def as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def check_results(results: Sequence[Any], types: Sequence[Type]) -> None:
    """Generated code trusts the types, so an op's NumPy meaning must keep to its type rule."""
    if len(results) != len(types):
        raise MlcError(f"it gave {len(results)} results, but its type rule says {len(types)}")
    for data, type in zip(results, types, strict=True):
        if not type.container and not type.admits(Type.of(data)):
            raise MlcError(f"it gave {Type.of(data)}, but its type rule says {type}")


def blame(error: Exception, op: Op, name: str) -> MlcError:
    """The error again, naming the outermost node that it came from."""
    reason = error.reason if isinstance(error, NodeError) else str(error) or type(error).__name__
    return NodeError(
        f"node {name!r} ({op.name}): {reason}" if name else f"{op.name}: {reason}", reason
    )


def stand_ins(graph: Graph, values: Sequence[Value | Type | None]) -> list[Any]:
    """Inputs and constants of `graph` that look like these values."""

    def stand_in(like: Value | Type) -> Value:
        if isinstance(like, Type):
            return graph.add_input("", like)
        return graph.add_input("", like.type) if like.const is None else graph.constant(like.const)

    return [like and stand_in(like) for like in values]


_inferred: ContextVar[dict[Any, Any]] = ContextVar("inferred")


def infer_types(
    op: Op, inputs: Sequence[Any], attrs: Mapping[str, Any], ops: Mapping[str, Op]
) -> list[Type]:
    if Graph not in map(type, attrs.values()):
        return _apply_type_rule(op, inputs, attrs, ops)
    # A rule may type its subgraph several times, which would be exponential in the nesting.
    # So answers are kept while the outermost rule runs, with the arguments that keep ids unique.
    token = _inferred.set(known := _inferred.get({}))
    try:
        key = (op, *map(id, attrs.values()), *map(_appearance, inputs))
        if key not in known:
            known[key] = _apply_type_rule(op, inputs, attrs, ops), inputs, attrs
        return list(known[key][0])
    finally:
        _inferred.reset(token)


def _appearance(value: Value | None) -> Any:
    if value is None:
        return None
    is_small = isinstance(value.const, np.ndarray) and value.size <= FEW_ELEMENTS
    return value.type, value.array.tobytes() if is_small else id(value.const)


def _apply_type_rule(
    op: Op, inputs: Sequence[Any], attrs: Mapping[str, Any], ops: Mapping[str, Op]
) -> list[Type]:
    if None in inputs[: op.arity[0]] and op.arity[1] < float("inf"):
        raise MlcError("a required input is missing")
    try:
        if op.infer:
            return as_list(op.infer(*inputs, **attrs))
        if not op.decompose:
            raise MlcError("it has no type rule, so its types must be given")
        scratch = Graph(ops=ops)
        # Not folding keeps this cheap when the constants are weights.
        results = scratch.builder().expand(op, stand_ins(scratch, inputs), attrs)
        if results is not None:
            return [value.type for value in results]
    except NotStatic:
        pass
    if op.fallback:
        return as_list(op.fallback(*inputs, **attrs))
    known = [value.type for value in inputs if value]
    shape = broadcast_shapes([t.shape for t in known]) if ELEMENTWISE in op.traits else None
    return [Type(known[0].dtype if known else None, shape)]


def specialize(graph: Graph, inputs: Sequence[Value | Type]) -> Graph:
    """The graph for inputs like these, folded as far as that allows. Constants are bound."""
    result = Graph(graph.name, graph.ops)
    bound = stand_ins(result, inputs)
    for value, old in zip(bound, graph.inputs, strict=False):
        value.name = old.name
    outputs = result.builder(fold=True).inline(graph, bound)
    result.set_outputs(dict(zip(graph.outputs, outputs, strict=True)))
    result.prune()
    result.cursor = None  # it holds the constants that were folded away
    return result
