"""LSTMs, RNNs and SVDF. Each returns its results, and then its new states.

`dynamic` says how a kernel with 8-bit weights and float data rounds what it multiplies:
"symmetric" or "asymmetric".
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mlc_ir import Builder, Type, Value

from .common import activated, part
from .integer_lstm import IntegerLstm

# The operands that hold an operator's state.
STATES = {
    "BIDIRECTIONAL_SEQUENCE_LSTM": (35, 36, 37, 38),
    "BIDIRECTIONAL_SEQUENCE_RNN": (4, 8),
    "LSTM": (18, 19),
    "RNN": (4,),
    "SVDF": (4,),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (18, 19),
    "UNIDIRECTIONAL_SEQUENCE_RNN": (4,),
}
LSTM_ACTIVATIONS = {
    "NONE": "Identity",
    "RELU": "Relu",
    "RELU_N1_TO_1": "HardTanh",
    "RELU6": "Relu6",
    "TANH": "Tanh",
}


def _rounded(op: Builder, x: Value, dynamic: str) -> Value:
    if not dynamic:
        return x
    return op.dynamic_range(x, width=x.shape[-1], asymmetric=dynamic == "asymmetric")


def _bounded(op: Builder, x: Value, limit: float) -> Value:
    return op.clip(x, -limit, limit) if limit else x


def _affine(op: Builder, x: Value, w: Value, bias: Value | None = None) -> Value:
    return op.gemm(x, w, bias, trans_b=True)


def _walk(
    op: Builder,
    step: Callable[..., list[Value]],
    states: Sequence[Value],
    rows: Sequence[Value | None],
    weights: Sequence[Value | None],
    time_major: bool,
    reverse: bool,
) -> list[Value]:
    """The first state at every time, then the last states.

    `step(op, states, rows, weights)` gives the next states. Rows and weights may be None.
    """

    def forward(x: Value) -> Value:
        x = x if time_major else op.transpose(x, perm=(1, 0, 2))
        return op.slice(x, axis=0, step=-1) if reverse else x

    sequences, fixed = [forward(row) for row in rows if row], [w for w in weights if w]

    def body(op: Builder, *inputs: Value) -> list[Value]:
        given = iter(inputs)
        new = step(op, *([v and next(given) for v in group] for group in (states, rows, weights)))
        return [*new, new[0]]

    types = [v.type for v in states] + [Type(v.dtype, v.shape[1:]) for v in sequences]
    graph = op.subgraph(types + [w.type for w in fixed], body)
    attrs = {"body": graph, "states": len(states), "sequences": len(sequences)}
    *last, y = op.emit("scan", [*states, *sequences, *fixed], attrs)
    y = op.slice(y, axis=0, step=-1) if reverse else y
    return [y if time_major else op.transpose(y, perm=(1, 0, 2)), *last]


def _float_lstm(
    op: Builder, x: Value, weights: Sequence[Any], states: list[Value], o: Mapping[str, Any]
) -> list[Value]:
    def gates(parts: Sequence[Any]) -> Value | None:
        """From the order i, f, c, o to i, o, f, c. A coupled input gate needs a stand-in."""
        if not any(parts):
            return None
        i, f, *c, out = parts
        return op.unsqueeze(op.concat(i or f, out, f, *c, axis=0), axes=(0,))

    spans = ((0, 4), (4, 8), (8, 11), (11, 15), (17, 21))
    w, r, p, b, norm = (gates(weights[start:stop]) for start, stop in spans)
    b = b and op.concat(b, np.zeros(b.shape, b.dtype), axis=1)
    projection = [value and op.unsqueeze(value, axes=(0,)) for value in weights[15:17]]
    layout, activation = int(not o["time_major"]), LSTM_ACTIVATIONS[o["activation"]]
    h, c = (op.unsqueeze(state, axes=(layout,)) for state in states)
    y, h, c = op.lstm(
        *(x, w, r, b, None, h, c, p, norm, *projection),
        direction="reverse" if o["reverse"] else "forward",
        layout=layout,
        activations=("Sigmoid", activation, activation),
        cifg=weights[0] is None,
        cell_clip=o["cell_clip"] or None,
        proj_clip=o["proj_clip"] or None,
    )
    return [op.squeeze(y, axes=(layout + 1,)), *(op.squeeze(s, axes=(layout,)) for s in (h, c))]


def _stepwise_lstm(
    op: Builder, x: Value, weights: Sequence[Any], states: list[Value], o: Mapping[str, Any]
) -> list[Value]:
    """For the kernel that rounds its state at each step, and the forms that `lstm` lacks."""
    dynamic, activation, has_norm = o["dynamic"], o["activation"], any(weights[17:])

    def step(op: Builder, states: list[Value], rows: list[Any], w: list[Any]) -> list[Value]:
        h, c = states
        seen = _rounded(op, h, dynamic)

        def gate(i: int, peephole: Value | None, cell: Value) -> Value:
            z = rows[i] + (_affine(op, seen, w[4 + i]) if w[4 + i].rank == 2 else h * w[4 + i])
            z = z + peephole * cell if peephole else z
            z = op.layer_norm(z, w[17 + i], w[11 + i], epsilon=1e-8) if has_norm else z
            return activated(op, z, activation) if i == 2 else op.sigmoid(z)

        forget = gate(1, w[9], c)
        c = forget * c + (gate(0, w[8], c) if rows[0] else 1 - forget) * gate(2, None, c)
        c = _bounded(op, c, o["cell_clip"])
        h = gate(3, w[10], c) * activated(op, c, activation)
        if w[15]:
            h = _bounded(op, _affine(op, _rounded(op, h, dynamic), w[15], w[16]), o["proj_clip"])
        return [h, c]

    biases = [None] * 4 if has_norm else weights[11:15]
    rows = [w and _affine(op, x, w, bias) for w, bias in zip(weights, biases, strict=False)]
    return _walk(op, step, states, rows, [None] * 4 + [*weights[4:]], o["time_major"], o["reverse"])


def _integer_lstm(
    op: Builder, x: Value, weights: Sequence[Any], states: list[Value], o: Mapping[str, Any]
) -> list[Value]:
    lstm = IntegerLstm(**o["integer"])
    rows, later = lstm.rows(op, x, [*weights]), [None] * 4 + [*weights[4:]]
    return _walk(op, lstm.step, states, rows, later, o["time_major"], o["reverse"])


def _lstm_layer(
    op: Builder, x: Value, weights: Sequence[Any], states: Sequence[Value], **o: Any
) -> list[Value]:
    """`weights` are 4 input, 4 recurrent, 3 peephole, 4 bias, 2 projection and 4 of the norms."""
    weights = [*weights, *[None] * (21 - len(weights))]
    cells = weights[3].shape[0]
    sizes = (weights[15].shape[0] if weights[15] else cells, cells)
    matrices = [op.reshape(s, shape=(-1, n)) for s, n in zip(states, sizes, strict=True)]
    is_plain = not o["dynamic"] and o["activation"] in LSTM_ACTIVATIONS
    is_plain &= all(r.rank == 2 for r in weights[4:8] if r)
    layer = _integer_lstm if o.get("integer") else _float_lstm if is_plain else _stepwise_lstm
    y, *new = layer(op, x, weights, matrices, o)
    return [y, *(_shaped_as(op, *pair) for pair in zip(new, states, strict=True))]


def _shaped_as(op: Builder, x: Value, like: Value) -> Value:
    return x if x.type == like.type else op.reshape(x, shape=like.shape)


def _lstm(
    op: Builder,
    x: Value,
    *operands: Any,
    fused_activation_function: str = "NONE",
    cell_clip: float = 0.0,
    proj_clip: float = 0.0,
    time_major: bool = True,
    dynamic: str = "",
    integer: Mapping[str, Any] | None = None,
) -> list[Value]:
    """An input of rank 2 is a single step. `integer` holds the fields of `IntegerLstm`."""
    steps = _rounded(op, x if x.rank == 3 else op.unsqueeze(x, axes=(0,)), dynamic)
    y, *states = _lstm_layer(
        *(op, steps, operands[:17] + operands[19:], operands[17:19]),
        activation=fused_activation_function,
        cell_clip=cell_clip,
        proj_clip=proj_clip,
        time_major=time_major or x.rank == 2,
        reverse=False,
        dynamic=dynamic,
        integer=integer,
    )
    return [y if x.rank == 3 else op.squeeze(y, axes=(0,)), *states]


def _both_ways(
    op: Builder,
    layer: Callable[[Value, list[Any], bool], list[Value]],
    inputs: Sequence[Any],
    weights: Sequence[Sequence[Any]],
    aux_weights: Sequence[Sequence[Any]],
    merge_outputs: bool,
) -> list[Value]:
    """An auxiliary input with no weights of its own is the input of the backward layer."""
    (x, aux), results = inputs, []
    for reverse, own, more in zip((False, True), weights, aux_weights, strict=True):
        seen, joined = aux if aux and reverse else x, list(own)
        if any(more):
            seen = op.concat(x, aux, axis=-1)
            pairs = zip(own, more, strict=False)
            joined[: len(more)] = [a and op.concat(a, b, axis=1) for a, b in pairs]
        results.append(layer(seen, joined, reverse))
    (forward, *first), (backward, *second) = results
    outputs = [op.concat(forward, backward, axis=-1)] if merge_outputs else [forward, backward]
    return outputs + first + second


def _bidirectional_lstm(
    op: Builder,
    x: Value,
    *operands: Any,
    fused_activation_function: str = "NONE",
    cell_clip: float = 0.0,
    proj_clip: float = 0.0,
    merge_outputs: bool = False,
    time_major: bool = True,
    dynamic: str = "",
) -> list[Value]:
    def layer(x: Value, weights: list[Any], reverse: bool) -> list[Value]:
        return _lstm_layer(
            *(op, x, weights, operands[36:38] if reverse else operands[34:36]),
            activation=fused_activation_function,
            cell_clip=cell_clip,
            proj_clip=proj_clip,
            time_major=time_major,
            reverse=reverse,
            dynamic=dynamic,
        )

    inputs = [v and _rounded(op, v, dynamic) for v in (x, *(operands[38:39] or [None]))]
    weights, aux_weights = (operands[:17], operands[17:34]), (operands[39:43], operands[43:])
    return _both_ways(op, layer, inputs, weights, aux_weights, merge_outputs)


def _rnn_layer(
    op: Builder, x: Value, operands: Sequence[Value], activation: str, dynamic: str, *order: bool
) -> list[Value]:
    def step(op: Builder, states: list[Value], rows: list[Value], r: list[Value]) -> list[Value]:
        back = _affine(op, _rounded(op, states[0], dynamic), r[0])
        return [activated(op, rows[0] + back, activation)]

    w, r, bias, h = operands
    return _walk(op, step, [h], [_affine(op, x, w, bias)], [r], *order)


def _rnn(
    op: Builder,
    x: Value,
    *operands: Value,
    fused_activation_function: str = "NONE",
    time_major: bool = False,
    dynamic: str = "",
) -> list[Value]:
    """An input of rank 2 is a single step."""
    steps = _rounded(op, x if x.rank == 3 else op.unsqueeze(x, axes=(0,)), dynamic)
    order = (time_major or x.rank == 2, False)
    y, h = _rnn_layer(op, steps, operands, fused_activation_function, dynamic, *order)
    return [y if x.rank == 3 else h, h]


def _bidirectional_rnn(
    op: Builder,
    x: Value,
    *operands: Any,
    fused_activation_function: str = "NONE",
    merge_outputs: bool = False,
    time_major: bool = False,
    dynamic: str = "",
) -> list[Value]:
    def layer(x: Value, weights: list[Any], reverse: bool) -> list[Value]:
        return _rnn_layer(op, x, weights, fused_activation_function, dynamic, time_major, reverse)

    inputs = [v and _rounded(op, v, dynamic) for v in (x, *(operands[8:9] or [None]))]
    weights, aux_weights = (operands[:4], operands[4:8]), (operands[9:10], operands[10:])
    return _both_ways(op, layer, inputs, weights, aux_weights, merge_outputs)


def _svdf(
    op: Builder,
    x: Value,
    features: Value,
    times: Value,
    bias: Value | None,
    state: Value,
    *,
    rank: int,
    fused_activation_function: str = "NONE",
    dynamic: str = "",
    grid: Sequence[float] = (),
) -> list[Value]:
    """Each filter weighs its last few features, and each unit adds up `rank` filters.

    The integer kernel has no activation, and a `grid` of features: a step, the fewest and the most.
    """
    filters, memory = times.shape
    latest = _affine(op, _rounded(op, x, dynamic), features)
    latest = op.clip(op.round(latest / grid[0]), *grid[1:]) * grid[0] if grid else latest
    earlier = part(op, op.reshape(state, shape=(-1, filters, memory)), 1, None)
    history = op.concat(earlier, op.unsqueeze(latest, axes=(2,)), axis=2)
    terms = op.reshape(history * times, shape=(-1, filters // rank, rank * memory))
    y = op.reduce_sum(terms, axes=(2,), keepdims=False)
    y = activated(op, y + bias if bias else y, "NONE" if grid else fused_activation_function)
    return [y, op.reshape(history, shape=state.shape)]


OPERATORS: dict[str, Callable[..., Any]] = {
    "BIDIRECTIONAL_SEQUENCE_LSTM": _bidirectional_lstm,
    "BIDIRECTIONAL_SEQUENCE_RNN": _bidirectional_rnn,
    "LSTM": _lstm,
    "RNN": _rnn,
    "SVDF": _svdf,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
    "UNIDIRECTIONAL_SEQUENCE_RNN": _rnn,
}
