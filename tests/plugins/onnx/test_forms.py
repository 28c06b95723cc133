"""Files as tools really write them: in any order, of old opsets, and in narrow types."""

import random

import numpy as np
import onnx
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

import mlc
from support.onnx_kit import assert_same, check, floats, model_of, onnxruntime
from support.onnx_nodes import Fixed, case, node_model, whole

BRANCHING = """(float[3] x, bool c) => (float[3] y) {
    a = Relu(x)  b = Neg(a)  d = Exp(b)
    e = If(c) <then_branch = then () => (float[3] p) { q = Add(a, d)  p = Abs(q) },
               else_branch = else () => (float[3] r) { r = Identity(b) }>
    y = Mul(e, a) }"""


@pytest.mark.parametrize("seed", range(6))
def test_nodes_may_come_in_any_order(seed):
    model, feed = model_of(BRANCHING), {"x": floats(3), "c": np.array(seed % 2 == 0)}
    wanted = onnxruntime(model, feed)
    model.graph.node[3].attribute[0].g.node.reverse()
    chance = random.Random(seed)
    model.graph.node.sort(key=lambda _: chance.random())
    assert_same(mlc.compile(model, "numpy").run(feed), wanted)


def test_a_long_chain_may_come_backwards():
    body = " ".join(f"t{i + 1} = Neg(t{i})" for i in reversed(range(1500)))
    graph = mlc.load(model_of(f"(float[1] t0) => (float[1] t1500) {{ {body} }}"))
    assert [node.output.name for node in graph] == [f"t{i + 1}" for i in range(1500)]


def test_what_the_float16_converter_writes(backend):
    text = "(float[2, 4] x) => (float[2, 4] y) { a = MatMul(x, w) b = Softmax(a) y = Add(a, b) }"
    model = convert_float_to_float16(
        model_of(text, w=floats(4, 4)), keep_io_types=True, op_block_list=["Softmax"]
    )
    with pytest.raises(onnx.checker.ValidationError, match="topologically sorted"):
        onnx.checker.check_model(model)
    check(model, {"x": floats(2, 4)}, backend, of_largest=2e-3)


@pytest.mark.parametrize("rows", [0, 2])
def test_a_loop_of_no_steps_keeps_the_sizes_of_a_step(rows, backend):
    text = """(int64 n, float[rows, 3] x) => (float[] y, float[] z, float[] w) {
        y, z = Loop(n, go, x) <body = body (int64 i, bool c, float[] s) =>
            (bool d, float[] t, float[] u) { d = Identity(c)  t = Neg(s)  u = Mul(t, t) }>
        w = Scan(x) <num_scan_inputs = 1, body = row (float[] r) => (float[] e) { e = Neg(r) }> }"""
    x = floats(rows, 3)
    found = mlc.compile(model_of(text, go=True), backend).run({"n": np.int64(0), "x": x})
    assert_same(found, {"y": x, "z": np.zeros((0, rows, 3), np.float32), "w": -x})


X, C = floats(2, 3, 4, 3), np.float32([0.1, 0.5, 2])
COLUMN = C[:, None, None]
# ONNX Runtime has no kernels for these opsets, so the values follow their specification.
OLD = {
    "prelu by channel": (case("PRelu", X, Fixed(C), opset=6), np.where(X < 0, X * COLUMN, X)),
    "prelu, shared": (case("PRelu", X, C[:1], opset=6), np.where(X < 0, X * C[0], X)),
    "broadcast along an axis": (case("Sub", X, C, opset=6, broadcast=1, axis=1), X - COLUMN),
    "broadcast at the end": (case("Mul", X, C, opset=1, broadcast=1), X * C),
    "comparison": (case("Less", X, C, opset=1, broadcast=1, axis=1), X < COLUMN),
    "gemm": (
        case("Gemm", X[0, 0], X[0, 0, :3], C, opset=6, broadcast=1),
        X[0, 0] @ X[0, 0, :3] + C,
    ),
    "hints": (case("Relu", X, opset=1, consumed_inputs=[0]), np.maximum(X, 0)),
    "cast by name": (case("Cast", X, opset=1, to="INT32"), X.astype(np.int32)),
    "concat": (case("Concat", X, X, opset=1), np.concatenate([X, X], 1)),
    "reshape": (case("Reshape", X, opset=1, shape=[0, -1]), X.reshape(2, -1)),
    "pad": (case("Pad", C, opset=1, paddings=[1, 2]), np.pad(C, (1, 2))),
    "tile": (case("Tile", X, np.float32(2), np.float32(1), opset=1), np.tile(X, (1, 2, 1, 1))),
    "dropout": (case("Dropout", X, opset=6, is_test=1), X),
    "upsample": (case("Upsample", X, opset=1, height_scale=2.0, width_scale=1.0), X.repeat(2, 2)),
    "batch norm": (
        case("BatchNormalization", X, C, C, C, C, opset=6, is_test=1, spatial=0, epsilon=0.0),
        (X - COLUMN) * np.sqrt(COLUMN) + COLUMN,
    ),
}


@pytest.mark.parametrize("name", OLD)
def test_opsets_before_7(name, backend):
    (arguments, settings), wanted = OLD[name]
    model, feed = node_model(*arguments, free=backend == "numpy", **settings)
    assert_same(mlc.compile(model, backend).run(feed), {"y": wanted})


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("scales", [(0.6, 0.45), (1.7, 2)])
def test_resized_bytes_saturate(mode, scales, backend):
    edges = whole(1, 2, 9, 11, high=2) * np.uint8(255)
    model, feed = node_model(
        "Resize", edges, None, Fixed((1, 1, *scales), "f4"), mode=mode, antialias=1
    )
    found, wanted = mlc.compile(model, backend).run(feed)["y"], onnxruntime(model, feed)["y"]
    assert found.dtype == wanted.dtype and np.abs(found.astype(int) - wanted).max() <= 1


@pytest.mark.parametrize("exact", [False, True])
def test_running_sums_of_halves_do_not_stall(exact, backend):
    model, feed = node_model("CumSum", np.ones(4096, np.float16), Fixed(0))
    found = mlc.compile(model, backend, exact=exact).run(feed)
    assert_same(found, {"y": np.arange(1, 4097).astype(np.float16)})


@pytest.mark.parametrize("size", [20, 32, 400])
def test_a_bin_that_cancels_has_a_phase_unless_its_frame_is_silent(backend, size):
    """The exported atan2 divides the parts, and one NaN spoils all of a vocoder's sound."""
    frames = np.float32([np.full(size, -0.124), np.resize([1, -1], size), np.zeros(size)])
    model, feed = node_model(
        "STFT", frames.reshape(1, -1), Fixed(size), None, Fixed(size), opset=17
    )
    y = mlc.compile(model, backend).run(feed)["y"][0]
    assert y[:2].any(-1).all() and not y[2].any()
    np.testing.assert_allclose(y @ [1, 1j], np.fft.rfft(frames), atol=1e-6 * size)


def test_a_negative_sum_has_a_phase_of_plus_pi(backend):
    """PyTorch's atan2, as it is exported, asks whether the imaginary part is above zero."""
    model, feed = node_model("STFT", floats(1, 64) - 3, Fixed(4), None, Fixed(20), opset=17)
    real, imaginary = mlc.compile(model, backend).run(feed)["y"][0, :, 0].T
    assert (imaginary > 0).all() and (imaginary < -real * 1e-15).all()
