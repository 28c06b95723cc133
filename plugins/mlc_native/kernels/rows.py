"""The two kernels of row regions. A row is the elements that are reduced to one.

A row spans `length` elements in each of its `planes`. Where threads share rows, each takes a
piece of the planes or of the length, each sweep is a launch, and the next one joins the pieces'
partial totals.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..codegen.code import F32, Dtype, Val, Var, bundle
from ..codegen.formula import CODE
from ..codegen.kernel import Kernel, generator
from .elementwise import load
from .sweeps import KINDS, Sweep, Term

F64 = np.dtype(np.float64)
MAX_RUN = 8192  # elements that are summed in float32 before they go to a float64 total
LINES = 32  # of the length, that go through one vector of columns before the next does
Known = dict[int, Val]


@dataclass(frozen=True)
class Rows:
    """What shapes a kernel's code."""

    terms: tuple[Term, ...]
    tensors: tuple[tuple[Dtype, int], ...]  # each one's dtype, and its step along a vector: 0 or 1
    row_loops: int
    plane_loops: int
    lanes: int
    unroll: int
    tails: tuple[bool, bool]  # whether vectors, and a part of one, may follow the unrolled loop
    is_long: bool  # whether a row may have several runs
    is_split: bool
    is_grouped: bool  # whether neighbouring columns are in one row

    def total_dtype(self, n: int) -> Dtype:
        term = self.terms[n]
        is_wide = self.is_long and term.kind == "reduce_sum" and term.dtype == F32
        return F64 if is_wide else term.dtype


class _Writer:
    def __init__(self, rows: Rows) -> None:
        self.k, self.rows, self.terms, self.lanes = Kernel(), rows, rows.terms, rows.lanes

    def items(self) -> Iterator[Val]:
        """Loop over this task's rows, or blocks of them."""
        k = self.k
        with k.range(*k.share(k.task, k["tasks"], k["items"])) as item:
            is_split = self.rows.is_split
            self.item = item // k["parts"] if is_split else item
            self.piece = item % k["parts"] if is_split else k.const(0)
            yield self.item

    def starts(self, row: Val) -> list[Val]:
        pointers = [self.k.pointer(f"at{i}", d) for i, (d, _) in enumerate(self.rows.tensors)]
        return self._moved(pointers, "row", self.rows.row_loops, row)

    def _moved(self, places: list[Val], name: str, loops: int, rest: Val) -> list[Val]:
        k = self.k
        for loop in range(loops):
            index, size = rest, f"{name}_size{loop}"
            if loop < loops - 1:
                rest, index = rest // k[size], rest % k[size]
            places = [p + index * k[f"{name}{i}_{loop}"] for i, p in enumerate(places)]
        return places

    def runs(self, starts: list[Val], most: int) -> Iterator[tuple[list[Val], Val, Val]]:
        """Loop over the planes of this piece, and over ranges of its length."""
        k = self.k
        if not self.rows.is_long:
            yield starts, k.const(0), k["length"]
            return
        first = self.piece // k["plane_parts"] * k["piece"]
        last = k.min(first + k["piece"], k["length"])
        with k.range(
            *k.share(self.piece % k["plane_parts"], k["plane_parts"], k["planes"])
        ) as plane:
            places = self._moved(starts, "plane", self.rows.plane_loops, plane)
            with k.range(first, last, most) as start:
                yield places, start, k.min(start + most, last)

    def vectors(self, start: Val, stop: Val) -> Iterator[tuple[Val, Val | None]]:
        """Loop over a range: bundles of indices, then single ones, then one with a mask."""
        k, lanes, unroll = self.k, self.lanes, self.rows.unroll
        unrolled, whole = (stop - ((stop - start) & (n - 1)) for n in (lanes * unroll, lanes))
        with k.range(start, unrolled, lanes * unroll) as index:
            yield bundle(index + lanes * u for u in range(unroll)), None
        if self.rows.tails[0]:
            with k.range(unrolled, whole, lanes) as index:
                yield index, None
        if self.rows.tails[1]:
            with k.when(whole < stop):
                yield whole, k.first(stop - whole, lanes)

    def compute(self, numbers: Sequence[int], known: Known, read: Callable[[int], Val]) -> Known:
        known = dict(known)
        for n in (n for n in numbers if n not in known):
            formula, operands = self.terms[n].formula, self.terms[n].operands
            given = [known[operand] for operand in operands] if formula else []
            known[n] = formula.write(self.k, given, self.lanes)[0] if formula else read(n)
        return known

    def load(self, places: list[Val], index: Val, mask: Val | None, n: int) -> Val:
        step = self.rows.tensors[n][1]
        return load(places[n] + index if step else places[n], step, self.lanes, mask)

    def store(
        self, sweep: Sweep, known: Known, places: list[Val], index: Val, mask: Val | None
    ) -> None:
        for n, tensor in sweep.stores:
            if self.rows.tensors[tensor][1]:
                (places[tensor] + index).store(known[n], mask)
            else:
                places[tensor].store(known[n].shuffle([0]))

    def combine(self, n: int, total: Val, more: Val) -> Val:
        more = more if more.dtype == total.dtype else more.convert("fpext", total.dtype)
        return CODE[KINDS[self.terms[n].kind][0]](total, more)

    def neutral(self, n: int, dtype: Dtype, count: int = 1) -> Val:
        start = KINDS[self.terms[n].kind][1]
        if dtype.kind != "f" and math.isinf(start):
            start = np.iinfo(dtype).max if start > 0 else np.iinfo(dtype).min
        return bundle([self.k.const(start, dtype, self.lanes)] * count)

    def narrowed(self, n: int, total: Val) -> Val:
        return total if total.dtype == self.terms[n].dtype else total.convert("fptrunc", F32)

    def slot(self, index: int, dtype: Dtype) -> Val:
        """In scratch: room for that many elements of any dtype."""
        return replace(self.k.scratch + self.k["room"] * (2 * index), dtype=dtype)

    def partial(self, n: int, piece: Val) -> Val:
        k = self.k
        start = k.pointer(f"partial{n}", self.rows.total_dtype(n))
        return start + (self.item * k["pieces"] + piece) * k["room"]

    def joined(self, n: int, column: Val | int) -> Val:
        total = Var(self.neutral(n, self.rows.total_dtype(n)))
        with self.k.range(0, self.k["pieces"], empty=False) as piece:
            more = (self.partial(n, piece) + column).load(self.lanes)
            total.value = self.combine(n, total.value, more)
        return total.value


