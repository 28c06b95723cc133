"""Elementwise operators and reductions."""

from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ..tflite_kit import Tensor, like, options, result
from .draw import ANY, REAL, case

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
