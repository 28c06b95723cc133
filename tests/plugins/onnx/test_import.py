"""What real exports hold, beyond ONNX's own node cases."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import mlc
from support.onnx_kit import assert_same, check, exported, floats, model_of, onnxruntime

f32, i64, u8, i8 = np.float32, np.int64, np.uint8, np.int8
X = {"x": floats(2, 4, 6, 6)}
OF_X = "(float[N, 4, 6, 6] x)"


def unary(body, opset, outputs="float[] y", **constants):
    return model_of(f"{OF_X} => ({outputs}) {{ {body} }}", opset, **constants), X


def noise(dtype, *shape):
    return np.random.default_rng(shape).integers(np.iinfo(dtype).min, 100, shape).astype(dtype)


QUANTISED = {"s": f32(0.03), "z": u8(120), "ws": f32([0.01, 0.02, 0.03]), "wz": i8([0, 0, 0])}
QUANTISED |= {"w": noise(i8, 3, 4, 3, 3) // 2, "ys": f32(0.2), "b": np.int32([500, -90, 7])}
CASES = {
    # Attributes that later became inputs, and meanings that changed
    "old slice and pad": unary(
        "a = Slice<starts = [1], ends = [-1], axes = [2]>(x) "
        "y = Pad<pads = [0, 0, 1, -1, 0, 0, 0, 2], value = 2.0>(a)",
        7,
    ),
    "old clip and dropout": unary("a = Clip<max = 0.5>(x) y = Dropout<ratio = 0.3>(a)", 7),
    "old softmax": unary("a = Softmax(x) b = LogSoftmax<axis = 2>(a) y = Hardmax<axis = 2>(b)", 11),
    "old axes": unary(
        "a = ReduceL2<axes = [1]>(x) b = Squeeze<axes = [1]>(a) c = Unsqueeze<axes = [0, 4]>(b) "
        "d, y = Split<axis = 2, split = [1, 5]>(c)",
        11,
    ),
    "old top k": unary("y, i = TopK<k = 2, axis = 1>(x)", 9, "float[] y, int64[] i"),
    "upsample": unary('y = Upsample<mode = "linear", scales = [1.0, 1.0, 2.0, 1.5]>(x)', 7),
    "old resize": unary("y = Resize(x, s)", 10, s=f32([1, 1, 0.7, 0.5])),
    "resize for tensorflow": (
        model_of(
            '(float[2, 4, 6, 6] x) => (float[] y) { y = Resize<nearest_mode = "floor", '
            'coordinate_transformation_mode = "tf_half_pixel_for_nn">(x, roi, s) }',
            11,
            roi=f32([]),
            s=f32([1, 1, 1.7, 0.5]),
        ),
        X,
    ),
    "batch norm for each element": unary(
        "y = BatchNormalization<spatial = 0>(x, s, s, s, v)",
        7,
        s=floats(4, 6, 6),
        v=floats(4, 6, 6) ** 2 + 1,
    ),
    "pool and unpool": unary(
        'a, i = MaxPool<kernel_shape = [3, 2], strides = [2, 2], auto_pad = "SAME_LOWER">(x) '
        "y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(a, i)",
        12,
        "float[] y, int64[] i",
    ),
    "einsum": unary(
        'y = Einsum<equation = "n...ii,n...ij,jk->k...n">(x, x, w)', 12, w=floats(6, 3)
    ),
    "instance norm and lrn": unary(
        "a = InstanceNormalization(x, s, s) y = LRN<size = 3, alpha = 0.5>(a)", 13, s=floats(4)
    ),
    "old resize, up and down": unary("y = Resize(x, s)", 10, s=f32([1, 1, 1.5, 0.75])),
    # Forms that ONNX Runtime takes, and the specification does not
    "stft of rank 2": unary(
        "a = Flatten(x) y = STFT(a, step, w)", 17, step=i64(50), w=floats(16) / 4
    ),
    "axes that repeat": unary("a = ReduceMax(x, b) y = Squeeze(a, b)", 18, b=i64([1, -3])),
    "bounds of rank 1": unary("a = ReduceSum<keepdims = 0>(x) y = Clip(a, b)", 13, b=f32([0])),
    # Control flow
    "a counter of rank 1": unary(
        """y = Loop(n, go) <body = body (int64[1] i, bool[1] c) => (bool[1] d, float[] u) {
            d = Identity(c)  u = Gather<axis = 1>(x, i) }>""",
        17,
        n=i64([3]),
        go=[True],
    ),
    "nested captures": unary(
        """a = Relu(x)
        y, z = Loop(n, go, x) <body = body (int64 i, bool c, float[] s) =>
            (bool d, float[] t, float[] u) {
            d = Identity(c)  odd = Less(i, one)
            t = If(odd) <then_branch = then () => (float[] p) { p = Add(s, a) },
                         else_branch = else () => (float[] q) { q = Mul(s, x) }>
            u = ReduceSum<keepdims = 0>(t) }>""",
        17,
        "float[] y, float[] z",
        n=i64(3),
        go=True,
        one=i64(1),
    ),
    "a state that grows": unary(
        """y = Loop(n, go, x) <body = body (int64 i, bool c, float[] s) => (bool d, float[] t) {
            t = Concat<axis = 0>(s, x)  size = Size(t)  d = Less(size, most) }>""",
        17,
        n=i64(99),
        go=True,
        most=i64(3500),
    ),
    "scan along other axes": unary(
        """y, z = Scan(h, x) <num_scan_inputs = 1, scan_input_axes = [2],
            scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
            body = body (float[] s, float[] row) => (float[] t, float[] u) {
                t = Add(s, row)  u = Tanh(t) }>""",
        16,
        "float[] y, float[] z",
        h=floats(2, 4, 6),
    ),
    "a branch that fits other shapes": unary(
        """s = Shape(x)  n = Gather(s, zero)  c = Equal(n, one)
        y = If(c) <then_branch = then () => (float[] p) { p = Squeeze(x, axes) },
                   else_branch = else () => (float[] q) { q = Neg(x) }>""",
        17,
        "float[N, 4, 6, 6] y",
        one=i64(1),
        zero=i64(0),
        axes=i64([0]),
    ),
    "sequences": unary(
        "s = SplitToSequence<axis = 1, keepdims = 0>(x) a = SequenceAt(s, one) "
        "t = SequenceErase(s) u = SequenceInsert(t, a, one) "
        "y = ConcatFromSequence<axis = -1, new_axis = 1>(u)",
        17,
        "float[] y, seq(float) u",
        one=i64(1),
    ),
    "local functions": (
        model_of(
            f"""{OF_X} => (float[] y) {{ a = local.Twice<slope = 0.3>(x)  y = local.Leak(a) }}
            <domain: "local", opset_import: ["": 17, "local": 1]>
            Twice <slope> (p) => (q) {{ r = local.Leak<k: float = @slope>(p)  q = Add(r, r) }}
            <domain: "local", opset_import: ["": 17]>
            Leak <k: float = 0.5> (p) => (q) {{ q = LeakyRelu<alpha: float = @k>(p) }}""",
            17,
        ),
        X,
    ),
    # Shapes that depend on data
    "non zero": unary(
        "p = Greater(x, t) i = NonZero(p) j = Transpose(i) a = GatherND(x, j) y = Softmax(a)",
        17,
        t=f32(1),
    ),
    "suppression": (
        model_of(
            """(float[1, 40, 4] boxes, float[1, 2, 40] scores) => (int64[] kept, float[] best) {
                kept = NonMaxSuppression(boxes, scores, most, overlap)
                at = Gather<axis = 1>(kept, two)  a = Gather<axis = 1>(boxes, at)
                best, unused = TopK<axis = 1>(a, k) }""",
            17,
            most=i64([9]),
            overlap=f32([0.1]),
            two=i64(2),
            k=i64([3]),
        ),
        {"boxes": floats(1, 40, 4), "scores": floats(1, 2, 40)},
    ),
    # Other dtypes
    "scalars": (
        model_of("(double x, int32 n) => (double y) { a = Cast<to = 11>(n) y = Pow(x, a) }"),
        {"x": np.array(1.5), "n": np.array(3, np.int32)},
    ),
    "quantised, QDQ form": unary(
        "q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z) "
        "v = DequantizeLinear<axis = 0>(w, ws, wz) y = Conv(a, v)",
        13,
        **QUANTISED,
    ),
    "quantised, operator form": unary(
        "q = QuantizeLinear(x, s, z) "
        "a = QLinearConv<pads = [1, 1, 1, 1]>(q, s, z, w, ws, wz, ys, z, b) "
        "y = QLinearMatMul(a, ys, z, m, s, z, ys, z)",
        13,
        "uint8[] y",
        m=noise(u8, 6, 5) + 70,
        **QUANTISED,
    ),
    "quantised at run time": unary(
        "q, s, z = DynamicQuantizeLinear(x) y = MatMulInteger(q, m, z) c = ConvInteger(q, w, z)",
        13,
        "int32[] y, int32[] c",
        m=noise(u8, 6, 5),
        w=noise(u8, 3, 4, 2, 2),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_onnxruntime(name, backend):
    check(*CASES[name], backend)


@pytest.mark.parametrize("name", CASES)
def test_survives_export(name, tmp_path):
    model, feed = CASES[name]
    assert_same(onnxruntime(exported(model, tmp_path), feed), onnxruntime(model, feed))


def test_float16_is_computed_in_float32(backend):
    half = {"w": floats(8, 4, 3, 3, dtype=np.float16), "k": np.float16(3000)}
    body = "a = Conv(x, w) b = Mul(a, k) c = Mul(b, k) d = Div(c, k) y = Div(d, k)"
    model = model_of(f"(float16[2, 4, 6, 6] x) => (float16 y, float16 a) {{ {body} }}", **half)
    found = mlc.compile(model, backend).run({"x": X["x"].astype(np.float16)})
    np.testing.assert_allclose(found["y"], found["a"], 1e-3, strict=True)


def test_group_norm_of_opset_18_scales_each_group(tmp_path):
    body = "y = GroupNormalization<num_groups = 2>(x, s, s)"
    old, new = unary(body, 18, s=f32([2, 3]))[0], unary(body, 21, s=f32([2, 2, 3, 3]))[0]
    assert_same(mlc.compile(old).run(X), onnxruntime(new, X))
    assert_same(onnxruntime(exported(old, tmp_path), X), onnxruntime(new, X))


def test_nodes_keep_their_order_and_get_names():
    model, _ = unary(
        "a = Clip(x, c) b = Sum(a, a, x) unused = Exp(b) y = Cast<to = 1>(b)", 13, c=f32(0)
    )
    model.graph.node[1].name = model.graph.node[2].name = "twin"
    nodes = mlc.load(model).nodes
    assert [node.output.name for node in nodes] == ["a", "b", "unused", "y"]
    assert [node.name for node in nodes] == ["Clip_0", "twin", "twin_2", "Cast_3"]
    assert all(mlc.ELEMENTWISE in node.op.traits for node in nodes)


def test_constant_operands_give_core_ops():
    body = "a = Reshape(x, s) b = ReduceMean(a, axes) y = Unsqueeze(b, axes)"
    nodes = mlc.load(unary(body, 18, s=i64([0, -1]), axes=i64([1]))[0]).nodes
    assert [node.op.name for node in nodes] == ["reshape", "reduce_mean", "unsqueeze"]


def test_unknown_operators_are_listed_together():
    model, _ = unary("a = local.Swizzle(x) b = Relu(a) c = RMSNormalization(b, b) y = Frob(c)", 23)
    with pytest.raises(mlc.MlcError, match=r"(?s)2 operators.*local.Swizzle.*Swizzle_0.*Frob"):
        mlc.compile(model)


def test_a_sparse_initializer_is_made_dense():
    model, _ = unary("y = Mul(x, w)", 13)
    parts = numpy_helper.from_array(f32([2, 3]), "w"), numpy_helper.from_array(i64([1, 4]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [6]))
    assert_same(mlc.compile(model).run(X), {"y": X["x"] * f32([0, 2, 0, 0, 3, 0])})


def test_random_numbers_have_their_distribution_and_change():
    body = "y = RandomNormal<shape = [4000], mean = 5.0>() z = RandomNormal<shape = [4000]>()"
    model = mlc.compile(unary(body, 13, "float[] y, float[] z")[0])
    first, second = model.run(X), model.run(X)
    assert abs(first["y"].mean() - 5) < 0.2 and abs(first["z"].std() - 1) < 0.2
    assert (first["z"] != second["z"]).any()


def test_a_model_over_2_gb_runs(tmp_path):
    """The file is sparse, so it costs no disk."""
    rows, width = 2200, 250_000
    with (tmp_path / "weights").open("wb") as file:
        file.seek(4 * (rows - 1) * width)
        file.write(np.arange(width, dtype=f32).tobytes())
    model = model_of("(int64[2] at) => (float[] y) { y = Gather(w, at) }")
    w = model.graph.initializer.add(name="w", dims=[rows, width], data_type=TensorProto.FLOAT)
    w.data_location = TensorProto.EXTERNAL
    w.external_data.add(key="location", value="weights")
    onnx.save(model, tmp_path / "model.onnx")
    y = mlc.compile(tmp_path / "model.onnx").run({"at": i64([5, -1])})["y"]
    np.testing.assert_array_equal(y, [np.zeros(width), np.arange(width)])
