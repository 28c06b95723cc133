"""Products with narrow weights, against float64, by every kind of dot product."""

import llvmlite.binding as llvm
import ml_dtypes
import numpy as np
import pytest

import mlc
from mlc.compiler.family import Family
from mlc_ir import interpret
from mlc_native.codegen import target
from mlc_native.kernels.quantised import integer, strips
from mlc_native.kernels.quantised.blocks import Format
from mlc_native.kernels.quantised.dots import Dot
from mlc_native.kernels.quantised.integer import Method, integer_row, integer_rows
from mlc_native.kernels.quantised.rounded import rounded_row, rounded_rows
from mlc_onnx.ops.blocks import gather_block_quantized
from support.guard_pages import guard_buffers
from support.quantised import every_dot, run, whole  # noqa: F401


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_near(found, expected, share=3e-6):
    np.testing.assert_allclose(found, expected, rtol=0, atol=share * np.abs(expected).max())


def test_integer_sums_are_exact_for_any_weights(dot):
    a, weights = whole("uint8", 29, 96), [whole("int8", 96, 83, spread=n) for n in (9, 1000)]
    weights[0][5:9, 70] = 127, 127, -128, -128

    def build(op, a):
        heights = [op.slice(a, axis=0, stop=n) for n in (*range(1, 9), 29)]
        return [op.matmul_integer(x, w, np.uint8(3)) for w in weights for x in heights]

    expected = [(a[:n] - 3.0) @ w for w in weights for n in (*range(1, 9), 29)]
    for found, want in zip(run(build, a)[0], expected, strict=True):
        np.testing.assert_array_equal(found, want)


@pytest.mark.parametrize("spread", [3, 8, 14, 22, 40])
def test_every_length_of_run(spread):
    a, weights = whole("uint8", 7, 256), whole("int8", 256, 48, spread=spread)
    ends = np.concatenate([a, 255 * (weights.T > 0), 255 * (weights.T < 0)]).astype(np.uint8)
    (found,), *_ = run(lambda op, a: [op.matmul_integer(a, weights)], ends)
    np.testing.assert_array_equal(found, ends @ weights.astype(float))


@pytest.mark.parametrize(
    ("dot", "length"), [("host", 1), ("host", 4), ("pairs", 2)], indirect=["dot"]
)
def test_trimmed_rows_are_exact_with_few_outliers_and_with_many(dot, length, monkeypatch):
    guard_buffers(monkeypatch, at_end=True)
    if dot == "pairs":
        monkeypatch.setattr(integer, "quad_cycles", lambda *_: {Method(length, trims=True): 1})
    rng, depth = np.random.default_rng(length), 100 if length == 1 else 112
    weights, zero = whole("uint8", depth, 83, spread=200), whole("uint8", 83, spread=3)
    weights[:, :2], zero[:2] = [255, 0], 128
    zeros = np.resize(np.uint8([0, 255, 64, 191, 192, 128, 30]), (13, 1))
    base = (zeros - 64.0).clip(0, 127)
    tame = (base + 128 * (rng.random((13, depth)) < 0.8)).astype(np.uint8)
    graph = mlc.Graph()
    a, z = (graph.add_input(n, mlc.Type.of(x)) for n, x in {"a": tame, "z": zeros}.items())
    op = graph.builder()
    operands = [(a, z), (a, zeros[5, 0]), (op.slice(a, axis=0, stop=1), zeros[0, 0])]
    graph.set_outputs([op.matmul_integer(x, weights, each, zero) for x, each in operands])
    model = mlc.compile(graph, backend="native", threads=1)
    for share in (0, 0.002, 0.03, 0.045, 1):
        rows = np.where(rng.random(tame.shape) < share, whole("uint8", 13, depth), tame)
        expected = (rows - 1.0 * zeros, rows - 128.0, rows[:1])
        for found, centred in zip(
            model.run({"a": rows, "z": zeros}).values(), expected, strict=True
        ):
            np.testing.assert_array_equal(found, centred @ (1.0 * weights - zero))


@pytest.mark.parametrize("shape", [(37,), (2, 5, 37)])
def test_signed_rows_and_zero_points_by_row_and_column(dot, shape):
    a, a_zero = whole("int8", *shape), whole("int8", *shape[:-1], 1, spread=90)
    weights, zero = whole("uint8", 37, 21), whole("uint8", 21, spread=200)
    (found,), *_ = run(lambda op, a, z: [op.matmul_integer(a, weights, z, zero)], a, a_zero)
    np.testing.assert_array_equal(found, (1.0 * a - a_zero) @ (1.0 * weights - zero))


