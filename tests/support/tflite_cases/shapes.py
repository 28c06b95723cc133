"""Shapes."""

import numpy as np

from ..tflite_kit import like, options, result
from .draw import ANY, REAL, case


@case("RESHAPE")
def _(d, kind):
    x = d.tensor(d.dtype(ANY), d.shape(1))
    shape = [*x.data.shape[::-1], 1]
    shape[d.axis(len(shape))] = -1
    if d.flag():
        return [x], [like(x)], options("Reshape", newShape=shape)
    return [x, d.ints(shape)], [like(x)]


@case("SQUEEZE")
def _(d, kind):
    x = d.tensor(d.dtype(ANY), (1, *d.shape(0, 2), 1))
    return [x], [like(x)], options("Squeeze", squeezeDims=d.pick([], [0], [-1], [0, -1, 0]))


@case("EXPAND_DIMS TRANSPOSE TILE REVERSE_V2 BROADCAST_TO")
def _(d, kind):
    x = d.tensor(d.dtype(ANY), d.shape(1))
    rank = x.data.ndim
    numbers = {
        "EXPAND_DIMS": d.axis(rank + 1),
        "TRANSPOSE": d.random.permutation(rank) - d.pick(0, rank),
        "TILE": d.random.integers(1, 4, rank),
        "REVERSE_V2": [d.axis(rank)],
        "BROADCAST_TO": [2, *(3 if size == 1 else size for size in x.data.shape)],
    }
    return [x, d.ints(numbers[kind])], [like(x)]


@case("SHAPE RANK")
def _(d, kind):
    wide = kind == "SHAPE" and d.flag()
    settings = options("Shape", outType=4 if wide else 2) if kind == "SHAPE" else None
    return [d.tensor(d.dtype(ANY), d.shape())], [result("int64" if wide else "int32")], settings


@case("BROADCAST_ARGS")
def _(d, kind):
    dtype = d.dtype("int32 int64")
    return [d.ints((1, *x.data.shape), dtype) for x in d.pair("bool")], [result(dtype)]


@case("FILL")
def _(d, kind):
    return [d.ints(d.shape(1)), x := d.tensor(d.dtype("float32 int32 bool qint8"))], [like(x)]


@case("RANGE")
def _(d, kind):
    dtype, sign = d.dtype("int32 float32 int64"), d.pick(1, -1)
    numbers = (d.int(-3, 0), d.int(1, 9), d.pick(1, 2.5, 3))
    return [d.ints(sign * number, dtype) for number in numbers], [result(dtype)]


@case("CONCATENATION")
def _(d, kind):
    dtype, shape = d.dtype(ANY), list(d.shape(1))
    first, axis, parts = d.tensor(dtype, shape), d.axis(len(shape)), []
    for _ in range(d.int(0, 3)):
        shape[axis] = d.int(1, 3)
        parts.append(d.tensor(dtype, shape) if dtype == "quint8" else d.twin(first, shape))
    return [first, *parts], [like(first)], options("Concatenation", axis=axis)


@case("PACK")
def _(d, kind):
    x = d.tensor(d.dtype(f"{REAL} int32"), shape := d.shape(0, 3))
    parts = [x, *(d.twin(x, shape) for _ in range(d.int(0, 2)))]
    return parts, [like(x)], options("Pack", valuesCount=len(parts), axis=d.axis(len(shape) + 1))


@case("UNPACK SPLIT SPLIT_V")
def _(d, kind):
    x = d.tensor(d.dtype(f"{REAL} int32"), d.shape(1))
    size = x.data.shape[axis := d.axis(x.data.ndim)]
    if kind == "UNPACK":
        return [x], [like(x) for _ in range(size)], options("Unpack", num=size, axis=axis)
    if kind == "SPLIT":
        count = d.pick(1, size, 2 - size % 2)
        return [d.ints(axis), x], [like(x) for _ in range(count)], options("Split", numSplits=count)
    sizes = d.ints([1, d.pick(-1, size - 1)])
    return [x, sizes, d.ints(axis)], [like(x), like(x)], options("SplitV", numSplits=2)


