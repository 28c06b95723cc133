"""How the function for one block of a result spells what it reads."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

import mlc

from .module import Module
from .runtime import Ints

SHORT_RUN = 512  # NumPy's loops are slow over fewer elements than this
MAX_REPEATED = 1 << 15  # the elements in a row of a constant that is repeated to avoid such runs


class BlockOperands:
    def __init__(
        self, module: Module, inputs: Sequence[mlc.Value], shape: Ints, block: Ints
    ) -> None:
        self.module, self.shape, self.block = module, shape, block
        self.is_cut = [step < size for step, size in zip(block, shape, strict=True)]
        self.is_blockwise = any(self.is_cut)
        self.inputs = {value: f"x{i}" for i, value in enumerate(inputs)}
        self.held: dict[mlc.Value, str] = {}  # where the block of each result is

    def at(self) -> str:
        self.is_blockwise = True
        return "at"

    def whole(self, value: mlc.Value) -> str:
        return self.inputs[value] if value.const is None else self.module.weight(value.const)

    def part(self, value: mlc.Value, whole: Iterable[int] = ()) -> str:
        """What this block reads of an operand that broadcasts, but for its `whole` axes."""
        if value in self.held:
            return self.held[value]
        shift, kept = len(self.shape) - value.rank, {axis % value.rank for axis in whole}
        index = [
            f"at[{axis + shift}]"
            if size > 1 and axis not in kept and self.is_cut[axis + shift]
            else ":"
            for axis, size in enumerate(value.shape)
        ]
        text = "at" if value.shape == self.shape and not kept else ", ".join(index).rstrip(":, ")
        return self.whole(value) + (f"[{text}]" if set(index) - {":"} else "")

    def repeats(self, value: mlc.Value) -> bool:
        """Whether this is a constant per channel that is best repeated along a whole row."""
        if value.const is None or len(self.shape) < 2 or any(self.is_cut[-2:]):
            return False
        width, channels = self.shape[-2:]
        is_short = 1 < channels < SHORT_RUN and 1 < width <= MAX_REPEATED // channels
        return is_short and (1, 1, *value.shape)[-2:] == (1, channels)

    def repeated(self, value: mlc.Value) -> str:
        array, width = np.atleast_2d(value.array), self.shape[-2]
        cache = self.module.context.cache
        return self.module.weight(
            cache.array(("row", array, width), lambda: array.repeat(width, -2))
        )
