"""Builds the graph of one signature, with its control flow and its state.

A compiled model keeps no state. So each variable becomes an input NAME with a default, its value
is carried from operator to operator, and the last is called NAME/next.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mlc import Builder, Context, Graph, MlcError, Type, Value
from mlc_ir import Array, NotStatic, interpret

from .constants import zeros
from .custom import emit_foreign, flexbuffer_options
from .model import Model, Operator, Subgraph, Tensor
from .operators import OPERATORS, mediapipe
from .operators.recurrent import STATES
from .operators.stablehlo import COMBINERS
from .quantisation import emit_operator

MAX_DEPTH, MAX_OPERATORS = 20, 1_000_000  # with each call of a subgraph counted
# What an operator raises on operands or options that make no sense.
BAD_OPERANDS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, NotStatic)

Handle = tuple[str, str]  # of a resource variable: its container and its name
Variable = Tensor | Handle


class OperatorError(MlcError):
    """It names its operator already."""


def read_model(model: Model, context: Context) -> Graph:
    main = _signature(model, context.options.signature)
    _name_tensors(main)
    graph = Graph(ops=context.ops)
    scope = Scope(model, context, graph.builder(), {})
    inputs = {t: graph.add_input(t.name, t.type) for t in dict.fromkeys(main.inputs)}
    names = {tensor.name for tensor in main.tensors if tensor.dtype is not None}
    for variable, (name, first) in _variables(model, main, context).items():
        if variable not in main.tensors:
            name = _unused(name, names)
        type = variable.type if isinstance(variable, Tensor) else Type.of(first)
        type = type if type.admits(Type.of(first)) else Type.of(first)
        value = inputs.get(variable) or graph.add_input(name, type)  # type: ignore[arg-type]
        scope.state[variable], graph.defaults[name] = value, first
    initial = dict(scope.state)
    results = scope.run(main, [inputs[tensor] for tensor in main.inputs], is_main=True)
    if not results or not all(isinstance(value, Value) for value in results):
        raise MlcError("it has no outputs, or a resource among them")
    graph.set_outputs({t.name: value for t, value in zip(main.outputs, results, strict=True)})
    for variable, last in scope.state.items():
        scope.op.name = name = f"{initial[variable].name}/next"
        scope.op.sources = ()
        scope.op.identity(last).name = name
    graph.prune([node for node in graph if not any(value.name for value in node.outputs)])
    return graph


def _signature(model: Model, wanted: str | None) -> Subgraph:
    if wanted is None:
        return model.subgraphs[0]
    if wanted not in model.signatures:
        known = ", ".join(model.signatures) or "(none)"
        raise MlcError(f"it has no signature {wanted!r}; choose with --signature from: {known}")
    return model.signatures[wanted]


def _unused(name: str, taken: set[str], suffix: Any = "state") -> str:
    while not name or name in taken:
        name = f"{name or 'tensor'}_{suffix}"
    taken.add(name)
    return name


def _name_tensors(subgraph: Subgraph) -> None:
    """TFLite tells tensors apart by number, and mlc by name. Inputs and outputs keep theirs."""
    numbers, taken = {tensor: index for index, tensor in enumerate(subgraph.tensors)}, set[str]()
    for tensor in dict.fromkeys([*subgraph.inputs, *subgraph.outputs, *subgraph.tensors]):
        tensor.name = _unused(tensor.name, taken, numbers[tensor])


def _called(model: Model, node: Operator, option: str) -> Subgraph:
    index = node.options.get(f"{option}_subgraph_index", -1)
    if not 0 <= index < len(model.subgraphs):
        raise MlcError(f"{node.kind} calls a subgraph that the file does not have")
    return model.subgraphs[index]


def _operators(model: Model, main: Subgraph) -> Iterator[Operator]:
    """Those of a subgraph, and of all that it calls."""
    found = [main]
    for subgraph in found:
        for node in subgraph.operators:
            yield node
            for option in ("then", "else", "cond", "body", "decomposition"):
                if f"{option}_subgraph_index" in node.options:
                    called = _called(model, node, option)
                    found += [] if called in found else [called]


def _handle(node: Operator) -> Handle:
    return node.options.get("container", ""), node.options.get("shared_name", "")


def _variables(model: Model, main: Subgraph, context: Context) -> dict[Variable, tuple[str, Array]]:
    """The name and the first value of each variable that a run can reach."""
    operators = list(_operators(model, main))
    graph = Graph(ops=context.ops)
    setup = Scope(model, context, graph.builder(), {})
    for node in operators:
        if node.kind == "CALL_ONCE":
            setup.run(_called(model, node, "init"), [])
    graph.set_outputs(list(setup.state.values()))
    graph.prune()
    assigned = dict(zip(setup.state, interpret(graph, []), strict=True))
    handles = {t: _handle(n) for n in operators if n.kind == "VAR_HANDLE" for t in n.outputs}
    found: dict[Variable, tuple[str, Array]] = {}
    for node in operators:
        for tensor in node.inputs:
            if tensor and tensor.is_variable:
                found[tensor] = tensor.name, _at_rest(tensor)
            elif (handle := handles.get(tensor)) and handle not in found:
                like = [*node.inputs[1:], *node.outputs][:1] if "_VARIABLE" in node.kind else []
                if handle in assigned or any(like):
                    first = assigned[handle] if handle in assigned else _at_rest(like[0])
                    found[handle] = handle[1] or tensor.name, first
    return found


def _at_rest(tensor: Tensor) -> Array:
    """A state of zeros, as it is stored."""
    if tensor.dtype is None or min(tensor.shape, default=0) < 0:
        raise MlcError(f"the state {tensor.name!r} has no dtype or no shape")
    state = zeros(tensor.shape, tensor.dtype)
    if tensor.quantisation and tensor.dtype == np.int8:
        state += tensor.quantisation.zero.astype(np.int8).flat[0]
    return state


@dataclass
class Scope:
    """Where operators go: the main graph, a branch or the body of a loop."""

    model: Model
    context: Context
    op: Builder
    state: dict[Variable, Value]
    depth: int = 0
    count: Iterator[int] = field(default_factory=itertools.count)

    def run(self, subgraph: Subgraph, inputs: Sequence[Any], is_main: bool = False) -> list[Any]:
        """Add a subgraph's operators. Inputs and results are values, or handles."""
        if len(inputs) != len(subgraph.inputs):
            raise MlcError(f"its subgraph takes {len(subgraph.inputs)} inputs, not {len(inputs)}")
        values = dict(zip(subgraph.inputs, inputs, strict=True))

        def read(tensor: Tensor) -> Any:
            if tensor in self.state:
                return self.state[tensor]
            if tensor not in values:
                if tensor.data is None and 0 not in tensor.shape:
                    raise MlcError(f"nothing gives the tensor {tensor.name!r} a value")
                data = _at_rest(tensor) if tensor.data is None else tensor.data
                values[tensor] = self.op.graph.constant(data, tensor.name if is_main else "")
            return values[tensor]

        for node in subgraph.operators:
            name = node.outputs[0].name if node.outputs else node.kind
            self.op.name, self.op.sources = name, (name,)
            try:
                results = self._emit(node, [tensor and read(tensor) for tensor in node.inputs])
            except OperatorError:
                raise
            except (MlcError, *BAD_OPERANDS) as error:
                raise OperatorError(f"node {name!r} ({node.kind}): {_reason(error)}") from error
            for tensor, value in zip(node.outputs, results, strict=True):
                if is_main and isinstance(value, Value):
                    value = self._named(value, tensor.name)
                (self.state if tensor in self.state else values)[tensor] = value
        return [read(tensor) for tensor in subgraph.outputs]

    def _named(self, value: Value, name: str) -> Value:
        if value.name and value.const is not None:
            return self.op.graph.constant(value.const, name)
        value = self.op.identity(value) if value.name else value
        value.name = name
        return value

    def _emit(self, node: Operator, operands: list[Any]) -> list[Any]:
        if self.depth > MAX_DEPTH or next(self.count) > MAX_OPERATORS:
            raise MlcError("subgraphs call each other too deeply, or without end")
        if node.custom:
            node = replace(node, options=_custom_options(node))
        if node.kind in STRUCTURAL:
            results = STRUCTURAL[node.kind](self, node, *operands)
        elif node.kind in OPERATORS and node.options.get("kernel_type") != "BASIC":
            results = emit_operator(self.op, node, operands)
            for index in reversed(STATES.get(node.kind, ())):
                new = results.pop()
                if node.inputs[index] in self.state:
                    self.state[node.inputs[index]] = new
        else:
            results = emit_foreign(self.op, node, operands, self.context)
        if len(results) != len(node.outputs):
            raise MlcError(
                f"it gives {len(results)} results, but the file lists {len(node.outputs)}"
            )
        return results

    def call(self, node: Operator, option: str, inputs: Sequence[Any]) -> list[Any]:
        return replace(self, depth=self.depth + 1).run(_called(self.model, node, option), inputs)

    def carried(self, operands: Sequence[Any]) -> list[Value]:
        """What crosses into a branch or a loop. Handles do not: they are known here and now."""
        return [value for value in (*operands, *self.state.values()) if isinstance(value, Value)]

    def unpacked(self, operands: Sequence[Any], carried: Sequence[Value]) -> list[Any]:
        """The reverse of `carried`. It takes the state from among the values."""
        values = iter(carried)
        results = [each if isinstance(each, tuple) else next(values) for each in operands]
        self.state.update(zip(self.state, values, strict=True))
        return results

    def inside(self, op: Builder) -> Scope:
        return replace(self, op=op, state=dict(self.state))