class _Along(_Writer):
    def write(self, sweeps: Sequence[Sweep]) -> Kernel:
        self.saved = saved_in(sweeps)
        for row in self.items():
            starts, known = self.starts(row), Known()
            for sweep in sweeps:
                known = self.compute(sweep.steady, known, functools.partial(self._read, starts))
                if sweep.has_loop:
                    known |= self._sweep(sweep, known, starts)
                else:
                    with self.k.when(self.piece.eq(0)):
                        self.store(sweep, known, starts, self.piece, None)
        return self.k

    def _read(self, starts: list[Val], n: int) -> Val:
        if self.terms[n].kind:
            return self._of_lanes(n, self.joined(n, 0))
        return load(starts[n], 0, self.lanes, None)

    def _of_lanes(self, n: int, total: Val) -> Val:
        return self.narrowed(n, self.k.across(total, functools.partial(self.combine, n)))

    def _sweep(self, sweep: Sweep, steady: Known, starts: list[Val]) -> Known:
        totals = {n: Var(self.neutral(n, self.rows.total_dtype(n))) for n in sweep.totals}
        for places, start, stop in self.runs(starts, MAX_RUN):
            dtypes = {n: self.terms[n].dtype for n in totals}
            chains = {n: Var(self.neutral(n, d, self.rows.unroll)) for n, d in dtypes.items()}
            for index, mask in self.vectors(start, stop):
                known = self._elements(sweep, steady, places, index, mask)
                for n, chain in chains.items():
                    term = known[self.terms[n].operands[0]]
                    term = self.k.select(mask, term, self.neutral(n, term.dtype)) if mask else term
                    sums, count = [*chain.value], len(index.refs)
                    chain.value = bundle(
                        [self.combine(n, bundle(sums[:count]), term), *sums[count:]]
                    )
            for n, chain in chains.items():
                sums = [*chain.value]
                while len(sums) > 1:
                    sums = [*self.combine(n, bundle(sums[::2]), bundle(sums[1::2]))]
                is_only = not self.rows.is_long
                totals[n].value = sums[0] if is_only else self.combine(n, totals[n].value, sums[0])
        if not self.rows.is_split:
            return {n: self._of_lanes(n, total.value) for n, total in totals.items()}
        for n, total in totals.items():
            self.partial(n, self.piece).store(total.value)
        return {}

    def _elements(
        self, sweep: Sweep, steady: Known, places: list[Val], index: Val, mask: Val | None
    ) -> Known:
        slots = {
            n: self.slot(i, self.terms[n].dtype) + index
            for i, n in enumerate(self.saved)
            if n in sweep.moving
        }
        restored = {n: slots.pop(n).load(self.lanes) for n in sweep.restored}
        read = functools.partial(self.load, places, index, mask)
        known = self.compute(sweep.moving, steady | restored, read)
        for n, slot in slots.items():
            slot.store(known[n])
        self.store(sweep, known, places, index, mask)
        return known


