"""The module being written: its names, weights and definitions."""

from __future__ import annotations

import builtins
import keyword
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

import mlc
from mlc_ir import Array

from . import routines, runtime

# Globals that every module has, and the locals of generated functions.
RESERVED = {*vars(builtins), *keyword.kwlist, *vars(runtime), *vars(routines)}
RESERVED |= {"W", "THREADS", "BLAS_CALLERS", "INPUTS", "OUTPUTS", "DEFAULTS", "forward", "run"}
RESERVED |= {"main", "argparse", "zipfile", "weights", "Path", "at", "memory", "i"}
RESERVED |= {"P", "prepare", "stored"}
LOCAL = re.compile(r"(x|v|t|out|state|next)\d+")


class Module:
    def __init__(self, context: mlc.Context) -> None:
        self.context = context
        self.weights: list[Array] = []
        self.definitions: list[str] = []
        self.copied: dict[Any, str] = {}  # the names of what came from ops' own source
        self._numbers: dict[int, tuple[Array, int]] = {}
        self._taken, self._tried = set(RESERVED), Counter[str]()

    def name(self, hint: str) -> str:
        """A global name that is still free."""
        name = stem = re.sub(r"[^A-Za-z0-9_]|^(?=\d)", "_", hint)
        while name in self._taken or LOCAL.fullmatch(name):
            self._tried[stem] += 1
            name = f"{stem}_{self._tried[stem] + 1}"
        self._taken.add(name)
        return name

    def weight(self, array: Array) -> str:
        """An expression for a contiguous array with these elements."""
        if id(array) not in self._numbers:
            self._numbers[id(array)] = array, len(self.weights)
            is_ready = array.flags.c_contiguous and array.flags.aligned
            cache = self.context.cache
            self.weights.append(array if is_ready else cache.array(("copy", array), array.copy))
        return f"W[{self._numbers[id(array)][1]}]"

    def define(self, hint: str, parameters: Iterable[str], body: list[str], above: str = "") -> str:
        """Add a function, with a decorator above it or none, and return its name."""
        name = self.name(hint)
        lines = [above, f"def {name}({', '.join(parameters)}):", *indented(body or ["pass"])]
        self.definitions.append("\n".join(filter(None, lines)))
        return name

    def source(self, start: int = 0) -> str:
        return "\n\n\n".join(self.definitions[start:]) + "\n"


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def comments(node: mlc.Node) -> list[str]:
    """The names that a node has in the user's model, escaped so that they stay text."""
    return [f"# {repr(name)[1:-1]}" for name in node.sources or filter(None, [node.name])]


def dtype_text(dtype: np.dtype[Any]) -> str:
    return f"np.{dtype.name}"
