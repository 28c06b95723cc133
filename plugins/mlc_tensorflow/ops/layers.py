"""Normalisations, recurrent cells, and the layers that Grappler fuses."""

from __future__ import annotations

from typing import Any

from mlc_ir import Builder, MlcError, Value

from .arithmetic import bias_add
from .common import Rule, cast, move_axis, size_of, trailing

FUSED_ACTIVATIONS: dict[str, Rule] = {
    "Relu": lambda op, x, _: op.relu(x),
    "Relu6": lambda op, x, _: op.clip(x, 0, 6),
    "Elu": lambda op, x, _: op.elu(x),
    "LeakyRelu": lambda op, x, alpha: op.leaky_relu(x, alpha=alpha),
    "Tanh": lambda op, x, _: op.tanh(x),
    "Sigmoid": lambda op, x, _: op.sigmoid(x),
}


def _normalised(op: Builder, x: Value, channels: int, epsilon: float, *vectors: Value) -> Value:
    scale, offset, mean, variance = (trailing(op, v, x.rank - channels) for v in vectors)
    factor = scale / op.sqrt(variance + epsilon)
    return x * factor + (offset - mean * factor)


def batch_norm(
    op: Builder,
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    exponential_avg_factor: float,
    data_format: str,
    is_training: bool,
) -> list[Value]:
    """The result, the running statistics, and those that were used."""
    channels, running = data_format.index("C"), [mean, variance]
    if is_training:
        axes = [axis for axis in range(x.rank) if axis != channels]
        mean = op.reduce_mean(x, axes=axes, keepdims=False)
        centred = x - trailing(op, mean, x.rank - channels)
        variance = op.reduce_mean(centred * centred, axes=axes, keepdims=False)
        count = cast(op, op.size(x) / op.size(mean), x.dtype)
        seen, share = [mean, variance * (count / op.maximum(count - 1, 1))], exponential_avg_factor
        pairs = zip(running, seen, strict=True)
        running = seen if share == 1 else [old * (1 - share) + new * share for old, new in pairs]
    y = _normalised(op, x, channels, epsilon, scale, offset, mean, variance)
    return [y, *running, mean, variance]


def batch_norm_3(op: Builder, *operands: Value, **attrs: Any) -> list[Value]:
    """Its last result is scratch space."""
    return [*batch_norm(op, *operands, **attrs), op.const(0.0)]


def lrn(
    op: Builder, x: Value, *, depth_radius: int, bias: float, alpha: float, beta: float
) -> Value:
    size = 2 * depth_radius + 1
    y = op.lrn(move_axis(op, x, 3, 1), size=size, alpha=alpha * size, beta=beta, bias=bias)
    return move_axis(op, y, 1, 3)


def fused(product: Rule) -> Rule:
    """A product, then the steps that `fused_ops` names. They use up the further operands."""

    def rule(
        op: Builder,
        x: Value,
        w: Value,
        *extra: Value,
        fused_ops: tuple[str, ...],
        epsilon: float,
        leakyrelu_alpha: float,
        **attrs: Any,
    ) -> Value:
        y, rest, layout = product(op, x, w, **attrs), list(extra), attrs.get("data_format", "NC")
        for step in fused_ops:
            if step == "BiasAdd":
                y = bias_add(op, y, rest.pop(0), data_format=layout)
            elif step == "Add":
                y = y + rest.pop(0)
            elif step == "FusedBatchNorm":
                y, rest = _normalised(op, y, layout.index("C"), epsilon, *rest[:4]), rest[4:]
            elif step in FUSED_ACTIVATIONS:
                y = FUSED_ACTIVATIONS[step](op, y, leakyrelu_alpha)
            else:
                raise MlcError(f"mlc does not handle {step} in fused_ops")
        return y

    return rule


def _gates(op: Builder, x: Value, h: Value, w: Value, bias: Value, count: int) -> list[Value]:
    sizes = [size_of(w, 1) // count] * count
    return op.emit("split", [op.concat(x, h, axis=1) @ w + bias], {"axis": 1, "sizes": sizes})


def lstm_cell(
    op: Builder, *operands: Value, forget_bias: float, cell_clip: float, use_peephole: bool
) -> list[Value]:
    x, old, h, w, peep_i, peep_f, peep_o, bias = operands
    i, fresh, f, o = _gates(op, x, h, w, bias, 4)
    if use_peephole:
        i, f = i + old * peep_i, f + old * peep_f
    i, fresh, f = op.sigmoid(i), op.tanh(fresh), op.sigmoid(f + forget_bias)
    cell = fresh * i + old * f
    cell = op.clip(cell, -cell_clip, cell_clip) if cell_clip > 0 else cell
    o, shown = op.sigmoid(o + cell * peep_o if use_peephole else o), op.tanh(cell)
    return [i, cell, f, o, fresh, shown, shown * o]


def gru_cell(op: Builder, *operands: Value) -> list[Value]:
    x, h, w_gates, w_cell, b_gates, b_cell = operands
    reset, update = map(op.sigmoid, _gates(op, x, h, w_gates, b_gates, 2))
    cell = op.tanh(*_gates(op, x, h * reset, w_cell, b_cell, 1))
    return [reset, update, cell, update * (h - cell) + cell]
