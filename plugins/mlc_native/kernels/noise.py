"""Random numbers with no seed: a hash of each element's position, under a key from the system."""

from __future__ import annotations

import math

import numpy as np

from mlc import Node

from ..codegen import vector_math
from ..codegen.code import F32, I32, Val
from ..codegen.kernel import Kernel, generator
from ..planning.schedule import Schedule, ceil_div
from ..planning.tensor import Tensor

U32 = np.dtype(np.uint32)
ROUNDS = 3  # of the hash, each with a word of the key
MULTIPLIER = 0x9E3779B1  # a prime near 2^32 over the golden ratio
MAX_SIZE = 1 << 32  # positions that the hash tells apart


@generator
def fresh_key() -> Kernel:
    k = Kernel()
    k.call("getentropy", k.const(0, I32), k.pointer("key"), 2 * ROUNDS * U32.itemsize)
    return k


def _uniform(position: Val, key: Val) -> Val:
    """Multiples of 2^-24, from 0 to below 1."""
    bits = position
    for word in range(ROUNDS):
        bits = (bits ^ (key + word).load()) * MULTIPLIER
        bits ^= bits >> 15
    return (bits * MULTIPLIER >> 8).convert("sitofp", F32) * 2.0**-24


@generator
def noise(is_normal: bool, lanes: int) -> Kernel:
    """Box and Muller's formula makes a normal number of two uniform ones."""
    k = Kernel()
    first, last = k.share(k.task, k["tasks"], k["size"])
    with k.range(first, last, lanes) as i:
        position = k.iota(lanes, U32) + i.convert("trunc", U32)
        value, other = (_uniform(position, k.pointer("key", U32) + n) for n in (0, ROUNDS))
        if is_normal:
            radius = k.intrinsic("sqrt", vector_math.log(1 - value) * -2)
            value = radius * vector_math.cos(other * math.tau)
        value = k.fma(value, k.real("scale"), k.real("offset"))
        (k.pointer("out") + i).store(value, k.first(last - i, lanes))
    return k


def random_like(s: Schedule, node: Node) -> None:
    attrs, size, is_normal = node.attrs, node.output.size, "mean" in node.attrs
    offset = float(attrs["mean" if is_normal else "low"])
    scale = float(attrs["scale"] if is_normal else attrs["high"] - offset)
    key, out = Tensor.new(U32, (2 * ROUNDS,)), s.result(node.output, lambda t: t.rows((size,)))
    s.launch("random", fresh_key(), 1, 0, key=key)
    vectors = ceil_div(size, s.target.lanes)
    kernel, tasks = noise(is_normal, s.target.lanes), s.parts(40 * vectors, vectors)
    s.launch("random", kernel, tasks, 0, key=key, out=out, size=size, scale=scale, offset=offset)


def is_unseeded(node: Node) -> bool:
    """A seed stands for NumPy's numbers, which the interpreter gives."""
    return node.attrs["seed"] is None and node.output.size <= MAX_SIZE
