"""The everyday operators that tf2onnx lacks or gets wrong, built from the IR's."""

from __future__ import annotations

import functools
import math
import string
from collections.abc import Callable
from typing import Any

import numpy as np

import mlc
from mlc import Builder, Graph, MlcError, Node, Value
from mlc_ir import NotStatic, apply_rules

DOMAIN = "tensorflow"


def _erfc(op: Builder, x: Value, **_: Any) -> Value:
    """1 - erf(x) cancels as x grows, so Laplace's continued fraction takes over."""
    start, terms = (2, 60) if x.dtype == np.float64 else (1.5, 20)
    fraction = tail = op.maximum(x, start)
    for term in range(terms, 0, -1):
        fraction = tail + (term / 2) / fraction
    return op.where(x < start, 1 - op.erf(x), op.exp(-(x * x)) / (fraction * math.sqrt(math.pi)))


def _zero_where_zero(op: Builder, x: Value, otherwise: Value) -> Value:
    return op.where(op.equal(x, 0), 0, otherwise)


def _diag(op: Builder, x: Value, **_: Any) -> Value:
    places, shape = op.arange(0, op.size(x), 1), op.shape(x)
    is_diagonal = op.equal(places, op.unsqueeze(places, axes=(1,)))
    square = op.where(is_diagonal, op.reshape(x, shape=(-1,)), 0)
    return op.reshape_to(square, op.concat(shape, shape, axis=0))


