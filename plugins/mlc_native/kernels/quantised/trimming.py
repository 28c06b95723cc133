"""Trims rows of bytes to half their range, so that 16 bits hold twice as much of their sums.

The half is that about the zero point, where nearly all of a trained network's values lie. A trimmed
row counts from its start, the *base*. The quads that reach outside it are listed, with what was cut
off. Where too many do, the block of rows is *wild*, and is multiplied as signed bytes instead.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...codegen.code import BOOL, I32, I64, Val, Var
from ...planning.schedule import round_up
from .dots import QUAD, U8, at, recast
from .strips import LINE, STRIP, Strip

HALF = 128
RAREST = 6  # one quad in so many may be listed
APART = 8
ENTRY = 3  # words: the place of its sums, that of its weights, and what was cut off


def spare_bytes(depth: int) -> int:
    """For each row: itself, a bit for each quad, and its share of the list."""
    return 2 * (round_up(depth, LINE) | LINE)


def base_of(zero: Val) -> Val:
    """Neither end of the half is then more than 127 from that of a byte."""
    return zero.code.min(zero.code.max(zero - HALF // 2, 0), HALF - 1)


class Trimmed:
    """The spare room of a strip: the number of entries, the rows, their bits, and the list."""

    def __init__(self, k: Strip, zero_of: Callable[[Val], Val]) -> None:
        self.k, self.step = k, (k.depth + (LINE - 1)) & -LINE | LINE
        self.count, self.rows = at(k.spare, I64), k.spare + LINE
        self.bits = self.rows + k.rows * self.step
        self.words = (k.rows * self.step + 255) >> 8
        self.entries = at(self.bits + 8 * self.words, I32)
        self.base = lambda row: base_of(zero_of(row)).convert("trunc", U8)
        with k.when(k.is_first.ne(0)):
            self._trim()
            self._list()

    @property
    def is_wild(self) -> Val:
        return self.count.load() * (RAREST * QUAD) > self.k.rows * self.k.depth

    def _trim(self) -> None:
        k, lanes = self.k, max(self.k.dot.lanes, 8)
        some_bits = np.dtype(f"u{lanes // 8}")
        with k.range(0, self.words, empty=False) as word:
            (at(self.bits, I64) + word).store(0)

        def trim(quad: Val, mask: Val | None) -> None:
            given = (at(k.a + row * k.a_step, I32) + quad).load(lanes, mask)
            given = recast(k.select(mask, given, recast(low, I32)) if mask else given, U8)
            kept = k.intrinsic("umin", k.intrinsic("umax", given, low), low + HALF)
            (self.rows + row * self.step + quad * QUAD).store(kept - low)
            is_cut, like = recast(kept, I32).ne(recast(given, I32)), k.const(0, some_bits)
            bits = k.each(like, f"bitcast {is_cut.type} {{}} to {like.type}", is_cut)
            at(self.bits + (row * (self.step >> 5) + (quad >> 3)), some_bits).store(bits)

        with k.range(0, k.rows, empty=False) as row:
            low = self.base(row).splat(QUAD * lanes)
            k.vectors(k.depth >> 2, lanes, True, trim)
        total = Var(k.const(0))
        with k.range(0, self.words, empty=False) as word:
            total.value += k.intrinsic("ctpop", (at(self.bits, I64) + word).load())
        self.count.store(total.value)

    def _list(self) -> None:
        """A row's entries lie apart, or each would wait for the sums of the one before it."""
        k, slot, count = self.k, Var(self.k.const(0)), self.count.load()
        with k.when(~self.is_wild), k.range(0, self.words, empty=False) as word:
            left = Var((at(self.bits, I64) + word).load())
            with k.repeat() as leave_if:
                leave_if((bits := left.value).eq(0))
                left.value = bits & bits - 1
                lowest = k.call("llvm.cttz.i64", bits, bits, k.const(True, BOOL))
                place = (word * 64 + lowest) * QUAD
                row, d = place // self.step, place % self.step
                kept = (self.rows + place).load(QUAD) + self.base(row)
                entry, following = self.entries + slot.value * ENTRY, slot.value + APART
                slot.value = k.select(following < count, following, (following & APART - 1) + 1)
                for i, offset in enumerate((row * STRIP, d * k.dot.width)):
                    (entry + i).store(offset.convert("trunc", I32))
                at(entry + 2, U8).store((k.a + row * k.a_step + d).load(QUAD) - kept)

    def add_rest(self, index: Val, quads: Val) -> None:
        """Add what was cut off to the sums of the panel `index`, whose weights are at `quads`."""
        k, dot, first = self.k, self.k.dot, self.k.sums(0, index)
        with k.range(0, self.count.load() * ENTRY, ENTRY) as word:
            entry = self.entries + word
            row, d = ((entry + i).load().convert("sext", I64) for i in (0, 1))
            rest = dot.signed(dot.spread(entry + 2), dot.row(quads + d))
            (first + row).store((first + row).load(dot.lanes) + rest)
