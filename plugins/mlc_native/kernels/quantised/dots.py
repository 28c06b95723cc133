"""The instructions that multiply bytes. A 32-bit lane holds a quad: four terms of one sum."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ...codegen.code import BOOL, I32, Code, Dtype, Val, bundle
from ...codegen.target import Target

U8, I8, U16, I16, U32 = map(np.dtype, ["u1", "i1", "u2", "i2", "u4"])
QUAD = 4
TOP_BITS = -0x7F7F7F80  # of each byte in a word
# By the kind of dot product and its lanes.
INSTRUCTIONS = {
    ("pairs", 4): ("x86.ssse3.pmadd.ub.sw.128", "x86.sse2.pmadd.wd"),
    ("pairs", 8): ("x86.avx2.pmadd.ub.sw", "x86.avx2.pmadd.wd"),
    ("pairs", 16): ("x86.avx512.pmaddubs.w.512", "x86.avx512.pmaddw.d.512"),
    ("vnni", 8): ("x86.avx512.vpdpbusd.256",),
    ("vnni", 16): ("x86.avx512.vpdpbusd.512",),
    ("usdot", 4): ("aarch64.neon.usdot.v4i32.v16i8",),
    ("sdot", 4): ("aarch64.neon.sdot.v4i32.v16i8",),
}
SIGNS = {4: "x86.ssse3.psign.b.128", 8: "x86.avx2.psign.b"}


def recast(x: Val, dtype: Dtype) -> Val:
    """The same bits, as a vector of another dtype."""
    like = replace(x, dtype=dtype, lanes=x.lanes * x.dtype.itemsize // dtype.itemsize)
    return x.code.each(like, f"bitcast {x.type} {{}} to {like.type}", x)


def at(pointer: Val, dtype: Dtype) -> Val:
    return replace(pointer, dtype=dtype)


def magnitudes(quads: Val) -> Val:
    x = recast(quads, I8)
    return x.code.call(f"llvm.abs.{x.suffix}", x, x, x.code.const(False, BOOL))


def _halves(x: Val) -> tuple[Val, Val]:
    """The lower and the upper half of each lane, extended by its dtype's sign."""
    bits = 4 * x.dtype.itemsize
    return x << bits >> bits, x >> bits


def _widened(pairs: Val) -> Val:
    low, high = _halves(recast(pairs, I32))
    return low + high


@dataclass(frozen=True)
class Dot:
    """Unsigned bytes times signed ones, by the target's instruction or by its twin in plain IR.

    "pairs" adds two terms in 16 bits, and saturates. The other kinds add four in 32 bits.
    """

    kind: str
    lanes: int
    registers: int
    is_real: bool

    @staticmethod
    def of(target: Target) -> Dot:
        kind, lanes = target.dot
        return Dot(kind, target.lanes, target.registers, lanes == target.lanes)

    @property
    def in_pairs(self) -> bool:
        return self.kind == "pairs"

    @property
    def vectors(self) -> int:
        """In a panel."""
        return 4 if self.lanes == 4 and self.registers > 16 else 2

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def offset(self) -> int:
        """What must first be taken from each unsigned byte, where both sides are signed."""
        return 128 * (self.kind == "sdot")

    def offsets(self, k: Code) -> Val:
        return bundle(k.const(self.lanes * v) for v in range(self.vectors))

    def row(self, pointer: Val, dtype: Dtype = I32) -> Val:
        """An item for each column of a panel."""
        return (at(pointer, dtype) + self.offsets(pointer.code)).load_in_order(self.lanes)

    def spread(self, pointer: Val, dtype: Dtype = I32) -> Val:
        """One item, in every lane."""
        return at(pointer, dtype).load_in_order().splat(self.lanes)

    def with_signs(self, quads: Val, signs: Val) -> Val:
        """Each byte, negated where that of `signs` is negative. For a zero, it may be anything."""
        x, signs = recast(quads, I8), recast(signs, I8)
        if self.is_real and self.lanes in SIGNS:
            return x.code.call(f"llvm.{SIGNS[self.lanes]}", x, x, signs)
        return x.code.select(signs < 0, -x, x)

    def pinned(self, x: Val) -> Val:
        """LLVM would otherwise reorder a tile's integer sums, and run out of registers."""
        if not self.is_real:
            return x
        register = "w" if self.kind.endswith("dot") else "v" if self.registers > 16 else "x"
        text = f'call {x.type} asm sideeffect "", "={register},0"({x.type} {{}})'
        return x.code.each(x, text, x)

    def _call(self, which: int, like: Val, *operands: Val) -> Val:
        name = INSTRUCTIONS[self.kind, self.lanes][which]
        return like.code.call(f"llvm.{name}", like, *operands)

    def _terms(self, unsigned: Val, signed: Val) -> list[Val]:
        """The even products and the odd ones. Each alone fits 16 bits."""
        left = _halves(recast(unsigned, I16 if self.offset else U16))
        return [a * b for a, b in zip(_halves(recast(signed, I16)), left, strict=True)]

    def add(self, partial: Val | None, unsigned: Val, signed: Val) -> Val:
        """Add a quad to partial sums. In pairs, those have 16 bits, which must be enough."""
        k = signed.code
        if not self.in_pairs:
            sums = partial or k.const(0, I32, self.lanes)
            if not self.is_real:
                return sum(map(_widened, self._terms(unsigned, signed)), sums)
            return self._call(0, sums, sums, recast(unsigned, U8), recast(signed, I8))
        if self.is_real:
            like = k.const(0, I16, 2 * self.lanes)
            pairs = self._call(0, like, recast(unsigned, U8), recast(signed, I8))
        else:
            pairs = k.intrinsic("sadd.sat", *self._terms(unsigned, signed))
        return self.pinned(partial + pairs) if partial else pairs

    def signed(self, quads: Val, others: Val) -> Val:
        """Signed bytes times others from -127, in pairs. Their signs move over to the others."""
        return self.whole(self.add(None, magnitudes(quads), self.with_signs(others, quads)))

    def whole(self, partial: Val) -> Val:
        """Partial sums as one 32-bit sum a lane."""
        k = partial.code
        if partial.dtype == I32:
            return partial
        if not self.is_real:
            return _widened(partial)
        return self._call(1, k.const(0, I32, self.lanes), partial, k.const(1, I16, partial.lanes))
