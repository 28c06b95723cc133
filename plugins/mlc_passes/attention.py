"""Finds attention as exporters spell it, and spares it the copies that they make of a cache."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import mlc
from mlc import Builder, Context, Graph, Node, Value
from mlc_ir import Rule, broadcast_shapes, normal_axis, same

LEAST_SCALE = 2.0**-126  # of attention: a smaller one has no reciprocal in float32
Scaling = Callable[[Value, Value], Value]
SCALINGS: dict[int, Scaling] = {1: lambda x, s: x * s, -1: lambda x, s: x / s, 0: lambda x, s: x}


def _pattern(scaled: Scaling, is_masked: bool, nan_as_zero: bool) -> Callable[..., Value]:
    def pattern(op: Builder, q: Any, kt: Any, v: Any, s: Any, mask: Any, *, axis: int) -> Value:
        scores = scaled(q @ kt, s)
        weights = op.softmax(scores + mask if is_masked else scores, axis=axis)
        return (op.where(op.is_nan(weights), 0, weights) if nan_as_zero else weights) @ v

    return pattern


def _rule(power: int, nan_as_zero: bool) -> Rule:
    def attention(
        op: Builder, q: Value, kt: Value, v: Value, axis: int, s: Any = None, mask: Any = None
    ) -> Value | None:
        if q.dtype not in (np.float32, np.float64) or (s and not abs(_factor(s)) > LEAST_SCALE):
            return None
        if min(q.rank, kt.rank, v.rank) < 2 or (s and s.rank > q.rank):
            return None
        scores = (*q.shape[:-1], kt.shape[-1])
        planes = [(*x.shape[:-2], 1, 1) for x in (kt, v)] + ([mask.shape] if mask else [])
        if not same(broadcast_shapes([scores, *planes]), scores):
            return None
        if normal_axis(axis, q.rank) != q.rank - 1:
            return None
        scale = _factor(s) ** power if s else 1.0
        return op.attention(q, kt, v, mask, scale=scale, nan_as_zero=nan_as_zero)

    patterns = (_pattern(SCALINGS[power], is_masked, nan_as_zero) for is_masked in (True, False))
    return mlc.rule(*patterns)(attention)


RULES = [_rule(power, nan_as_zero) for power in SCALINGS for nan_as_zero in (False, True)]


def _factor(value: Value) -> float:
    """The number in a constant of one element, and 0 for anything else."""
    return float(value.array.item()) if value.const is not None and value.size == 1 else 0


@mlc.graph_pass("lower", after=["recognise"], before=["decompose"])
def read_keys_in_place(graph: Graph, context: Context) -> None:
    """Let attention read keys and values as they are, and not scaled or repeated for each head."""
    for node in graph:
        if node.op.name == "attention" and context.claims(node):
            op = graph.builder(node, fold=True)
            op.name = node.name
            graph.replace(node, _simpler(op, node, context.options.exact))


def _simpler(op: Builder, node: Node, is_exact: bool) -> Value:
    q, kt, v, *mask = node.operands
    k, attrs = _untransposed(op, kt), dict(node.attrs)
    if not is_exact:
        (q, first), (kt, second) = _unscaled(q), _unscaled(kt)
        k, third = _unscaled(_untransposed(op, kt))
        attrs["scale"] *= first * second * third
    keys, values = _unrepeated(k), _unrepeated(v)
    if keys and values and same(keys.shape[:3], values.shape[:3]) and q.rank == 4:
        groups = keys.shape[1]

        def grouped(x: Value) -> Value:
            batch, heads, *rest = (1,) * (4 - x.rank) + x.shape
            planes = (1, 1) if same(heads, 1) else (groups, heads // groups)
            return op.reshape(x, shape=(batch, *planes, *rest))

        q, k, v, mask = grouped(q), keys, values, [*map(grouped, mask)]
    y = op.attention(q, _swapped(op, k), v, *mask, **attrs)
    return y if y.rank == node.output.rank else op.reshape(y, shape=node.output.shape)


def _swapped(op: Builder, x: Value) -> Value:
    return op.transpose(x, perm=(*range(x.rank - 2), x.rank - 1, x.rank - 2))


def _untransposed(op: Builder, kt: Value) -> Value:
    """PyTorch's newer exporter transposes the keys with their planes flattened."""
    outer = kt.made_by("reshape")
    swap = (outer.operands[0] if outer else kt).made_by("transpose")
    if swap and tuple(swap.attrs["perm"][:-2]) == tuple(range(swap.output.rank - 2)):
        k, wanted = swap.operands[0], (*kt.shape[:-2], kt.shape[-1], kt.shape[-2])
        k = inner.operands[0] if outer and (inner := k.made_by("reshape")) else k
        is_swap = swap.attrs["perm"][-1] == swap.output.rank - 2
        if is_swap and same(swap.output.shape[-2:], kt.shape[-2:]) and same(k.shape, wanted):
            return k
    return _swapped(op, kt)


def _unscaled(x: Value) -> tuple[Value, float]:
    """Only by a factor near 1, such as a root of the depth, which moves no overflow."""
    for a, b in (product.operands, product.operands[::-1]) if (product := x.made_by("mul")) else ():
        if 2**-6 <= _factor(b) <= 1 and same(a.shape, x.shape):
            return a, _factor(b)
    return x, 1.0


def _unrepeated(x: Value) -> Value | None:
    """[batch, groups, 1, keys, size], if `x` is that with each group's head repeated."""
    merge = x.made_by("reshape")
    repeat = merge and merge.operands[0].made_by("broadcast")
    if not repeat or x.rank != 4 or repeat.output.rank != 5:
        return None
    batch, groups, share, *rest = repeat.output.shape
    is_source = same(repeat.operands[0].shape, (batch, groups, 1, *rest))
    return (
        repeat.operands[0] if is_source and same(x.shape, (batch, groups * share, *rest)) else None
    )
