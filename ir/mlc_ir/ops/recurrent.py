"""Recurrent layers. Each is one matrix product over all time steps, then a scan.

Operands, results and attributes are laid out as in ONNX: every weight and state has an axis of
directions, and `layout=1` puts the batch first.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..builder import Builder
from ..errors import MlcError
from ..graph import Value
from ..op import Function, composite
from ..types import Dim, Type, is_known
from .elementwise import FLOATS, INTEGERS, common_dtype
from .linear import like, widened

Activation = Callable[[Builder, Value], Value]
Weights = SimpleNamespace  # of one direction; an absent one is None

REVERSED = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
LAYER_NORM_EPSILON = 1e-8

# Each function, then the defaults of the alpha and beta that it takes.
ACTIVATIONS: dict[str, tuple[Any, ...]] = {
    "identity": (lambda op, x: x,),
    "sigmoid": (lambda op, x: op.sigmoid(x),),
    "tanh": (lambda op, x: op.tanh(x),),
    "relu": (lambda op, x: op.relu(x),),
    "relu6": (lambda op, x: op.clip(x, 0, 6),),
    "hardtanh": (lambda op, x: op.clip(x, -1, 1),),
    "softplus": (lambda op, x: op.softplus(x),),
    "softsign": (lambda op, x: x / (op.abs(x) + 1),),
    "leakyrelu": (lambda a, op, x: op.leaky_relu(x, alpha=a), 0.01),
    "thresholdedrelu": (lambda a, op, x: op.where(x > a, x, 0), 1.0),
    "elu": (lambda a, op, x: op.where(x < 0, op.expm1(x) * a, x), 1.0),
    "affine": (lambda a, b, op, x: x * a + b, 1.0, 0.0),
    "scaledtanh": (lambda a, b, op, x: op.tanh(x * b) * a, 1.0, 1.0),
    "hardsigmoid": (lambda a, b, op, x: op.hard_sigmoid(x, alpha=a, beta=b), 0.2, 0.5),
}


def _activations(
    default: tuple[str, ...],
    direction: str,
    names: Sequence[str] | None,
    alphas: Sequence[float] | None,
    betas: Sequence[float] | None,
) -> list[list[Activation]]:
    """The functions of each direction. Only those that take an alpha or a beta use one up."""
    count, directions = len(default), len(REVERSED[direction])
    names = names or default * directions
    if len(names) < count * directions:
        raise MlcError(f"it needs {count * directions} activations, not {len(names)}")
    supplies, functions = (iter(alphas or ()), iter(betas or ())), []
    for name in names:
        if name.lower() not in ACTIVATIONS:
            raise MlcError(f"unknown activation {name!r} (there are: {', '.join(ACTIVATIONS)})")
        function, *defaults = ACTIVATIONS[name.lower()]
        functions.append(partial(function, *map(next, supplies, defaults)))
    return [[*functions[i * count : (i + 1) * count]] for i in range(directions)]


def _layer_types(gates: int, states: int) -> Function:
    def infer(*operands: Value | None, direction: str, layout: int, **attrs: Any) -> list[Type]:
        if direction not in REVERSED:
            raise MlcError(f"the direction must be one of {', '.join(REVERSED)}")
        names = ("x", "w", "r", "b", "lengths", "h", "c", "p", "norm", "proj", "proj_bias")
        given = {name: value for name, value in zip(names, operands, strict=False) if value}
        common_dtype(given.get("lengths"), kinds=INTEGERS)
        dtype = common_dtype(*[given[name] for name in given if name != "lengths"], kinds=FLOATS)
        (time, batch, width), (_, rows, out) = _sizes(given, "x"), _sizes(given, "r")
        time, batch = (batch, time) if layout else (time, batch)
        d, n = len(REVERSED[direction]), _sizes(given, "proj")[2] if "proj" in given else out
        n = attrs["hidden_size"] or n or (rows and rows // gates)
        out = out if "proj" in given else n

        def state(size: Dim) -> tuple[Dim, ...]:
            return (batch, d, size) if layout else (d, batch, size)

        shapes = {
            "w": (d, n and gates * n, width),
            "r": (d, n and gates * n, out),
            "b": (d, n and 2 * gates * n),
            "lengths": (batch,),
            "h": state(out),
            "c": state(n),
            "p": (d, n and 3 * n),
            "norm": (d, n and gates * n),
            "proj": (d, out, n),
            "proj_bias": (d, out),
        }
        for name, shape in shapes.items():
            if name in given and not given[name].type.admits(Type(None, shape)):
                raise MlcError(f"{name} must be {Type(dtype, shape)}, not {given[name].type}")
        y = (batch, time, d, out) if layout else (time, d, batch, out)
        return [Type(dtype, shape) for shape in (y, state(out), state(n))[: 1 + states]]

    return infer


def _sizes(given: dict[str, Value], name: str) -> list[int | None]:
    dims = given[name].type.shape
    if dims is not None and len(dims) != 3:
        raise MlcError(f"{name} must have rank 3, not {len(dims)}")
    return [dim if is_known(dim) else None for dim in dims or (None,) * 3]


def _parts(op: Builder, x: Value, count: int) -> list[Value]:
    """`x` cut along its last axis."""
    size = x.shape[-1] // count
    return [op.slice(x, axis=-1, start=i * size, stop=(i + 1) * size) for i in range(count)]


def _bounded(op: Builder, x: Value, limit: float | None) -> Value:
    return op.clip(x, -limit, limit) if limit else x


def _transposed(op: Builder, x: Value) -> Value:
    return op.transpose(x, perm=(1, 0, *range(2, x.rank)))


def _live_steps(op: Builder, lengths: Value, time: int) -> Value:
    """[time, batch, 1]: whether each step is within its sequence. The gather checks the bounds."""
    lengths = op.cast(lengths, to=np.dtype(np.int64))
    lengths = op.gather(op.arange(0, time + 1, 1), op.where(lengths < 0, time + 1, lengths))
    steps = op.reshape(op.arange(0, time, 1), shape=(time, 1, 1))
    return op.less(steps, op.reshape(lengths, shape=(1, -1, 1)))


def _scan(
    op: Builder, step: Function, states: list[Value], sequences: list[Value], weights: Weights
) -> list[Value]:
    """The last states, then every step's first state. A second sequence masks the steps."""
    held = vars(weights)
    passed = {name: value for name, value in held.items() if value and value.const is None}
    count = len(states)

    def body(op: Builder, *inputs: Value) -> list[Value]:
        old, (row, *live) = inputs[:count], inputs[count : count + len(sequences)]
        inner = dict(zip(passed, inputs[count + len(sequences) :], strict=True))
        inner |= {k: v and op.const(v.const) for k, v in held.items() if k not in passed}
        new = step(op, Weights(**inner), row, *old)
        if not live:
            return [*new, new[0]]
        kept = [op.where(*live, a, b) for a, b in zip(new, old, strict=True)]
        return [*kept, op.where(*live, new[0], 0)]

    rows = [Type(each.dtype, each.shape[1:]) for each in sequences]
    types = [*(state.type for state in states), *rows, *(value.type for value in passed.values())]
    graph = op.subgraph(types, body)
    graph.prune()
    attrs = {"body": graph, "states": count, "sequences": len(sequences)}
    return op.emit("scan", [*states, *sequences, *passed.values()], attrs)


