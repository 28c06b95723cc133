"""Folds pads and per-channel arithmetic into convolutions and matrix products."""

from __future__ import annotations

import math

import numpy as np

import mlc
from mlc import Context, Graph, Node, Value
from mlc_ir import VIEW, Array, same, typical

from .sensitivity import risks_in
from .strides import WINDOWS

# Scaling the weights at run time must save this many times the work that it costs.
MIN_GATE_SAVING = 4
# Factors and offsets are folded only within this factor of 1. A larger factor could overflow a
# term where the sum does not, and adding and subtracting a large offset is a way to round.
MODERATE = 2.0**16


def _replace(graph: Graph, node: Node, result: Value, *absorbed: Node) -> None:
    """Like `graph.replace`, for a result that also stands for these earlier nodes."""
    assert result.producer is not None
    sources = (source for each in (*absorbed, node) for source in each.sources)
    result.producer.sources = tuple(dict.fromkeys(sources))
    graph.replace(node, result)


@mlc.graph_pass("lower", after=["sink_views"])
def fold_pads(graph: Graph, context: Context) -> None:
    """Let a window's own padding do the work of a `pad` before it."""
    for node in graph:
        pad = node.operands[0].made_by("pad") if node.op.name in WINDOWS else None
        zero = node.operands[2].const if node.op.name == "convolve_integer" else 0
        if not pad or pad.attrs["mode"] != "constant" or np.any(pad.attrs["value"] != zero):
            continue
        batch, *spatial, channels = pad.attrs["pads"]
        pads = [[a + c, b + d] for (a, b), (c, d) in zip(spatial, node.attrs["pads"], strict=True)]
        if any(batch + channels) or not _zeros_are_neutral(node, pad.operands[0], pads):
            continue
        inputs, attrs = [pad.inputs[0], *node.inputs[1:]], {**node.attrs, "pads": pads}
        _replace(graph, node, graph.builder(node).emit(node.op, inputs, attrs)[0], pad)


def _zeros_are_neutral(window: Node, x: Value, pads: list[list[int]]) -> bool:
    """In a maximum they are if nothing is negative, and each window meets a real element."""
    if window.attrs.get("kind") != "max":
        return True
    floor = x.made_by("maximum")
    bounded = floor and any(v.const is not None and (v.const >= 0).all() for v in floor.operands)
    meets = all(
        pad[0] < size > pad[1] for pad, size in zip(pads, window.attrs["kernel"], strict=True)
    )
    whole = x.type.nbytes > 0 and set(window.attrs["dilations"]) == {1}
    return bool(bounded or x.made_by("relu")) and meets and whole


@mlc.graph_pass("lower", after=["hoist_strides"])
def fold_scales(graph: Graph, context: Context) -> None:
    """Fold per-channel factors, as batch normalisation leaves them, into the weights."""
    if context.options.exact:
        return
    risks = risks_in(graph)
    for node in graph:
        if node.op.name in AFFINE and not risks[node.output] and context.claims(node):
            _fold_affine(graph, node)
    risks = risks_in(graph)
    for node in graph:
        if node.op.name == "convolve" and not risks[node.output] and context.claims(node):
            _fold_gate(graph, node)


# Each op as (factor, offset), given its constant operand.
AFFINE = {
    "add": lambda c: (None, c),
    "sub": lambda c: (None, -c),
    "mul": lambda c: (c, None),
    "div": lambda c: (1 / c, None),
}


def _per_channel(node: Node | None) -> tuple[Value, Array] | None:
    """The operands of `x op constant`, where the constant varies only along the last axis."""
    if node is None or node.output.dtype not in (np.float32, np.float64):
        return None
    x, c = node.operands
    if x.const is not None and mlc.COMMUTATIVE in node.op.traits:
        x, c = c, x
    if (
        c.const is None
        or not same(x.type.shape, node.output.type.shape)
        or c.size != math.prod(c.shape[-1:])
    ):
        return None
    return (x, c.const.reshape(-1)) if len(x.uses) == 1 else None


