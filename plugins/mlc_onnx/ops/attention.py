"""Rotary embeddings, and ONNX Runtime's attention. Heads are laid out [batch, head, step, size]."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mlc_ir import Builder, MlcError, Type, Value, composite

from .common import along, as_dtype, refuse, same_type


def _heads(op: Builder, x: Value, count: int) -> Value:
    batch, steps, width = x.shape
    x = op.reshape(x, shape=(batch, steps, count, width // count))
    return op.transpose(x, perm=(0, 2, 1, 3))


def _joined(op: Builder, x: Value) -> Value:
    batch, heads, steps, size = x.shape
    return op.reshape(op.transpose(x, perm=(0, 2, 1, 3)), shape=(batch, steps, heads * size))


def _additive(op: Builder, is_seen: Value, fill: float, dtype: Any) -> Value:
    return op.where(is_seen, op.const(0, dtype), op.const(fill, dtype))


def _per_batch(op: Builder, x: Value) -> Value:
    return along(op, as_dtype(op, x, np.int64), 0, 4)


@composite(fallback=same_type)
def rotary_embedding(
    op: Builder,
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    """ONNX's RotaryEmbedding. `x` is [batch, step, width], or is in heads already."""
    heads = x
    if x.rank == 3:
        count = num_heads or x.shape[2] // (2 * cos.shape[-1])
        heads = op.reshape(x, shape=(*x.shape[:2], count, x.shape[2] // count))

    def angles(table: Value) -> Value:
        rows = op.gather(table, positions) if positions else table
        rows = op.slice(rows, axis=2, stop=(rotary_embedding_dim or heads.shape[3]) // 2)
        return op.unsqueeze(rows, axes=(2 if x.rank == 3 else 1,))

    y = op.rotary(heads, angles(cos), angles(sin), interleaved=interleaved)
    return op.reshape(y, shape=x.shape)


@composite(fallback=same_type, onnx="com.microsoft.RotaryEmbedding")
def rotary_embedding_at(
    op: Builder,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: bool = False,
    scale: float = 1.0,
) -> Value:
    """ONNX Runtime's RotaryEmbedding. `positions` may be one number: that of the first step.

    As there, `is_packed_batching` and `scale` change nothing.
    """
    if positions.rank < 2:
        positions = op.reshape(positions, shape=(1, 1)) + op.arange(0, x.shape[-2], 1)
    attrs = {"num_heads": num_heads, "rotary_embedding_dim": rotary_embedding_dim}
    return op.rotary_embedding(x, cos, sin, positions, interleaved=interleaved, **attrs)


def _attention_types(q: Value, *_: Any, qk_output: int = 1, **__: Any) -> list[Type]:
    steps = q.type.shape[:2] if q.type.shape else (None, None)
    others = [Type(q.type.dtype, [None] * 4)] * (3 if qk_output else 2)
    return [Type(q.type.dtype, (*steps, None)), *others]


def _seen_keys(op: Builder, mask: Value, batch: int, keys: int) -> Value | None:
    """Where a mask lets keys through. It holds 0 and 1, or lengths, or ends and then starts."""
    if mask.rank == 2 and mask.shape[1] == 1:
        return None
    if mask.rank > 1:
        return op.unsqueeze(mask, axes=range(1, 5 - mask.rank)) > 0
    at = op.arange(0, keys, 1)
    is_seen = at < _per_batch(op, op.slice(mask, axis=0, stop=batch))
    if mask.shape[0] != 2 * batch:
        return is_seen
    return op.logical_and(is_seen, at >= _per_batch(op, op.slice(mask, axis=0, start=batch)))


@composite(fallback=_attention_types, onnx="com.microsoft.MultiHeadAttention")
def multi_head_attention(
    op: Builder,
    q: Any,
    k: Any = None,
    v: Any = None,
    bias: Value | None = None,
    key_mask: Value | None = None,
    score_bias: Value | None = None,
    past_k: Value | None = None,
    past_v: Value | None = None,
    past_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    unidirectional: bool = False,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
) -> list[Value]:
    """ONNX Runtime's MultiHeadAttention.

    The results are the output, all keys, all values, and the scores before the softmax.
    """
    import ml_dtypes

    refuse(cache_indirection=cache_indirection)
    if v is None:  # packed as [batch, step, head, 3 or 2, size]
        packed = k or q
        shape = (*packed.shape[:2], num_heads * packed.shape[4])
        parts = [op.gather(packed, index, axis=3) for index in range(packed.shape[3])]
        q, k, v = [q] * bool(k) + [op.reshape(part, shape=shape) for part in parts]
    q, k, v = (
        x if x.rank == 4 else _heads(op, _biased(op, x, bias, index * q.shape[2]), num_heads)
        for index, x in enumerate((q, k, v))
    )
    past, presents = past_k.shape[2] if past_k else 0, [k, v]
    if past_k and past_length:  # the caches are buffers of a fixed length
        past = past_length.array.item()
        starts, stop = op.broadcast(op.const(past), shape=q.shape[:1]), past + k.shape[2]
        presents = [op.tensor_scatter(*pair, starts) for pair in ((past_k, k), (past_v, v))]
        k, v = (op.slice(x, axis=2, stop=stop) for x in presents)
    elif past_k:
        presents = k, v = [op.concat(past_k, k, axis=2), op.concat(past_v, v, axis=2)]
    (batch, _, steps, size), keys = q.shape, k.shape[2]
    lowest, mask = float(ml_dtypes.finfo(q.dtype).min), None
    if is_seen := key_mask and _seen_keys(op, key_mask, batch, keys):
        mask = _additive(op, is_seen, max(mask_filter_value, lowest), q.dtype)
    if unidirectional and steps > 1:
        is_past = op.arange(0, keys, 1) <= along(op, op.arange(past, past + steps, 1), 0, 2)
        mask = op.where(is_past, mask or op.const(0, q.dtype), lowest)
    mask = mask + score_bias if mask and score_bias else mask or score_bias
    kt, scale = op.transpose(k, perm=(0, 1, 3, 2)), scale or size**-0.5
    y, scores = op.attention(q, kt, v, mask, scale=scale), q @ kt * scale
    return [_joined(op, y), *presents, scores + mask if mask else scores]


def _biased(op: Builder, x: Value, bias: Value | None, start: int) -> Value:
    return x + op.slice(bias, axis=0, start=start, stop=start + x.shape[2]) if bias else x


def _grouped_types(q: Value, *inputs: Any, **attrs: Any) -> list[Type]:
    y, *others = _attention_types(q, **attrs)
    return [q.type if inputs and inputs[0] else y, *others]


@composite(fallback=_grouped_types, onnx="com.microsoft.GroupQueryAttention")
def group_query_attention(
    op: Builder,
    q: Value,
    k: Any = None,
    v: Any = None,
    past_k: Value | None = None,
    past_v: Value | None = None,
    last: Any = None,
    total: Any = None,
    cos: Value | None = None,
    sin: Value | None = None,
    positions: Value | None = None,
    score_bias: Value | None = None,
    sinks: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm: Value | None = None,
    k_norm: Value | None = None,
    counts: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: bool = True,
    local_window_size: int = -1,
    do_rotary: bool = False,
    rotary_interleaved: bool = False,
    smooth_softmax: int = -1,
    qk_output: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
    sliding_window_cache: bool = False,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int | None = None,
) -> list[Value]:
    """ONNX Runtime's GroupQueryAttention.

    `last` is the position of each batch entry's last token, and `total` the longest's length.

    The new caches are as long as `total` or as the old ones, whichever is more. So sizes are known
    where `total` comes from a shape, as it does in generated models, whatever `last` holds.
    """
    is_quantised = k_scale or v_scale or {k_quant_type, v_quant_type} != {"NONE"}
    refuse(k_scale=is_quantised, sliding_window_cache=sliding_window_cache)
    if last is None or total is None or num_heads % kv_num_heads:
        raise MlcError("it needs both lengths, and as many query heads for each key head")
    sizes = (num_heads, kv_num_heads, kv_num_heads)
    if k is None:
        q, k, v = op.split(_heads(op, q, sum(sizes)), axis=1, sizes=sizes)
    else:
        q, k, v = (_heads(op, x, count) for x, count in zip((q, k, v), sizes, strict=True))
    if q_norm:
        q = op.rms_norm(q, q_norm, epsilon=q_norm_epsilon or qk_norm_epsilon)
        k = op.rms_norm(k, k_norm, epsilon=k_norm_epsilon or qk_norm_epsilon)

    steps, total, last = q.shape[2], total.elements[0], _per_batch(op, last)
    is_prompt = total == steps and not counts  # which is padded on the right, if at all
    starts = (
        op.const([0]) if is_prompt else last + 1 - (_per_batch(op, counts) if counts else steps)
    )
    at = _per_batch(op, starts) + along(op, op.arange(0, steps, 1), 2, 4)
    if do_rotary:
        if positions and is_prompt:  # only the first counts
            positions = op.gather(op.reshape(positions, shape=(-1,)), [[0]]) + op.arange(
                0, steps, 1
            )
        positions = positions or op.reshape(at, shape=(None, steps))
        turn = {"interleaved": rotary_interleaved, "rotary_embedding_dim": 2 * cos.shape[1]}  # type: ignore[union-attr]
        q, k = (op.rotary_embedding(x, cos, sin, positions, **turn) for x in (q, k))
    length = past_k.shape[2] if past_k and past_k.shape[2] > total else total
    if not (is_prompt and length == steps):
        starts = op.broadcast(op.reshape(starts, shape=(-1,)), shape=q.shape[:1])
        k = op.extend_cache(past_k or op.slice(k, axis=2, stop=0), k, starts, length=length)
        v = op.extend_cache(past_v or op.slice(v, axis=2, stop=0), v, starts, length=length)

    columns = op.arange(0, total, 1)
    is_seen = columns <= (op.minimum(at, last) if causal else last)
    if local_window_size > 0:
        is_seen = op.logical_and(is_seen, columns > at - local_window_size)
    mask = _additive(op, is_seen, -math.inf, q.dtype)
    mask = mask + op.slice(score_bias, axis=3, stop=total) if score_bias else mask
    sinks = sinks or (op.const([0], q.dtype) if smooth_softmax == 1 else None)
    keys, values = (op.slice(x, axis=2, stop=total) for x in (k, v))
    y, *scores = _attend_in_groups(op, q, keys, values, mask, sinks, scale, softcap, qk_output)
    if local_window_size > 0 and steps > 1:  # padding may lie beyond the window of every key
        y = op.where(at - last < local_window_size, y, 0)
    return [_joined(op, y), k, v, *scores]


def _attend_in_groups(
    op: Builder,
    q: Value,
    k: Value,
    v: Value,
    mask: Value,
    sinks: Value | None,
    scale: float,
    softcap: float,
    qk_output: int,
) -> list[Value]:
    """The query heads that share a key head lie along an axis of their own, so no key is copied."""
    (batch, heads, steps, size), (_, groups, keys, _) = q.shape, k.shape
    scale, share = scale or size**-0.5, heads // groups

    def grouped(x: Value) -> Value:
        planes = (groups, share) if x.shape[1] == heads else (x.shape[1], 1)
        return op.reshape(x, shape=(x.shape[0], *planes, *x.shape[2:]))

    kt, v = op.transpose(grouped(k), perm=(0, 1, 2, 4, 3)), grouped(v)
    if not (sinks or softcap or qk_output):
        y = op.attention(grouped(q), kt, v, grouped(mask), scale=scale)
        return [op.reshape(y, shape=q.shape)]
    scores = op.reshape(grouped(q) @ kt * scale, shape=(batch, heads, steps, keys))
    scores = (op.tanh(scores / softcap) * softcap if softcap else scores) + mask
    if sinks:  # one more score, which takes its share and has no value
        column = op.broadcast(along(op, sinks, 1, 4), shape=(batch, heads, steps, 1))
        weights = op.slice(op.softmax(op.concat(scores, column, axis=3)), axis=3, stop=keys)
    else:
        weights = op.softmax(scores)
    y = op.reshape(grouped(weights) @ v, shape=q.shape)
    return [y, *[[], [op.where(mask > -math.inf, scores, 0)], [weights]][qk_output]]
