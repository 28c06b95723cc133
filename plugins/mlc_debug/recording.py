"""What the watches of one run recorded."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from mlc import MlcError
from mlc_ir import Array

from .expressions import Expression
from .names import BadName, resolve


class NoExecution(MlcError, IndexError):
    """An index past a tensor's last execution."""


@dataclass(repr=False)
class Recording:
    """`recording["conv1:0"]` is an array. Iterating gives each watch as (tensor, debug op)."""

    _aliases: dict[str, str]  # every spelling of every tensor of the model, watched or not
    _numbers: dict[tuple[str, str], list[int]]  # of each watch's records, in order of execution
    _read: Callable[[int], Array]

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return iter(self._numbers)

    def __getitem__(self, name: str) -> Array:
        numbers, index = self._find(name)
        if index >= len(numbers):
            count = "1 execution" if len(numbers) == 1 else f"{len(numbers)} executions"
            raise NoExecution(f"there is no {name!r}: the tensor has {count}")
        return self._read(numbers[index])

    def executions(self, name: str | tuple[str, str]) -> list[Array]:
        """One record for each time that the tensor was computed."""
        numbers = self._find(name)[0] if isinstance(name, str) else self._numbers[name]
        return [self._read(number) for number in numbers]

    def evaluate(self, expression: str) -> Any:
        return Expression(expression).evaluate(self.__getitem__)

    def _find(self, name: str) -> tuple[list[int], int]:
        tensor, op, index = resolve(name, self._aliases)
        if (tensor, op) not in self._numbers:
            others = " and ".join(each for watched, each in self if watched == tensor)
            instead = f", only its {others}" if others else ""
            raise BadName(f"the {op} of {tensor!r} was not recorded{instead}")
        return self._numbers[tensor, op], index
