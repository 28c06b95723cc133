"""Judges each element of a result by the terms that went into it, not by the largest element."""

import numpy as np

import mlc
from mlc_ir import VIEW, interpret

TOLERANCE = 1e-4
HUGE = 1e37  # whether terms of this size overflow depends on the order of their sum
OVERFLOWN, FAINT = 1e200, 1e-120  # what may be infinite stays unknown, even times zero
MOVES = {"concat", "pad", "gather"}
LINEAR = {"reduce_sum", "reduce_max", "pool", "add", "maximum", "minimum"}


def _apply(node, arrays, op=None):
    graph = mlc.Graph()
    inputs = [graph.add_input(f"x{i}", mlc.Type.of(a)) for i, a in enumerate(arrays)]
    graph.set_outputs(graph.builder().emit(op or node.op, inputs, node.attrs))
    return interpret(graph, arrays)[0]


def _squared_terms(node, values, terms, result):
    """The sum of squares of a node's terms, from that of its operands'."""
    name = node.op.name
    if name in LINEAR | MOVES or VIEW in node.op.traits:
        return _apply(node, terms, "maximum" if name == "minimum" else None)
    if name in ("convolve", "matmul", "mul"):
        (a, b), (own_a, own_b) = values, terms
        found = _apply(node, [own_a, b * b + FAINT])
        return (
            found
            if node.operands[1].const is not None
            else found + _apply(node, [a * a + FAINT, own_b])
        )
    slopes = {
        "neg": lambda x: [1],
        "sub": lambda a, b: [1, 1],
        "div": lambda a, b: [1 / b, result / b],
        "exp": lambda x: [result],
        "sigmoid": lambda x: [result * (1 - result)],
    }[name](*values)
    found = result**2 + sum(
        (slope**2 + FAINT) * own for slope, own in zip(slopes, terms, strict=True)
    )
    # A slope says nothing about an argument that is uncertain by more than 1.
    return np.where(terms[0] * TOLERANCE**2 > 1, np.inf, found) if len(values) == 1 else found


def _primitives(graph):
    graph = graph.copy()
    while composites := [node for node in graph if node.op.decompose]:
        for node in composites:
            op = graph.builder(node, fold=True)
            graph.replace(node, op.expand(node.op, node.inputs, node.attrs))
    return graph


@np.errstate(all="ignore")
def assert_within_own_terms(found, graph, inputs):
    """NaN and infinities must be where the interpreter has them, unless a sum overflows.

    Returns the share of elements that could be judged.
    """
    graph = _primitives(graph)
    values = {v: v.const for v in graph.values()} | dict(zip(graph.inputs, inputs, strict=True))

    def finite(array):
        return np.nan_to_num(array.astype(float), nan=0, posinf=0, neginf=0)

    terms = {v: finite(array) ** 2 for v, array in values.items() if array is not None}
    for node in graph:
        operands = [values[v] for v in node.operands]
        result = values[node.output] = _apply(node, operands)
        own = [terms[v] for v in node.operands]
        own = _squared_terms(node, [*map(finite, operands)], own, finite(result))
        own = np.nan_to_num(own, nan=0 if node.op.name == "div" else np.inf, neginf=0)
        terms[node.output] = np.where(own < HUGE**2, own, OVERFLOWN)
    judged = []
    for got, value in zip(found, graph.outputs.values(), strict=True):
        expected, size = values[value], np.sqrt(terms[value])
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        is_same = (got == expected) | np.isnan(got) & np.isnan(expected)
        is_close = np.abs(got.astype(float) - expected) <= TOLERANCE * size + 1e-37
        wrong = ~(is_same | is_close | (size > HUGE))
        assert not wrong.any(), (
            f"{wrong.sum()} of {wrong.size} are wrong, first at {np.argwhere(wrong)[0]}: "
            f"{got[wrong][0]} for {expected[wrong][0]}, with terms of {size[wrong][0]}"
        )
        judged.append((size <= HUGE).mean())
    return min(judged)
