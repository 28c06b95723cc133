"""Ops that hold subgraphs, and the op that holds a foreign node."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..builder import Builder, specialize
from ..errors import MlcError
from ..graph import Graph, Value
from ..interpreter import Subgraph
from ..op import INLINE, REQUIRED, Op, composite, primitive
from ..types import Array, Dim, Type, is_known

# A foreign node that can be rewritten and exported, but not run. Its types are given.
opaque = Op(
    "opaque",
    frozenset(),
    (0, math.inf),
    {"kind": REQUIRED, "domain": "", "fields": None},
    doc="A foreign op, with its attributes in `fields`. It can be rewritten and exported, not run.",
)


def _shapeless(type: Type) -> Type:
    return Type(type.dtype, None, type.container)


def _result_types(graph: Graph, inputs: Sequence[Value | Type]) -> list[Type]:
    return [value.type for value in specialize(graph, inputs).outputs.values()]


def _types_if_run(graph: Graph, inputs: Sequence[Value | Type]) -> list[Type]:
    """A graph that cannot take these inputs is no fault as long as it does not run."""
    if len(inputs) != len(graph.inputs):
        raise MlcError(f"a subgraph takes {len(graph.inputs)} inputs, not {len(inputs)}")
    try:
        return _result_types(graph, inputs)
    except MlcError:
        return [_shapeless(value.type) for value in graph.outputs.values()]


@primitive(infer=lambda *inputs, body: _result_types(body, inputs))
def fused(*inputs: Array, body: Subgraph) -> tuple[Any, ...]:
    """A region that a backend runs as one kernel. Its constants stay inside the body."""
    return tuple(body(*inputs))


def _if_types(condition: Value, *inputs: Value, then: Graph, otherwise: Graph) -> list[Type]:
    if condition.const is not None or condition.made_by(
        "sizes"
    ):  # a branch is about to be inlined, which types it
        return [_shapeless(value.type) for value in then.outputs.values()]
    branches = (_types_if_run(branch, inputs) for branch in (then, otherwise))
    return [a.join(b) for a, b in zip(*branches, strict=True)]


def run_if(condition: Array, *inputs: Any, then: Subgraph, otherwise: Subgraph) -> tuple[Any, ...]:
    return tuple((then if condition.item() else otherwise)(*inputs))


@composite(INLINE, infer=_if_types, evaluate=run_if)
def if_(
    op: Builder, condition: Value, *inputs: Value, then: Graph, otherwise: Graph
) -> list[Value]:
    """The results of `then` if the condition holds, or else those of `otherwise`.

    Both branches take all the inputs.
    """
    return op.inline(then if condition.array.item() else otherwise, inputs)


def _loop_depth(graph: Graph) -> int:
    inner = ((node.op.name != "if") + _loop_depth(sub) for node in graph for sub in node.subgraphs)
    return max(inner, default=0)


def _iterated_types(
    body: Graph, head: list[Type], states: list[Type], tail: Sequence[Value | Type], skip: int
) -> tuple[list[Type], list[Type]]:
    """The types of the states and of the other results, widened until they hold in every step."""
    # Each round types the inner loops again, so around deep ones there is only one round.
    is_deep = _loop_depth(body) > 2
    states = [_shapeless(type) for type in states] if is_deep else states
    while True:
        results = _types_if_run(body, [*head, *states, *tail])[skip:]
        joined = [a.join(b) for a, b in zip(states, results[: len(states)], strict=True)]
        if joined == states or is_deep:
            return joined, results[len(states) :]
        states = joined


def _stacked(types: list[Type], length: Dim) -> list[Type]:
    return [Type(t.dtype, None if t.shape is None else (length, *t.shape)) for t in types]


def stack_steps(steps: list[list[Any]], infer: Callable[[], list[Type]]) -> list[Array]:
    """Where no step ran, the sizes are those that `infer` gives, and 0 where it cannot tell."""
    if steps:
        return [np.stack(column) for column in zip(*steps, strict=True)]
    shapes = [([d if isinstance(d, int) else 0 for d in t.shape or [0]], t.dtype) for t in infer()]
    return [np.empty((0, *shape[1:]), dtype) for shape, dtype in shapes]


def _held(body: Subgraph, inputs: Sequence[Any]) -> list[Value]:
    """Run-time data, as a type rule takes it."""
    scratch = Graph(ops=body.graph.ops)
    return [
        scratch.constant(x) if isinstance(x, np.ndarray) else scratch.add_input("", Type.of(x))
        for x in inputs
    ]


def _loop_types(count: Value, go: Value, *inputs: Value, body: Graph, states: int) -> list[Type]:
    head = [Type(np.int64, ()), Type(bool, ())]
    carried = [value.type for value in inputs[:states]]
    carried, others = _iterated_types(body, head, carried, inputs[states:], skip=1)
    return carried + _stacked(others, None)


@primitive(infer=_loop_types)
def loop(
    count: Array | None, go: Array | None, *inputs: Any, body: Subgraph, states: int
) -> tuple[Any, ...]:
    """Runs at most `count` times, while the body says to go on. Either may be absent.

    The first `states` inputs are carried from step to step. The body maps (index, go, *inputs)
    to (go, *states, *others). The results are the last states, then the others, stacked.
    """
    carried, steps = list(inputs[:states]), []
    going = go is None or bool(go.item())
    for index in itertools.count() if count is None else range(count.item()):
        if not going:
            break
        again, *results = body(np.array(index), np.array(True), *carried, *inputs[states:])
        going = (go is None and count is not None) or bool(again.item())
        carried = results[:states]
        steps.append(results[states:])

    def infer() -> list[Type]:
        return _loop_types(*_held(body, [count, go, *inputs]), body=body.graph, states=states)[
            states:
        ]

    return (*carried, *stack_steps(steps, infer))


def _scan_types(*inputs: Value, body: Graph, states: int, sequences: int) -> list[Type]:
    scanned = [value.type for value in inputs[states : states + sequences]]
    lengths = [t.shape[0] for t in scanned if t.shape is not None and is_known(t.shape[0])]
    if any(n != lengths[0] for n in lengths) or states < 0 or not 0 < sequences == len(scanned):
        raise MlcError("it needs one or more sequences, all of one length")
    rows = [Type(t.dtype, t.shape and t.shape[1:]) for t in scanned]
    carried = [value.type for value in inputs[:states]]
    carried, others = _iterated_types(body, [], carried, [*rows, *inputs[states + sequences :]], 0)
    return carried + _stacked(others, next(iter(lengths), None))


@primitive(infer=_scan_types)
def scan(*inputs: Array, body: Subgraph, states: int, sequences: int) -> tuple[Any, ...]:
    """Walks axis 0 of the `sequences` inputs that follow the `states`. The rest stay fixed.

    The body maps (*states, *rows, *rest) to (*states, *others). Results are as for `loop`.
    """
    carried, steps = list(inputs[:states]), []
    for rows in zip(*inputs[states : states + sequences], strict=True):
        results = body(*carried, *map(np.asarray, rows), *inputs[states + sequences :])
        carried = results[:states]
        steps.append(results[states:])

    def infer() -> list[Type]:
        attrs = {"states": states, "sequences": sequences}
        return _scan_types(*_held(body, inputs), body=body.graph, **attrs)[states:]

    return (*carried, *stack_steps(steps, infer))