def _fold_affine(graph: Graph, node: Node) -> None:
    if not (operands := _per_channel(node)):
        return
    x, constant = operands
    add = x.made_by("add")
    product, bias = _per_channel(add) or (x, None)
    anchor = product.made_by("convolve", "matmul")
    if not anchor or anchor.operands[1].const is None or anchor.operands[1].rank < 2:
        return
    if bias is not None and not (np.abs(bias) < MODERATE).all():
        return
    with np.errstate(all="ignore"):
        factor, offset = AFFINE[node.op.name](constant)
    op, absorbed = graph.builder(node), [add] if add and bias is not None else []
    if factor is None:
        if bias is not None and (np.abs(constant) < MODERATE).all():
            _replace(graph, node, product + (bias + offset), *absorbed)
        return
    if not _is_tame(factor, node):
        return
    try:
        with np.errstate(over="raise", under="raise"):
            weights = anchor.operands[1].array * factor
            bias = None if bias is None else bias * factor
    except FloatingPointError:
        return
    op.sources = anchor.sources
    scaled = op.emit(anchor.op, [anchor.operands[0], weights], anchor.attrs)[0]
    if bias is None:
        _replace(graph, node, scaled, anchor)
    else:
        _replace(graph, node, scaled + bias, *absorbed)


def _is_tame(factor: Array, node: Node) -> bool:
    """A negative factor makes a sum of zeros -0, and folded +0. Only adding to it hides that."""
    is_added = all(user and user.op.name in ("add", "sub") for user, _ in node.output.uses)
    size = np.abs(factor) if is_added else factor
    return bool(((size > 1 / MODERATE) & (size < MODERATE)).all())


def _is_gate(value: Value) -> bool:
    """Whether it is known to be of moderate size, as a sigmoid or a clipped value is."""
    node = value.producer
    if node is None:
        return False
    if VIEW in node.op.traits:
        return _is_gate(node.operands[0])
    if node.op.name in ("mul", "div", "minimum"):
        x, c = sorted(node.operands, key=lambda operand: operand.const is not None)
        if not _is_moderate(c) or (node.op.name == "div" and c is node.operands[0]):
            return False
        floor = x.made_by("maximum") if node.op.name == "minimum" else None
        return _is_gate(x) or bool(floor and any(_is_moderate(v, -1) for v in floor.operands))
    return node.op.name in ("sigmoid", "tanh", "softmax", "hard_sigmoid")


def _is_moderate(value: Value, least: float = 1 / MODERATE) -> bool:
    return value.const is not None and bool(
        ((value.const > least) & (value.const < MODERATE)).all()
    )


def _fold_gate(graph: Graph, conv: Node) -> None:
    """Before a 1x1 convolution, a gate with one factor per channel can scale the weights."""
    gated, weights = conv.operands
    gate, attrs = gated.made_by("mul"), conv.attrs
    *kernel, depth, filters = weights.shape
    plain = {*kernel, *attrs["strides"], attrs["groups"]} == {1} and all(
        same(pad, (0, 0)) for pad in attrs["pads"]
    )
    if not (gate and plain and len(gated.uses) == 1 and gated.dtype == np.float32):
        return
    x, factor = sorted(gate.operands, key=lambda value: -typical(value.size))
    batch, *spatial, _ = gated.shape
    if not same((x.shape, factor.shape), (gated.shape, (batch, *kernel, depth))):
        return
    if typical(math.prod(spatial)) >= MIN_GATE_SAVING * filters and _is_gate(factor):
        op = graph.builder(conv, fold=True)
        op.sources = gate.sources
        column = op.reshape(factor, shape=(batch, *kernel[1:], depth, 1))
        _replace(graph, conv, x @ (op.reshape(weights, shape=(depth, filters)) * column))
