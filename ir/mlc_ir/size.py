"""Sizes that vary from call to call, so that one plan serves them all.

A `Size` is an expression with a present value. Code that is written for integers runs on it
unchanged, and is right for every value that answers its questions in the same way: a comparison
records a guard, and whatever needs a real integer, such as `range`, hashing or NumPy, pins it.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import polynomial as poly
from .polynomial import Polynomial


@dataclass
class Guard:
    terms: Polynomial
    relation: str  # of the terms to 0
    where: str  # the function that asked


@dataclass(eq=False)
class Trace:
    """The atoms of one compilation: its variables, and calls that are made when it is bound."""

    names: dict[int, str] = field(default_factory=dict)
    values: list[Any] = field(default_factory=list)
    variables: dict[int, int] = field(default_factory=dict)  # each one's place among the numbers
    calls: dict[int, tuple[Callable[..., Any], list[Any]]] = field(default_factory=dict)
    guards: dict[Any, Guard] = field(default_factory=dict)
    known: dict[int, Polynomial] = field(default_factory=dict)  # atoms that a guard has settled
    pins: dict[str, str] = field(default_factory=dict)  # variable -> the function that pinned it
    is_open: bool = True
    _made: dict[Any, Size] = field(default_factory=dict)

    def variable(self, name: str, place: int, value: int) -> Size:
        self.variables[len(self.values)] = place
        return self._atom(name, value)

    def close(self) -> None:
        """From now on a question is a bug, since no guard would check its answer."""
        self.is_open, self._made = False, {}

    def _atom(self, name: str, value: Any) -> Size:
        atom = len(self.values)
        self.names[atom] = f"{name}#{atom}" if name in self.names.values() else name  # as identity
        self.values.append(value)
        return Size(self, {(atom,): 1}, value)

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Size:
        key = (function, *(a.key if type(a) is Size else (type(a), a) for a in arguments))
        if key not in self._made:
            value = function(*map(typical, arguments))
            written = [a.terms if type(a) is Size else a for a in arguments]
            self.calls[len(self.values)] = function, written
            text = f"{function.__name__}({', '.join(map(str, arguments))})"
            self._made[key] = self._atom(text if len(text) < 60 else f"t{len(self.values)}", value)
        return self._made[key]

    def require(self, terms: Polynomial, relation: str) -> None:
        if not self.is_open:
            raise RuntimeError("a size was compared or pinned after its plan was made")
        if relation == "==" and len(terms) > 1:
            terms = self._cancelled(terms)
        terms = poly.reduced_bound(terms) if relation == ">=" else poly.reduced(terms)
        # Of bounds on one expression, only the tightest is kept.
        key = relation, *sorted(term for term in terms.items() if term[0] or relation != ">=")
        if key not in self.guards or terms.get((), 0) < self.guards[key].terms.get((), 0):
            self.guards[key] = Guard(terms, relation, _caller())
        if relation == "==":
            self._learn(terms, self.guards[key].where)

    def _cancelled(self, terms: Polynomial) -> Polynomial:
        """For `b*n == b*m` it is enough that `n == m`, if that holds now."""
        simpler = poly.without_common_atoms(terms)
        value = sum(c * math.prod(self.values[a] for a in m) for m, c in simpler.items())
        return terms if value else simpler

    def _learn(self, terms: Polynomial, where: str) -> None:
        if solved := poly.solve(terms):
            self.known = {a: poly.substitute(p, dict([solved])) for a, p in self.known.items()}
            self.known.update([solved])
            for atom in self.known.keys() & self.variables.keys():
                if not any(self.known[atom]) and self.values[atom] > 1:
                    self.pins.setdefault(self.names[atom], where)
        elif len(terms) == 2 and terms.get(()) == -1 and set(terms.values()) == {1, -1}:
            for atom in max(terms):  # a product of 1
                int(Size(self, {(atom,): 1}, self.values[atom]))


def _caller() -> str:
    frame: Any = sys._getframe()
    while frame.f_globals is globals():
        frame = frame.f_back
    return f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"


def _arithmetic(
    function: Callable[[Any, Any], Any],
    exact: Callable[[Polynomial, Polynomial], Polynomial] | None = None,
    swap: bool = False,
) -> Callable[[Size, Any], Any]:
    def apply(self: Size, other: Any) -> Any:
        other = other.item() if isinstance(other, np.number) else other
        if isinstance(other, np.ndarray):
            return function(other, self.pinned()) if swap else function(self.pinned(), other)
        if not isinstance(other, Size | int | float):
            return NotImplemented
        a, b = (other, self) if swap else (self, other)
        if not exact or not (isinstance(typical(a), int) and isinstance(typical(b), int)):
            return later(function, a, b)
        return self.like(exact(_terms(a), _terms(b)), function(typical(a), typical(b)))

    return apply


def _comparison(sign: int, margin: int) -> Callable[[Size, Any], bool]:
    """sign * (self - other) >= margin"""
    function = {(1, 0): operator.ge, (1, 1): operator.gt, (-1, 0): operator.le}.get(
        (sign, margin), operator.lt
    )

    def compare(self: Size, other: Any) -> bool:
        gap = sign * (self - other) - margin
        if not isinstance(typical(gap), int):
            return bool(later(function, self, other))
        holds = typical(gap) >= 0
        if type(gap) is Size:
            self.trace.require(_terms(gap if holds else -1 - gap), ">=")
        return bool(holds)

    return compare


def _pinning(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: function(self.pinned(), *others)


def _subtract(a: Polynomial, b: Polynomial) -> Polynomial:
    return poly.add(a, b, -1)


class Size:
    """Not a subclass of `int`, which `range` and NumPy would read without a word."""

    __slots__ = ("_settled", "_terms", "trace", "value")
    __array_priority__ = 1  # makes `numpy_integer * size` call __rmul__

    def __init__(self, trace: Trace, terms: Polynomial, value: Any) -> None:
        self.trace, self._terms, self.value, self._settled = trace, terms, value, 0

    @property
    def terms(self) -> Polynomial:
        if self._settled != len(known := self.trace.known):
            self._terms, self._settled = poly.substitute(self._terms, known), len(known)
        return self._terms

    @property
    def key(self) -> tuple[Any, ...]:
        """Equal for equal expressions, and unlike the size itself, free to hash."""
        return tuple(sorted(self.terms.items()))

    def like(self, terms: Polynomial, value: Any) -> Any:
        return Size(self.trace, terms, value) if any(terms) else value

    def pinned(self) -> Any:
        if not isinstance(self.value, int):
            bool(later(operator.eq, self, self.value))
        elif any(self.terms):
            self.trace.require(poly.add(self.terms, poly.constant(-self.value)), "==")
        return self.value

    __add__ = __radd__ = _arithmetic(operator.add, poly.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul, poly.multiply)
    __sub__, __rsub__ = (_arithmetic(operator.sub, _subtract, swap) for swap in (False, True))
    __truediv__, __rtruediv__ = (_arithmetic(operator.truediv, None, s) for s in (False, True))
    __pow__ = _arithmetic(operator.pow)
    __or__, __and__ = _arithmetic(operator.or_), _arithmetic(operator.and_)
    __ge__, __gt__ = _comparison(1, 0), _comparison(1, 1)
    __le__, __lt__ = _comparison(-1, 0), _comparison(-1, 1)
    __index__, __int__, __float__ = _pinning(operator.index), _pinning(int), _pinning(float)
    __hash__, __round__ = _pinning(hash), _pinning(round)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.pinned(), dtype)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return later(abs, self)

    def __floor__(self) -> Any:
        return later(math.floor, self)

    def __ceil__(self) -> Any:
        return later(math.ceil, self)

    def __floordiv__(self, other: Any) -> Any:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return _floor_divide(other, self)

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __bool__(self) -> bool:
        if not isinstance(self.value, int):
            return bool(later(operator.ne, self, 0))
        if any(self.terms):
            self.trace.require(self.terms, "!=" if self.value else "==")
        return bool(self.value)

    def __eq__(self, other: object) -> bool:
        return not self - other if isinstance(other, Size | int | float | np.number) else False

    def __repr__(self) -> str:
        return poly.text(self.terms, self.trace.names)


def _terms(number: Any) -> Polynomial:
    return number.terms if isinstance(number, Size) else poly.constant(number)


def _floor_divide(a: Any, b: Any) -> Any:
    a, b = (settled(x.item() if isinstance(x, np.number) else x) for x in (a, b))
    size = a if type(a) is Size else b
    if type(size) is not Size or not (isinstance(typical(a), int) and isinstance(typical(b), int)):
        return later(operator.floordiv, a, b)
    value = typical(a) // typical(b)
    if type(b) is Size:
        exact = poly.exact_quotient(_terms(a), b.terms)
        if exact is None:
            return later(operator.floordiv, a, b)
        return size.like(exact, value)
    if b < 0:
        return -a // -b
    # The whole multiples of b come out, so that equal quotients are written alike.
    whole = {m: c // b for m, c in a.terms.items() if c // b and (c % b == 0 or not m)}
    rest = poly.add(a.terms, whole, -b)
    if not any(rest):
        return a.like(whole, value)
    common, atoms = math.gcd(b, *rest.values()), a.trace.values
    rest = {monomial: coefficient // common for monomial, coefficient in rest.items()}
    left = a.like(rest, sum(c * math.prod(atoms[i] for i in m) for m, c in rest.items()))
    return a.like(poly.add(whole, _terms(later(operator.floordiv, left, b // common))), value)


def settled(number: Any) -> Any:
    """A plain number, if guards have left this one no other value."""
    return number.value if type(number) is Size and not any(number.terms) else number


def typical(number: Any) -> Any:
    """The present value, with no guard: only for choices that are right for any value."""
    return number.value if type(number) is Size else number


def varies(item: Any) -> bool:
    """Whether it is a `Size`, or a tuple or list that holds one."""
    return any(map(varies, item)) if isinstance(item, tuple | list) else type(settled(item)) is Size


def same(a: Any, b: Any) -> bool:
    """Whether two sizes or shapes are always equal. Unlike `==`, it leaves no guard."""
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return len(a) == len(b) and all(map(same, a, b))
    if type(a) is not Size and type(b) is not Size:
        return bool(a == b)
    return isinstance(a, Size | int) and isinstance(b, Size | int) and _terms(a) == _terms(b)


def later(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, called again for each new size, so that it leaves no guard.

    The function is pure and can be pickled. It takes sizes and other things that can be hashed,
    and returns a number or a tuple of them.
    """
    if Size in map(type, arguments):
        arguments = tuple(map(settled, arguments))
    if not (trace := next((a.trace for a in arguments if type(a) is Size), None)):
        return function(*arguments)
    result = trace.call(function, arguments)
    if isinstance(result.value, tuple):
        return tuple(later(operator.getitem, result, i) for i in range(len(result.value)))
    return settled(result)
