"""Recognises the loop of a Keras LSTM, by what it computes, and builds the `lstm` op for it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from mlc import Value

from .carried import Carried
from .ops.common import cast, i64, vector


class _MismatchError(Exception):
    pass


def _expect(holds: object) -> None:
    if not holds:
        raise _MismatchError


def as_lstm(loop: Carried, again: Value, stacked: Sequence[Value]) -> list[Value] | None:
    """The loop's last states and stacked results, or None if it is no LSTM."""
    others = [state for state in loop.nexts if not loop.is_counter(state)]
    for h, c in itertools.permutations(others) if len(others) == 2 else ():
        try:
            return _Loop(loop.op, loop.nexts, loop.outer).layer(again, h, c, stacked)
        except _MismatchError:
            continue
    return None


def _operands(value: Value, *ops: str) -> list[Value]:
    if (node := value.made_by(*ops)) is None:
        raise _MismatchError
    return node.operands


def _terms(value: Value, op: str) -> list[Value]:
    node = value.made_by(op)
    return [term for x in node.operands for term in _terms(x, op)] if node else [value]


def _activated(value: Value) -> tuple[str, Value]:
    (x,) = _operands(value, "sigmoid", "tanh", "relu")
    return value.producer.op.name.title(), x  # type: ignore[union-attr]


def _quarter(value: Value) -> tuple[str, Value, int]:
    """A gate's activation, the sum that it reads a quarter of, and which quarter."""
    name, part = _activated(value)
    (z,) = _operands(part, "slice")
    _expect(z.type.shape and z.rank == 2 and isinstance(z.dims[1], int) and z.dims[1])
    at, size = part.producer.attrs, z.dims[1] // 4  # type: ignore[union-attr,operator]
    quarters = [(i * size, (i + 1) * size, 1) for i in range(4)]
    _expect(at["axis"] in (1, -1) and (at["start"], at["stop"], at["step"]) in quarters)
    return name, z, at["start"] // size


class _Loop(Carried):
    def fixed(self, value: Value, rank: int) -> Value:
        """The outer value for one that is the same in every step."""
        _expect(value.type.shape is not None and value.rank == rank and value not in self.nexts)
        _expect(value.const is not None or value in self.outer)
        return self.outer.get(value) or self.op.const(value.const)

    def steps(self, again: Value) -> Value:
        """The test must be `counter < bound`, for one or more counters."""
        counted = [new for old, new in self.nexts.items() if self.is_counter(old)]
        tests = [_operands(term, "less") for term in _terms(again, "logical_and")]
        _expect(all(counter in counted for counter, _ in tests))
        bounds = [i64(self.op, self.fixed(bound, 0)) for _, bound in tests]
        return self.op.maximum(functools.reduce(self.op.minimum, bounds), 0)

    def gates(self, h: Value, c: Value) -> tuple[Value, list[int], list[str]]:
        """The sum behind the gates, the quarters of i, o, f and g in it, and the activations."""
        o, shown = _operands(self.nexts[h], "mul")
        (last, cell), (kept, fresh) = _activated(shown), _operands(self.nexts[c], "add")
        (f, old), (i, g) = _operands(kept, "mul"), _operands(fresh, "mul")
        names, sums, order = zip(*map(_quarter, (i, o, f, g)), strict=True)
        _expect(cell is self.nexts[c] and old is c and len({*sums}) == len({*names[:3]}) == 1)
        return sums[0], list(order), [names[0], names[3], last]

    def weights(self, z: Value, h: Value) -> tuple[Value, Value, Value, Value | None]:
        """The sequence, w, r and the bias of `sequence[step] @ w + h @ r + bias`."""
        terms = _terms(z, "add")
        _expect(len(terms) in (2, 3))
        (row, w), (old, r) = (_operands(term, "matmul") for term in terms[:2])
        x, at = _operands(row, "gather")
        is_row = row.producer and row.producer.attrs["axis"] == 0
        _expect(is_row and old is h and self.is_counter(at))
        _expect(
            all(
                each.type.is_static and each.shape[-1:] == z.dims[1:] for each in (w, r, *terms[2:])
            )
        )
        bias = self.fixed(terms[2], 1) if terms[2:] else None
        return self.fixed(x, 3), self.fixed(w, 2), self.fixed(r, 2), bias

    def layer(self, again: Value, h: Value, c: Value, stacked: Sequence[Value]) -> list[Value]:
        op, (z, order, activations) = self.op, self.gates(h, c)
        (x, w, r, bias), steps = self.weights(z, h), self.steps(again)
        _expect(all(value is self.nexts[h] for value in stacked) and r.shape[1] == 4 * r.shape[0])
        _expect(all(state.type.shape and state.rank == 2 for state in (h, c)))
        columns = np.arange(r.shape[1]).reshape(4, -1)[order].ravel()
        w, r = (op.transpose(op.gather(m, columns, axis=1), perm=(1, 0)) for m in (w, r))
        bias = bias and op.pad(op.gather(bias, columns), pads=[(0, len(columns))])
        if steps.const is None or steps.const != x.dims[0]:
            x = op.slice_by(x, vector(op, 0), vector(op, steps), vector(op, 0))
        operands = (w, r, bias, None, self.outer[h], self.outer[c])
        operands = [value and op.unsqueeze(value, axes=(0,)) for value in operands]  # type: ignore[assignment]
        y, *ends = op.lstm(x, *operands, activations=activations, hidden_size=len(columns) // 4)
        last = {s: op.squeeze(end, axes=(0,)) for s, end in zip((h, c), ends, strict=True)}
        states = [last.get(state) or cast(op, steps, state.dtype) for state in self.nexts]
        return states + [op.squeeze(y, axes=(1,))] * len(stacked)
