"""Kinds of mistake that compilers make. Each case is built so that the mistake changes a result."""

import numpy as np
import pytest

import mlc
from support.onnx_kit import assert_same, check, floats, model_of, onnxruntime

INF, NAN = np.inf, np.nan
f32, i64 = np.float32, np.int64


def build(body, feed, outputs, **constants):
    """A model whose input types are those of the feed, and whose outputs are left untyped."""
    names = {"f": "float", "d": "double", "l": "int64", "i": "int32", "?": "bool"}
    inputs = ", ".join(f"{names[x.dtype.char]}{list(x.shape)} {k}" for k, x in feed.items())
    return model_of(f"({inputs}) => ({', '.join(outputs.split())}) {{ {body} }}", 22, **constants)


def spread(*values):
    """Each value in the body of a vector loop and in its tail."""
    return np.tile(f32(values), 37)


def statistics(prefix, count, seed):
    scale, bias, mean, variance = floats(4, count, seed=seed)
    return {
        f"{prefix}s": scale,
        f"{prefix}b": bias,
        f"{prefix}m": mean,
        f"{prefix}v": variance**2 + 1,
    }


def layer_norm(axis=-1, keep=1):
    return f"""axes = Constant<value_ints = [{axis}]>()
        m = ReduceMean<keepdims = {keep}>(x, axes)  c = Sub(x, m)  q = Mul(c, c)
        v = ReduceMean<keepdims = {keep}>(q, axes)  e = Add(v, eps)  d = Sqrt(e)
        n = Div(c, d)  y = Mul(n, g)"""


def attention_inputs():
    mask = np.zeros((3, 150), f32)
    mask[0, :140], mask[1], mask[2, 1:] = -INF, np.finfo(f32).min, -INF
    return {"q": floats(2, 3, 16), "k": floats(2, 16, 150), "v": floats(2, 150, 8), "mask": mask}


