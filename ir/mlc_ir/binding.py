"""Works out sizes for new inputs, with a Python function that is generated for them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import is_dataclass, replace
from functools import cached_property, partial
from typing import Any

from . import polynomial as poly
from .size import Guard, Size, Trace, later, settled
from .types import Type

INFIX: dict[Any, str] = {
    operator.floordiv: "{} // {}",
    operator.truediv: "{} / {}",
    operator.mul: "{} * {}",
    operator.add: "{} + {}",
    operator.getitem: "{}[{}]",
}


class Binder:
    """Maps the numbers of a call to the values of some sizes. Each atom is computed once."""

    def __init__(self, sizes: Iterable[Any]) -> None:
        self._lines: list[str] = []
        self._objects: list[Any] = []
        self._names: dict[int, str] = {}
        self._result = f"[{', '.join(map(self._text, sizes))}]"

    def __call__(self, numbers: Sequence[Any]) -> list[Any]:
        return self._function(numbers)  # type: ignore[no-any-return]

    def __getstate__(self) -> dict[str, Any]:
        return {key: item for key, item in vars(self).items() if key != "_function"}

    @cached_property
    def _function(self) -> Callable[..., Any]:
        return self._compiled(self._objects)

    def _compiled(self, objects: Sequence[Any]) -> Callable[..., Any]:
        scope = {f"c{i}": item for i, item in enumerate(objects)}
        exec("\n ".join(["def bind(n):", *self._lines, f"return {self._result}"]), scope)
        return scope["bind"]  # type: ignore[no-any-return]

    def _rewritten(self, numbers: Sequence[Any]) -> list[Any]:
        """For numbers that are themselves sizes, of another trace."""
        lazy = [partial(later, item) if callable(item) else item for item in self._objects]
        return self._compiled(lazy)(numbers)  # type: ignore[no-any-return]

    def _text(self, item: Any) -> str:
        item = settled(item)
        if type(item) is Size:
            return self._polynomial(item.trace, item.terms)
        if type(item) is int:
            return str(item)
        self._objects.append(item)
        return f"c{len(self._objects) - 1}"

    def _polynomial(self, trace: Trace, terms: poly.Polynomial) -> str:
        for atom in sorted({atom for monomial in terms for atom in monomial} - self._names.keys()):
            self._define(trace, atom)
        return poly.text(terms, self._names)

    def _define(self, trace: Trace, atom: int) -> None:
        if atom in self._names:
            return
        if atom in trace.variables:
            text = f"n[{trace.variables[atom]}]"
        else:
            function, arguments = trace.calls[atom]
            # As they were written: what was learnt later may be in terms of this very atom.
            texts = [
                f"({self._polynomial(trace, a) if type(a) is dict else self._text(a)})"
                for a in arguments
            ]
            template = INFIX.get(function) or f"{self._text(function)}({'{}, ' * len(texts)})"
            text = template.format(*texts)
        self._names[atom] = f"a{atom}"
        self._lines.append(f"a{atom} = {text}")


class Guards(Binder):
    """Tells whether a trace holds for the numbers of a call."""

    def __init__(self, trace: Trace, fixed: dict[int, int]) -> None:
        """`fixed` has the numbers that were no variables, by their places."""
        super().__init__(())
        self._reasons = ["an input has another size"]
        if fixed:
            places = "".join(f"n[{place}], " for place in fixed)
            self._lines.append(f"if ({places}) != {tuple(fixed.values())}: return 0")
        for guard in trace.guards.values():
            self._add(trace, guard)
        self._result = "None"

    def _add(self, trace: Trace, guard: Guard) -> None:
        test = f"{self._polynomial(trace, guard.terms)} {guard.relation} 0"
        self._lines.append(f"if not {test}: return {len(self._reasons)}")
        wanted = f"{poly.text(guard.terms, trace.names)} {guard.relation} 0"
        self._reasons.append(f"{guard.where} needs {wanted}")

    def failure(self, numbers: Sequence[int]) -> str:
        """The first guard that fails; "" if all hold."""
        try:
            index = self._function(numbers)
        except (ArithmeticError, ValueError):  # a bound that would have ruled it out comes later
            return "a size is out of range"
        return "" if index is None else self._reasons[index]


class Varying:
    """Tuples, lists, dicts, types and records with sizes in them, to be had for each call."""

    def __init__(self, item: Any) -> None:
        found: list[Size] = []
        self._item = map_sizes(item, lambda size: found.append(size) or size)  # type: ignore[func-returns-value]
        self._binder = Binder(found) if found else None

    def __bool__(self) -> bool:
        return self._binder is not None

    def bind(self, numbers: Sequence[Any]) -> Any:
        if not self._binder:
            return self._item
        values = iter(
            (self._binder._rewritten if Size in map(type, numbers) else self._binder)(numbers)
        )
        return map_sizes(self._item, lambda _: next(values))


def map_sizes(item: Any, function: Callable[[Size], Any]) -> Any:
    kind = type(item := settled(item))
    if kind is Size:
        return function(item)
    if kind is tuple or kind is list:
        return kind([map_sizes(part, function) for part in item])
    if kind is dict:
        return {key: map_sizes(part, function) for key, part in item.items()}
    if kind is Type and item.shape:
        return Type(item.dtype, map_sizes(item.shape, function), item.container)
    if is_dataclass(item) and not isinstance(item, type):
        return replace(item, **map_sizes(vars(item), function)) if kind is not Type else item
    return item
