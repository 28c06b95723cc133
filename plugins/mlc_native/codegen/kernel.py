"""The calling convention of kernels.

A kernel is `kernel(arguments, bases, scratch, task)`. Its arguments are 64-bit words: one for a
number, and two for an address, which is `bases[slot] + offset`. So a plan holds no address, and
one kernel serves every size.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, wraps
from typing import ParamSpec

from .code import F32, I64, Code, Dtype, Val

P = ParamSpec("P")
ERROR_SLOT = 0  # of `bases`: not an address, but set when an index is out of range


@dataclass(frozen=True)
class Function:
    name: str
    text: str
    arguments: tuple[tuple[str, bool], ...] = ()  # each one's name, and whether it is an address


class Kernel(Code):
    """Arguments are declared by using them: `k["rows"]`, `k.pointer("x")`."""

    def __init__(self) -> None:
        super().__init__("pppi")
        words, bases, self.scratch, self.task = self.parameters
        self.words, self.bases = replace(words, dtype=I64), replace(bases, dtype=I64)
        self.offsets: dict[tuple[str, bool], int] = {}
        self._loaded: dict[str, Val] = {}

    def _word(self, name: str, is_address: bool) -> Val:
        size = sum(1 + address for _, address in self.offsets)
        return self.words + self.offsets.setdefault((name, is_address), size)

    def __getitem__(self, name: str) -> Val:
        if name not in self._loaded:
            with self.at_entry():
                self._loaded[name] = self._word(name, False).load()
        return self._loaded[name]

    def real(self, name: str) -> Val:
        return self[name].convert("bitcast", "float64").convert("fptrunc", F32)

    def pointer(self, name: str, dtype: Dtype = F32) -> Val:
        if name not in self._loaded:
            with self.at_entry():
                word = self._word(name, True)
                address = (self.bases + word.load()).load() + (word + 1).load()
                self._loaded[name] = address.convert("inttoptr", dtype)
        return self._loaded[name]

    def share(self, index: Val, parts: Val, total: Val) -> tuple[Val, Val]:
        """The bounds of one of `parts` nearly equal shares of `total`."""
        return index * total // parts, (index + 1) * total // parts

    def digits(self, *radices: str) -> list[Val]:
        """The task number in a mixed radix, most significant first, with one more digit."""
        rest, digits = self.task, []
        for radix in reversed(radices):
            digits.append(rest % self[radix])
            rest = rest // self[radix]
        return [rest, *reversed(digits)]


def generator(write: Callable[P, Code]) -> Callable[P, Function]:
    """Marks a function that writes code, which depends on nothing but its hashable arguments."""

    @lru_cache(maxsize=256)
    @wraps(write)
    def generate(*args: P.args, **kwargs: P.kwargs) -> Function:
        code = write(*args, **kwargs)
        arguments = tuple(code.offsets) if isinstance(code, Kernel) else ()
        # A symbol is a hash of the text, so kernels that differ in names alone must differ there.
        names = [name for name, _ in arguments]
        return Function(write.__name__, f"{code.text()}; arguments: {names!a}\n", arguments)

    return generate  # type: ignore[return-value]