def _reason(error: Exception) -> str:
    if isinstance(error, MlcError):
        return getattr(error, "reason", "") or str(error)
    return f"its operands or options make no sense ({error})"


def _custom_options(node: Operator) -> dict[str, Any]:
    if node.kind in mediapipe.STRUCTS:
        return mediapipe.struct_options(node.kind, node.custom)
    return flexbuffer_options(node.custom) | node.options


def _truth(op: Builder, condition: Value) -> Value:
    return op.reshape(condition, shape=())


def _if(scope: Scope, node: Operator, condition: Value, *operands: Any) -> list[Any]:
    def branch(option: str) -> Graph:
        def body(op: Builder, *values: Value) -> list[Value]:
            inner = scope.inside(op)
            return inner.carried(inner.call(node, option, inner.unpacked(operands, values)))

        return scope.op.subgraph([value.type for value in carried], body)

    carried = scope.carried(operands)
    branches = {"then": branch("then"), "otherwise": branch("else")}
    results = scope.op.emit("if", [_truth(scope.op, condition), *carried], branches)
    return scope.unpacked(node.outputs, results)


def _while(scope: Scope, node: Operator, *operands: Any) -> list[Any]:
    def body(op: Builder, index: Value, go: Value, *values: Value) -> list[Value]:
        inner = scope.inside(op)
        results = inner.call(node, "body", inner.unpacked(operands, values))
        return [_truth(op, *inner.call(node, "cond", results)), *inner.carried(results)]

    go = _truth(scope.op, *scope.call(node, "cond", operands))
    carried = scope.carried(operands)
    # A shape may change from step to step, so the body must not rely on the first.
    types = [Type(np.int64, ()), Type(bool, ()), *(Type(value.type.dtype) for value in carried)]
    attrs = {"body": scope.op.subgraph(types, body), "states": len(carried)}
    return scope.unpacked(operands, scope.op.emit("loop", [None, go, *carried], attrs))