class _Across(_Writer):
    def write(self, sweeps: Sequence[Sweep]) -> Kernel:
        k = self.k
        self.totals = [n for n, term in enumerate(self.terms) if term.kind]
        for item in self.items():
            left = item % k["blocks"] * k["width"]
            self.width = k.min(k["columns"] - left, k["width"])
            pairs = zip(self.starts(item // k["blocks"]), self.rows.tensors, strict=True)
            starts = [start + left if step else start for start, (_, step) in pairs]
            for sweep in sweeps:
                for n in (n for n in self.totals if n in sweep.steady and self.rows.is_split):
                    self._fill(self._totals(n), functools.partial(self.joined, n))
                    self._fold_groups(n)
                (self._sweep if sweep.has_loop else self._store_rows)(sweep, starts)
        return k

    def _totals(self, n: int) -> Val:
        return self.slot(self.totals.index(n), self.rows.total_dtype(n))

    def _fill(self, place: Val, value: Callable[[Val], Val]) -> None:
        with self.k.range(0, self.width, self.lanes, empty=False) as column:
            (place + column).store(value(column))

    def _fold_groups(self, n: int) -> None:
        """Give each column the total of its group."""
        k, totals = self.k, self._totals(n)
        if not self.rows.is_grouped:
            return
        with k.range(0, self.width, k["group"], empty=False) as first:
            total = Var((totals + first).load())
            with k.range(first + 1, first + k["group"]) as column:
                total.value = self.combine(n, total.value, (totals + column).load())
            with k.range(first, first + k["group"], empty=False) as column:
                (totals + column).store(total.value)

    def _steady(self, sweep: Sweep, starts: list[Val], column: Val, mask: Val | None) -> Known:
        def read(n: int) -> Val:
            if self.terms[n].kind:
                return self.narrowed(n, (self._totals(n) + column).load(self.lanes))
            return self.load(starts, column, mask, n)

        return self.compute(sweep.steady, {}, read)

    def _store_rows(self, sweep: Sweep, starts: list[Val]) -> None:
        with self.k.when(self.piece.eq(0)):
            for column, mask in self.vectors(self.k.const(0), self.width):
                self.store(sweep, self._steady(sweep, starts, column, mask), starts, column, mask)

    def _sweep(self, sweep: Sweep, starts: list[Val]) -> None:
        k, is_split = self.k, self.rows.is_split
        totals = {
            n: self.partial(n, self.piece) if is_split else self._totals(n) for n in sweep.totals
        }
        for n, place in totals.items():
            self._fill(place, lambda _, n=n: self.neutral(n, self.rows.total_dtype(n)))  # type: ignore[misc]
        for places, top, bottom in self.runs(starts, LINES):
            for column, mask in self.vectors(k.const(0), self.width):
                steady, count = self._steady(sweep, starts, column, mask), len(column.refs)
                chains = {n: Var(self.neutral(n, self.terms[n].dtype, count)) for n in totals}
                with k.range(top, bottom, empty=False) as line:
                    at = [place + line * k[f"line{i}"] for i, place in enumerate(places)]
                    read = functools.partial(self.load, at, column, mask)
                    known = self.compute(sweep.moving, steady, read)
                    self.store(sweep, known, at, column, mask)
                    for n, chain in chains.items():
                        chain.value = self.combine(n, chain.value, known[self.terms[n].operands[0]])
                for n, chain in chains.items():
                    place = totals[n] + column
                    place.store(self.combine(n, place.load(self.lanes), chain.value))
        for n in () if is_split else totals:
            self._fold_groups(n)


def saved_in(sweeps: Sequence[Sweep]) -> list[int]:
    return sorted({n for sweep in sweeps for n in sweep.restored})


@generator
def along_rows(rows: Rows, sweeps: tuple[Sweep, ...]) -> Kernel:
    """A vector holds neighbours in one row, whose totals stay in registers."""
    return _Along(rows).write(sweeps)


@generator
def across_rows(rows: Rows, sweeps: tuple[Sweep, ...]) -> Kernel:
    """Each lane has a row of its own, a column. The totals of a block of them are in scratch."""
    return _Across(rows).write(sweeps)
