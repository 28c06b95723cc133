"""A plan runs a graph, segment by segment, on inputs of one size."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlc_ir import Graph, Type, Value
from mlc_ir.binding import Varying

from .. import limits
from ..extend.backend import Executable, Step
from ..extend.context import Remark
from .feeds import contiguous


@dataclass(frozen=True)
class Segment:
    executable: Executable
    inputs: Sequence[Any]  # values, and in a plan their slots in its table of tensors
    outputs: Sequence[Any]
    is_compiled: bool = True  # so it takes contiguous arrays, and makes fresh ones
    dead: Sequence[int] = ()  # slots that nothing reads afterwards

    def read(self, table: list[Any]) -> list[Any]:
        if self.is_compiled:
            return [contiguous(table[slot]) for slot in self.inputs]
        return [table[slot] for slot in self.inputs]


class Undecided(Executable):
    """A plan's last segment, whose steps depend on the data that reaches it."""

    @abstractmethod
    def plan(self, inputs: Sequence[Any]) -> Executable: ...


class Plan(Executable):
    """A model, compiled for some input sizes. It is immutable once made, so calls may overlap.

    One whose sizes vary is bound to those of a call first.
    """

    def __init__(self, graph: Graph, segments: Sequence[Segment], remarks: list[Remark]) -> None:
        self.names = list(graph.outputs)
        self.numbers: Sequence[int] = ()  # those of the call that it is bound for
        self._remarks = remarks
        self._outputs = {name: value.type for name, value in graph.outputs.items()}
        slots: dict[Value | None, int] = {value: i for i, value in enumerate(graph.inputs)}

        def place(values: Sequence[Value | None]) -> list[int]:
            return [slots.setdefault(value, len(slots)) for value in values]

        placed = [replace(s, inputs=place(s.inputs), outputs=place(s.outputs)) for s in segments]
        self._results = place(list(graph.outputs.values()))
        self._initial = [value and value.const for value in slots][len(graph.inputs) :]
        # Any other result may be, or be a view of, an input, a constant or another result.
        fresh = {slot for s in placed if s.is_compiled for slot in s.outputs}
        self._shared = [
            s not in fresh or s in self._results[:i] for i, s in enumerate(self._results)
        ]
        last = {slot: i for i, s in enumerate(placed) for slot in (*s.inputs, *s.outputs)}
        dead: list[list[int]] = [[] for _ in placed]
        for slot in last.keys() - set(self._results):
            dead[last[slot]].append(slot)
        self._segments = [replace(s, dead=own) for s, own in zip(placed, dead, strict=True)]
        self.executables = [segment.executable for segment in segments]
        whole = (list(range(len(graph.inputs))), self._results, True)
        self._is_whole = [(s.inputs, s.outputs, s.is_compiled) for s in placed] == [whole]

    def bind(self, numbers: Sequence[int]) -> Plan:
        bound = object.__new__(Plan)  # far quicker than `copy`
        vars(bound).update(vars(self))
        bound.numbers, bound.executables = numbers, [e.bind(numbers) for e in self.executables]
        limits.check_bytes(bound.memory, "the working memory of one run")
        return bound

    def decided(self, inputs: Sequence[Any]) -> Plan:
        """With the steps that these inputs lead to, which it may have to run them to know."""
        if not (self.executables and isinstance(last := self.executables[-1], Undecided)):
            return self
        plan, table = copy.copy(self), [*inputs, *self._initial]
        for executable, segment in zip(self.executables[:-1], self._segments, strict=False):
            results = executable.run(segment.read(table))
            for slot, result in zip(segment.outputs, results, strict=True):
                table[slot] = result
        plan.executables = [*self.executables[:-1], last.plan(self._segments[-1].read(table))]
        return plan

    @property
    def outputs(self) -> dict[str, Type]:
        """The type of each output, by name."""
        return Varying(self._outputs).bind(self.numbers)  # type: ignore[no-any-return]

    @property
    def remarks(self) -> list[Remark]:
        """Those of the lowering passes."""
        inner = [r for each in self.executables if isinstance(each, Plan) for r in each.remarks]
        return Varying(self._remarks).bind(self.numbers) + inner  # type: ignore[no-any-return]

    @property
    def steps(self) -> list[Step]:  # type: ignore[override]
        steps = [step for executable in self.executables for step in executable.steps]
        return [
            step
            if isinstance(step.shape, str)
            else replace(step, shape=", ".join(map(str, step.shape)))
            for step in Varying(steps).bind(self.numbers)
        ]

    @property
    def memory(self) -> int:  # type: ignore[override]
        """The bytes of working memory that one run needs."""
        return sum(executable.memory for executable in self.executables)

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """The outputs for C-contiguous inputs."""
        try:
            return self.executables[0].run(inputs) if self._is_whole else self._run(inputs, None)
        except MemoryError as error:
            raise limits.out_of_memory(error) from error

    def profile(self, inputs: Sequence[Any]) -> list[float]:
        times: list[float] = []
        self._run(inputs, times)
        return times

    def _run(self, inputs: Sequence[Any], times: list[float] | None) -> list[Any]:
        table = [*inputs, *self._initial]
        for executable, segment in zip(self.executables, self._segments, strict=True):
            if times is not None:
                times += executable.profile(segment.read(table))
            results = executable.run(segment.read(table))
            for slot, result in zip(segment.outputs, results, strict=True):
                table[slot] = result
            for slot in segment.dead:
                table[slot] = None
        pairs = zip(self._results, self._shared, strict=True)
        return [copied(table[slot]) if is_shared else table[slot] for slot, is_shared in pairs]


class PlanView:
    """What users see of a plan. It cannot be run, since only a model checks its inputs."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    @property
    def steps(self) -> list[Step]:
        return self._plan.steps

    @property
    def remarks(self) -> list[Remark]:
        return self._plan.remarks

    @property
    def memory(self) -> int:
        return self._plan.memory

    @property
    def outputs(self) -> dict[str, Type]:
        return self._plan.outputs


def copied(data: Any) -> Any:
    if isinstance(data, list):
        return [copied(item) for item in data]
    return None if data is None else np.array(data, order="C")
