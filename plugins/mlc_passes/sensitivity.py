"""Finds where a shortcut's rounding noise would change a model's meaning.

Noise of 1e-7 is harmless, until it meets a jump, as in `x > 0` or `floor(x)`, or a pole, as in
`sqrt(x)`, `log(x)` or `1 / x` at zero. One walk from the outputs finds the values that lead to one.
"""

from __future__ import annotations

from collections import defaultdict
from enum import IntEnum

import numpy as np

import mlc
from mlc import ELEMENTWISE, Context, Graph, Node, Value
from mlc_ir import Array, interpret


class Risk(IntEnum):
    NONE = 0
    CUSHIONED = 1  # a pole behind a sum or an epsilon, which is enough if the noise is squared
    POLE = 2
    JUMP = 3


def _each(names: str, *risks: Risk) -> dict[str, tuple[Risk, ...]]:
    return dict.fromkeys(names.split(), risks)


COMPARISONS = ("less", "less_equal", "greater", "greater_equal")
# The risk that an op puts on each operand. Any op whose result is no float jumps too.
RISKS = {
    **_each("floor ceil round sign cast_float8 thresholded_relu shrink", Risk.JUMP),
    **_each("mod fmod atan2", Risk.JUMP, Risk.JUMP),
    **_each("sqrt log log1p reciprocal reduce_log_sum pow asin acos acosh atanh", Risk.POLE),
    **_each("div", Risk.NONE, Risk.POLE),
}
POSITIVE = ("exp", "sigmoid", "softplus", "softmax", "cosh")  # whatever the noise
FILTER_AXIS = {"convolve": -1, "matmul": -1, "gemm": -1, "conv": 0, "conv_transpose": 1}
SAMPLED_FILTERS = 32
MAX_NESTING = 3
HUGE = 2.0**60  # a factor that brings the noise among denormals to light
MAX_BRANCH = 8  # nodes between a comparison's operand and the `where` that it steers
# Ends the name of a body's output that is at risk outside, for when the body is lowered alone.
AT_RISK = " at risk"


@mlc.graph_pass("lower", after=["decompose", "bind_constants"], before=["lower_scans"])
def mark_exact(graph: Graph, context: Context) -> None:
    """Mark the convolutions whose exact zeros, signs or whole numbers carry the meaning."""
    risks = risks_in(graph)
    for node in graph:
        if node.op.name == "convolve" and (risks[node.output] or not _mixes(node)):
            node.attrs = {**node.attrs, "exact": True}
        elif node.subgraphs and _risk_of_bodies(node, risks):
            bodies = {key: _at_risk(a) for key, a in node.attrs.items() if isinstance(a, Graph)}
            node.attrs = {**node.attrs, **bodies}


def _at_risk(body: Graph) -> Graph:
    body = body.copy()
    body.set_outputs({name + AT_RISK: value for name, value in body.outputs.items()})
    return body


def risks_in(graph: Graph, at_outputs: Risk = Risk.NONE) -> defaultdict[Value, Risk]:
    """The worst that each value meets, with nothing between that hides its noise."""
    risks: defaultdict[Value, Risk] = defaultdict(lambda: Risk.NONE)
    for name, value in graph.outputs.items():
        risks[value] = max(risks[value], Risk.JUMP if name.endswith(AT_RISK) else at_outputs)
    for node in reversed(graph.nodes):
        passed, own = _passed_on(node, risks), _own_risks(node)
        for index, operand in enumerate(node.inputs):
            if operand is not None and _is_float(operand):
                risks[operand] = max(risks[operand], passed, *own[index : index + 1])
    return risks


def _is_float(value: Value) -> bool:
    return value.type.dtype is None or value.type.dtype.kind in "fV"


def _own_risks(node: Node) -> tuple[Risk, ...]:
    name, last = node.op.name, node.inputs[-1] if node.inputs else None
    constant = last.const if last else None
    if name == "pow" and constant is not None and np.all((constant >= 0) & (constant % 1 == 0)):
        return ()
    if name == "mul" and any(v.const is not None and _is_huge(v.const) for v in node.operands):
        return (Risk.POLE, Risk.POLE)
    if name in RISKS:
        return RISKS[name]
    if node.subgraphs or name == "is_nan" or (name in COMPARISONS and _only_bends(node)):
        return ()
    jumps = any(value.uses and not _is_float(value) for value in node.outputs)
    return (Risk.JUMP,) * len(node.inputs) * jumps


