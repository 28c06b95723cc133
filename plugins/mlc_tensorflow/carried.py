"""What is known about the values that a loop's body reads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from mlc import Builder, Value


@dataclass
class Carried:
    op: Builder  # of the graph around the loop
    nexts: Mapping[Value, Value]  # state -> its value in the next step
    outer: Mapping[Value, Value]  # input of the body -> the loop's operand

    def progression(self, value: Value) -> tuple[Value, int] | None:
        """The first value and the step, for an integer that changes by as much in every step."""
        if value.type.shape != () or value.dtype.kind != "i":
            return None
        if value.const is not None:
            return self.op.const(value.const), 0
        change = self.nexts[value].made_by("add", "sub") if value in self.nexts else None
        if not change or change.operands[0] is not value or change.operands[1].const is None:
            return None
        step = change.operands[1].array.item()
        return self.outer[value], step if change.op.name == "add" else -step

    def is_counter(self, value: Value) -> bool:
        """Whether it is 0 in the first step, 1 in the second, and so on."""
        found = self.progression(value)
        return bool(found and found[0].const == 0 and found[1] == 1)
