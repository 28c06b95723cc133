"""Lets a convolution of quantised tensors sum their integers, and scale the result."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import mlc
from mlc import Builder, Context, Graph, Node, Value
from mlc_ir import CORE_OPS, Array, normal_axis, same

from .narrow import BITS, F32, MAX_DEPTH

BYTES = ("int8", "uint8")


@dataclass(frozen=True)
class Quantised:
    """Integers, with factors for the whole tensor or along its first axis."""

    whole: Value
    zero: Value
    scale: Value | None = None


def _with_zero(op: Builder, whole: Value, zero: Value | None) -> Quantised:
    return Quantised(whole, zero or op.const(np.zeros((), whole.dtype)))


def _quantised(op: Builder, value: Value) -> Quantised | None:
    """What a value was dequantised from, through views that keep its first axis."""
    node = value.producer
    if not node or not all(v.type.is_static and v.size for v in node.operands):
        return None
    if node.op.name == "dynamic_range":
        parts = op.expand(node.op, node.inputs, node.attrs)
        return _quantised(op, parts[0]) if parts else None
    if node.op.name == "dequantize_linear":
        whole, scale, zero = (*node.inputs, None)[:3]
        assert whole is not None and scale is not None
        is_first = same(scale.shape[:1], (scale.size,)) and same(scale.size, whole.shape[0])
        is_first &= scale.rank > 1 or normal_axis(node.attrs["axis"], max(whole.rank, 2)) == 0
        fits = same(scale.size, 1) or (is_first and not node.attrs["block_size"])
        return replace(_with_zero(op, whole, zero), scale=scale) if fits else None
    if node.op.name not in ("transpose", "reshape") or not node.operands[0].rank:
        return None
    keeps_first = node.attrs.get("perm", [0])[0] == 0
    if not (keeps_first and same(node.operands[0].shape[:1], value.shape[:1])):
        return None
    source = _quantised(op, node.operands[0])
    return source and replace(source, whole=op.emit(node.op, [source.whole], node.attrs)[0])


def _along_first(op: Builder, factor: Value, rank: int) -> Value:
    return op.reshape(factor, shape=() if same(factor.size, 1) else (-1, *[1] * (rank - 1)))


def _channels_last(op: Builder, x: Value) -> Value:
    return op.transpose(x, perm=(0, *range(2, x.rank), 1))


def _channels_first(op: Builder, x: Value) -> Value:
    return op.transpose(x, perm=(0, x.rank - 1, *range(1, x.rank - 1)))


def _window(graph: Graph, node: Node) -> dict[str, Any]:
    """The attributes that `convolve` would have, with the padding worked out."""
    op = graph.builder(node)
    with graph.recording() as added:
        op.expand(CORE_OPS["conv"], [op.cast(v, to=F32) for v in node.operands[:2]], node.attrs)
    attrs = next(each.attrs for each in added if each.op.name == "convolve")
    return {key: attrs[key] for key in ("strides", "pads", "dilations", "groups")}


def _sums(op: Builder, node: Node, x: Quantised, w: Quantised, context: Context) -> Value | None:
    """Channels last. Thin groups that the backend passes over are summed in floats, if exactly."""
    if w.whole.const is None or w.zero.const is None or w.whole.dtype.name not in BITS:
        return None
    if x.whole.dtype.name not in BYTES or x.zero.dtype != x.whole.dtype:
        return None
    dtype = np.uint8 if w.whole.dtype == np.uint8 else np.int8
    weights = np.moveaxis(w.whole.array, (0, 1), (-1, -2)).astype(dtype, copy=False)
    zeros: Array = w.zero.array.reshape(-1).astype(dtype)
    image, window = _channels_last(op, x.whole), _window(op.graph, node)
    sums = op.convolve_integer(image, weights, op.reshape(x.zero, shape=(-1,)), zeros, **window)
    if sums.producer and context.claims(sums.producer):
        return sums
    if window["groups"] == 1 or math.prod(weights.shape[:-1]) * 255**2 > 2**24:
        return None
    centred = op.cast(image, to=F32) - _along_first(op, op.cast(x.zero, to=F32), image.rank)
    return op.convolve(centred, weights.astype(F32) - zeros, **window, exact=True)


def _conv(op: Builder, node: Node, context: Context) -> Value | None:
    image, weights, *bias = node.operands
    if image.dtype != F32 or math.prod(weights.shape[1:]) > MAX_DEPTH:
        return None
    if not (w := _quantised(op, weights)) or not (x := _quantised(op, image)):
        return None
    if not (sums := _sums(op, node, x, w, context)):
        return None
    assert x.scale is not None and w.scale is not None
    by_image = _along_first(op, op.cast(x.scale, to=F32), image.rank)
    by_filter = op.reshape(op.cast(w.scale, to=F32), shape=(-1,))
    y = sums if sums.dtype == F32 else op.cast(sums, to=F32)
    y = y * (by_filter * by_image) if by_image.const is not None else y * by_filter * by_image
    return _channels_first(op, y + bias[0] if bias else y)


def _conv_integer(op: Builder, node: Node, context: Context) -> Value | None:
    x, w, x_zero, w_zero = (*node.inputs, None, None)[:4]
    assert x is not None and w is not None
    if (x_zero and x_zero.size != 1) or (w_zero and w_zero.shape not in ((), (1,), w.shape[:1])):
        return None
    sums = _sums(op, node, _with_zero(op, x, x_zero), _with_zero(op, w, w_zero), context)
    if sums and sums.dtype == F32:
        sums = op.cast(sums, to=node.output.dtype)
    return sums and _channels_first(op, sums)


def _quantise_channels_last(graph: Graph, node: Node) -> None:
    """The range is the same in any order, and the transposes can then cancel."""
    op = graph.builder(node)
    whole, *factors = op.emit(node.op, [_channels_last(op, node.operands[0])], node.attrs)
    graph.replace(node, [_channels_first(op, whole), *factors])


REWRITES = {"conv": _conv, "conv_integer": _conv_integer}


def _lower(graph: Graph, node: Node, context: Context) -> None:
    name, values = node.op.name, (*node.operands, *node.outputs)
    if name not in (*REWRITES, "qlinear_conv") or not all(v.type.is_static for v in values):
        return
    op, source = graph.builder(node, fold=True), node.operands[0].made_by("dynamic_quantize_linear")
    with graph.recording() as added:
        if name in REWRITES:
            result = REWRITES[name](op, node, context)
        else:
            result = op.expand(node.op, node.inputs, node.attrs)
    if result:
        graph.replace(node, result)
    graph.prune(added)
    if result and source and source.graph is graph:
        _quantise_channels_last(graph, source)
    for part in added if name not in REWRITES else ():
        if part.graph is graph:
            _lower(graph, part, context)


@mlc.graph_pass("lower", after=["narrow_products"], before=["widen_weights"])
def narrow_convolutions(graph: Graph, context: Context) -> None:
    """Let convolutions read quantised operands, not their dequantised copies."""
    for node in graph:
        _lower(graph, node, context)
