"""Elementwise work that a kernel does on its result while that is in registers or L1."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from mlc import Node, Value

from ..code import Dtype, Val
from ..formula import Formula
from ..kernel import Kernel
from ..schedule import Argument, Schedule
from ..tensor import Tensor
from .elementwise import copy, load

# Sees a tensor of the result's shape as [batch, rows, columns], if its strides allow.
View: TypeAlias = Callable[[Tensor], Tensor | None]


@dataclass(frozen=True)
class Epilogue:
    """The formula's first input is the kernel's result. Its other tensors are arguments."""

    formula: Formula
    tensors: tuple[tuple[Dtype, int], ...]  # each one's dtype, and its step along a row: 0 or 1
    row_steps: tuple[int, ...] = ()  # where they are built in rather than arguments

    def write(
        self, k: Kernel, value: Val, batch: Val | int, row: Val, column: Val, mask: Val | None
    ) -> None:
        """Finish and store a bundle of vectors, which `row` and `column` place."""
        places = []
        for i, (dtype, step) in enumerate(self.tensors):
            start = k.pointer(f"finish{i}", dtype) + k[f"finish_batch{i}"] * batch
            start += row * (self.row_steps[i] if self.row_steps else k[f"finish_row{i}"])
            places.append(start + column if step else start)
        count = len(self.tensors) - len(self.formula.results)
        inputs = [load(places[i], self.tensors[i][1], value.lanes, mask) for i in range(count)]
        results = self.formula.write(k, [value, *inputs], value.lanes)
        for place, result in zip(places[count:], results, strict=True):
            place.store(result, mask)


@dataclass(frozen=True)
class Region:
    """A kernel's node, the elementwise nodes that follow it, and the values to store."""

    anchor: Node
    rest: Sequence[Node]
    results: Sequence[Value]

    def bind(
        self, s: Schedule, view: View, built_in: bool = False
    ) -> tuple[Epilogue, dict[str, Argument]]:
        """Place the results, and return the epilogue with its arguments."""
        formula, inputs = Formula.of(self.rest, self.results, [self.anchor.output])
        shape = self.anchor.output.shape

        def fitting(tensor: Tensor, steps: Sequence[int] = (1,)) -> Tensor | None:
            seen = view(tensor)
            return seen if seen and (seen.has_rows or seen.strides[-1] in steps) else None

        def operand(value: Value) -> Tensor:
            tensor = s.tensor(value).broadcast(shape)
            seen = fitting(tensor, (0, 1)) or view(copy(s, tensor, s.temporary(shape, value.dtype)))
            assert seen is not None
            return seen

        tensors = [*map(operand, inputs), *[s.result(value, fitting) for value in self.results]]
        arguments: dict[str, Argument] = {}
        for i, tensor in enumerate(tensors):
            batch, row, _ = tensor.strides
            arguments |= {f"finish{i}": tensor, f"finish_batch{i}": batch, f"finish_row{i}": row}
        kinds = tuple((t.dtype, int(t.has_rows)) for t in tensors)
        row_steps = tuple(t.strides[1] for t in tensors) if built_in else ()
        return Epilogue(formula, kinds, row_steps), arguments
