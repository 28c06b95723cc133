"""Elementwise work that a kernel does on its result while that is in registers or L1."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from mlc import Node, Value
from mlc_ir import same, varies

from ..codegen.code import Dtype, Val, bundle
from ..codegen.formula import Formula
from ..codegen.kernel import Kernel
from ..planning.schedule import Argument, Schedule, ceil_div, is_ragged
from ..planning.tensor import Tensor
from .elementwise import copy, load

IN_FLIGHT = 6  # vectors
# Sees a tensor of the result's shape as [batch, rows, columns], if its strides allow.
View: TypeAlias = Callable[[Tensor], Tensor | None]


@dataclass(frozen=True)
class Epilogue:
    """The formula's first input is the kernel's result. Its other tensors are arguments."""

    formula: Formula
    tensors: tuple[tuple[Dtype, int], ...]  # each one's dtype, and its step along a row: 0 or 1
    by_row: tuple[bool, ...]  # whether it differs from row to row
    ragged: bool  # whether a row ends inside the kernel's last panel or vector
    row_steps: tuple[int, ...] = ()  # where they are built in rather than arguments

    def results(self, arguments: dict[str, Argument]) -> list[Tensor]:
        """The tensors that it stores, out of the arguments from `Anchored.bind`."""
        tensors = [argument for argument in arguments.values() if isinstance(argument, Tensor)]
        return tensors[-len(self.formula.results) :]

    def _places(self, k: Kernel, batch: Val | int, top: Val, column: Val) -> tuple[list[Val], Any]:
        """Where each tensor has these columns of a row, and its step to the next row."""
        steps = self.row_steps or [
            k[f"finish_row{i}"] if b else 0 for i, b in enumerate(self.by_row)
        ]
        places = []
        for i, (dtype, step) in enumerate(self.tensors):
            start = k.pointer(f"finish{i}", dtype) + (
                k[f"finish_batch{i}"] * batch + top * steps[i]
            )
            places.append(start + column if step else start)
        return places, steps

    def prefetch(
        self, k: Kernel, place: tuple[Val, Val, Val], count: Val | int, width: int
    ) -> None:
        """Fetch what `count` rows will read and write, to arrive while they are computed."""
        batch, top, left = place
        with k.range(top, top + count, empty=False) as row:
            places, _ = self._places(k, batch, row, bundle(left + i for i in range(0, width, 16)))
            for lines in itertools.compress(places, self.by_row):
                k.prefetch(lines)

    def write(
        self, k: Kernel, value: Val, batch: Val | int, row: Val, column: Val, mask: Val | None
    ) -> None:
        """Finish and store a bundle of vectors of one row, which `column` places."""
        self.write_rows(k, [value], batch, row, column, mask)

    def write_rows(
        self, k: Kernel, rows: list[Val], batch: Val | int, top: Val, column: Val, mask: Val | None
    ) -> None:
        """Rows of one vector go through a long formula several at once, to hide its latency."""
        count, lanes = len(self.tensors) - len(self.formula.results), rows[0].lanes
        places, steps = self._places(k, batch, top, column)
        is_joined = self.formula.is_long and len(rows[0].refs) == 1
        together = ceil_div(len(rows), ceil_div(len(rows), IN_FLIGHT)) if is_joined else 1
        inputs: dict[int, Val] = {}
        for start in range(0, len(rows), together):
            group, by_row = rows[start : start + together], []
            for _ in group:
                by_row.append(places)
                places = [place + step for place, step in zip(places, steps, strict=True)]
            joined = [*map(bundle, zip(*by_row, strict=True))]
            for i in range(count):
                if self.by_row[i] or i not in inputs:
                    place = joined[i] if self.by_row[i] else by_row[0][i]
                    inputs[i] = load(place, self.tensors[i][1], lanes, mask)
            results = self.formula.write(k, [bundle(group), *inputs.values()], lanes)
            for place, result in zip(joined[count:], results, strict=True):
                place.store(result, mask)


def plain_store(to: Tensor) -> tuple[Epilogue, dict[str, Argument]]:
    """Like `Anchored.bind`, with no work, for a tensor [batch, rows, columns] of whole vectors."""
    batch, row, _ = to.strides
    epilogue = Epilogue(Formula(), ((to.dtype, 1),), (True,), False, (row,))
    return epilogue, {"finish0": to, "finish_batch0": batch, "columns": to.shape[2]}


@dataclass(frozen=True)
class Anchored:
    """A kernel's node, the elementwise nodes that follow it, and the values to store."""

    anchor: Node
    rest: Sequence[Node]
    results: Sequence[Value]

    def bind(
        self, s: Schedule, view: View, width: int, built_in: bool = False
    ) -> tuple[Epilogue, dict[str, Argument]]:
        """Place the results, and return the epilogue with its arguments."""
        formula, inputs = Formula.of(s.kernel_for, self.rest, self.results, [self.anchor.output])
        shape = self.anchor.output.shape

        def fitting(tensor: Tensor, steps: Sequence[int] = (1,)) -> Tensor | None:
            seen = view(tensor)
            return (
                seen
                if seen and (seen.has_rows or any(same(seen.strides[-1], n) for n in steps))
                else None
            )

        def operand(value: Value) -> Tensor:
            tensor = s.tensor(value).broadcast(shape)
            seen = fitting(tensor, (0, 1)) or view(copy(s, tensor, Tensor.new(value.dtype, shape)))
            assert seen is not None
            return seen

        tensors = [*map(operand, inputs), *[s.result(value, fitting) for value in self.results]]
        arguments: dict[str, Argument] = {}
        for i, tensor in enumerate(tensors):
            batch, row, _ = tensor.strides
            arguments |= {f"finish{i}": tensor, f"finish_batch{i}": batch, f"finish_row{i}": row}
        kinds = tuple((t.dtype, int(t.has_rows)) for t in tensors)
        row_steps = tuple(t.strides[1] for t in tensors)
        row_steps = row_steps if built_in and not varies(row_steps) else ()
        by_row = tuple(i >= len(inputs) or not same(t.strides[1], 0) for i, t in enumerate(tensors))
        columns = tensors[0].shape[-1]
        epilogue = Epilogue(formula, kinds, by_row, is_ragged(columns, width), row_steps)
        return epilogue, arguments | {"columns": columns}