def _is_huge(constant: Array) -> bool:
    return constant.dtype == np.float32 and bool(np.abs(constant).max(initial=0) > HUGE)


def _passed_on(node: Node, risks: defaultdict[Value, Risk]) -> Risk:
    """What is left for a node's operands of the risk to its results."""
    if node.subgraphs:
        return _risk_inside(node, _risk_of_bodies(node, risks))
    name, risk = node.op.name, max((risks[value] for value in node.outputs), default=Risk.NONE)
    if not risk or (name in FILTER_AXIS and _mixes(node)):
        return Risk.NONE
    if risk == Risk.JUMP:
        return risk
    is_square = name == "mul" and node.inputs[0] is node.inputs[1]
    if name in POSITIVE or (is_square and risk == Risk.CUSHIONED):
        return Risk.NONE
    has_epsilon = name in ("add", "maximum") and any(
        value.const is not None and (value.const > 0).all() for value in node.operands
    )
    return Risk.CUSHIONED if has_epsilon or name in ("reduce_sum", "reduce_mean") else risk


def _risk_inside(node: Node, at_outputs: Risk) -> Risk:
    """The worst risk to any input of a node's bodies."""
    found = [at_outputs]
    for body in node.subgraphs:
        risks = risks_in(body, at_outputs)
        found += [risks[value] for value in body.inputs]
    return max(found)


def _risk_of_bodies(node: Node, risks: defaultdict[Value, Risk]) -> Risk:
    """The risk to the outputs of a node's bodies. A loop's come round to its inputs."""
    outside = max((risks[value] for value in node.outputs), default=Risk.NONE)
    if node.op.name != "if" and _nesting(node) > MAX_NESTING:
        return Risk.JUMP  # each loop is walked twice, so deeper ones would take exponential time
    return outside if node.op.name == "if" else _risk_inside(node, outside)


def _nesting(node: Node) -> int:
    return max((1 + _nesting(inner) for body in node.subgraphs for inner in body), default=0)


def _mixes(product: Node) -> bool:
    """Whether the weights look trained, so that the result is noisy whichever way it is computed.

    Masks, box filters, counts and selections have one sign, whole numbers or mostly zeros.
    """
    weights = product.operands[1].const
    if weights is None or weights.ndim < 2 or not weights.size or weights.dtype.kind != "f":
        return False
    filters = np.moveaxis(weights, FILTER_AXIS[product.op.name], 0)
    filters = filters[:: -(-len(filters) // SAMPLED_FILTERS) | 1]
    filters = filters.reshape(len(filters), -1)
    filters = filters[filters.any(axis=1)]  # training leaves some dead
    is_special = (
        ~((filters > 0).any(axis=1) & (filters < 0).any(axis=1))
        | (filters == np.rint(filters)).all(axis=1)
        | ((filters == 0).mean(axis=1) > 0.5)
    )
    return 4 * int(is_special.sum()) < len(filters)


def _only_bends(comparison: Node) -> bool:
    """Whether it only picks between branches that meet at its threshold, as in PReLU and ELU."""
    x, threshold = sorted(comparison.operands, key=lambda value: value.const is not None)
    if threshold.const is None or comparison.output.is_output:
        return False
    for user in comparison.output.consumers:
        if user.op.name != "where":
            return False
        a, b = (_value_at(branch, x, threshold.const, MAX_BRANCH) for branch in user.operands[1:])
        if a is None or b is None or not np.all(a == b):
            return False
    return True


def _value_at(value: Value, x: Value, point: Array, depth: int) -> Array | None:
    """What `value` is where `x` is `point`, if it is an elementwise function of that alone."""
    node = value.producer
    if value is x or node is None:
        return point if value is x else value.const
    if not depth or ELEMENTWISE not in node.op.traits:
        return None
    graph, operands = Graph(ops=value.graph.ops), []
    for operand in node.inputs:
        if operand is None or (array := _value_at(operand, x, point, depth - 1)) is None:
            return None
        operands.append(graph.constant(array))
    graph.set_outputs(graph.builder().emit(node.op, operands, node.attrs))
    return np.asarray(interpret(graph, [])[0])
