"""Finds the functions that exporters spell out, so that backends can compute them directly."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import mlc
from mlc import Builder, Context, Graph, Value
from mlc_ir import Rule, normal_axis

from .sensitivity import risks_in
from .simplify import merge_duplicates

EXACTLY, SIX_DIGITS = 0.0, 2e-6  # tolerances for a pattern's constants
LEAST_SCALE = 2.0**-126  # of attention: a smaller one has no reciprocal in float32
Pattern = Callable[..., Value]


def _is_float(x: Value) -> bool:
    return x.dtype in (np.float32, np.float64)


def _is_scalar(value: Value) -> bool:
    return value.const is not None and value.size == 1


@mlc.rule(lambda op, x: x**2, tolerance=EXACTLY)
def square(op: Builder, x: Value) -> Value:
    return x * x


@mlc.rule(lambda op, x: x**3, when=_is_float, tolerance=EXACTLY)
def cube(op: Builder, x: Value) -> Value:
    return x * x * x


@mlc.rule(lambda op, x: x * 1, lambda op, x: x / 1, lambda op, x: x**1, tolerance=EXACTLY)
def times_one(op: Builder, x: Value) -> Value:
    return x


@mlc.rule(lambda op, x, *, to: op.cast(x, to=to), when=lambda x, to: x.dtype == to)
def same_cast(op: Builder, x: Value) -> Value:
    return x


@mlc.rule(
    lambda op, x, g, b, *, axis, eps: op.layer_norm(x, g, b, axis=axis, epsilon=eps),
    lambda op, x, g, *, axis, eps: op.layer_norm(x, g, axis=axis, epsilon=eps),
)
def bare_layer_norm(
    op: Builder, x: Value, g: Value, axis: int, eps: float, b: Value | None = None
) -> Value:
    """The scale and the bias come back as an epilogue."""
    y = op.layer_norm(x, axis=axis, epsilon=eps) * g
    return y if b is None else y + b


def _normalised(finish: Callable[[Builder, Value, Value], Value]) -> Pattern:
    def pattern(op: Builder, x: Value, eps: Value, *, axes: Any) -> Value:
        centred = x - op.reduce_mean(x, axes=axes)
        return finish(op, centred, op.sqrt(op.reduce_mean(centred * centred, axes=axes) + eps))

    return pattern


@mlc.rule(
    _normalised(lambda op, centred, deviation: centred / deviation),
    _normalised(lambda op, centred, deviation: centred * op.reciprocal(deviation)),
    when=lambda x, eps, axes: _is_float(x) and _is_scalar(eps) and axes in ((-1,), (x.rank - 1,)),
)
def layer_norm(op: Builder, x: Value, eps: Value) -> Value:
    return op.layer_norm(x, epsilon=float(eps.array.item()))


def _attention(scaled: Callable[[Value, Value], Value], masked: bool) -> Pattern:
    def pattern(op: Builder, q: Any, kt: Any, v: Any, s: Any, mask: Any, *, axis: int) -> Value:
        scores = scaled(q @ kt, s)
        return op.softmax(scores + mask if masked else scores, axis=axis) @ v

    return pattern


def _attention_rule(scaled: Callable[[Value, Value], Value], power: int) -> Rule:
    def attention(
        op: Builder, q: Value, kt: Value, v: Value, axis: int, s: Any = None, mask: Any = None
    ) -> Value | None:
        if not _is_float(q) or (s and not (_is_scalar(s) and abs(s.array.item()) > LEAST_SCALE)):
            return None
        fits = q.rank >= 2 and q.shape[:-2] == kt.shape[:-2] == v.shape[:-2]
        if not fits or min(kt.rank, v.rank) < 2 or (s and s.rank > q.rank):
            return None
        scores = (*q.shape[:-1], kt.shape[-1])
        if mask and np.broadcast_shapes(scores, mask.shape) != scores:
            return None
        if normal_axis(axis, q.rank) != q.rank - 1:
            return None
        return op.attention(q, kt, v, mask, scale=float(s.array.item()) ** power if s else 1.0)

    return mlc.rule(_attention(scaled, True), _attention(scaled, False))(attention)


@mlc.rule(lambda op, x: x * op.sigmoid(x), when=_is_float)
def silu(op: Builder, x: Value) -> Value:
    return op.silu(x)


@mlc.rule(
    lambda op, x: x * (op.erf(x / math.sqrt(2)) + 1) * 0.5, when=_is_float, tolerance=SIX_DIGITS
)
def gelu(op: Builder, x: Value) -> Value:
    return op.gelu(x)


def _with_other_zeros(graph: Graph) -> list[Rule]:
    """Spelt out, these round to zero far sooner, which a comparison or a divisor would notice."""
    risks = risks_in(graph)

    def is_safe(x: Value) -> bool:
        return _is_float(x) and not risks[x]

    @mlc.rule(
        lambda op, x: x * op.tanh(op.softplus(x)),
        lambda op, x: x * op.tanh(op.log(1 + op.exp(x))),
        lambda op, x: x * op.tanh(op.log1p(op.exp(x))),
        when=is_safe,
        tolerance=EXACTLY,
    )
    def mish(op: Builder, x: Value) -> Value:
        return op.mish(x)

    @mlc.rule(
        lambda op, x: x * (op.tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1) * 0.5,
        when=is_safe,
        tolerance=SIX_DIGITS,
    )
    def tanh_gelu(op: Builder, x: Value) -> Value:
        return op.gelu(x, approximate="tanh")

    return [mish, tanh_gelu]


canonicalise = mlc.rewrite_pass(
    "canonicalise", [square, cube, times_one, same_cast, bare_layer_norm], "lower"
)
# These do the arithmetic that the model spells out.
_STRUCTURES = [
    layer_norm,
    _attention_rule(lambda scores, s: scores * s, 1),
    _attention_rule(lambda scores, s: scores / s, -1),
    _attention_rule(lambda scores, s: scores, 0),
]


@mlc.graph_pass("lower", after=["canonicalise"])
def recognise(graph: Graph, context: Context) -> None:
    """Recognise LayerNorm, attention, Mish, SiLU and GELU."""
    merge_duplicates.run(graph, context)
    # These use another formula for the same function.
    activations = [] if context.options.exact else [silu, gelu, *_with_other_zeros(graph)]
    mlc.rewrite_pass("recognise", _STRUCTURES + activations).run(graph, context)
