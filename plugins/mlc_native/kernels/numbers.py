"""Tensors that are made of a call's sizes alone: shapes and ranges."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mlc import Node
from mlc_ir import varies

from ..codegen.code import I64, Dtype
from ..codegen.formula import CODE
from ..codegen.kernel import Kernel, generator
from ..planning.schedule import Schedule
from ..planning.tensor import Tensor


@generator
def _words(count: int, dtype: Dtype) -> Kernel:
    k = Kernel()
    for i in range(count):
        (k.pointer("to", dtype) + k["step"] * i).store(CODE["cast"](k[f"word{i}"], dtype))
    return k


def _write(s: Schedule, numbers: Sequence[int], to: Tensor) -> Tensor:
    words = {f"word{i}": number for i, number in enumerate(numbers)}
    s.launch("copy", _words(len(words), to.dtype), 1, 0, words, to=to, step=to.strides[0])
    return to


def sizes(s: Schedule, node: Node) -> None:
    flat = s.result(node.output, lambda tensor: tensor.reshaped((node.output.size,)))
    _write(s, node.attrs["values"], flat)


def table(s: Schedule, numbers: Sequence[int]) -> Tensor:
    """Words for a kernel to read."""
    if varies(numbers):
        return _write(s, numbers, Tensor.new(I64, [len(numbers)]))
    return Tensor.of(np.array([*map(int, numbers)], I64))


@generator
def _range(dtype: Dtype) -> Kernel:
    k, wide = Kernel(), np.dtype(np.float64) if dtype.kind == "f" else I64
    start, delta = (
        CODE["cast"](k.pointer(name, dtype).load(), wide) for name in ("start", "delta")
    )
    with k.range(0, k["count"]) as i:
        value = start + CODE["cast"](i, wide) * delta
        (k.pointer("to", dtype) + i * k["step"]).store(CODE["cast"](value, dtype))
    return k


def arange(s: Schedule, node: Node) -> None:
    (start, _, delta), to = map(s.tensor, node.operands), s.result(node.output)
    tensors = {"start": start, "delta": delta, "to": to}
    s.launch("range", _range(to.dtype), 1, 0, tensors, count=to.size, step=to.strides[0])
