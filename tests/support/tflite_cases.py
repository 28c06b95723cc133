"""For each TFLite operator, a function that draws one use of it."""

from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from .tflite_kit import Operator, Tensor, constant, like, options, result

CASES = {}
# A dtype that starts with q is quantised.
REAL = "float32 qint8 quint8 qint16"
ANY = f"{REAL} int32 int64 bool"


def case(kinds):
    return lambda draw: CASES.update(dict.fromkeys(kinds.split(), draw))


def drawn(kind, seed):
    return Operator(kind, *CASES[kind](Draw(seed, kind), kind))


class Draw:
    def __init__(self, seed, kind):
        self.random = np.random.default_rng([seed, *kind.encode()])
        self.seed = seed

    def int(self, low, high):
        return int(self.random.integers(low, high + 1))

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def flag(self):
        return self.pick(False, True)

    def dtype(self, names):
        """In turn, so that a few seeds meet them all."""
        return names.split()[self.seed % len(names.split())]

    def shape(self, low=0, high=4):
        return tuple(self.int(1, 4) for _ in range(self.int(low, high)))

    def axis(self, rank):
        return self.int(-rank, rank - 1)

    def tensor(self, dtype, shape=(), low=-4, high=4, role="input"):
        if dtype.startswith("q"):
            limits = np.iinfo(dtype[1:])
            data = self.random.integers(limits.min, limits.max + 1, shape).astype(dtype[1:])
            scale = (high - low) / 2**limits.bits * self.random.uniform(0.7, 1.3)
            zero = 0 if limits.bits > 8 else limits.min + (self.int(90, 160) if low < 0 else 0)
            data = np.maximum(data, zero + 9) if low > 0 else data
            return Tensor(np.asarray(data), role, scale, zero)
        if dtype == "bool":
            return Tensor(np.asarray(self.random.random(shape) < 0.5), role)
        low = max(low, 0) if dtype.startswith("u") else low
        return Tensor(np.asarray(self.random.uniform(low, high, shape)).astype(dtype), role)

    def twin(self, x, shape):
        """Other data, quantised as `x` is."""
        data = self.tensor("q" * (x.scale is not None) + x.data.dtype.name, shape).data
        return Tensor(data, "input", x.scale, x.zero)

    def result(self, dtype, low=-8, high=8):
        return like(self.tensor(dtype, (), low, high))

    def ints(self, values, dtype="int32"):
        """An operand such as a shape, which is now and then known only in the run."""
        return Tensor(np.asarray(values, dtype), self.pick("constant", "constant", "input"))

    def activation(self, *more):
        return self.pick(0, 0, 1, 2, 3, *more)

    def weights(self, dtype, shape, axis=None, bits=8):
        if dtype == "float32":
            return self.tensor(dtype, shape, -1, 1, "constant")
        if dtype == "quint8":
            return self.tensor(dtype, shape, -1, 1, "constant")
        top = 2 ** (bits - 1) - 1
        data = self.random.integers(-top, top + 1, shape).astype("int16" if bits > 8 else "int8")
        scale = self.random.uniform(0.5, 1, () if axis is None else shape[axis]) / top
        return constant(data, scale=scale, axis=axis or 0, type=f"INT{bits}" * (bits < 8))

    def bias(self, x, w, size):
        if x.scale is None:
            return self.tensor("float32", (size,), -1, 1, "constant")
        scale = np.float32(x.scale) * np.float32(w.scale)
        dtype = "int64" if x.data.dtype == np.int16 else "int32"
        return constant(self.random.uniform(-1, 1, size) / scale, dtype, scale=scale)

    def pair(self, dtype, **bounds):
        shape = self.shape()
        other = [self.pick(size, size, 1) for size in shape[self.int(0, len(shape)) :]]
        shapes = self.pick((shape, other), (other, shape), (shape, shape))
        return [self.tensor(dtype, each, **bounds) for each in shapes]


# Elementwise operators and reductions

