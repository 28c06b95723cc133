"""Finds the functions that exporters spell out, so that backends can compute them directly."""

from __future__ import annotations

import math

import numpy as np

import mlc
from mlc import Builder, Context, Graph, Value
from mlc_ir import Rule, same

from .attention import attention
from .sensitivity import risks_in
from .simplify import merge_duplicates

EXACTLY, SIX_DIGITS = 0.0, 2e-6  # tolerances for a pattern's constants


def _is_float(x: Value) -> bool:
    return x.dtype in (np.float32, np.float64)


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


@mlc.rule(
    lambda op, x, *, flat, axis, shape: op.reshape(
        op.softmax(op.reshape(x, shape=flat), axis=axis), shape=shape
    )
)
def flat_softmax(op: Builder, x: Value, flat: tuple[int, ...], axis: int) -> Value | None:
    """ONNX's version converter flattens the rows, which would hide attention."""
    is_last = x.rank > len(flat) and axis % len(flat) == len(flat) - 1
    return op.softmax(x) if is_last and same(flat[-1], x.shape[-1]) else None


canonicalise = mlc.rewrite_pass(
    "canonicalise", [square, cube, times_one, same_cast, flat_softmax], "lower"
)


@mlc.graph_pass("lower", after=["canonicalise"])
def recognise(graph: Graph, context: Context) -> None:
    """Recognise attention, Mish, SiLU and GELU."""
    merge_duplicates.run(graph, context)
    # These use another formula for the same function.
    activations = [] if context.options.exact else [silu, gelu, *_with_other_zeros(graph)]
    mlc.rewrite_pass("recognise", [attention, *activations]).run(graph, context)
