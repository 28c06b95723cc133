"""TFLite's three LSTM operators, in terms of the IR's one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from mlc import Builder, MlcError, Value

NEXT = "/next"  # added to a state's name, this names its value after the run
ACTIVATIONS = {
    "NONE": "Identity",
    "RELU": "Relu",
    "RELU_N1_TO_1": "HardTanh",
    "RELU6": "Relu6",
    "TANH": "Tanh",
}


def _cell(
    op: Builder,
    x: Value,
    weights: Sequence[Any],
    states: Sequence[Value],
    norms: Sequence[Any] = (),
    direction: str = "forward",
    *,
    fused_activation_function: str = "NONE",
    cell_clip: float = 0.0,
    proj_clip: float = 0.0,
    time_major: bool = False,
    kernel_type: str = "FULL",
    **_: Any,
) -> list[Value]:
    """y, h and c. `weights` are 4 input, 4 recurrent, 3 peephole, 4 bias and 2 of projection."""
    if kernel_type != "FULL" or weights[5].rank != 2:
        raise MlcError("the basic kernel and diagonal recurrent weights are not supported")

    def gates(parts: Sequence[Any]) -> Value | None:
        """From the order i, f, c, o to i, o, f, c. A coupled input gate needs a stand-in."""
        if not any(parts):
            return None
        i, f, *c, o = parts
        return op.unsqueeze(op.concat(i or f, o, f, *c, axis=0), axes=(0,))

    w, r, p, b = (gates(weights[a:z]) for a, z in ((0, 4), (4, 8), (8, 11), (11, 15)))
    b = b and op.concat(b, np.zeros(b.shape, b.dtype), axis=1)
    projection = [value and op.unsqueeze(value, axes=(0,)) for value in weights[15:]]
    layout = 0 if time_major else 1
    h, c = (op.unsqueeze(state, axes=(layout,)) for state in states)
    activation = ACTIVATIONS[fused_activation_function]
    y, h, c = op.lstm(
        *(x, w, r, b, None, h, c, p, gates(norms), *projection),
        direction=direction,
        layout=layout,
        activations=("Sigmoid", activation, activation),
        cifg=weights[0] is None,
        cell_clip=cell_clip or None,
        proj_clip=proj_clip or None,
    )
    return [op.squeeze(y, axes=(layout + 1,)), *(op.squeeze(s, axes=(layout,)) for s in (h, c))]


def _sequence(op: Builder, x: Value, *operands: Any, **options: Any) -> list[Value]:
    return _cell(op, x, operands[:17], operands[17:19], operands[19:], **options)


def _step(op: Builder, x: Value, *operands: Any, **options: Any) -> list[Value]:
    """One time step. The kernel takes an input of rank 3 as a time-major sequence."""
    if x.rank == 3:
        return _sequence(op, x, *operands, time_major=True, **options)
    y, h, c = _step(op, op.unsqueeze(x, axes=(0,)), *operands, **options)
    return [op.squeeze(y, axes=(0,)), h, c]


def _bidirectional(
    op: Builder, x: Value, *operands: Any, merge_outputs: bool = False, **options: Any
) -> list[Value]:
    aux, results = operands[38] if operands[38:] else None, []
    for index, direction in enumerate(("forward", "reverse")):
        weights, seen = list(operands[17 * index :][:17]), x
        aux_weights = operands[39 + 4 * index :][:4]
        if any(aux_weights):
            seen = op.concat(x, aux, axis=-1)
            pairs = zip(weights, aux_weights, strict=False)
            weights[:4] = [own and op.concat(own, more, axis=1) for own, more in pairs]
        elif aux and direction == "reverse":
            seen = aux
        states = operands[34 + 2 * index :][:2]
        results.append(_cell(op, seen, weights, states, (), direction, **options))
    (forward, *first), (backward, *second) = results
    outputs = [op.concat(forward, backward, axis=-1)] if merge_outputs else [forward, backward]
    return outputs + first + second


LSTM_OPS = {
    "TFL_LSTM": _step,
    "TFL_UNIDIRECTIONAL_SEQUENCE_LSTM": _sequence,
    "TFL_BIDIRECTIONAL_SEQUENCE_LSTM": _bidirectional,
}