UNARY = {
    "float32": "CEIL COS FLOOR ROUND SIN SQUARE",
    "float32 int32 int64": "NEG ZEROS_LIKE",
    "float32 float64 int32": "SIGN",
    "float32 qint8": "ELU EXP",
    "float32 qint8 int32": "ABS",
    "float32 qint8 quint8": "HARD_SWISH RELU_0_TO_1 RELU_N1_TO_1",
    REAL: "RELU RELU6",
    "bool": "LOGICAL_NOT",
}
for dtypes, kinds in UNARY.items():

    @case(kinds)
    def _(d, kind, dtypes=dtypes):
        return [d.tensor(d.dtype(dtypes), d.shape())], [d.result(d.dtype(dtypes), -4, 4)]


@case("LOG RSQRT SQRT")
def _(d, kind):
    dtype = d.dtype("float32 qint8")
    return [d.tensor(dtype, d.shape(), 0.1, 9)], [d.result(dtype, -4, 4)]


@case("GELU LEAKY_RELU")
def _(d, kind):
    dtype = d.dtype("float32 qint8 quint8")
    settings = options("LeakyRelu", alpha=d.pick(0.2, 1.5, 0.0))
    settings = options("Gelu", approximate=d.flag()) if kind == "GELU" else settings
    return [d.tensor(dtype, d.shape())], [d.result(dtype)], settings


@case("LOGISTIC TANH SOFTMAX LOG_SOFTMAX L2_NORMALIZATION")
def _(d, kind):
    x = d.tensor(d.dtype("float32 qint8 quint8"), d.shape(1))
    scale, zero = {"LOG_SOFTMAX": (1 / 16, 255), "LOGISTIC": (1 / 256, 0)}.get(kind, (1 / 128, 128))
    settings = options("L2Norm") if kind == "L2_NORMALIZATION" else None
    if kind == "SOFTMAX":
        scale, zero, settings = 1 / 256, 0, options("Softmax", beta=d.pick(1.0, 0.3, 2.5))
    zero -= 128 * (x.data.dtype == np.int8)
    return [x], [result(x.data.dtype, scale=x.scale and scale, zero=zero)], settings


@case("ADD SUB MUL")
def _(d, kind):
    dtype = d.dtype(f"{REAL} int32 int64")
    settings = options(kind.title(), fusedActivationFunction=d.activation(4, 5))
    settings.potScaleInt16 = False
    return d.pair(dtype), [d.result(dtype)], settings


@case("DIV FLOOR_DIV FLOOR_MOD")
def _(d, kind):
    x, y = d.pair(d.dtype("float32 int32"), low=-20, high=20)
    y.data[y.data == 0] = 3
    settings = options("Div", fusedActivationFunction=d.activation()) if kind == "DIV" else None
    return [x, y], [like(x)], settings


@case("MAXIMUM MINIMUM")
def _(d, kind):
    x, y = d.pair(d.dtype(f"{REAL} int32 int64"))
    return [x, d.twin(x, y.data.shape)], [like(x)]


@case("SQUARED_DIFFERENCE PRELU")
def _(d, kind):
    dtype = d.dtype("float32 qint8")
    x, y = d.pair(dtype)
    x = d.twin(x, np.broadcast_shapes(x.data.shape, y.data.shape)) if kind == "PRELU" else x
    return [x, y], [d.result(dtype, -30, 30)]


@case("POW")
def _(d, kind):
    return (pair := d.pair(d.dtype("float32 int32"), low=0.1)), [like(pair[0])]


SAME_SHAPE = {
    "float32 float64": "ATAN2",
    "float32 int32": "ADD_N STABLEHLO_ADD STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_MINIMUM",
    "bool int8 int32": "STABLEHLO_AND",
    "bool": "LOGICAL_AND LOGICAL_OR",
    "int8 uint8 int16 int32 uint32": "BITWISE_XOR RIGHT_SHIFT",
    "int16 int32": "STABLEHLO_SHIFT_LEFT",
}
for dtypes, kinds in SAME_SHAPE.items():

    @case(kinds)
    def _(d, kind, dtypes=dtypes):
        shape, count = d.shape(1), d.int(2, 4) if kind == "ADD_N" else 2
        bounds = (0, 7) if kind.endswith("LEFT") else (-40, 40)
        terms = [d.tensor(d.dtype(dtypes), shape, *bounds) for _ in range(count)]
        return terms, [like(terms[0])]


