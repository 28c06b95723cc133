"""The fused operators that ONNX Runtime's optimisers write."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mlc_ir import Builder, MlcError, Value

from ..ops.common import as_dtype, as_float, refuse
from ..table import standard
from . import retired

ACTIVATIONS = """Clip Elu HardSigmoid HardSwish LeakyRelu ParametricSoftplus Relu ScaledTanh Selu
    Sigmoid Softplus Softsign Tanh ThresholdedRelu"""


def plus(x: Value, *terms: Value | None) -> Value:
    return sum(filter(None, terms), x)


def channels_last_if(op: Builder, is_last: int, x: Value, layer: Callable[[Value], Value]) -> Value:
    """Apply a layer that wants its channels first."""
    if not is_last:
        return layer(x)
    return op.move_axis(layer(op.move_axis(x, source=-1, to=1)), source=1, to=-1)


def _activated(op: Builder, x: Value, kind: str, **attrs: Any) -> Value:
    if not kind:
        return x
    if kind not in ACTIVATIONS.split():
        raise MlcError(f"there is no activation {kind!r}")
    if kind in retired.SPELLINGS:
        return retired.SPELLINGS[kind](op, x, **attrs)
    return standard(op, kind, x, **attrs)


def fused_conv(
    op: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: tuple[float, ...] = (),
    **window: Any,
) -> Value:
    names = ("min", "max") if activation == "Clip" else ("alpha", "beta")
    y = plus(standard(op, "Conv", x, w, bias, **window), residual)
    return _activated(op, y, activation, **dict(zip(names, activation_params, strict=False)))


def nhwc_conv(op: Builder, x: Value, w: Value, bias: Value | None = None, **window: Any) -> Value:
    w = op.move_axis(w, source=-1, to=1)
    return channels_last_if(op, True, x, lambda x: standard(op, "Conv", x, w, bias, **window))


def nhwc_max_pool(op: Builder, x: Value, **window: Any) -> Value:
    return channels_last_if(op, True, x, lambda x: standard(op, "MaxPool", x, **window))


def fused_gemm(op: Builder, *inputs: Value, activation: str = "", **attrs: Any) -> Value:
    keys = [key for key in attrs if key.startswith("activation_")]
    settings = {key.removeprefix("activation_"): attrs.pop(key) for key in keys}
    return _activated(op, standard(op, "Gemm", *inputs, **attrs), activation, **settings)


def fused_matmul(
    op: Builder,
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, batch: int, last: int) -> Value:
        x = op.move_axis(x, source=0, to=-2) if batch else x
        is_vector = x.type.shape is not None and x.rank == 1
        return op.move_axis(x, source=-1, to=-2) if last and not is_vector else x

    y = arranged(a, transBatchA, transA) @ arranged(b, transBatchB, transB)
    return y if alpha == 1 else y * alpha


def fast_gelu(op: Builder, x: Value, bias: Value | None = None) -> Value:
    return op.gelu(plus(x, bias), approximate="tanh")


def quick_gelu(op: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    return standard(op, "Swish", x, alpha=alpha)


def bias_split_gelu(op: Builder, x: Value, bias: Value) -> Value:
    left, right = op.split_by(x + bias, axis=-1, num_outputs=2)
    return left * op.gelu(right)


def _statistics(op: Builder, x: Value, axis: int, epsilon: float, centres: bool) -> list[Value]:
    """A normalisation's mean and inverse deviation, which only training reads."""
    x, axes = as_float(op, x), range(axis, 0 if axis < 0 else x.rank)
    mean = op.reduce_mean(x, axes=axes)
    x, mean = (x - mean, mean) if centres else (x, mean * 0)
    return [mean, 1 / op.sqrt(op.reduce_mean(x * x, axes=axes) + epsilon)]


