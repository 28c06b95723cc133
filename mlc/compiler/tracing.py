"""Specialises a graph for one call, with variables for the sizes that other calls may change."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from mlc_ir import Graph, Type, Value, specialize, typical, varies
from mlc_ir.binding import Guards
from mlc_ir.size import Trace

from .cuts import deciding_inputs


class Source(ABC):
    """Where a family of plans gets its graph."""

    declared: Sequence[Type]  # of the inputs. An axis that has no number here may vary.
    is_nested = False  # whether it is planned in the middle of a run
    has_outer_sizes = False
    known_inputs: Sequence[int] = ()  # that hold lengths, and so are always taken by value

    @abstractmethod
    def graph(self, outer: Sequence[Any]) -> Graph:
        """`outer` has the numbers of the plan that this one is part of."""

    def starts_general(self) -> bool:
        """Whether even the first plan is for all sizes."""
        return False

    def finish(self, graph: Graph) -> None:  # noqa: B027
        """Edit the lowered graph."""


class Call(NamedTuple):
    """What a plan is wanted for."""

    shapes: Sequence[tuple[Any, Sequence[int]] | None]  # each dtype and shape; None in a container
    data: Sequence[Any] | None
    outer: Sequence[int]

    def numbers(self, by_value: Sequence[int]) -> list[int]:
        """All that a plan may depend on: sizes, and the elements of the inputs that decide some."""
        numbers = [*self.outer, *[size for each in self.shapes if each for size in each[1]]]
        for index in by_value:
            numbers += self.data[index].ravel().tolist()  # type: ignore[index]
        return numbers

    @property
    def kinds(self) -> list[Any]:
        return [each and (each[0], len(each[1])) for each in self.shapes]


def _word(name: str) -> str:
    """A size prints as an expression of these, which must read only one way."""
    return re.sub(r"\W", "_", name, flags=re.ASCII).lstrip("0123456789") or "input"


class Tracer:
    def __init__(self, source: Source, call: Call, dims_vary: bool, values_vary: bool) -> None:
        self._source, self._call = source, call
        self._dims_vary, self._values_vary = dims_vary, values_vary
        self.by_value = [*source.known_inputs]
        while True:
            self.graph = self._specialised()
            deciding = deciding_inputs(self.graph) if call.data is not None else []
            if not deciding:
                return
            self.by_value += map(self.graph.inputs.index, deciding)

    def guards(self) -> Guards:
        self.trace.close()
        return Guards(self.trace, self._fixed)

    def _specialised(self) -> Graph:
        self.trace, self._count = Trace(), 0
        self._fixed: dict[int, int] = {}
        self._named: dict[str, Any] = {}
        call, is_free = self._call, self._values_vary
        graph = self._source.graph(
            [self._number(f"n{self._count}", n, is_free) for n in call.outer]
        )
        types = [*map(self._type, graph.inputs, self._source.declared, call.shapes)]
        given: list[Type | Value] = [*types]
        for index in self.by_value:
            assert call.data is not None
            is_lengths = index in self._source.known_inputs
            given[index] = self._value(graph.inputs[index].name, call.data[index], is_lengths)
        result = specialize(graph, given)
        for index in sorted(self.by_value):  # still an input, which nothing reads
            result.inputs.insert(index, Value(result, types[index]))
        return result

    def _number(self, name: str, value: int, is_free: bool) -> Any:
        place, self._count = self._count, self._count + 1
        if is_free:
            return self.trace.variable(name, place, value)
        self._fixed[place] = value
        return value

    def _type(self, input: Value, declared: Type, actual: Any) -> Type:
        if actual is None:
            return declared
        (dtype, shape), rank, dims = actual, len(actual[1]), []
        stated = declared.shape if len(declared.shape or ()) == rank else None
        for axis, size in enumerate(shape):
            label = stated[axis] if stated else None
            # Sizes of 0 and 1 call for other kernels and broadcast, but a batch of 1 is a batch.
            is_free = (
                self._dims_vary and label != size and size > (0 if axis == 0 < rank - 1 else 1)
            )
            is_word = isinstance(label, str) and label.isidentifier()
            name = str(label) if is_word else f"{_word(input.name)}[{axis}]"
            dims.append(self._number(name, size, is_free))
            if is_free and isinstance(label, str) and label:
                twin = self._named.setdefault(label, dims[-1])
                if twin.value == size:  # a name promises nothing, so this leaves a guard
                    bool(twin == dims[-1])
        if self._source.has_outer_sizes and input.type.is_static:
            return input.type if input.type.admits(Type(None, dims)) else Type(dtype, dims)
        return Type(dtype, dims)

    def _value(self, name: str, data: Any, is_lengths: bool) -> Value:
        numbers: list[Any] = []
        is_free = self._values_vary and data.dtype != bool
        for element in map(int, data.flat):
            numbers.append(self._number(_word(name), element, is_free))
            if is_lengths:  # those that are equal now stay so as a rule, and 0 is a case apart
                bool(numbers[-1] == next(n for n in [0, *numbers] if typical(n) == element))
        graph = Graph()
        if not varies(numbers):
            return graph.constant(data.copy())
        attrs = {"values": tuple(numbers), "shape": data.shape, "dtype": data.dtype}
        return graph.builder().sizes(**attrs)  # type: ignore[no-any-return]
