"""Random numbers. These rules never wait for a size: a postponed node counts as pure."""

from __future__ import annotations

from typing import Any

import numpy as np

from mlc_ir import Builder, Value

from .common import cast, filled, i64, length, vector

# The largest number below 1. Rounding a draw to the dtype must not give 1.
BELOW_ONE = {"float16": 1 - 2**-11, "bfloat16": 1 - 2**-8, "float32": 1 - 2**-24}


def _draw(op: Builder, kind: str, shape: Value, dtype: str, seed: int, seed2: int) -> Value:
    """Two seeds of zero mean none. The mix fits a float32, which is how ONNX stores it."""
    mixed = np.random.SeedSequence([seed % 2**64, seed2 % 2**64]).generate_state(1)[0] >> 8
    like = filled(op, 0, np.float64 if dtype == "float64" else np.float32, vector(op, shape))
    attrs = {"seed": float(mixed) if seed or seed2 else None}
    return op.emit(f"random_{kind}_like", [like], attrs)[0]


def uniform(op: Builder, shape: Value, *, dtype: str, **seeds: Any) -> Value:
    return op.minimum(_draw(op, "uniform", shape, dtype, **seeds), BELOW_ONE.get(dtype, 1))


def normal(op: Builder, shape: Value, *, dtype: str, **seeds: Any) -> Value:
    return _draw(op, "normal", shape, dtype, **seeds)


def uniform_int(op: Builder, shape: Value, low: Value, high: Value, **seeds: Any) -> Value:
    width = cast(op, high, np.float64) - cast(op, low, np.float64)
    drawn = op.floor(_draw(op, "uniform", shape, "float64", **seeds) * width)
    return op.minimum(cast(op, drawn + cast(op, low, np.float64), low.dtype), high - 1)


def shuffle(op: Builder, x: Value, **seeds: Any) -> Value:
    if x.type.shape == ():
        return x
    count = vector(op, length(op, x))
    return op.gather(x, op.top_k(_draw(op, "uniform", count, "float64", **seeds), count)[1])


def multinomial(op: Builder, logits: Value, count: Value, **seeds: Any) -> Value:
    """The largest logit after Gumbel noise is a draw from the softmax."""
    shape = vector(op, length(op, logits), i64(op, count), length(op, logits, 1))
    noise = -op.log(-op.log(_draw(op, "uniform", shape, "float64", **seeds)))
    rows = op.unsqueeze(cast(op, logits, np.float64), axes=(1,))
    return op.arg_max(rows + noise, axis=2, keepdims=False)