@case("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL")
def _(d, kind):
    return d.pair(d.dtype("int32 float32 int64 qint8 quint8")), [result("bool")]


@case("SELECT SELECT_V2")
def _(d, kind):
    x = d.tensor(d.dtype(ANY), shape := d.shape(1))
    chooser = d.tensor("bool", d.pick(shape, shape[:1] if kind == "SELECT" else shape[-1:], ()))
    return [chooser, x, d.twin(x, shape)], [replace(x, role="result")]


@case("CAST")
def _(d, kind):
    x = d.tensor(d.dtype("float32 int32 int64 quint8 bool int16"), d.shape(), 0, 100)
    return [x], [result(d.pick("float32", "int32", "int64", "uint8", "bool", "float16"))]


@case("BITCAST")
def _(d, kind):
    old, new = d.dtype("f4:i4 u4:u1 i2:i4 u1:i1 i4:i2").split(":")
    last = [2] if old == "i2" else []
    return [d.tensor(np.dtype(old).name, (*d.shape(1, 3), *last), -9e3, 9e3)], [result(new)]


@case("QUANTIZE")
def _(d, kind):
    x = d.tensor(d.dtype(REAL), d.shape())
    return [x], [d.result(d.pick("qint8", "quint8" if x.data.dtype != np.int16 else "qint16"))]


@case("DEQUANTIZE")
def _(d, kind):
    dtype, shape = d.dtype("qint8 quint8 qint16 float16 8 4"), d.shape(1)
    if dtype.isdigit():
        return [d.weights("qint8", shape, d.int(0, len(shape) - 1), int(dtype))], [result()]
    return [d.tensor(dtype, shape)], [result()]


@case("FAKE_QUANT")
def _(d, kind):
    settings = options("FakeQuant", min=d.pick(-3.1, 0, 0.5), max=2.7, numBits=d.int(2, 10))
    return [d.tensor("float32", d.shape())], [result()], settings


@case("BUCKETIZE")
def _(d, kind):
    x = d.tensor(d.dtype("float32 int32 int64 float64"), d.shape(1))
    return [x], [result("int32")], options("Bucketize", boundaries=[-2, 0, 0.5, 3][d.int(0, 3) :])


@case("MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL")
def _(d, kind):
    dtypes = {"REDUCE_ANY": "bool", "REDUCE_ALL": "bool", "REDUCE_PROD": "float32 int32 int64"}
    dtype = d.dtype(dtypes.get(kind, "float32 qint8 quint8 int32 int64"))
    x = d.tensor(dtype, d.shape(1), -2, 2)
    axes = d.ints([d.axis(x.data.ndim) for _ in range(d.int(1, 3))])
    y = d.result(dtype) if kind in ("MEAN", "SUM") else like(x)
    return [x, axes], [y], options("Reducer", keepDims=d.flag())


@case("ARG_MAX ARG_MIN")
def _(d, kind):
    x, dtype = d.tensor(d.dtype("float32 qint8 quint8 int32"), d.shape(1)), d.pick("int32", "int64")
    table = kind.title().replace("_", "")
    settings = options(table, outputType=getattr(schema.TensorType, dtype.upper()))
    return [x, d.ints([d.axis(x.data.ndim)])], [result(dtype)], settings


@case("CUMSUM")
def _(d, kind):
    x = d.tensor(d.dtype("float32 int32 int64"), d.shape(1))
    settings = options("Cumsum", exclusive=d.flag(), reverse=d.flag())
    return [x, d.ints(d.axis(x.data.ndim))], [like(x)], settings