def _layer(
    op: Builder,
    x: Value,
    lengths: Value | None,
    initial: list[tuple[Value | None, int]],
    weights: dict[str, Value | None],
    steps: list[Function],
    direction: str,
    layout: int,
) -> list[Value]:
    """Run `step(op, weights, row, *states)` in each direction, with row = x @ w + bias.

    `initial` holds each state, None for zeros, with its size. Matrices reach `step` transposed.
    """

    def pick(value: Value, axis: int, index: int) -> Value:
        part = op.slice(widened(op, value), axis=axis, start=index, stop=index + 1)
        return op.reshape(part, shape=part.shape[:axis] + part.shape[axis + 1 :])

    def stack(parts: Sequence[Value], axis: int) -> Value:
        parts = [op.reshape(p, shape=(*p.shape[:axis], 1, *p.shape[axis:])) for p in parts]
        return like(op, op.concat(*parts, axis=axis) if parts[1:] else parts[0], x)

    wide, state_axis = widened(op, _transposed(op, x) if layout else x), 1 if layout else 0
    time, batch, _ = wide.shape
    live = [_live_steps(op, lengths, time)] if lengths else []
    results = []
    for index, (step, reverse) in enumerate(zip(steps, REVERSED[direction], strict=True)):
        own: dict[str, Any] = {k: v and pick(v, 0, index) for k, v in weights.items()}
        own = {k: _transposed(op, v) if v and v.rank == 2 else v for k, v in own.items()}
        rows, bias = wide @ own.pop("w"), own.pop("bias")
        sequences = [rows + bias if bias else rows, *live]
        sequences = [op.slice(s, axis=0, step=-1) if reverse else s for s in sequences]
        states = [
            pick(state, state_axis, index)
            if state
            else op.broadcast(op.const(0, wide.dtype), shape=(batch, n))
            for state, n in initial
        ]
        *states, y = _scan(op, step, states, sequences, Weights(**own))
        if lengths:  # As in ONNX Runtime, an empty sequence ends in a state of zeros.
            states = [op.where(op.reshape(lengths, shape=(-1, 1)) > 0, s, 0) for s in states]
        y = op.slice(y, axis=0, step=-1) if reverse else y
        results.append([_transposed(op, y) if layout else y, *states])
    ys, *last = zip(*results, strict=True)
    return [stack(ys, 1 + state_axis), *(stack(parts, state_axis) for parts in last)]