def _diag_part(op: Builder, x: Value, **_: Any) -> Value:
    axes = string.ascii_lowercase[: x.rank // 2]
    return op.einsum(x, equation=f"{axes}{axes}->{axes}")


def _cross(op: Builder, a: Value, b: Value, **_: Any) -> Value:
    def turned(x: Value, by: int) -> Value:
        return op.gather(x, np.roll(np.arange(3), -by), axis=-1)

    return turned(a, 1) * turned(b, 2) - turned(a, 2) * turned(b, 1)


def _norm(op: Builder, x: Value, axes: Value, keep_dims: bool = False, **_: Any) -> Value:
    return op.sqrt(op.reduce_sum(x * x, axes=axes.array.ravel().tolist(), keepdims=bool(keep_dims)))


def _bucketize(op: Builder, x: Value, boundaries: list[float], **_: Any) -> Value:
    below = op.unsqueeze(op.cast(x, to=np.dtype(np.float64)), axes=(-1,)) < np.array(boundaries)
    passed = op.cast(op.logical_not(below), to=np.dtype(np.int32))
    return op.reduce_sum(passed, axes=(-1,), keepdims=False)


def _reverse(op: Builder, x: Value, axes: Value, **_: Any) -> Value:
    for axis in axes.array.ravel().tolist():
        x = op.slice(x, axis=axis, step=-1)
    return x


def _gelu(op: Builder, x: Value, approximate: bool = False, **_: Any) -> Value:
    return op.gelu(x, approximate="tanh" if approximate else "none")


def _less(op: Builder, x: Value, y: Value, **_: Any) -> Value:
    """tf2onnx widens a loop's counter to int64, but not the bound that it is compared with."""
    if x.dtype != y.dtype:
        x, y = (op.cast(value, to=np.dtype(np.int64)) for value in (x, y))
    return x < y


def _floor_div(op: Builder, x: Value, y: Value, **_: Any) -> Value:
    if x.dtype.kind not in "iu":
        return op.floor(x / y)
    return op.where(op.equal(op.mod(x, y), op.fmod(x, y)), x / y, x / y - 1)


def _select(op: Builder, condition: Value, x: Value, y: Value, **_: Any) -> Value:
    """A condition of rank 1 chooses whole rows."""
    if condition.type.shape is not None and condition.rank == 1 and x.rank > 1:
        condition = op.unsqueeze(condition, axes=range(1, x.rank))
    return op.where(condition, x, y)


def _one_hot(
    op: Builder, indices: Value, depth: Value, on: Value, off: Value, axis: int = -1, **_: Any
) -> Value:
    indices, depth = (op.cast(value, to=np.dtype(np.int64)) for value in (indices, depth))
    trailing = () if axis == -1 else range(1, 1 + indices.rank - axis)
    places = op.unsqueeze(op.arange(0, depth, 1), axes=trailing)
    return op.where(op.equal(op.unsqueeze(indices, axes=(axis,)), places), on, off)


def _scatter_nd(op: Builder, indices: Value, updates: Value, shape: Value, **_: Any) -> Value:
    zeros = op.expand_to(op.const(0, updates.dtype), op.cast(shape, to=np.dtype(np.int64)))
    return op.scatter_nd(zeros, indices, updates, reduction="add")


def _fake_quant(
    op: Builder, x: Value, *limits: Value, num_bits: int = 8, narrow_range: int = 0, **attrs: Any
) -> Value:
    """The range is first shifted so that zero falls on a level."""
    bounds = [value.array for value in limits] or [attrs.get("min", -6), attrs.get("max", 6)]
    low, high = (np.asarray(bound, np.float32) for bound in bounds)
    first, last = np.float32(narrow_range), np.float32(2**num_bits - 1)
    scale = (high - low) / (last - first)
    zero = np.floor(np.clip(first - low / scale, first, last) + 0.5)
    low, high = (first - zero) * scale, (last - zero) * scale
    return op.floor((op.clip(x, low, high) - low) * (1 / scale) + 0.5) * scale + low


def _top_k(op: Builder, x: Value, k: Value, **_: Any) -> list[Value]:
    return op.top_k(x, op.cast(k, to=np.dtype(np.int64)))


def _plain(name: str) -> Callable[..., Value]:
    return lambda op, *operands, **_: op.emit(name, operands)[0]


# Each takes a builder, the operands, and the attributes by name.
LACKING: dict[str, Callable[..., Any]] = {
    "AccumulateNV2": lambda op, *terms, **_: functools.reduce(op.add, terms),
    "ApproximateEqual": lambda op, x, y, tolerance=1e-5, **_: op.abs(x - y) < tolerance,
    "Bucketize": _bucketize,
    "Cross": _cross,
    "Diag": _diag,
    "DiagPart": _diag_part,
    "Erfc": _erfc,
    "EuclideanNorm": _norm,
    "Expm1": _plain("expm1"),
    "Inv": _plain("reciprocal"),
    "L2Loss": lambda op, x, **_: op.reduce_sum(x * x, keepdims=False) / 2,
    "Log1p": _plain("log1p"),
    "Mod": _plain("fmod"),
    "MulNoNan": lambda op, x, y, **_: _zero_where_zero(op, y, x * y),
    "Rank": lambda op, x, **_: op.identity(op.const(x.rank, np.int32)),
    "Snapshot": _plain("identity"),
    "TruncateMod": _plain("fmod"),
    "Xdivy": lambda op, x, y, **_: _zero_where_zero(op, x, x / y),
    "Xlog1py": lambda op, x, y, **_: _zero_where_zero(op, x, x * op.log1p(y)),
    "Xlogy": lambda op, x, y, **_: _zero_where_zero(op, x, x * op.log(y)),
    "TFL_EMBEDDING_LOOKUP": lambda op, indices, table, **_: op.gather(table, indices),
    "TFL_GELU": _gelu,
    "TFL_RELU_0_TO_1": lambda op, x, **_: op.clip(x, 0, 1),
    "TFL_RELU_N1_TO_1": lambda op, x, **_: op.clip(x, -1, 1),
}
CORRECTED: dict[str, Callable[..., Any]] = {
    # tf2onnx takes large integers or float64 through float32, which rounds them.
    "Greater": _plain("greater"),
    "GreaterEqual": _plain("greater_equal"),
    "Less": _less,
    "LessEqual": _plain("less_equal"),
    "Maximum": _plain("maximum"),
    "Minimum": _plain("minimum"),
    "Log": _plain("log"),
    "TopKV2": _top_k,
    # It rounds negative integers the wrong way.
    "FloorDiv": _floor_div,
    "FloorMod": _plain("mod"),
    # It multiplies by the condition, so a NaN gets in from the side that was not chosen.
    "Select": _select,
    "SelectV2": _plain("where"),
    "OneHot": _one_hot,  # it counts a negative index from the end
    "ScatterNd": _scatter_nd,  # it does not add up repeated indices
    **{f"FakeQuantWithMinMax{kind}": _fake_quant for kind in ("Args", "Vars", "VarsPerChannel")},
    "ReverseV2": _reverse,  # it copies, where a view will do
}
BUILDERS: dict[str, Callable[..., Any]] = {**LACKING, **CORRECTED}


def _keras_gelu(argument: Callable[[Value], Value]) -> Callable[..., Value]:
    def pattern(op: Builder, x: Value, *, fields: Any) -> Value:
        return x * 0.5 * op.opaque(argument(x), kind="Erfc", domain=DOMAIN, fields=fields)

    return pattern


@mlc.rule(
    _keras_gelu(lambda x: -x * math.sqrt(0.5)),
    _keras_gelu(lambda x: x * -math.sqrt(0.5)),
    tolerance=2e-6,
)
def gelu(op: Builder, x: Value) -> Value:
    return op.gelu(x)


def supply_missing_ops(graph: Graph) -> None:
    """Replace the opaque nodes that have a builder. The host refuses the rest by name."""
    apply_rules(graph, [gelu])
    for node in graph.all_nodes():
        is_ours = node.op.name == "opaque" and node.attrs["domain"] == DOMAIN
        if is_ours and node.attrs["kind"] in BUILDERS:
            _supply(node)


def _supply(node: Node) -> None:
    graph, kind = node.graph, node.attrs["kind"]
    assert graph is not None
    op, attrs = graph.builder(before=node, fold=True), node.attrs["fields"]
    try:
        results = BUILDERS[kind](op, *node.inputs, **attrs)
    except NotStatic:
        raise MlcError(
            f"node {node.label!r} ({kind}) needs a known rank and constant axes"
        ) from None
    except MlcError as error:
        raise MlcError(
            f"node {node.label!r} ({kind}): {getattr(error, 'reason', error)}"
        ) from error
    # Not `graph.replace`: that would drop the results which a caller may yet ask for by name.
    results = results if isinstance(results, list) else [results]
    for old, new in zip(node.outputs, results, strict=True):
        if old.type.dtype == np.int32 and new.type.dtype == np.int64:  # indices
            new = op.cast(new, to=old.dtype)
        graph.replace_uses(old, new)
    graph.remove(node)
