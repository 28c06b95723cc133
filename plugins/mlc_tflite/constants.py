"""The bytes of a constant tensor, as an array."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

import numpy as np

from mlc_ir import Array, MlcError

PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2}
MAX_ELEMENTS = 1 << 30  # of a tensor that the file does not spell out

# One level of a sparse tensor: the size of a dense one, or the segments and indices of CSR.
Level = int | tuple[Array, Array]


def zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    if math.prod(shape) > MAX_ELEMENTS:
        raise MlcError(f"a tensor of {list(shape)} is over the limit of {MAX_ELEMENTS:,} elements")
    return np.zeros(shape, dtype)


def elements(data: Array, dtype: np.dtype[Any]) -> Array:
    """All that these bytes hold, as a vector."""
    if dtype.kind == "O":
        count = int(data[:4].view("<i4")[0])
        ends = data[4 : 8 + 4 * count].view("<i4")
        texts = [data[a:z].tobytes().decode(errors="replace") for a, z in pairwise(ends)]
        return np.array(texts, object)
    if bits := PACKED_BITS.get(dtype.name):  # the low bits come first
        high = data[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        signed = high if dtype.name.startswith("u") else high.view(np.int8)
        return (signed >> (8 - bits)).astype(dtype).reshape(-1)
    if dtype.kind == "b":
        return data != 0
    return np.require(data[: len(data) - len(data) % dtype.itemsize].view(dtype), requirements="A")


def densified(
    values: Array, shape: tuple[int, ...], order: list[int], blocked: list[int], levels: list[Level]
) -> Array:
    """Level i walks axis `order[i]`. Axes past the rank lie within the blocks of `blocked`."""
    dense = zeros(shape, values.dtype)
    count, places = 1, dict[int, Array]()
    for axis, level in zip(order, levels, strict=True):
        if isinstance(level, int):
            if not 0 <= count * level <= dense.size:
                raise ValueError("a sparse tensor is larger than its shape")
            parents, at = np.divmod(np.arange(count * level), level)
        else:
            segments, at = (part.astype(np.int64) for part in level)
            if segments[0] or (np.diff(segments) < 0).any() or segments[-1] > len(at):
                raise ValueError("the segments of a sparse tensor are out of order")
            parents = np.repeat(np.arange(count), np.diff(segments[: count + 1]))
        count = len(parents)
        places = {key: place[parents] for key, place in places.items()} | {axis: at[:count]}
    for inner, axis in enumerate(blocked, len(shape)):
        places[axis] = places[axis] * levels[order.index(inner)] + places[inner]
    dense[tuple(places[axis] for axis in range(len(shape)))] = values[:count]
    return dense
