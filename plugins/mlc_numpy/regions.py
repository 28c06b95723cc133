"""Writes a fused region as one function, which computes a block with no full-size temporary."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

import mlc

from . import blocks, copying
from .anchors import anchor_for
from .module import Module, comments, dtype_text
from .operands import MAX_REPEATED, BlockOperands

# Statements for floats, where an op's own meaning would allocate. `out` may be an operand.
RECIPES = {
    "div": ["np.divide({0}, {1}, out={out})"],
    "sigmoid": [
        "np.negative({0}, out={out})",
        "np.exp({out}, out={out})",
        "np.add({out}, ONE, out={out})",
        "np.reciprocal({out}, out={out})",
    ],
}
REDUCTIONS = ("reduce_sum", "reduce_prod", "reduce_max", "reduce_min")
MAX_BLAS_SUM = 1 << 16  # longer sums need the op's own wider accumulator


class RegionFunction(BlockOperands):
    def __init__(
        self,
        module: Module,
        nodes: Sequence[mlc.Node],
        inputs: Sequence[mlc.Value],
        outputs: Sequence[mlc.Value],
    ) -> None:
        self.nodes, self.anchor = nodes, anchor_for(nodes[0])
        reduction = next((node for node in nodes if node.op.name in REDUCTIONS), None)
        largest = reduction.operands[0] if reduction else outputs[0]
        shape, self.size = largest.shape, largest.size
        work = 2 * self.size * len(nodes) + (self.anchor.work() if self.anchor else 0)
        threads = blocks.threads_for(work, module.context.options.threads)
        if self.anchor:
            block, self.method = self.anchor.block(threads), self.anchor.method
        elif reduction:
            block, self.method = blocks.whole_axes(shape, _axes(reduction), threads), "reduction"
        else:
            block, self.method = blocks.elements(shape, threads), ""
        self.uses_blas = self.anchor.uses_blas if self.anchor else any(map(is_row_sum, nodes))
        super().__init__(module, inputs, shape, block)
        self.is_shared = threads > 1
        self.outputs = {f"out{i}": value for i, value in enumerate(outputs)}
        self.scratch: dict[str, mlc.Value] = {}  # the first value that each holds

    def define(self) -> str:
        """Add the function to the module, and return its name."""
        body = self._statements()
        head = [f"{name} = {name}[at]" for name in self.outputs if any(self.is_cut)]
        for name, value in self.scratch.items():
            shape, dtype = self._block_shape(value), dtype_text(value.dtype)
            head.append(f'{name} = scratch("{name}", {shape}, {dtype})')
        parameters, above = [*self.inputs.values(), *self.outputs], ""
        if self.is_blockwise:
            threads = "BLAS_CALLERS" if self.uses_blas else "THREADS"
            above = f"@blockwise({self.shape}, {self.block}, {threads if self.is_shared else 1})"
            parameters.insert(0, "at")
        kinds = list(dict.fromkeys(node.op.name for node in self.nodes))
        hint = "_".join(kinds[:3]) + "_kernel"
        return self.module.define(hint, parameters, head + body, above)

    def _block_shape(self, value: mlc.Value) -> str:
        if value.shape == self.outputs["out0"].shape:
            return "out0.shape"
        sizes = (
            f"out0.shape[{a}]" if self.is_cut[a] else str(n) for a, n in enumerate(value.shape)
        )
        return f"[{', '.join(sizes)}]"

    def _hold_results(self) -> None:
        """Give each result a place. Until an output is computed, its block can hold others."""
        born = {node.output: index for index, node in enumerate(self.nodes)}
        dies = born | {v: index for index, node in enumerate(self.nodes) for v in node.operands}
        stored = {value: name for name, value in self.outputs.items()}
        # Each place's type, and the last node that it can serve. A strided block would be slow.
        places: dict[str, tuple[mlc.Type, float]] = {
            name: (value.type, born.get(value, -1)) for value, name in stored.items()
        }
        if any(self.is_cut[-1:]) and math.prod(self.block[:-1]) > 1:
            places.clear()
        busy: dict[str, int] = {}  # until which node
        for value, index in born.items():
            free = (
                name
                for name, (type, last) in places.items()
                if type == value.type and busy.get(name, 0) <= index and dies[value] <= last
            )
            name = stored.get(value) or next(free, f"t{len(self.scratch)}")
            if name not in places and value not in stored:
                self.scratch[name], places[name] = value, (value.type, math.inf)
            self.held[value], busy[name] = name, len(born) if value in stored else dies[value]

    def _statements(self) -> list[str]:
        self._hold_results()
        lines, heading = [], None
        for node in self.nodes:
            if heading != comments(node):
                lines += (heading := comments(node))
            lines += self._compute(node, self.held[node.output])
        for name, value in self.outputs.items():
            if self.held.get(value) != name:
                lines.append(f"{name}[...] = {self.part(value)}")
        return lines

    def _compute(self, node: mlc.Node, out: str) -> list[str]:
        if self.anchor and node is self.anchor.node:
            return [self.anchor.call(self, out)]
        name, function = node.op.name, node.op.evaluate
        if is_row_sum(node):
            return [f"sum_axes({self.part(node.operands[0])}, {_runs(node)}, out={out})"]
        if limits := bounds(node):
            return [f"{self._operand(limits[0], node)}.clip({limits[1]}, {limits[2]}, out={out})"]
        dtypes = {value.dtype for value in node.operands}
        is_float = len(dtypes) == 1 and dtypes.pop().kind == "f"
        is_direct = isinstance(function, np.ufunc) or (is_float and name in RECIPES)
        # Beside an array, a literal takes that array's dtype.
        literals = is_direct and is_float and not all(map(_number, node.operands))
        operands = [
            (literals and _number(v)) or self._operand(v, node) if v else "None"
            for v in node.inputs
        ]
        if isinstance(function, np.ufunc):
            return [f"{copying.spell(self.module, function)}({', '.join(operands)}, out={out})"]
        if is_direct:
            return [line.format(*operands, out=out) for line in RECIPES[name]]
        if name == "erf" and node.output.dtype == np.float32:
            return [f"erf_float32({operands[0]}, out={out})"]
        if name == "cast":
            return [f'np.copyto({out}, {operands[0]}, "unsafe")']
        return [f"{out}[...] = {copying.call(self.module, node, operands)}"]

    def _operand(self, value: mlc.Value, node: mlc.Node) -> str:
        is_row = self.size > MAX_REPEATED and self.repeats(value) and value.size == self.shape[-1]
        is_whole = node.output.shape == self.shape
        return self.repeated(value) if is_row and is_whole else self.part(value)


def _axes(reduction: mlc.Node) -> list[int]:
    rank, axes = reduction.operands[0].rank, reduction.attrs["axes"]
    return sorted(axis % rank for axis in (range(rank) if axes is None else axes))


def _runs(reduction: mlc.Node) -> tuple[tuple[int, int], ...]:
    """The ranges of adjacent axes that it reduces."""
    groups = itertools.groupby(enumerate(_axes(reduction)), lambda pair: pair[1] - pair[0])
    runs = ([axis for _, axis in group] for _, group in groups)
    return tuple((run[0], run[-1] + 1) for run in runs)


def is_row_sum(node: mlc.Node) -> bool:
    """Whether it is a sum that BLAS can do."""
    if node.op.name != "reduce_sum" or not node.attrs["keepdims"]:
        return False
    x = node.operands[0]
    return x.dtype in (np.float32, np.float64) and 0 < x.size <= MAX_BLAS_SUM * node.output.size


def bounds(node: mlc.Node) -> tuple[mlc.Value, str, str] | None:
    """For a float that is held between numbers: `clip` does that much faster than `maximum`."""
    if node.op.name not in ("clip", "maximum", "minimum"):
        return None
    x, *limits = (
        node.inputs if node.op.name == "clip" else sorted(node.operands, key=lambda v: v.size == 1)
    )
    low, high = [None, *limits] if node.op.name == "minimum" else [*limits, None, None][:2]
    if not x or x.dtype.kind != "f" or not all(_number(v) for v in (low, high) if v):
        return None
    return x, (low and _number(low)) or "-np.inf", (high and _number(high)) or "np.inf"


def _number(value: mlc.Value) -> str | None:
    """A literal for a constant that is one finite float."""
    array = value.const
    if array is None or array.size != 1 or array.dtype.kind != "f" or not np.isfinite(array):
        return None
    short = str(array.flat[0])
    return short if array.dtype.type(float(short)) == array else repr(array.item())
