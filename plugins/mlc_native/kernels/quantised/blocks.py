"""How weights of 2, 4 or 8 bits, with a scale for each block, lie in panels.

A block of a panel is its columns' scales, their zero points, and then its fields: a word of each
column in turn. Kernels take a block in chunks of 16 or 32 terms.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mlc_ir import Array

from ...codegen.code import F32, I32, Dtype, Val
from ...planning.schedule import Schedule, ceil_div, round_up
from ...planning.tensor import Tensor
from .dots import QUAD, U8, U16, U32, Dot, recast


@dataclass(frozen=True)
class Format:
    dot: Dot
    bits: int
    block: int  # terms
    scale: Dtype  # float32, or its upper half where that loses nothing
    zero: Dtype | float  # how zero points are stored, or the one that all blocks have

    @property
    def chunk(self) -> int:
        return 16 if self.block % 32 else 32

    @property
    def planes(self) -> int:
        """The quads in a word."""
        return 8 // self.bits

    @property
    def head(self) -> int:
        """The bytes of a block before its fields."""
        zero = 0 if isinstance(self.zero, float) else self.zero.itemsize
        return self.dot.width * (self.scale.itemsize + zero)

    def size(self, terms: int) -> int:
        """The bytes of fields for this many terms of a panel."""
        return self.dot.width * terms // self.planes

    @property
    def order(self) -> list[int]:
        """A chunk's terms, in the order of its quads."""
        terms = np.arange(self.chunk).reshape(-1, QUAD, self.planes)
        return terms.swapaxes(1, 2).ravel().tolist()  # type: ignore[no-any-return]


class Chunk:
    """A kernel's view of one chunk of a panel. Each value has a lane for each column."""

    def __init__(self, form: Format, panel: Val, index: Val) -> None:
        each, self.form = form.block // form.chunk, form
        self.start = panel + index // each * (form.head + form.size(form.block))
        self.fields = self.start + form.head + index % each * form.size(form.chunk)

    def scales(self) -> Val:
        stored = self.form.dot.row(self.start, self.form.scale)
        return recast(stored.convert("zext", I32) << 16, F32) if stored.dtype == U16 else stored

    def zeros(self) -> Val:
        form, dot = self.form, self.form.dot
        if isinstance(form.zero, float):
            return self.start.code.const(form.zero, F32, dot.lanes)
        stored = dot.row(self.start + dot.width * form.scale.itemsize, form.zero)
        return stored.convert("zext", I32).convert("sitofp", F32) if form.zero == U8 else stored

    def quads(self, word: int) -> list[Val]:
        """A word's fields, each in a byte of its own."""
        form = self.form
        fields = form.dot.row(self.fields + word * QUAD * form.dot.width)
        mask = 0x01010101 * (2**form.bits - 1)
        return (
            [fields >> form.bits * i & mask for i in range(form.planes)]
            if mask < 2**31
            else [fields]
        )

    @property
    def words(self) -> range:
        return range(self.form.chunk // (QUAD * self.form.planes))


def format_of(dot: Dot, bits: int, block: int, scales: Array, zeros: Array) -> Format:
    scale = F32 if (scales.view(U32) & 0xFFFF).any() else U16
    if (zeros == zeros.flat[0]).all():
        return Format(dot, bits, block, scale, float(zeros.flat[0]))
    return Format(dot, bits, block, scale, U8 if zeros.dtype == U8 else F32)


def packed(s: Schedule, form: Format, fields: Array, scales: Array, zeros: Array) -> Tensor:
    """[panels, words], from a row of fields, scales and zero points for each column."""
    width, (columns, blocks) = form.dot.width, scales.shape
    panels, size = ceil_div(columns, width), form.block // form.planes

    def in_panels(rows: Array, each: int, dtype: Dtype) -> Array:
        """Rows of `each` items a block, as bytes [panels, blocks, items of every column]."""
        padded = np.zeros((round_up(columns, width), blocks * each), rows.dtype)
        padded[:columns, : rows.shape[1]] = rows[:, : blocks * each]
        turned = padded.view(dtype).reshape(panels, width, -1).swapaxes(1, 2)
        return np.ascontiguousarray(turned).view(U8).reshape(panels, blocks, -1)

    def make() -> Array:
        stored = (scales.view(U32) >> 16).astype(U16) if form.scale == U16 else scales
        parts = [in_panels(stored, 1, form.scale), in_panels(fields, size, U32)]
        if not isinstance(form.zero, float):
            parts.insert(1, in_panels(zeros.astype(form.zero), 1, form.zero))
        result = s.context.cache.empty((panels, blocks * (form.head + width * size) // 4), I32)
        np.concatenate(parts, 2, result.view(U8).reshape(panels, blocks, -1))
        return result

    layout = (width, form.bits, form.block, form.scale, form.zero)
    return Tensor.of(s.context.cache.array(("blocks", *layout, fields, scales, zeros), make))