@case("REAL IMAG COMPLEX_ABS")
def _(d, kind):
    parts = d.tensor(d.dtype("float32 float64"), (*d.shape(), 2)).data
    return [Tensor(parts.view(f"c{2 * parts.itemsize}"))], [result(parts.dtype)]


@case("RFFT2D")
def _(d, kind):
    lengths = d.ints([d.pick(1, 2, 4), d.pick(2, 4, 8)])
    return [d.tensor("float32", d.shape(2)), lengths], [result("complex64")]


# Shapes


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


# Indexing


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


# Layers. "dynamic" is float data with 8-bit weights.

PRODUCTS = f"{REAL} dynamic"


def _product(d, data_shape, weight_shape, axis, dtypes=PRODUCTS, bits=8):
    """The data, the weights, the bias and the result."""
    dtype = d.dtype(dtypes)
    x = d.tensor(dtype.replace("dynamic", "float32"), data_shape)
    if dtype == "dynamic":  # rows of very different sizes
        x.data *= (10.0 ** -np.arange(len(x.data))).reshape(-1, *[1] * (x.data.ndim - 1))
    w = d.weights(dtype, weight_shape, axis, bits)
    size = weight_shape[-1 if axis else 0]
    return x, w, d.bias(x, w, size), d.result(dtype.replace("dynamic", "float32"), -30, 30)


def _window(d, axes="HW", dilated=True):
    window = {f"stride{axis}": d.int(1, 3) for axis in axes} | {"padding": d.int(0, 1)}
    return window | {f"dilation{axis}Factor": d.int(1, 2) for axis in axes if dilated}


