"""The builder adds typed nodes to a graph: `op.add(x, 1)`, `op.softmax(x, axis=-1)`."""

from __future__ import annotations

import difflib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from . import size_folding
from .errors import BAD_OPERANDS, MlcError, NotStatic, blame
from .graph import Graph, Node, Value
from .inference import FEW_ELEMENTS, check_results, infer_types, stand_ins
from .op import ELEMENTWISE, IMPURE, INLINE, Op, as_list, read_attribute
from .size import Size, typical, varies
from .types import Array, Type

# Folding may make a constant of this many elements, or one as large as its operands together.
MAX_FOLDED_ELEMENTS = 1 << 22
MAX_WIDENED_FLOATS = 1 << 12
# One builder's folds together may make this many, plus some copies of the constants they read.
FOLD_BUDGET, FOLDED_COPIES = 1 << 26, 8


def _widens_weights(op: Op, values: list[Any], types: Sequence[Type]) -> bool:
    if op.name == "cast" and values[0].dtype.name in ("float16", "bfloat16"):
        return types[0].dtype == np.float32 and values[0].size > MAX_WIDENED_FLOATS
    return op.name == "dequantize_linear" and values[0].size > FEW_ELEMENTS


class Builder:
    """Adds nodes, with a method for each op. It is made by `Graph.builder`.

    Attributes:
        graph: the graph that it adds to.
        name: the name that it gives the nodes to come.
        sources: the source nodes that those stand for.
        before: the node before which it inserts; None to append.
        fold: whether an op on constants gives a constant and no node.
    """

    _evaluate: ClassVar[Callable[..., list[Any]]]  # the interpreter's: __init__.py binds it

    def __init__(self, graph: Graph, before: Node | None, fold: bool) -> None:
        self.graph, self.before, self.fold = graph, before, fold
        self.name = ""
        self.sources: tuple[str, ...] = before.sources if before else ()
        self._budget = FOLD_BUDGET
        self._counted: set[Value] = set()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        op = self.lookup(name.rstrip("_"))

        def call(*inputs: Any, **attrs: Any) -> Any:
            for key in attrs.keys() & op.attrs.keys():  # slips that a type rule may not notice
                if isinstance(attrs[key], Value):
                    raise op._misuse(f"the attribute {key} cannot be {attrs[key]!r:.40}")
                if type(attrs[key]) is str:
                    attrs[key] = read_attribute(op, key, attrs[key])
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
        if not varies(data):
            return self.graph.constant(as_array(data, dtype))
        if isinstance(data, Size):
            return self._sizes([data], Type(dtype or np.int64, ()))
        return self._sizes(data, Type(dtype or np.int64, [len(data)]))

    def _sizes(self, elements: Sequence[Any], type: Type) -> Value:
        assert type.dtype is not None and type.shape is not None
        if not varies(elements) or not all(isinstance(typical(n), int) for n in elements):
            numbers = [n.pinned() if isinstance(n, Size) else n for n in elements]
            return self.const(np.array(numbers, type.dtype).reshape(type.shape))  # type: ignore[arg-type]
        if type.dtype.kind not in "iu":
            return self.cast(self._sizes(elements, Type(np.int64, type.shape)), to=type.dtype)  # type: ignore[no-any-return]
        attrs = {"values": tuple(elements), "shape": type.shape, "dtype": type.dtype}
        node = Node(self.lookup("sizes"), (), attrs, self.name, self.sources)
        return self.graph.insert(node, [type], self.before).output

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
        except (AttributeError, TypeError) as error:  # as a rule, an argument of the wrong kind
            raise self._blame(op._misuse(str(error)), op) from error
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
            if type(item) not in (int, float, Size):
                return self.const(item)
            if (
                dtypes
                and ELEMENTWISE in op.traits
                and (dtypes[0].kind not in "iu" or typical(item) % 1 == 0)
            ):
                return self.const(item, dtypes[0])
            return self.const(item, np.int64 if isinstance(typical(item), int) else np.float32)

        return [x if x is None or isinstance(x, Value) else wrap(x) for x in inputs]

    def _folded(
        self, op: Op, values: list[Any], attrs: dict[str, Any], types: Sequence[Type]
    ) -> list[Value] | None:
        if any(v is not None and v.const is None for v in values):
            if not all(v and (v.const is not None or v.made_by("sizes")) for v in values):
                return None
            elements = size_folding.fold(op, values, attrs, types[0])
            return None if elements is None else [self._sizes(elements, types[0])]
        if varies([*attrs.values()]):
            return None
        if IMPURE in op.traits or not (op.evaluate or op.decompose):
            return None
        if any(t.container for t in types) or any(isinstance(a, Graph) for a in attrs.values()):
            return None
        if _widens_weights(op, values, types):
            return None  # narrow weights stay narrow; lowering widens those that no kernel takes
        read = {value for value in values if value}
        self._budget += FOLDED_COPIES * sum(value.size for value in read - self._counted)
        self._counted |= read
        limit = max(MAX_FOLDED_ELEMENTS, sum(value.size for value in values if value))
        size = sum(math.prod(t.shape) for t in types if t.is_static)  # type: ignore[arg-type,misc]
        if size > max(min(limit, self._budget), FEW_ELEMENTS):
            return None
        arrays = Builder._evaluate(op, [v and v.const for v in values], attrs, self.graph.ops)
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
        return blame(error, op.name, self.name or next(iter(self.sources), ""))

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


def as_array(data: Any, dtype: Any = None) -> Array:
    """NumPy would make an array of objects of anything, such as a list of values."""
    array = np.asarray(data, dtype)
    for item in array.flat if array.dtype == object else ():
        if not isinstance(item, str | bytes):
            what = f"a {type(data).__name__}" + f" with {item!r:.40} in it" * (item is not data)
            raise TypeError(f"an operand is one value, array or number, not {what}")
    return array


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


def refold(graph: Graph) -> None:
    """In place, compute what depends only on constants, and type the rest afresh."""
    old, original = graph.nodes, graph.copy()
    results = graph.builder(fold=True).inline(original, graph.inputs)
    graph.set_outputs(dict(zip(graph.outputs, results, strict=True)))
    for node in reversed(old):  # not pruned, which would keep each impure node beside its copy
        graph.remove(node)
