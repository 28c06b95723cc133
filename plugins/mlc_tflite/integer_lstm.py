"""The int8 LSTM. One step of error would feed back on itself, so it is computed bit for bit."""

from __future__ import annotations

from typing import Any

import numpy as np

from mlc_ir import Array, Type, Value, primitive

from .fixed_point import normalised, saturated, scaled, shifted, sigmoid_table, tanh_table


@primitive(infer=lambda *, cell_bits: Type(np.int16, (3, 1 << 16)))
def integer_lstm_tables(*, cell_bits: int) -> Array:
    """For every int16: its sigmoid and its tanh as a gate, and its tanh as a cell."""
    return np.array([sigmoid_table(), tanh_table(3), tanh_table(15 - cell_bits)], np.int16)


def _types(x: Value, h: Value, c: Value, *_: Any, **__: Any) -> list[Type]:
    return [Type(np.int8, (*x.dims[:-1], h.dims[-1])), h.type, c.type]


@primitive(infer=_types)
def integer_lstm(
    x: Array,
    h: Array,
    c: Array,
    tables: Array,
    *weights: Any,
    scales: tuple[float, ...],
    zeros: tuple[int, int, int],
    cell_bits: int,
    cell_clip: int,
    proj_clip: int,
) -> tuple[Array, Array, Array]:
    """TFLite's LSTM with int8 data, an int16 cell and the time first. It gives y, h and c.

    `weights` are 4 input, 4 recurrent, 3 peephole, 4 bias, 2 of the projection and 4 of the norms.
    `scales` has a factor for each of them, and last that of the hidden values. `zeros` are the
    zero points of x, h and the hidden values. `cell_bits` is the cell's number of fraction bits.
    """
    w: list[Any] = [each if each is None else each.astype(np.int64) for each in weights]
    w += [None] * (21 - len(w))
    has_norm = w[18] is not None
    sigmoid, tanh, cell_tanh = tables

    def product(rows: Array, i: int, bias: Any) -> Array:
        total = (rows.astype(np.float64) @ weights[i].T).astype(np.int64)
        return scaled(total if bias is None else total + bias, scales[i])

    def gate(i: int, peephole: int | None, time: int) -> Array:
        z = saturated(fed[i][time] + product(h - zeros[1], 4 + i, None))
        if peephole and w[peephole] is not None:
            z = saturated(z + scaled(w[peephole] * c, scales[peephole]))
        if has_norm:
            z = normalised(z, w[17 + i], w[11 + i], scales[17 + i])
        return (tanh if i == 2 else sigmoid)[z].astype(np.int64)

    y = np.empty((*x.shape[:-1], h.shape[-1]), np.int8)
    x, h, c = (each.astype(np.int64) for each in (x, h, c))
    fed = {
        i: saturated(product(x - zeros[0], i, None if has_norm else w[11 + i]))
        for i in range(w[0] is None, 4)
    }
    for time in range(len(x)):
        forget = gate(1, 9, time)
        taken = (gate(0, 8, time) if 0 in fed else 32767 - forget) * gate(2, None, time)
        c = saturated(shifted(forget * c, 15) + shifted(taken, 30 - cell_bits))
        c = np.clip(c, -cell_clip, cell_clip) if cell_clip else c
        hidden = gate(3, 10, time) * cell_tanh[c]
        h = saturated(scaled(hidden, scales[-1]) + zeros[2], 8)
        if w[15] is not None:
            h = saturated(product(h - zeros[2], 15, w[16]) + zeros[1], 8)
            h = np.clip(h, -proj_clip, proj_clip) if proj_clip else h
        y[time] = h
    return y, h.astype(np.int8), c.astype(np.int16)