def _read_variable(scope: Scope, node: Operator, handle: Handle) -> list[Value]:
    if handle not in scope.state:
        raise MlcError("it reads a variable that has no first value")
    return [scope.state[handle]]


def _assign_variable(scope: Scope, node: Operator, handle: Handle, value: Value) -> list[Value]:
    if not isinstance(handle, tuple) or not isinstance(value, Value):
        raise MlcError("it needs a variable and a tensor")
    scope.state[handle] = value
    return []


def _combining(option: str) -> Callable[..., list[Value]]:
    """For an operator whose subgraph combines two elements."""

    def entry(scope: Scope, node: Operator, *operands: Value) -> list[Value]:
        body = _called(scope.model, node, option)
        combine = "" if body.outputs == body.inputs[1:] else None
        if len(body.operators) == 1 and set(body.operators[0].inputs) == set(body.inputs):
            combine = COMBINERS.get(body.operators[0].kind)
        if combine is None:
            raise MlcError("its subgraph must be a sum, a product, a maximum or a minimum")
        node = replace(node, options={**node.options, "combine": combine})
        return emit_operator(scope.op, node, list(operands))

    return entry


STRUCTURAL: dict[str, Callable[..., list[Any]]] = {
    "ASSIGN_VARIABLE": _assign_variable,
    "CALL_ONCE": lambda scope, node: [],  # it has given the variables their defaults
    "IF": _if,
    "READ_VARIABLE": _read_variable,
    "STABLEHLO_COMPOSITE": lambda scope, node, *inputs: scope.call(node, "decomposition", inputs),
    "STABLEHLO_REDUCE_WINDOW": _combining("body"),
    "STABLEHLO_SCATTER": _combining("update_computation"),
    "VAR_HANDLE": lambda scope, node: [_handle(node)],
    "WHILE": _while,
}
