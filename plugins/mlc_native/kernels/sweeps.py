"""The order of work in a row region: one sweep over a row for each level of reduction."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from mlc import Node, Value

from ..codegen.code import Dtype
from ..codegen.formula import Formula, KernelFor

# Each reduction's elementwise op, and what it starts from.
KINDS = {
    "reduce_sum": ("add", 0.0),
    "reduce_prod": ("mul", 1.0),
    "reduce_max": ("maximum", -math.inf),
    "reduce_min": ("minimum", math.inf),
}
MAX_REPEATED = 4  # loads and instructions. A costlier value is saved for later sweeps


@dataclass(frozen=True)
class Term:
    """A value of a region. They are numbered, the inputs first."""

    dtype: Dtype
    is_steady: bool  # whether it is the same all along a row
    formula: Formula | None = None
    kind: str = ""  # of a reduction
    operands: tuple[int, ...] = ()
    level: int = 0  # the sweeps that must have ended before it is known
    cost: int = 1  # of computing it for each element


@dataclass(frozen=True)
class Sweep:
    """Its fields hold the numbers of terms, in order."""

    steady: tuple[int, ...]  # what is computed before its loop
    moving: tuple[int, ...]  # and for each element
    totals: tuple[int, ...]  # its reductions
    stores: tuple[tuple[int, int], ...]  # each with the number of its tensor
    restored: tuple[int, ...]  # what an earlier sweep has saved
    has_loop: bool


def terms_of(
    nodes: Sequence[Node], kernel_for: KernelFor, is_steady: Callable[[Value], bool]
) -> tuple[dict[Value, Term], list[Value]]:
    """Each value's term, and the inputs. A formula is one node, so all sweeps round alike."""
    parts = {
        node: (None, node.operands)
        if node.op.name in KINDS
        else Formula.of(kernel_for, [node], node.outputs)
        for node in nodes
    }
    inputs = [*{v: None for _, reads in parts.values() for v in reads if v.producer not in parts}]
    terms = {value: Term(value.dtype, is_steady(value)) for value in inputs}
    number = {v: i for i, v in enumerate([*inputs, *(node.output for node in nodes)])}
    for node, (formula, reads) in parts.items():
        out, operands = node.output, tuple(number[value] for value in reads)
        level = max((terms[value].level for value in reads), default=0)
        if formula:
            costs = [terms[value].cost for value in reads if not terms[value].is_steady]
            cost = formula.cost + sum(costs)
            terms[out] = Term(out.dtype, not costs, formula, "", operands, level, cost)
        else:
            terms[out] = Term(out.dtype, True, None, node.op.name, operands, level + 1)
    return terms, inputs


def sweeps_of(
    terms: Sequence[Term],
    by_element: Sequence[tuple[int, int]],
    by_row: Sequence[tuple[int, int]],
    may_save: bool,
) -> list[Sweep]:
    """The sweeps that store these terms in these tensors. Those by row come last, with no loop."""
    sweeps: list[Sweep] = []
    saved: set[int] = set()

    def add(totals: Sequence[int], stores: Sequence[tuple[int, int]], has_loop: bool) -> None:
        wanted = [*(terms[n].operands[0] for n in totals), *(n for n, _ in stores)]
        needs = _needs(terms, wanted, saved)
        steady = tuple(n for n in needs if terms[n].is_steady)
        moving = tuple(n for n in needs if n not in steady)
        restored = tuple(n for n in needs if n in saved)
        if wanted:
            sweeps.append(Sweep(steady, moving, (*totals,), (*stores,), restored, has_loop))
        saved.update(n for n in moving if may_save and terms[n].cost > MAX_REPEATED)

    for level in range(max(term.level for term in terms) + 1):
        totals = [n for n, term in enumerate(terms) if term.kind and term.level == level + 1]
        add(totals, [store for store in by_element if terms[store[0]].level == level], True)
    add((), by_row, False)
    return sweeps


def _needs(terms: Sequence[Term], wanted: Iterable[int], saved: set[int]) -> list[int]:
    needs = set(wanted)
    for n in reversed(range(len(terms))):
        if n in needs and terms[n].formula and n not in saved:
            needs.update(terms[n].operands)
    return sorted(needs)
