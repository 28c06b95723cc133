"""Indexing."""

import numpy as np

from ..tflite_kit import Tensor, like, options, result
from .draw import ANY, case


@case("GATHER")
def _(d, kind):
    x = d.tensor(d.dtype(ANY), shape := d.shape(1))
    batch = d.int(0, axis := d.int(0, len(shape) - 1))
    at = d.random.integers(0, shape[axis], (*shape[:batch], *d.shape(0, 2)))
    settings = options("Gather", axis=axis - d.pick(0, len(shape)), batchDims=batch)
    return [x, d.ints(at, d.pick("int32", "int64"))], [like(x)], settings


@case("STABLEHLO_GATHER")
def _(d, kind):
    x, collapsed = d.tensor(d.dtype("float32 int32"), (3, 4, 5)), d.int(0, 2)
    sizes = [1 if axis == collapsed else d.int(1, 3) for axis in range(3)]
    settings = {"offsetDims": [2, 3], "collapsedSliceDims": [collapsed], "sliceSizes": sizes}
    settings |= {"startIndexMap": d.pick([0, 2], [1, 0]), "indexVectorDim": 2}
    at = d.ints(d.random.integers(0, 6, (2, 3, 2)), "int64")
    return [x, at], [result(x.data.dtype, (1,) * 4)], options("StablehloGather", **settings)


@case("GATHER_ND SCATTER_ND")
def _(d, kind):
    dtype, shape = d.dtype("float32 int32 int64"), d.shape(1)
    depth, rows = d.int(1, len(shape)), d.shape(1, 2)
    at = d.ints(d.random.integers(0, shape[:depth], (*rows, depth)))
    if kind == "GATHER_ND":
        return [d.tensor(dtype, shape), at], [result(dtype)]
    return [at, d.tensor(dtype, (*rows, *shape[depth:])), d.ints(shape)], [result(dtype)]


@case("EMBEDDING_LOOKUP")
def _(d, kind):
    dtype = d.dtype("float32 qint8")
    table = d.weights(dtype, (5, 2 * d.int(1, 3)), d.pick(None, 0), d.pick(8, 4))
    return [d.ints(d.random.integers(0, 5, 3)), table], [result()]


@case("HASHTABLE_LOOKUP")
def _(d, kind):
    rows = d.tensor(d.dtype("float32 int32"), (3, *d.shape(0, 2)))
    wanted = Tensor(d.random.integers(-2, 4, 6).astype("int32"))
    return [wanted, d.ints([-1, 1, 2]), rows], [like(rows), result("uint8")]


@case("ONE_HOT")
def _(d, kind):
    at, dtype = d.tensor(d.pick("int32", "int64"), d.shape(0, 3)), d.dtype("float32 int32 bool")
    settings = options("OneHot", axis=d.int(-1, at.data.ndim))
    return [at, d.ints(3), d.tensor(dtype), d.tensor(dtype)], [result(dtype)], settings


@case("REVERSE_SEQUENCE")
def _(d, kind):
    x = d.tensor(d.dtype("float32 int32 quint8"), shape := d.shape(2))
    time, batch = d.random.permutation(len(shape))[:2].tolist()
    lengths = d.ints(d.random.integers(0, shape[time] + 1, shape[batch]))
    return [x, lengths], [like(x)], options("ReverseSequence", seqDim=time, batchDim=batch)


@case("SPARSE_TO_DENSE")
def _(d, kind):
    shape, dtype = d.shape(1), d.dtype("float32 int32 int64")
    at = np.argwhere(d.random.random(shape) < 0.5) if np.prod(shape) > 8 else [[0] * len(shape)]
    values = d.tensor(dtype, d.pick((), (len(at),)))
    at = np.ravel(at) if len(shape) == 1 else at
    operands = [d.ints(at), d.ints(shape), values, d.tensor(dtype)]
    return operands, [result(dtype)], options("SparseToDense")


@case("SEGMENT_SUM")
def _(d, kind):
    x = d.tensor(d.dtype("float32 int32"), d.shape(1))
    steps = d.random.integers(0, 2, len(x.data))
    return [x, d.ints(steps.cumsum() - steps[0])], [like(x)]


@case("UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM")
def _(d, kind):
    x = d.tensor(d.dtype("float32 int32"), shape := d.shape(1))
    ids = d.random.integers(-2, 3, shape[: d.int(1, len(shape))])
    return [x, d.ints(ids), d.ints(d.int(3, 4))], [like(x)]


@case("TOPK_V2")
def _(d, kind):
    x = d.tensor(d.dtype("float32 qint8 quint8 int32 int64"), d.shape(1))
    return [x, d.ints(d.int(1, x.data.shape[-1]))], [like(x), result("int32")]


@case("UNIQUE")
def _(d, kind):
    x, wide = d.tensor(d.dtype("int32 float32 int64"), (9,)), d.flag()
    settings = options("Unique", idxOutType=4 if wide else 2)
    return [x], [like(x), result("int64" if wide else "int32")], settings


@case("WHERE")
def _(d, kind):
    return [d.tensor(d.dtype("bool int32 float32"), d.shape(1))], [result("int64")]


@case("DYNAMIC_UPDATE_SLICE")
def _(d, kind):
    x = d.tensor(d.dtype("float32 int32 bool qint8"), shape := d.shape(1))
    update = d.twin(x, [d.int(1, size) for size in shape])
    return [x, update, d.tensor("int32", (len(shape),))], [like(x)]
