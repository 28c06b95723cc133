"""Polynomials with integer coefficients over numbered atoms: the algebra under `Size`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from typing import TypeAlias

Monomial: TypeAlias = tuple[int, ...]  # atoms in rising order; () is the constant term
Polynomial: TypeAlias = dict[Monomial, int]  # with no zero coefficient


def constant(number: int) -> Polynomial:
    return {(): number} if number else {}


def add(a: Polynomial, b: Polynomial, factor: int = 1) -> Polynomial:
    """a + factor * b"""
    total = dict(a)
    for monomial, coefficient in b.items():
        total[monomial] = total.get(monomial, 0) + factor * coefficient
        if not total[monomial]:
            del total[monomial]
    return total


def multiply(a: Polynomial, b: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for own, factor in a.items():
        total = add(total, {tuple(sorted(own + other)): c for other, c in b.items()}, factor)
    return total


def exact_quotient(a: Polynomial, b: Polynomial) -> Polynomial | None:
    """By long division; None if something is left over."""
    quotient: Polynomial = {}
    lead = max(b, key=_degree)
    while a:
        top = max(a, key=_degree)
        if Counter(lead) - Counter(top) or a[top] % b[lead]:
            return None
        term = {_without(top, lead): a[top] // b[lead]}
        quotient, a = add(quotient, term), add(a, multiply(term, b), -1)
    return quotient


def substitute(a: Polynomial, known: Mapping[int, Polynomial]) -> Polynomial:
    if not any(atom in known for monomial in a for atom in monomial):
        return a
    total: Polynomial = {}
    for monomial, coefficient in a.items():
        term = constant(coefficient)
        for atom in monomial:
            term = multiply(term, known.get(atom, {(atom,): 1}))
        total = add(total, term)
    return total


def reduced(a: Polynomial) -> Polynomial:
    """Divided by what its coefficients share, and with a positive first term."""
    common = math.gcd(*a.values()) * (1 if a[max(a, key=_degree)] > 0 else -1)
    return {monomial: coefficient // common for monomial, coefficient in a.items()}


def reduced_bound(a: Polynomial) -> Polynomial:
    """The smallest polynomial that is at least 0 for the same integers."""
    common = math.gcd(*(coefficient for monomial, coefficient in a.items() if monomial))
    return {monomial: c // common for monomial, c in a.items() if c // common}


def without_common_atoms(a: Polynomial) -> Polynomial:
    shared = Counter(next(iter(a)))
    for monomial in a:
        shared &= Counter(monomial)
    return {_without(monomial, tuple(shared.elements())): c for monomial, c in a.items()}


def solve(a: Polynomial) -> tuple[int, Polynomial] | None:
    """The latest atom that `a == 0` can be solved for, and what it equals."""
    counts = Counter(atom for monomial in a for atom in monomial)
    for atom in sorted(counts, reverse=True):
        if counts[atom] == 1 and (sign := a.get((atom,))) in (1, -1):
            return atom, add({(atom,): 1}, a, -sign)
    return None


def text(a: Polynomial, names: Mapping[int, str]) -> str:
    """As a Python expression."""
    terms = []
    for monomial in sorted(a, key=_degree, reverse=True):
        size = [str(abs(a[monomial]))] * (abs(a[monomial]) != 1 or not monomial)
        terms.append("+-"[a[monomial] < 0] + "*".join(size + [names[atom] for atom in monomial]))
    return "".join(terms).removeprefix("+") or "0"


def _degree(monomial: Monomial) -> tuple[int, Monomial]:
    return len(monomial), monomial[::-1]


def _without(monomial: Monomial, part: Monomial) -> Monomial:
    return tuple(sorted((Counter(monomial) - Counter(part)).elements()))