def simplified_layer_norm(
    op: Builder,
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    y = op.rms_norm(x, scale, axis=axis, epsilon=epsilon)
    if axis >= 0 and x.type.shape is None:
        return [y]
    return [y, _statistics(op, x, axis, epsilon, centres=False)[1]]


def skip_layer_norm(
    op: Builder,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    x = plus(x, bias, skip)
    y = op.layer_norm(x, gamma, beta, epsilon=epsilon)
    return [y, *_statistics(op, x, -1, epsilon, centres=True), x]


def skip_simplified_layer_norm(
    op: Builder,
    x: Value,
    skip: Value,
    gamma: Value,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    x = plus(x, bias, skip)
    y = op.rms_norm(x, gamma, epsilon=epsilon)
    return [y, *_statistics(op, x, -1, epsilon, centres=False), x]


def embed_layer_norm(
    op: Builder,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    places: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    """The results are the normalised sum, the mask's count of ones in each row, and the sum."""
    positions = positions or op.arange(0, op.gather(op.shape(ids), 1), 1)
    x = op.gather(words, ids) + op.gather(places, positions)
    x = x + op.gather(segments, segment_ids) if segment_ids else x
    ones = op.cast(op.equal(mask, 1), to=np.dtype(np.int32)) if mask else ids * 0
    counts = op.reduce_sum(ones, axes=(1,), keepdims=False)
    return [op.layer_norm(x, gamma, beta, epsilon=epsilon), counts, x]


def group_norm(
    op: Builder,
    x: Value,
    gamma: Value,
    beta: Value,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Value:
    factors = [as_dtype(op, value, x.dtype) for value in (gamma, beta)]
    y = channels_last_if(
        op,
        channels_last,
        x,
        lambda x: op.group_norm(x, *factors, num_groups=groups, epsilon=epsilon),
    )
    return op.silu(y) if activation else y


def attend(
    op: Builder,
    qkv: Value,
    mask: Value | None,
    past: Value | None,
    score_bias: Value | None = None,
    *,
    qkv_hidden_sizes: tuple[int, ...] = (),
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    **attrs: Any,
) -> list[Value]:
    """Attention after its projection. The past and the present stack keys on values."""
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    q, k, v = op.split_by(qkv, op.const(qkv_hidden_sizes, np.int64), axis=-1, num_outputs=3)
    pasts = [op.gather(past, index) for index in (0, 1)] if past else []
    y, k, v, _ = op.multi_head_attention(q, k, v, None, mask, score_bias, *pasts, **attrs)
    if len(set(qkv_hidden_sizes)) > 1:
        return [y]
    return [y, op.concat(op.unsqueeze(k, axes=(0,)), op.unsqueeze(v, axes=(0,)), axis=0)]


def attention(
    op: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    score_bias: Value | None = None,
    past_sequence_length: Value | None = None,  # only for a shared buffer
    **attrs: Any,
) -> list[Value]:
    return attend(op, plus(x @ w, bias), mask, past, score_bias, **attrs)


SPELLINGS: dict[str, Callable[..., Any]] = {
    "Attention": attention,
    "BiasAdd": lambda op, x, bias, skip: x + bias + skip,
    "BiasGelu": lambda op, x, bias: op.gelu(x + bias),
    "BiasSplitGelu": bias_split_gelu,
    "EmbedLayerNormalization": embed_layer_norm,
    "ExpandDims": lambda op, x, axis: op.unsqueeze_by(x, axis),
    "FastGelu": fast_gelu,
    "FusedConv": fused_conv,
    "FusedGemm": fused_gemm,
    "FusedMatMul": fused_matmul,
    "GemmFastGelu": lambda op, x, w, bias=None: fast_gelu(op, x @ w, bias),
    "GroupNorm": group_norm,
    "NhwcConv": nhwc_conv,
    "NhwcMaxPool": nhwc_max_pool,
    "QuickGelu": quick_gelu,
    "Range": lambda op, a, b, step=None: op.arange(a, b, step or op.const(1, a.dtype)),
    "SkipLayerNormalization": skip_layer_norm,
    "SkipSimplifiedLayerNormalization": skip_simplified_layer_norm,
    "TransposeMatMul": fused_matmul,
}