SQUARE = {"x": floats(2, 6, 6)}
IMAGE = {"x": floats(2, 4, 7, 9)}
NORM = {"eps": f32(1e-5), "g": floats(6)}
# The nodes, the feed, the outputs and the constants. ONNX Runtime gives the expected values.
CASES = {
    "huge activations": (
        "a = Softplus(x) b = Sigmoid(x) c = Tanh(x) d = Mish(x) t = Tanh(a) e = Mul(x, t) "
        "f = Mul(x, b) g = Gelu<approximate = 'tanh'>(x) h = Elu(x)",
        {"x": spread(-3e12, -200, -89, 0, 45, 88.8, 200, 3e12)},
        "a b c d e f g h",
        {},
    ),
    "masked attention": (
        "s = MatMul(q, k) t = Mul(s, c) u = Add(t, mask) p = Softmax(u) y = MatMul(p, v)",
        attention_inputs(),
        "y",
        {"c": f32(0.25)},
    ),
    "batch norm after a grouped transposed convolution": (
        "t = ConvTranspose<group = 2, strides = [2, 1]>(x, w) "
        "y = BatchNormalization(t, s, b, m, v)",
        IMAGE,
        "y",
        {"w": floats(4, 2, 3, 2), **statistics("", 4, 1)},
    ),
    "batch norms after shared weights": (
        "p = Conv(x, w, c) q = Conv<dilations = [2, 1]>(x, w, c) r = Conv(x, w, c) "
        "y = BatchNormalization(p, s, b, m, v) z = BatchNormalization(q, zs, zb, zm, zv)",
        IMAGE,
        "y z r",
        {"w": floats(5, 4, 2, 2), "c": floats(5), **statistics("", 5, 1), **statistics("z", 5, 2)},
    ),
    "disjoint clamps": (
        "a = Clip(x, low, high) y = Relu(a) b = Relu(x) z = Clip(b, low, high) "
        "c = Min(x, low) u = Max(c, high) v = Clip(x, high, low)",
        SQUARE,
        "y z u v",
        {"low": f32(-2), "high": f32(-0.5)},
    ),
    "empty tensors and axes": (
        "a = ReduceSum(e, one) b = ReduceProd(e, one) c = ReduceMax(e, one) "
        "d = Concat<axis = 1>(e, x, e) f = ReduceSum<noop_with_empty_axes = 1>(x) "
        "g = ReduceSum(x, none) t = Transpose<perm = [0, 2, 1]>(e) h = MatMul(t, e) i = Exp(e)",
        {**SQUARE, "e": floats(2, 0, 6)},
        "a b c d f g h i",
        {"one": i64([1]), "none": i64([])},
    ),
    "special values of exp and log": (
        "a = Exp(x) b = Log(x) c = Tanh(x) d = ReduceLogSumExp(big, one)",
        {"x": spread(-INF, -110, -1, 0, 1e-30, 88.7, 89, INF, NAN), "big": floats(3, 9) * 500},
        "a b c d",
        {"one": i64([1])},
    ),
    "identities that fail on infinities": (
        "a = Mul(x, zero) b = Sub(x, x) c = Div(x, x) d = Equal(x, x) e = Div(zero, x)",
        {"x": spread(-INF, 0, 2, INF, NAN)},
        "a b c d e",
        {"zero": f32(0)},
    ),
    "inner values as outputs": (
        "a = Conv(x, w) b = BatchNormalization(a, ns, nb, nm, nv) c = Sigmoid(b) d = Mul(b, c) "
        "e = Softplus(d) f = Tanh(e) g = Mul(d, f)",
        IMAGE,
        "a b c d e g",
        {"w": floats(5, 4, 1, 1), **statistics("n", 5, 1)},
    ),
    "views that outlive their source": (
        "a = Exp(x) t = Transpose<perm = [0, 2, 1]>(a) r = Reshape(a, flat) b = Neg(a) "
        "s = Softmax(b) c = Add(s, t) u = Transpose<perm = [0, 2, 1]>(c) y = Sub(c, u) z = Abs(r)",
        SQUARE,
        "y z",
        {"flat": i64([-1])},
    ),
    "signs of integer division": (
        "a = Div(x, y) b = Mod(x, y) c = Mod<fmod = 1>(s, t) d = Div(p, q) e = Mod(p, q)",
        {"x": i64([7, -7, 7, -7, 2**60 + 1]), "y": i64([2, 2, -2, -2, 3])},
        "a b c d e",
        {"p": i64([-7, 2**60 + 1]), "q": i64([2, -3]), "s": i64([-7, 7]), "t": i64([3, -3])},
    ),
    "layer norm over another axis": (layer_norm(axis=1), SQUARE, "y", NORM),
    "layer norm without keepdims": (layer_norm(keep=0), {"x": floats(6, 6)}, "y", NORM),
    "layer norm with a scale for each row": (layer_norm(), SQUARE, "y", NORM | {"g": floats(6, 1)}),
    "lossy casts": (
        "a = Cast<to = 6>(x) p = Cast<to = 1>(a) b = Cast<to = 9>(x) q = Cast<to = 1>(b) "
        "c = Cast<to = 2>(n) r = Cast<to = 7>(c) d = Cast<to = 1>(n) s = Cast<to = 7>(d)",
        {"x": spread(-2.7, 0, 0.3, 9.99), "n": i64([-1, 300, 2**24 + 1])},
        "p q r s",
        {},
    ),
    "NaN through clamps": (
        "a = Relu(x) b = Clip(x, low, high) c = Max(x, low) d = Max(low, x) e = Min(high, x)",
        {"x": spread(NAN, -3, 3)},
        "a b c d e",
        {"low": f32(-1), "high": f32(1)},
    ),
    "near duplicates": (
        "a = Softmax<axis = -1>(x) b = Softmax<axis = -2>(x) c = Sub(x, a) d = Sub(a, x) "
        "e = Clip(x, one) f = Clip(x, , one) g = Div(x, zero) h = Div(x, minus)",
        SQUARE,
        "a b c d e f g h",
        {"one": f32(1), "zero": f32(0), "minus": f32(-0.0)},
    ),
    "outputs without a node of their own": (
        "a = Neg(x) b = Identity(a) c = Neg(x) d = Identity(x)",
        SQUARE,
        "a b c d w x",
        {"w": floats(3)},
    ),
    "the last window of ceil_mode": (
        "a = MaxPool<kernel_shape = [2, 2], strides = [2, 2], pads = [1, 0, 1, 1], "
        "ceil_mode = 1>(x) "
        "b = AveragePool<kernel_shape = [2, 3], strides = [2, 4], pads = [0, 0, 0, 1], "
        "ceil_mode = 1, count_include_pad = 1>(x)",
        IMAGE,
        "a b",
        {},
    ),
    "zeros in a chain of reshapes": (
        "a = Reshape(x, first) y = Reshape(a, second) z = Reshape<allowzero = 1>(e, empty)",
        {**SQUARE, "e": floats(3, 0)},
        "y z",
        {"first": i64([9, 8]), "second": i64([0, 2, -1]), "empty": i64([0, 5])},
    ),
    "slices with a negative step": (
        "a = Slice(x, back, far, back, back) b = Slice(x, far, far, back, back) "
        "c = Slice(x, one, big, one, back) d = Slice(x, big, one, one, back)",
        SQUARE,
        "a b c d",
        {"back": i64([-1]), "far": i64([-99]), "one": i64([1]), "big": i64([99])},
    ),
    "zeros padded before a pool": (
        "a = Pad(x, pads) y = MaxPool<kernel_shape = [2, 2]>(a) "
        "z = AveragePool<kernel_shape = [2, 2], pads = [1, 1, 0, 0]>(a)",
        {"x": -abs(IMAGE["x"]) - 1},
        "y z",
        {"pads": i64([0, 0, 1, 1] * 2)},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_onnxruntime(name, backend):
    body, feed, outputs, constants = CASES[name]
    model = build(body.replace("'", '"'), feed, outputs, **constants)
    check(model, feed, backend)


@pytest.mark.parametrize("body", [layer_norm(), "y = LayerNormalization(x, g)"])
def test_layer_norm_survives_a_large_mean(body, backend):
    x = np.round(floats(3, 64) * 8) / 8 + 4096
    model = build(body, {"x": x}, "y", eps=f32(1e-5), g=np.ones(64, f32))
    centred = x - x.mean(-1, float, keepdims=True)
    expected = f32(centred / np.sqrt(centred.var(-1, keepdims=True) + 1e-5))
    assert_same(mlc.compile(model, backend).run({"x": x}), {"y": expected})


def test_a_default_is_not_folded(backend):
    feed = {**IMAGE, "w": floats(3, 4, 1, 1, seed=1)}
    model = build("v = Neg(w) y = Conv(x, v)", feed, "y", w=floats(3, 4, 1, 1))
    compiled = mlc.compile(model, backend)
    for given in (IMAGE, feed, IMAGE):
        assert_same(compiled.run(given), onnxruntime(model, given))


@pytest.mark.parametrize("attrs", ["strides = [2, 3]", "dilations = [2, 2], strides = [4, 1]"])
def test_an_infinity_reaches_only_its_own_outputs_of_a_transposed_convolution(attrs, backend):
    feed = {"x": IMAGE["x"].copy()}
    feed["x"][0, 1, 3, 4] = INF
    model = build(f"y = ConvTranspose<group = 2, {attrs}>(x, w)", feed, "y", w=floats(4, 3, 3, 2))
    check(model, feed, backend)


def test_a_transposed_convolution_with_many_phases(backend):
    feed = {"x": floats(1, 3, 6)}
    model = build("y = ConvTranspose<strides = [70]>(x, w)", feed, "y", w=floats(3, 2, 100))
    check(model, feed, backend)
