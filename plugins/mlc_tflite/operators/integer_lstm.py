"""The int8 LSTM. One step of error would feed back on itself, so it is computed bit for bit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlc_ir import Builder, Value

from .fixed_point import sigmoid_table, tanh_table

I8, I16, I64, F64 = map(np.dtype, ("int8", "int16", "int64", "float64"))
PAIRS = np.arange(17)  # of bits, that a variance may have above its lowest two


def _saturated(op: Builder, x: Value, bits: int = 16) -> Value:
    return op.clip(x, -(1 << bits - 1), (1 << bits - 1) - 1)


def _shifted(op: Builder, x: Value, bits: Any, half: Any = None) -> Value:
    """x / 2**bits, with ties away from zero. `half` is half of that divisor."""
    size = op.shift_right(op.abs(x) + (1 << bits >> 1 if half is None else half), bits)
    return op.where(x < 0, -size, size)


def _times(op: Builder, x: Value, fraction: Any) -> Value:
    """By a fraction of 31 bits, with ties upward."""
    return _saturated(op, op.shift_right(x * fraction + (1 << 30), 31), 32)


def _scaled(op: Builder, x: Value, factor: float) -> Value:
    """x * factor, by a fraction and a shift, which rounds twice."""
    fraction, exponent = np.frexp(factor)
    fraction = int(np.floor(fraction * 2**31 + 0.5))
    x = x * (1 << min(int(exponent), 31)) if exponent > 0 else x
    return _shifted(op, _times(op, x, fraction), min(max(-int(exponent), 0), 62))


def _over_root(op: Builder, x: Value, variance: Value) -> Value:
    """The kernel's factor lies between 1/4 and 1/2, so it shifts by one bit less than `_scaled`."""
    pairs = op.reduce_sum(op.cast(variance >= 4 ** PAIRS[1:], to=I64), axes=(1,))
    right = np.maximum(PAIRS - 1, 0)
    tables = 2.0 ** (30 + PAIRS), 1 + (PAIRS == 0), right, 1 << right >> 1
    top, left, *shift = (op.gather(table, pairs) for table in tables)
    factor = op.floor(top / op.sqrt(op.cast(variance, to=F64)) + 0.5)
    return _shifted(op, _times(op, x * left, op.cast(factor, to=I64)), *shift)


def _normalised(op: Builder, x: Value, weights: Value, bias: Value, scale: float) -> Value:
    """A layer normalisation of each row, to 12 bits of fraction. `scale` is that of the weights."""
    n = x.shape[1]
    mean = op.reduce_sum(x, axes=(1,)) * 1024 / n
    variance = op.shift_right(op.reduce_sum(x * x, axes=(1,)) * (2**20 // n) - mean * mean, 20)
    variance = op.where(variance < 1, max(1, int(10000 * scale)), variance)
    y = _over_root(op, x * 1024 - mean, variance) * op.cast(weights, to=I64) + op.cast(bias, to=I64)
    return _saturated(op, _scaled(op, _shifted(op, y, 10), scale * 4096))


@dataclass(frozen=True)
class IntegerLstm:
    """It has int8 data and an int16 cell, with `cell_bits` bits of fraction.

    Its weights are 4 input, 4 recurrent, 3 peephole, 4 bias, 2 of the projection and 4 of the
    norms. `scales` has a factor for each of them, and last that of the hidden values. `zeros` are
    the zero points of x, h and the hidden values.
    """

    scales: Sequence[float]
    zeros: Sequence[int]
    cell_bits: int
    cell_clip: int
    proj_clip: int

    def _product(self, op: Builder, x: Value, zero: int, w: list[Any], i: int, bias: Any) -> Value:
        sums = op.matmul_integer(x, op.transpose(w[i], perm=(1, 0)), np.array(zero).astype(I8))
        total = op.cast(sums, to=I64)
        return _scaled(op, total + op.cast(bias, to=I64) if bias else total, self.scales[i])

    def rows(self, op: Builder, x: Value, w: list[Any]) -> list[Value | None]:
        """What the input adds to each gate, at every time."""
        biases = [None] * 4 if w[18] else w[11:15]
        sums = (w[i] and self._product(op, x, self.zeros[0], w, i, biases[i]) for i in range(4))
        return [each and op.cast(_saturated(op, each), to=I16) for each in sums]

    def step(self, op: Builder, states: list[Value], rows: list[Any], w: list[Any]) -> list[Value]:
        h, c, scales = states[0], op.cast(states[1], to=I64), self.scales

        def gate(i: int, peephole: int | None, c: Value) -> Value:
            z = op.cast(rows[i], to=I64) + self._product(op, h, self.zeros[1], w, 4 + i, None)
            z = _saturated(op, z)
            if peephole and w[peephole]:
                seen = _scaled(op, op.cast(w[peephole], to=I64) * c, scales[peephole])
                z = _saturated(op, z + seen)
            z = _normalised(op, z, w[17 + i], w[11 + i], scales[17 + i]) if w[18] else z
            return op.cast(op.gather(tanh_table(3) if i == 2 else sigmoid_table(), z), to=I64)

        forget = gate(1, 9, c)
        taken = (gate(0, 8, c) if rows[0] else 32767 - forget) * gate(2, None, c)
        c = _saturated(op, _shifted(op, forget * c, 15) + _shifted(op, taken, 30 - self.cell_bits))
        c = op.clip(c, -self.cell_clip, self.cell_clip) if self.cell_clip else c
        hidden = gate(3, 10, c) * op.cast(op.gather(tanh_table(15 - self.cell_bits), c), to=I64)
        y = _saturated(op, _scaled(op, hidden, scales[-1]) + self.zeros[2], 8)
        if w[15]:
            y = self._product(op, op.cast(y, to=I8), self.zeros[2], w, 15, w[16])
            y = _saturated(op, y + self.zeros[1], 8)
            y = op.clip(y, -self.proj_clip, self.proj_clip) if self.proj_clip else y
        return [op.cast(y, to=I8), op.cast(c, to=I16)]
