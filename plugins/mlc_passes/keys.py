"""Spares attention the copies that exporters make of a cache."""

from __future__ import annotations

import mlc
from mlc import Builder, Context, Graph, Node, Value
from mlc_ir import same

from .attention import factor_of, swapped


@mlc.graph_pass("lower", after=["recognise"], before=["decompose"])
def read_keys_in_place(graph: Graph, context: Context) -> None:
    """Let attention read keys and values as they are, and not scaled or repeated for each head."""
    for node in graph:
        if node.op.name in ("attention", "attention_where") and context.claims(node):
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
    [y] = op.emit(node.op, [q, swapped(op, k), v, *mask], attrs)
    return y if y.rank == node.output.rank else op.reshape(y, shape=node.output.shape)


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
    return swapped(op, kt)


def _unscaled(x: Value) -> tuple[Value, float]:
    """Only by a factor near 1, such as a root of the depth, which moves no overflow."""
    for a, b in (product.operands, product.operands[::-1]) if (product := x.made_by("mul")) else ():
        if 2**-6 <= factor_of(b) <= 1 and same(a.shape, x.shape):
            return a, factor_of(b)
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