def _summed_bias(op: Builder, b: Value | None) -> Value | None:
    return b and op.add(*_parts(op, widened(op, b), 2))


@composite(infer=_layer_types(gates=4, states=2))
def lstm(
    op: Builder,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    c: Value | None = None,
    p: Value | None = None,
    norm: Value | None = None,
    proj: Value | None = None,
    proj_bias: Value | None = None,
    *,
    direction: str = "forward",
    layout: int = 0,
    hidden_size: int | None = None,
    activations: tuple[str, ...] | None = None,
    activation_alpha: tuple[float, ...] | None = None,
    activation_beta: tuple[float, ...] | None = None,
    clip: float | None = None,
    input_forget: int = 0,
    cifg: bool = False,
    cell_clip: float | None = None,
    proj_clip: float | None = None,
) -> list[Value]:
    """ONNX's LSTM, with gates in the order i, o, f, c, and what NNAPI and TFLite add to it.

    `norm` [directions, 4n] scales each gate after a layer normalisation, ahead of its bias.
    `proj` [directions, out, n] and `proj_bias` project h. `clip` bounds the gates' inputs,
    `cell_clip` the cell and `proj_clip` the projection. `input_forget` makes f = 1 - i, and `cifg`
    makes i = 1 - f: the derived gate's weights are ignored. The results are y, h and c.
    """

    def step(
        functions: list[Activation], op: Builder, k: Weights, row: Value, h: Value, c: Value
    ) -> list[Value]:
        gate_function, cell_function, output_function = functions
        sums = _parts(op, row + h @ k.r, 4)

        def gate(index: int, function: Activation, cell: Value | None = None) -> Value:
            z = sums[index]
            if k.p and cell:
                z = z + _parts(op, k.p, 3)[index] * cell
            if k.norm:
                scale, shift = (v and _parts(op, v, 4)[index] for v in (k.norm, k.shift))
                z = op.layer_norm(z, scale, shift, epsilon=LAYER_NORM_EPSILON)
            return function(op, _bounded(op, z, clip))

        i, f = gate(0, gate_function, c), gate(2, gate_function, c)
        i, f = (1 - f, f) if cifg else (i, 1 - i) if input_forget else (i, f)
        c = _bounded(op, f * c + i * gate(3, cell_function), cell_clip)
        h = gate(1, gate_function, c) * output_function(op, c)
        if k.proj:
            h = _bounded(op, h @ k.proj + k.proj_bias if k.proj_bias else h @ k.proj, proj_clip)
        return [h, c]

    b = _summed_bias(op, b)
    weights = {"w": w, "r": r, "p": p, "norm": norm, "proj": proj, "proj_bias": proj_bias}
    weights |= {"bias": None, "shift": b} if norm else {"bias": b}
    default = ("sigmoid", "tanh", "tanh")
    chosen = _activations(default, direction, activations, activation_alpha, activation_beta)
    initial = [(h, r.shape[2]), (c, r.shape[1] // 4)]
    steps: list[Function] = [partial(step, functions) for functions in chosen]
    return _layer(op, x, lengths, initial, weights, steps, direction, layout)


@composite(infer=_layer_types(gates=3, states=1))
def gru(
    op: Builder,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    *,
    direction: str = "forward",
    layout: int = 0,
    hidden_size: int | None = None,
    activations: tuple[str, ...] | None = None,
    activation_alpha: tuple[float, ...] | None = None,
    activation_beta: tuple[float, ...] | None = None,
    clip: float | None = None,
    linear_before_reset: int = 0,
) -> list[Value]:
    """ONNX's GRU, with gates in the order z, r, h. The results are y and h."""
    n = r.shape[2]

    def step(
        functions: list[Activation], op: Builder, k: Weights, row: Value, h: Value
    ) -> list[Value]:
        fed = _parts(op, row, 3)
        back = _parts(op, h @ k.r + k.r_bias if k.r_bias else h @ k.r, k.r.shape[1] // n)
        update, reset = (functions[0](op, _bounded(op, fed[i] + back[i], clip)) for i in (0, 1))
        past = reset * back[2] if linear_before_reset else (reset * h) @ k.r_hidden
        return [(1 - update) * functions[1](op, _bounded(op, fed[2] + past, clip)) + update * h]

    if linear_before_reset:
        bias, r_bias = _parts(op, b, 2) if b else (None, None)
        weights = {"w": w, "r": r, "bias": bias, "r_bias": r_bias}
    else:
        gates, hidden = op.slice(r, axis=1, stop=2 * n), op.slice(r, axis=1, start=2 * n)
        weights = {"w": w, "r": gates, "r_hidden": hidden, "r_bias": None}
        weights["bias"] = _summed_bias(op, b)
    default = ("sigmoid", "tanh")
    chosen = _activations(default, direction, activations, activation_alpha, activation_beta)
    steps: list[Function] = [partial(step, functions) for functions in chosen]
    return _layer(op, x, lengths, [(h, n)], weights, steps, direction, layout)


@composite(infer=_layer_types(gates=1, states=1))
def rnn(
    op: Builder,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    *,
    direction: str = "forward",
    layout: int = 0,
    hidden_size: int | None = None,
    activations: tuple[str, ...] | None = None,
    activation_alpha: tuple[float, ...] | None = None,
    activation_beta: tuple[float, ...] | None = None,
    clip: float | None = None,
) -> list[Value]:
    """ONNX's RNN. The results are y and h."""

    def step(function: Activation, op: Builder, k: Weights, row: Value, h: Value) -> list[Value]:
        return [function(op, _bounded(op, row + h @ k.r, clip))]

    weights = {"w": w, "r": r, "bias": _summed_bias(op, b)}
    chosen = _activations(("tanh",), direction, activations, activation_alpha, activation_beta)
    steps: list[Function] = [partial(step, functions[0]) for functions in chosen]
    return _layer(op, x, lengths, [(h, r.shape[2])], weights, steps, direction, layout)
