"""Finds attention however it is spelt: a product, scales and masks, a softmax, and a product."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

import mlc
from mlc import Builder, Node, Value
from mlc_ir import broadcast_shapes, normal_axis, same

LEAST_SCALE = 2.0**-126  # a smaller one has no reciprocal in float32
MAX_STEPS = 12  # between two products
STEPS = ("reshape", "mul", "div", "add", "where", "transpose")


def factor_of(value: Value) -> float:
    """The number in a constant of one element, and 0 for anything else."""
    return float(value.array.item()) if value.const is not None and value.size == 1 else 0


def swapped(op: Builder, x: Value) -> Value:
    return op.transpose(x, perm=(*range(x.rank - 2), x.rank - 1, x.rank - 2))


def _is_zero(value: Value) -> bool:
    return value.const is not None and value.size == 1 and not value.array.any()


def _scales_heads(value: Value) -> bool:
    """Whether it is a constant for each plane, too near 1 to move an overflow."""
    if value.const is None or value.size == 1 or value.shape[-2:] != (1, 1):
        return False
    return bool(((abs(value.array) > 2**-8) & (abs(value.array) < 2**8)).all())


def _way_back(x: Value, ends: tuple[str, ...], room: int = MAX_STEPS) -> list[Node] | None:
    """The nodes from one of `ends` to `x`, if nothing else needs what they compute."""
    node = x.made_by(*ends, *STEPS)
    readers = [n for n in x.consumers if n.op.name != "is_nan"]
    if not node or not room or len(readers) > 1 or x.is_output or x.rank < 2:
        return None
    if node.op.name in ends:
        return [node]
    ways = (_way_back(each, ends, room - 1) for each in node.operands if each.dtype == x.dtype)
    return next(([*way, node] for way in ways if way and _keeps_planes(way[-1].output, node)), None)


def _keeps_planes(x: Value, node: Node) -> bool:
    y = node.output
    if node.op.name == "transpose":
        return tuple(node.attrs["perm"]) == (*range(x.rank - 2), x.rank - 1, x.rank - 2)
    kept = slice(-2 if node.op.name == "reshape" else None, None)
    return same(x.shape[kept], y.shape[kept])


def _are_plain(*terms: str) -> bool:
    """Whether these terms of an einsum have distinct letters, and no dots."""
    return all(term.isalpha() and len(set(term)) == len(term) > 1 for term in terms)


def _ordered(op: Builder, x: Value, labels: str, wanted: str) -> Value | None:
    """With its axes in the wanted order, and of size 1 for the planes that it lacks."""
    if not set(wanted[-2:]) <= set(labels) <= set(wanted):
        return None
    x = op.transpose(x, perm=[labels.index(label) for label in wanted if label in labels])
    sizes = iter(x.shape)
    shape = [next(sizes) if label in labels else 1 for label in wanted]
    return x if x.rank == len(shape) else op.reshape(x, shape=shape)


def _factors(op: Builder, product: Node) -> tuple[Value | None, Value | None]:
    """The queries and the transposed keys."""
    if product.op.name == "matmul":
        return product.operands[0], product.operands[1]
    left, _, result = product.attrs["equation"].replace(" ", "").partition("->")
    terms = left.split(",")
    inner = "".join(set("".join(terms)) - set(result))
    if len(terms) != 2 or len(inner) != 1 or not _are_plain(*terms, result):
        return None, None
    q, k = sorted(zip(product.operands, terms, strict=True), key=lambda t: result[-1] in t[1])
    return _ordered(op, *q, result[:-1] + inner), _ordered(op, *k, result[:-2] + inner + result[-1])


@dataclass
class _Scores:
    """`where(keep, q @ kt * scale, 0) + mask`, in planes of the given shape."""

    op: Builder
    planes: tuple[int, ...]
    q: Value
    kt: Value
    scale: float = 1.0
    mask: Value | None = None
    keep: Value | None = None

    def fitted(self, x: Value, beside: Value) -> Value:
        """`x` broadcasts against the planes of `beside`, which may be ours in another shape."""
        if same(beside.shape[:-2], self.planes):
            return x
        last = (1, 1, *x.shape)[-2:]
        whole = self.op.broadcast(x, shape=(*beside.shape[:-2], *last))
        return self.op.reshape(whole, shape=(*self.planes, *last))

    def take(self, node: Node, x: Value) -> bool:
        """Do what `node` does to the scores `x`, if that can be said."""
        op, name, others = self.op, node.op.name, [v for v in node.operands if v is not x]
        if len(others) != len(node.operands) - 1:
            return False
        if name == "add":
            term = self.fitted(others[0], x)
            self.mask = self.mask + term if self.mask else term
        elif name == "where":
            shown, fill = (self.fitted(each, x) for each in others)
            shown = shown if node.operands[1] is x else op.logical_not(shown)
            self.mask = op.where(shown, self.mask or op.const(0, x.dtype), fill)
            self.keep = op.logical_and(self.keep, shown) if self.keep else shown
        elif name != "reshape" and self.mask:
            return False
        elif name == "transpose":
            self.q, self.kt = swapped(op, self.kt), swapped(op, self.q)
        elif name == "mul" and _scales_heads(others[0]):
            self.q = self.q * self.fitted(others[0], x)
        elif name != "reshape":
            factor = factor_of(others[0]) if name == "mul" or node.operands[0] is x else 0
            self.scale *= factor if name == "mul" or not factor else 1 / factor
            return all(LEAST_SCALE < abs(n) < 1 / LEAST_SCALE for n in (factor, self.scale))
        return True


def _scores(op: Builder, way: list[Node]) -> _Scores | None:
    (q, kt), product = _factors(op, way[0]), way[0].output
    if not q or not kt or min(q.rank, kt.rank) < 2 or not same(q.shape[-1], kt.shape[-2]):
        return None
    # Masks broadcast, so it is the other operands that follow a change of shape.
    masking = [node.output for node in way if node.op.name in ("add", "where")]
    scores = _Scores(op, (masking or [product])[0].shape[:-2], q, kt)
    scores.q, scores.kt = scores.fitted(q, product), scores.fitted(kt, product)
    steps = zip(way[1:], (node.output for node in way), strict=False)
    return scores if all(scores.take(*step) for step in steps) else None


def _zeros(after: list[Node], before: list[Node]) -> dict[str, bool] | None:
    """Which weights become zero after the softmax, as attributes. None if other things are done."""
    attrs = {}
    for node, x in zip(after[1:], (node.output for node in after), strict=False):
        if node.op.name == "reshape":
            continue
        if node.op.name != "where":
            return None
        condition, a, b = node.operands
        test = condition.made_by("is_nan")
        if test and test.operands[0] is x and _is_zero(a):
            attrs["nan_as_zero"] = True
        elif _is_zero(b) and _is_shown_by(condition, x, before):
            attrs["hidden_as_zero"] = True
        else:
            return None
    return attrs


def _is_shown_by(condition: Value, x: Value, way: list[Node]) -> bool:
    """Whether this condition, and no other, chose the scores that count."""
    choices = [
        (node.operands[0], node.operands[1] is earlier.output, same(node.output.shape, x.shape))
        for earlier, node in itertools.pairwise(way)
        if node.op.name == "where"
    ]
    return choices == [(condition, True, True)]


def _attend(op: Builder, weights: Value, v: Value | None) -> Value | None:
    after = _way_back(weights, ("softmax",))
    if not v or not after or weights.dtype not in (np.float32, np.float64):
        return None
    x = after[0].operands[0]
    before = _way_back(x, ("matmul", "einsum"))
    if not before or normal_axis(after[0].attrs["axis"], x.rank) != x.rank - 1 or v.rank < 2:
        return None
    planes = weights.shape[:-2]
    if not same(broadcast_shapes([planes, v.shape[:-2]]), planes):
        return None
    if (attrs := _zeros(after, before)) is None or not same(v.shape[-2], x.shape[-1]):
        return None
    op.sources = (*dict.fromkeys([*(s for n in before + after for s in n.sources), *op.sources]),)
    if not (s := _scores(op, before)):
        return None
    q = (
        s.q
        if same(s.q.shape[:-2], s.planes)
        else op.broadcast(s.q, shape=(*s.planes, *s.q.shape[-2:]))
    )
    operands = [q, s.kt, s.fitted(v, weights), s.mask, s.keep]
    [y] = op.emit(
        "attention_where" if s.keep else "attention", operands, {"scale": s.scale, **attrs}
    )
    return y if same(s.planes, planes) else op.reshape(y, shape=(*planes, *y.shape[-2:]))


@mlc.rule(
    lambda op, weights, v: weights @ v,
    lambda op, weights, v, *, equation: op.einsum(weights, v, equation=equation),
    when=lambda weights: weights.made_by("softmax", "where", "reshape"),
)
def attention(op: Builder, weights: Value, v: Value, equation: Any = None) -> Value | None:
    if equation is None:
        return _attend(op, weights, v)
    left, _, result = equation.replace(" ", "").partition("->")
    own, values = left.split(",")
    order = own[:-1] + "".join(set(values) - set(own))
    if not _are_plain(own, values, result) or len(order) != len(own) or set(order) != set(result):
        return None
    y = _attend(op, weights, _ordered(op, v, values, own[:-2] + own[-1] + order[-1]))
    return y and op.transpose(y, perm=[order.index(label) for label in result])