@pytest.mark.parametrize("depth", [258, 259, 4112])
def test_a_product_of_two_computed_tensors_is_exact_and_native(depth):
    a, b = whole("uint8", 2, 5, depth), whole("int8", 2, depth, 9)
    a[:, 0], b[..., 0] = 0, -128
    zeros = np.uint8(255), np.int8(127)
    (found,), *_ = run(lambda op, a, b: [op.matmul_integer(a, b, *zeros)], a, b)
    np.testing.assert_array_equal(found, (a - 255.0) @ (b - 127.0))


def packed_case(bits, block, depth, zeros):
    blocks = -(-depth // block)
    fields = whole("uint8", 35, blocks * block * bits // 8, spread=200)
    scales = normal(35, blocks)
    zeros = {"bytes": fields[:, :blocks] >> 8 - bits, "floats": normal(35, blocks) * 3}.get(zeros)
    if zeros is None:
        scales = scales.astype(ml_dtypes.bfloat16).astype(np.float32)
    numbers = np.unpackbits(fields, axis=1, bitorder="little").reshape(35, blocks, block, bits)
    centred = numbers @ 2.0 ** np.arange(bits) - (
        2 ** (bits - 1) if zeros is None else zeros[..., None]
    )
    return (fields, scales, zeros), (centred * scales[..., None]).reshape(35, -1)[:, :depth].T


def rounded(a, block):
    blocks = np.pad(a, ((0, 0), (0, -a.shape[1] % block))).reshape(len(a), -1, block)
    peak = np.abs(blocks).max(-1, keepdims=True)
    return (np.rint(blocks * (127 / peak)) * (peak / 127.0)).reshape(len(a), -1)[:, : a.shape[1]]


def check_blocks(bits, block, depth, zeros, may_round):
    constants, weights = packed_case(bits, block, depth, zeros)
    a, heights = normal(19, depth), (*range(1, 9), 19)
    a[2] = np.sign(a[2])

    def build(op, a):
        attrs = {"bits": bits, "block_size": block, "may_round": may_round}
        return [op.packed_matmul(op.slice(a, axis=0, stop=n), *constants, **attrs) for n in heights]

    results, (method,), graph = run(build, a)
    assert method == f"{bits}-bit by {'int8' if may_round else 'float'} matmul"
    for found, n in zip(results, heights, strict=True):
        assert_near(found, (rounded(a, block) if may_round else a)[:n] @ weights)
    assert_near(interpret(graph, [a])[-1], a @ weights)


@pytest.mark.parametrize("may_round", [False, True])
@pytest.mark.parametrize(
    "form", [(4, 32, 1376, None), (4, 128, 300, "floats"), (2, 16, 77, "bytes"), (8, 44, 44, None)]
)
def test_blocks(form, may_round):
    check_blocks(*form, may_round)


@pytest.mark.parametrize("bits", [4, 8])
def test_blocks_by_every_dot(dot, bits):
    check_blocks(bits, 16, 40, "bytes", may_round=True)


def test_rounding_keeps_nan_and_zero_and_yields_to_exact():
    constants, weights = packed_case(4, 32, 64, None)
    a = normal(4, 64)
    a[0], a[1, 40], a[2, 3] = 0, np.nan, np.inf

    def build(op, a):
        return [op.packed_matmul(a, *constants, bits=4, block_size=32, may_round=True)]

    (found,), *_ = run(build, a)
    assert not found[0].any() and not np.isfinite(found[1:3]).any()
    assert_near(run(build, a, exact=True)[0][0][3], a[3] @ weights)


@pytest.mark.parametrize("shape", [(1, 77), (3, 7001)])
@pytest.mark.parametrize("change", [np.positive, np.abs, lambda x: -abs(x), np.zeros_like])
def test_dynamic_quantisation_is_the_interpreters(shape, change):
    x = change(normal(*shape))
    found, methods, graph = run(lambda op, x: op.dynamic_quantize_linear(x), x)
    assert methods == {"dynamic quantisation"}
    for got, want in zip(found, interpret(graph, [x]), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def dequantised(op, dtype, shape, factors, **attrs):
    scale, zero = np.abs(normal(*factors, 1))[..., 0], whole(dtype, *factors, 1, spread=2)[..., 0]
    return op.dequantize_linear(whole(dtype, *shape, spread=40), scale, zero, **attrs)


@pytest.mark.parametrize(
    ("dtype", "factors", "attrs", "method"),
    [
        ("int8", (), {}, "8-bit by float matmul"),
        ("uint8", (21,), {"axis": 0}, "8-bit by float matmul"),
        (ml_dtypes.int4, (21, 3), {"axis": 1, "block_size": 16}, "4-bit by float matmul"),
        (ml_dtypes.uint4, (21,), {"axis": -2}, "4-bit by float matmul"),
        (ml_dtypes.int4, (21, 9), {"axis": 1, "block_size": 5}, "matmul"),
        ("int8", (45,), {"axis": 1}, "matmul"),
    ],
)
def test_dequantised_weights_stay_narrow_in_products_and_gathers(dtype, factors, attrs, method):
    def build(op, x, ids):
        table = dequantised(op, dtype, (21, 45), factors, **attrs)
        return [op.gemm(x, table, normal(21), trans_b=True), op.gather(table, ids)]

    inputs = normal(3, 45), np.array([[20, 0], [-1, 7]])
    found, methods, graph = run(build, *inputs)
    assert method in methods
    for got, want in zip(found, interpret(graph, inputs), strict=True):
        assert_near(got, want)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_quantise_dequantise_pairs_become_an_integer_product(dtype):
    def build(op, x):
        factors = np.float32(0.02), np.array(5, dtype)
        x = op.reshape(
            op.dequantize_linear(op.quantize_linear(x, *factors), *factors), shape=(6, 45)
        )
        y = op.relu(x @ dequantised(op, "int8", (45, 21), (21,)) + normal(21))
        return [y, op.quantize_linear(y, np.float32(2), factors[1])]

    (real, steps), methods, graph = run(build, x := normal(6, 5, 9))
    want = interpret(graph, [x])
    assert methods == {"elementwise", "int8 matmul"}
    assert_near(real, want[0])
    assert np.abs(steps - 1.0 * want[1]).max() <= 1


def test_rows_with_scales_of_their_own_reach_the_integer_product():
    def build(op, q, scale, zero):
        x = op.reshape(op.dequantize_linear(q, scale, zero, axis=0), shape=(2, 3, 45))
        return [x @ op.transpose(dequantised(op, "int8", (21, 45), (21,), axis=0), perm=(1, 0))]

    inputs = whole("int8", 6, 45), normal(6), whole("int8", 6, spread=30)
    (found,), methods, graph = run(build, *inputs)
    assert methods == {"int8 matmul"}
    assert_near(found, interpret(graph, inputs)[0])


def test_a_quantised_lstm_takes_its_input_in_integers():
    def build(op, x):
        w, r = (dequantised(op, "int8", (2, 20, n), (2, 20, 1)) for n in (24, 5))
        x = op.dequantize_linear(*op.dynamic_quantize_linear(x))
        return op.lstm(x, w, r * 0.01, direction="bidirectional")

    found, methods, graph = run(build, x := normal(4, 1, 24) / 200)
    assert "int8 matmul" in methods
    assert_near(found[0], interpret(graph, [x])[0], 1e-5)


def test_weights_stay_narrow_in_a_scan_after_a_size_that_depends_on_data():
    graph = mlc.Graph()
    x, op = graph.add_input("x", mlc.Type(np.float32, (9, 1, 24))), graph.builder()
    rows = op.reshape(op.non_zero(op.reduce_sum(x, axes=(1, 2), keepdims=False) > 0), shape=(-1,))
    w, r = (dequantised(op, "int8", (1, 20, n), (1, 20, 1)) for n in (24, 5))
    graph.set_outputs(op.lstm(op.gather(x, rows), w, r)[:1])
    model, data = mlc.compile(graph, backend="native"), normal(9, 1, 24) / 200
    methods = [step.method for step in model.plan({"x": data}).steps]
    assert methods.count("8-bit by float matmul") == 2 and "matmul" not in methods
    assert_near(*model.run({"x": data}).values(), interpret(graph, [data])[0], 1e-4)


X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
# Each CPU with its lanes and registers, and the feature and instruction that it must use.
CPUS = {
    "x86-64-v2": (X86, 4, 16, "ssse3", "pmaddubsw"),
    "haswell": (X86, 8, 16, "avx2", "vpmaddubsw"),
    "alderlake": (X86, 8, 16, "avxvnni", "vpdpbusd"),
    "skylake-avx512": (X86, 16, 32, "avx512bw", "vpmaddubsw"),
    "znver4": (X86, 16, 32, "avx512vnni", "vpdpbusd"),
    "neoverse-n1": (ARM, 4, 32, "dotprod", "sdot"),
    "neoverse-v1": (ARM, 4, 32, "i8mm", "usdot"),
}


@pytest.mark.parametrize("cpu", CPUS)
def test_each_cpu_gets_its_own_instruction(cpu):
    triple, lanes, registers, feature, instruction = CPUS[cpu]
    dot = Dot.of(target.Target(triple, cpu, "", lanes, registers, dot=target.DOTS[feature]))
    forms = [Format(dot, bits, 16, np.dtype("float32"), 8.0) for bits in (4, 8)]
    method = Method(2 * dot.in_pairs, trims=dot.in_pairs)
    functions = [integer_row(dot, method, False), integer_rows(dot, method, False, False)]
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, opt=1)
    for function in [*functions, rounded_rows(forms[0]), *map(rounded_row, forms)]:
        assert f"\t{instruction}\t" in machine.emit_assembly(llvm.parse_assembly(function.text))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int64"])
def test_shifts_by_any_amount(dtype):
    x, by = (
        np.array([[100], [-100]]).astype(dtype),
        np.array([0, 3, 7, 8, 63, 64, -1]).astype(dtype),
    )
    np.testing.assert_array_equal(run(lambda op, *x: [op.shift_right(*x)], x, by)[0][0], x >> by)


@pytest.mark.parametrize("dtype", ["uint8", ml_dtypes.int4])
def test_tables_in_blocks_are_gathered_natively(dtype):
    table, scales = whole(dtype, 9, 32, spread=5), normal(9, 4 if dtype == "uint8" else 2)
    zeros = whole(dtype, 9, 2, spread=4)

    def build(op, ids):
        return [op.emit(gather_block_quantized, [table, ids, scales, zeros], {"block_size": 16})[0]]

    (found,), _, graph = run(build, ids := np.array([[8, 0, -2]]))
    assert_near(found, interpret(graph, [ids])[0])


def test_one_plan_serves_every_number_of_rows(monkeypatch):
    guard_buffers(monkeypatch, at_end=True)
    monkeypatch.setattr(strips, "MIN_TASK", 50)
    made, make = [], Family._make
    monkeypatch.setattr(Family, "_make", lambda *args: made.append(args[2]) or make(*args))
    graph, (constants, _) = mlc.Graph(), packed_case(4, 32, 45, "bytes")
    x, op = graph.add_input("x", mlc.Type(np.float32, ("b", "n", 45))), graph.builder()
    q, _, zero = op.dynamic_quantize_linear(x)
    signed = op.cast(x, to=np.dtype("int8"))
    by_row = op.dequantize_linear(signed, *(op.slice(y, axis=2, stop=1) for y in (x, signed)))
    results = [op.matmul_integer(q, whole("int8", 45, 83), zero)]
    results += [y @ dequantised(op, "int8", (45, 21), (21,)) for y in (x, by_row)]
    graph.set_outputs(
        [*results, op.packed_matmul(x, *constants, bits=4, block_size=32, may_round=True)]
    )
    model = mlc.compile(graph, backend="native", threads=3)
    for shape in [(1, 5), (2, 3), (1, 2), (3, 67), (2, 24), (1, 7), (1, 700), (3, 4)]:
        data = whole("int8", *shape, 45, spread=60).clip(-127).astype(np.float32)
        data[..., 31:33] = 127  # so that rounding loses nothing
        for got, want in zip(
            model.run({"x": data}).values(), interpret(graph, [data]), strict=True
        ):
            assert_near(got, want)
    assert made.count(True) == 1


def test_one_zero_point_may_go_with_many_scales():
    def build(op, x):
        weights = op.dequantize_linear(whole("int8", 21, 45), normal(21), np.int8(3), axis=0)
        return [op.gemm(x, weights, trans_b=True)]

    (found,), _, graph = run(build, x := normal(3, 45))
    assert_near(found, interpret(graph, [x])[0])