@case("SLICE")
def _(d, kind):
    x = d.tensor(d.dtype(ANY), d.shape(1))
    begin = [d.int(0, size - 1) for size in x.data.shape]
    size = [d.pick(-1, d.int(1, n - b)) for n, b in zip(x.data.shape, begin, strict=True)]
    return [x, d.ints(begin), d.ints(size)], [like(x)]


@case("STRIDED_SLICE")
def _(d, kind):
    x = d.tensor(d.dtype(ANY), [size + 2 for size in d.shape(1, 3)])
    count = d.int(1, x.data.ndim)
    begin, end = ([d.int(-7, 7) for _ in range(count)] for _ in range(2))
    strides = [d.pick(1, 1, 2, -1, -2) for _ in range(count)]
    masks = {key: d.int(0, 2**count - 1) for key in ("beginMask", "endMask")}
    special = d.random.permutation(["ellipsisMask", "newAxisMask", "shrinkAxisMask", "", ""])
    for index, key in enumerate(special[:count]):
        masks |= {str(key): 1 << index} if key else {}
        if key == "shrinkAxisMask":
            begin[index], strides[index] = d.int(-3, 2), 1
    if d.seed % 8 == 4:
        masks, count = {"offset": True}, x.data.ndim  # LiteRT then needs an entry for each axis
        begin, end, strides = ([d.int(low, 2) for _ in range(count)] for low in (0, 1, 1))
    operands = [x, d.ints(begin), d.ints(end), d.ints(strides)]
    for operand in operands[1:] if "offset" in masks else ():
        operand.role = "constant"  # or LiteRT may crash
    return operands, [like(x)], options("StridedSlice", **masks)


@case("PAD PADV2 MIRROR_PAD")
def _(d, kind):
    x = d.tensor(d.dtype(f"{REAL} int32 int64"), [size + 2 for size in d.shape(1)])
    operands = [x, d.ints(d.random.integers(0, 3, (x.data.ndim, 2)), d.pick("int32", "int64"))]
    if kind == "PADV2":
        operands.append(d.twin(x, ()))
        operands[-1].role = d.pick("input", "constant")
    settings = options("MirrorPad", mode=d.int(0, 1)) if kind == "MIRROR_PAD" else None
    return operands, [like(x)], settings


@case("STABLEHLO_PAD DILATE")
def _(d, kind):
    x = d.tensor(d.dtype("float32 int32"), [size + 2 for size in d.shape(1, 3)])
    low, high, gaps = (d.random.integers(least, 3, x.data.ndim) for least in (-1, -1, 0))
    if kind == "DILATE":
        return [x, d.ints(gaps + 1), d.twin(x, ())], [like(x)]
    pads = {"edgePaddingLow": low, "edgePaddingHigh": high, "interiorPadding": gaps}
    return [x, d.twin(x, ())], [like(x)], options("StablehloPad", **pads)


@case("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND")
def _(d, kind):
    block, dtype = np.array(d.shape(1, 2)), d.dtype("float32 qint8 quint8 int32")
    ends = d.random.integers(0, 2, (len(block), 2))
    shape = (2, *(block * 3 - ends.sum(1)), 2)
    shape = (block.prod() * 2, *[3] * len(block), 2) if kind.startswith("BATCH") else shape
    return [x := d.tensor(dtype, shape), d.ints(block), d.ints(ends)], [like(x)]


@case("SPACE_TO_DEPTH DEPTH_TO_SPACE")
def _(d, kind):
    block, (n, h, w, c) = d.int(1, 3), d.shape(4)
    shape = (n, h * block, w * block, c) if kind.startswith("SPACE") else (n, h, w, c * block**2)
    x = d.tensor(d.dtype("float32 qint8 quint8 int32"), shape)
    return [x], [like(x)], options(kind.title().replace("_", ""), blockSize=block)


@case("MATRIX_DIAG MATRIX_SET_DIAG")
def _(d, kind):
    x = d.tensor(d.dtype("float32 int32 qint8"), shape := d.shape(2))
    diagonal = d.twin(x, (*shape[:-2], min(shape[-2:])))
    return [x] if kind == "MATRIX_DIAG" else [x, diagonal], [like(x)]
