"""Shortens the way from one quantised tensor to the next.

Scales are folded into one factor for each integer operand, and activations into the range. What
only moves elements, or takes their maximum, does so on bytes.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import mlc
from mlc import ELEMENTWISE, Builder, Context, Graph, Node, Value
from mlc_ir import VIEW, Array

from .narrow import F32
from .narrow_windows import BYTES

MAX_NESTING = 8


def _peeled(x: Value, name: str) -> tuple[Value, Array] | None:
    """The operands of `x op constant`."""
    node = x.made_by(name)
    if not node or node.operands[1].const is None or not np.isfinite(node.operands[1].const).all():
        return None
    return node.operands[0], node.operands[1].const


def _less_number(x: Value, name: str, default: float) -> tuple[Value, float]:
    """The same for a single number, as if there were one where there is none."""
    found = _peeled(x, name)
    is_number = found and found[1].size == 1 and found[1].ndim <= found[0].rank
    return (found[0], found[1].item()) if found and is_number else (x, default)


def _centred_bytes(x: Value) -> tuple[Value, float] | None:
    """The operands of `float(bytes) - zero`."""
    wide, zero = _less_number(x, "sub", 0)
    cast = wide.made_by("cast") if x.dtype == F32 else None
    return (cast.operands[0], zero) if cast and cast.operands[0].dtype.name in BYTES else None


@dataclass(frozen=True)
class Grid:
    """What is rounded to. `low` and `high` count steps from the zero point."""

    dtype: np.dtype[Any]
    scale: float
    zero: float
    low: float
    high: float

    @staticmethod
    def of(node: Node) -> tuple[Value, Grid] | None:
        """For the cast that ends a quantisation: its real input, and its grid."""
        if node.op.name != "cast" or node.output.dtype.name not in BYTES:
            return None
        x, high = _less_number(node.operands[0], "minimum", np.nan)
        x, low = _less_number(x, "maximum", np.nan)
        x, zero = _less_number(x, "add", 0)
        limits, rounding = np.iinfo(node.output.dtype), x.made_by("round")
        if not rounding or x.dtype != F32 or (low, high) != (limits.min, limits.max):
            return None
        x, scale = _less_number(rounding.operands[0], "div", 1)
        grid = Grid(node.output.dtype, scale, zero, low - zero, high - zero)
        return (x, grid) if scale > 0 and zero % 1 == 0 and low <= zero <= high else None

    def after(self, x: Value) -> tuple[Value, Grid]:
        """With the clipping that gives `x` taken into the range."""
        for name, bound in (("maximum", "low"), ("minimum", "high")):
            inner, limit = _less_number(x, name, np.nan)
            if inner is not x:
                steps = np.rint(F32.type(limit) / F32.type(self.scale)).clip(self.low, self.high)
                return replace(self, **{bound: float(steps)}).after(inner)  # type: ignore[arg-type]
        return x, self


@dataclass
class Rewriter:
    context: Context
    op: Builder = field(init=False)  # at the node that is being rewritten
    # The floats behind bytes and their zero point, until another kernel runs.
    recent: dict[tuple[Value, float], Value] = field(default_factory=dict)
    sums: set[Value] = field(default_factory=set)  # of float convolutions of whole numbers

    def centred(self, whole: Value, zero: float) -> Value:
        pad = whole.made_by("pad")
        if pad and (pad.attrs["mode"], pad.attrs["value"]) == ("constant", zero):
            return self.op.pad(self.centred(pad.operands[0], zero), pads=pad.attrs["pads"])
        if (whole, zero) in self.recent:
            return self.recent[whole, zero]
        return self.op.cast(whole, to=F32) - zero if zero else self.op.cast(whole, to=F32)

    def divided(self, x: Value, scale: float, nesting: int) -> Value | None:
        """`x / scale`, if `x` is a sum of constants and of their products with integers."""
        if x.const is not None:
            return self.op.const(part) if np.isfinite(part := x.const / scale).all() else None
        if nesting and (add := x.made_by("add")) and len(x.uses) == 1:
            a, b = (self.divided(term, scale, nesting - 1) for term in add.operands)
            return a and b and a + b
        if not (product := _peeled(x, "mul")):
            return None
        whole, factor = product[0], product[1] / scale
        if not (np.abs(factor) < 2**64).all():
            return None
        if found := _centred_bytes(whole):
            return self.centred(*found) * factor
        cast = whole.made_by("cast")
        is_sum = whole in self.sums or (cast and cast.operands[0].dtype == np.int32)
        return whole * factor if is_sum else None

    def moved(self, node: Node, grid: Grid, nesting: int) -> Value | None:
        parts = [self.quantised(part, grid, nesting) for part in node.operands]
        if not all(parts):
            return None
        is_padded = node.op.name == "pad"
        attrs = {**node.attrs, "value": int(grid.zero)} if is_padded else node.attrs
        result = self.op.emit(node.op, parts, attrs)[0]
        return result if result.producer and self.context.claims(result.producer) else None

    def quantised(self, x: Value, grid: Grid, nesting: int = MAX_NESTING) -> Value | None:
        centred, scale = _less_number(x, "mul", np.nan)
        source = _centred_bytes(centred) if scale == grid.scale else None
        if source and (source[0].dtype, source[1]) == (grid.dtype, grid.zero):
            return source[0]
        if nesting and x.producer and len(x.uses) == 1 and _only_moves(x.producer):
            return self.moved(x.producer, grid, nesting - 1)
        x, grid = grid.after(x)
        if not (steps := self.divided(x, grid.scale, nesting)):
            return None
        steps = self.op.round(self.op.minimum(self.op.maximum(steps, grid.low), grid.high))
        whole = self.op.cast(steps + grid.zero if grid.zero else steps, to=grid.dtype)
        self.recent[whole, grid.zero] = steps
        return whole

    def rewritten(self, node: Node) -> Value | None:
        if found := Grid.of(node):
            return self.quantised(*found)
        if node.op.name == "convolve" and (source := _centred_bytes(node.operands[0])):
            result = self.op.emit(node.op, [self.centred(*source), node.operands[1]], node.attrs)[0]
            self.sums.add(result)
            return result
        return None


def _only_moves(node: Node) -> bool:
    if node.op.name == "pad":
        return bool(node.attrs["value"] == 0)
    if node.op.name == "pool":
        return bool(node.attrs["kind"] == "max")
    return node.op.name in ("reshape", "transpose", "slice", "concat")


@mlc.graph_pass("lower", after=["sink_views"], before=["fold_pads"])
def requantise(graph: Graph, context: Context) -> None:
    """Go from integers to the next bytes with one factor each, and keep bytes where they move."""
    if context.options.exact:
        return
    rewriter = Rewriter(context)
    for node in graph:
        if node.op.name in ("cast", "convolve") and node.outputs[0].type.is_static:
            rewriter.op = graph.builder(node, fold=True)
            with np.errstate(all="ignore"):
                if result := rewriter.rewritten(node):
                    graph.replace(node, result)
        if not {ELEMENTWISE, VIEW} & set(node.op.traits) and node.op.name != "pad":
            rewriter.recent.clear()
    graph.prune()