@case("FULLY_CONNECTED")
def _(d, kind):
    depth, keep = 4 * d.int(1, 4), d.flag()
    shape = (*d.shape(1, 3), depth) if keep or d.flag() else (d.int(1, 3), 2, depth // 4, 2)
    bits = d.pick(8, 8, 4) if d.dtype(PRODUCTS) in ("qint8", "dynamic") else 8
    x, w, bias, y = _product(d, shape, (2 * d.int(1, 3), depth), d.pick(None, 0), bits=bits)
    settings = options("FullyConnected", keepNumDims=keep, asymmetricQuantizeInputs=d.flag())
    settings.fusedActivationFunction = d.activation(*[4, 5] * (d.dtype(PRODUCTS) == "dynamic"))
    return [x, w, d.pick(bias, bias, None)], [y], settings


@case("BATCH_MATMUL")
def _(d, kind):
    # With two batch axes, LiteRT's dynamic-range kernel takes the scales of the wrong rows.
    (rows, depth, columns), batch = d.shape(3, 3), d.shape(0, 1 if d.seed % 3 == 2 else 2)
    flips = {"adjX": d.flag(), "adjY": d.flag()}
    left = (*batch, *(rows, depth)[:: -1 if flips["adjX"] else 1])
    right = (*d.pick(batch, batch[1:], ()), *(depth, columns)[:: -1 if flips["adjY"] else 1])
    x, w, _, y = _product(d, left, right, None, "float32 qint8 dynamic")
    w = d.tensor("qint8", right) if x.scale else w
    return [x, w], [y], options("BatchMatMul", **flips, asymmetricQuantizeInputs=d.flag())


@case("CONV_2D")
def _(d, kind):
    groups = d.pick(1, 1, 2) if d.dtype(PRODUCTS) != "quint8" else 1
    depth, bits = d.int(1, 3), d.pick(8, 4) if d.dtype(PRODUCTS) == "qint8" else 8
    image, kernel = (2, d.int(5, 8), d.int(5, 8), depth * groups), (d.int(1, 3), d.int(1, 3))
    axis = 0 if groups > 1 else d.pick(None, 0)
    *operands, y = _product(d, image, (2 * groups, *kernel, depth), axis, bits=bits)
    activation = d.activation(4, 5)
    return operands, [y], options("Conv2D", **_window(d), fusedActivationFunction=activation)


@case("DEPTHWISE_CONV_2D")
def _(d, kind):
    depth, times = d.int(2, 3), d.int(1, 2)
    image, kernel = (2, d.int(5, 8), d.int(5, 8), depth), (d.int(1, 3), d.int(1, 3))
    *operands, y = _product(d, image, (1, *kernel, depth * times), 3)
    settings = {"depthMultiplier": times, "fusedActivationFunction": d.activation(4)}
    return operands, [y], options("DepthwiseConv2D", **_window(d), **settings)


def _transposed_sizes(d, window, axes, kernel):
    """An image's sizes, and those that a convolution leaves of them."""
    sizes = np.array([d.int(5, 8) for _ in axes])
    strides = np.array([window[f"stride{axis}"] for axis in axes])
    dilations = np.array([window.get(f"dilation{axis}Factor", 1) for axis in axes])
    return sizes, -(-(sizes - window["padding"] * (np.array(kernel) - 1) * dilations) // strides)


@case("TRANSPOSE_CONV")
def _(d, kind):
    window, kernel = _window(d, dilated=False), (d.int(1, 4), d.int(1, 4))
    sizes, small = _transposed_sizes(d, window, "HW", kernel)
    x, w, bias, y = _product(d, (2, *small, 2), (3, *kernel, 2), 0)
    settings = options("TransposeConv", **window, fusedActivationFunction=d.activation())
    return [d.ints([2, *sizes, 3]), w, x, *[bias] * d.flag()], [y], settings


@case("CONV_3D CONV_3D_TRANSPOSE")
def _(d, kind):
    window, kernel = _window(d, "DHW"), [d.int(1, 3) for _ in range(3)]
    sizes, small = _transposed_sizes(d, window, "DHW", kernel)
    settings = options("Conv3D", **window, fusedActivationFunction=d.activation())
    if kind == "CONV_3D":
        *operands, y = _product(d, (1, *sizes, 2), (*kernel, 2, 3), 4, "float32")
        return operands, [y], settings
    x, w, bias, y = _product(d, (1, *small, 2), (*kernel, 2, 2), 4, "float32")
    return [d.ints([1, *sizes, 2]), w, x, bias], [y], settings


@case("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D")
def _(d, kind):
    dtype = "float32" if kind == "L2_POOL_2D" else d.dtype(REAL)
    x = d.tensor(dtype, (d.int(1, 2), d.int(4, 8), d.int(4, 8), 3))
    window = _window(d, dilated=False) | {"filterHeight": d.int(1, 4), "filterWidth": d.int(1, 4)}
    return [x], [like(x)], options("Pool2D", **window, fusedActivationFunction=d.activation())


@case("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
def _(d, kind):
    dtypes = "float32 qint8 quint8" + " qint16" * kind.endswith("NEIGHBOR")
    x = d.tensor(d.dtype(dtypes), (d.int(1, 2), d.int(1, 30), d.int(1, 9), 2))
    mode = d.pick({}, {"alignCorners": True}, {"halfPixelCenters": True})
    settings = options(kind.title().replace("_", ""), **mode)
    return [x, d.ints([d.int(1, 70), d.int(1, 12)])], [like(x)], settings


@case("LOCAL_RESPONSE_NORMALIZATION")
def _(d, kind):
    numbers = {"radius": d.int(0, 5), "bias": d.pick(1.0, 2.0), "beta": d.pick(0.5, 0.75)}
    settings = options("LocalResponseNormalization", alpha=0.3, **numbers)
    return [d.tensor("float32", d.shape(4))], [result()], settings


# Recurrent layers


def _state(shape, dtype="float32", **settings):
    return Tensor(np.zeros(shape, dtype), "variable", **settings)


def _sequence(d, kind, dtype="float32"):
    """The input, with a batch of 2 and a width of 4, and the options that all such layers have."""
    # With no activation, LiteRT's LSTM reads scratch memory that it has not written.
    settings = {"fusedActivationFunction": d.pick(4, 4, 1, 2, 3, 5, 4 if "LSTM" in kind else 0)}
    settings["asymmetricQuantizeInputs"] = d.flag()
    if "SEQUENCE" not in kind:
        return d.tensor(dtype, (2, 4), -1, 1), settings
    settings["timeMajor"] = d.flag()
    return d.tensor(dtype, (3, 2, 4) if settings["timeMajor"] else (2, 3, 4), -1, 1), settings


def _lstm_weights(d, dtype, cifg, outputs):
    """The 17 of a layer with 4 cells. It projects, unless it has as many outputs."""

    def gates(make):
        return [None if cifg else make(), make(), make(), make()]

    peepholes = gates(lambda: d.weights(dtype, (4,)))[:3] if d.flag() else [None] * 3
    projection = [d.weights(dtype, (outputs, 4)), d.pick(None, d.weights("float32", (outputs,)))]
    return [
        *gates(lambda: d.weights(dtype, (4, 4))),
        *gates(lambda: d.weights(dtype, (4, outputs))),
        *peepholes,
        *gates(lambda: d.weights("float32", (4,))),
        *(projection if outputs != 4 else [None, None]),
    ]


@case("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM")
def _(d, kind):
    dtype, cifg, outputs = d.dtype("float32 dynamic qint8"), d.flag(), d.pick(4, 3)
    x, settings = _sequence(d, kind, dtype.replace("dynamic", "float32"))
    w, norms = _lstm_weights(d, dtype, cifg, outputs), [None] * 4
    if d.flag():
        norms = [
            each and d.weights(dtype.replace("dynamic", "float32"), (4,), bits=16) for each in w[:4]
        ]
    settings |= {"cellClip": d.pick(0, 0.7), "projClip": d.pick(0, 0.5)}
    settings = options("LSTM" if kind == "LSTM" else "UnidirectionalSequenceLSTM", **settings)
    if kind != "LSTM" and dtype != "qint8" and outputs == 4 and d.flag():
        settings.diagonalRecurrentTensors = True
        w[4:8] = [each and d.weights("float32", (4,)) for each in w[4:8]]
    if dtype != "qint8":
        return [x, *w, _state((2, outputs)), _state((2, 4)), *norms], [result()], settings
    y = d.result("qint8", -1, 1)
    hidden = y if outputs == 4 else d.result("qint8", -1, 1)
    # LiteRT's integer peepholes take the number of outputs for the number of cells.
    w[8:11] = [d.weights(dtype, (4,), bits=16) if v and outputs == 4 else None for v in w[8:11]]
    w[11:15] = [each and constant(d.random.integers(-9999, 9999, 4), "int32") for each in w[11:15]]
    w[16] = w[16] and constant(d.random.integers(-999, 999, outputs), "int32")
    h = _state((2, outputs), "int8", scale=y.scale, zero=y.zero)
    between = [result("int16", scale=2**-12 * d.pick(1, 0.8)) for _ in range(4)] + [like(hidden)]
    return [x, *w, h, _state((2, 4), "int16", scale=2**-11), *norms], [y], settings, between


@case("BIDIRECTIONAL_SEQUENCE_LSTM")
def _(d, kind):
    dtype, cifg, outputs = d.dtype("float32 dynamic"), d.flag(), d.pick(4, 3)
    x, settings = _sequence(d, kind)
    w = _lstm_weights(d, dtype, cifg, outputs) + _lstm_weights(d, dtype, cifg, outputs)
    states = [_state((2, size)) for size in (outputs, 4) * 2]
    aux = [d.pick(None, d.twin(x, x.data.shape)), *[None] * 8]
    if aux[0] and dtype == "float32" and d.flag():
        aux[1:] = [each and d.weights(dtype, (4, 4)) for each in w[:4] * 2]
    # LiteRT reads past the states of a batch-major layer whose outputs are merged.
    settings |= {"mergeOutputs": d.flag() and settings["timeMajor"], "cellClip": d.pick(0, 0.7)}
    results = [result() for _ in range(2 - settings["mergeOutputs"])]
    return [x, *w, *states, *aux], results, options("BidirectionalSequenceLSTM", **settings)


@case("RNN UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN")
def _(d, kind):
    def layer():
        matrices = [d.weights(d.dtype("float32 dynamic"), (3, size)) for size in (4, 3)]
        return [*matrices, d.weights("float32", (3,)), _state((2, 3))]

    x, settings = _sequence(d, kind)
    if not kind.startswith("BI"):
        table = "RNN" if kind == "RNN" else "SequenceRNN"
        return [x, *layer()], [result()], options(table, **settings)
    # LiteRT runs a time-major dynamic-range layer several times over, and its batch-major
    # backward layer ignores an auxiliary input that has no weights.
    settings["timeMajor"] &= d.seed % 2 == 0
    aux, merged = d.twin(x, x.data.shape), d.flag()
    alone = [aux if settings["timeMajor"] else None, None, None]
    aux = d.pick([None] * 3, alone, [aux, layer()[0], layer()[0]])
    if not settings["timeMajor"] and x.data.shape[0] == 3:
        x.data = x.data.swapaxes(0, 1).copy()
        aux[0] = aux[0] and d.twin(x, x.data.shape)
    settings = options("BidirectionalSequenceRNN", **settings, mergeOutputs=merged)
    return [x, *layer(), *layer(), *aux], [result() for _ in range(2 - merged)], settings


@case("SVDF")
def _(d, kind):
    dtype, rank, memory = d.dtype("float32 dynamic qint8"), d.int(1, 2), d.int(1, 4)
    x, settings = _sequence(d, kind, dtype.replace("dynamic", "float32"))
    times = d.weights(dtype, (3 * rank, memory), bits=16 if x.scale else 8)
    state = _state((2, 3 * rank * memory))
    if x.scale:
        state = _state(state.data.shape, "int16", scale=1e-3)
        settings["fusedActivationFunction"] = 1
    bias = d.bias(Tensor(x.data, scale=state.scale), times, 3)
    operands = [x, d.weights(dtype, (3 * rank, 4)), times, d.pick(bias, None), state]
    return (
        operands,
        [d.result("qint8" if x.scale else "float32")],
        options("SVDF", rank=rank, **settings),
    )


# Detection


@case("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5")
def _(d, kind):
    boxes, scores = d.tensor("float32", (12, 4), 0, 1), d.tensor("float32", (12,), 0, 1)
    limits = [d.pick(0.1, 0.5, 1), d.pick(0, 0.4), d.pick(0, 0.3)][: 2 + kind.endswith("5")]
    operands = [boxes, scores, constant(d.int(1, 14), "int32")]
    results = [result("int32"), *[result()] * kind.endswith("5"), result("int32")]
    return operands + [d.ints(limit, "float32") for limit in limits], results


@case("TFLite_Detection_PostProcess")
def _(d, kind):
    dtype, regular = d.dtype("float32 quint8"), d.flag()
    boxes, scores = (
        d.tensor(dtype, (1, 30, d.pick(4, 6))),
        d.tensor(dtype, (1, 30, d.int(3, 4)), 0, 1),
    )
    anchors = d.tensor(dtype, (30, 4), 0.1, 1, "constant")
    # The kernel leaves spare places unwritten, so the fast kind is given boxes enough to fill them.
    settings = {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0, "num_classes": 3}
    settings |= {"max_detections": d.int(1, 20 if regular else 3), "use_regular_nms": regular}
    settings |= {"max_classes_per_detection": 1 if regular or boxes.scale else d.int(1, 3)}
    settings |= {"nms_score_threshold": d.pick(0.0, 0.3), "nms_iou_threshold": d.pick(0.3, 0.6)}
    settings |= d.pick({}, {"detections_per_class": 2})
    return (
        [boxes, scores, anchors],
        [result() for _ in range(4)],
        bytes(flexbuffers.Dumps(settings)),
    )
