"""Convolutions of bytes: single layers exactly, and requantised ones to a step."""

import llvmlite.binding as llvm
import numpy as np
import pytest

import mlc
from mlc_ir import interpret
from mlc_native.codegen import target
from mlc_native.kernels.quantised.dots import Dot
from mlc_native.kernels.quantised.whole_winograd import position_products
from mlc_native.planning import schedule
from support.guard_pages import guard_buffers
from support.quantised import every_dot, run, whole  # noqa: F401

SAME = {"pads": ((1, 1), (1, 1))}


def check_sums(x, weights, x_zero, w_zero, **window):
    def build(op, x):
        return [op.conv_integer(x, weights, x_zero, w_zero, **window)]

    (found,), methods, graph = run(build, x)
    np.testing.assert_array_equal(found, interpret(graph, [x])[0])
    return methods - {"copy", "elementwise"}


@pytest.mark.parametrize("seed", range(24))
def test_any_window_is_exact(seed, monkeypatch):
    guard_buffers(monkeypatch, at_end=seed % 2)
    monkeypatch.setattr(schedule, "MIN_TASK", 50)
    rng = np.random.default_rng(seed)
    rank, groups, depth, filters = (
        int(rng.choice(options))
        for options in ([1, 2, 2], [1, 1, 2], [1, 3, 8, 35, 72], [1, 5, 12, 24, 70, 131])
    )
    kernel, strides, dilations = (rng.integers(1, n, rank).tolist() for n in (5, 3, 3))
    x_type, w_type = rng.choice(["int8", "uint8"], 2).tolist()
    x = whole(x_type, 1 + seed % 2, depth * groups, *rng.integers(7, 14, rank), spread=90)
    weights = whole(w_type, filters * groups, depth, *kernel, spread=rng.choice([9, 60, 900]))
    zeros = x.flat[0], whole(w_type, filters * groups, spread=20)
    pads = rng.integers(0, 4, (rank, 2)).tolist()
    check_sums(x, weights, *zeros, strides=strides, dilations=dilations, pads=pads, groups=groups)


@pytest.mark.parametrize("kernel", [1, 2, 3])
def test_by_every_dot(dot, kernel):
    x, weights = whole("uint8", 1, 68, 16, 15), whole("int8", 77, 68, kernel, kernel, spread=70)
    (method,) = check_sums(x, weights, np.uint8(201), None, pads=[(kernel // 2,) * 2] * 2)
    assert ("Winograd" in method) == (kernel == 3 and dot == "pairs") or dot == "vnni"


@pytest.mark.parametrize("dot", ["host", "pairs"], indirect=True)
def test_few_channels_in_16_bits_at_any_size(dot, monkeypatch):
    guard_buffers(monkeypatch, at_end=True)
    graph, weights = mlc.Graph(), whole("uint8", 21, 3, 3, 3)
    x = graph.add_input("x", mlc.Type(np.int8, (1, 3, "h", "w")))
    zeros = np.int8(-77), np.uint8(250)
    graph.set_outputs({"y": graph.builder().conv_integer(x, weights, *zeros, **SAME)})
    model = mlc.compile(graph, backend="native", threads=3)
    for size in [(9, 11), (5, 7), (2, 2), (31, 40)]:
        feed = {"x": whole("int8", 1, 3, *size)}
        np.testing.assert_array_equal(model.run(feed)["y"], interpret(graph, [feed["x"]])[0])
    assert ("int16 convolution" in {s.method for s in model.plan(feed).steps}) == (dot == "pairs")


# The most that F(4x4) can prove is 2^25, or 255 times weights that add up to 131,586.
@pytest.mark.parametrize(
    ("channels", "weight", "zero", "m"),
    [(114, -128, 0, 4), (115, -128, 0, 2), (40, 100, -127, 4), (40, 101, -127, 2)],
)
@pytest.mark.parametrize("dot", ["pairs"], indirect=True)
def test_winograd_is_exact_up_to_its_limits(dot, channels, weight, zero, m):
    x = np.full((2, channels, 16, 16), 127, np.int8)
    x[1] = whole("int8", 16, 16)
    weights = np.full((64, channels, 3, 3), weight, np.int8)
    methods = check_sums(x, weights, np.int8(-128), np.int8(zero), **SAME)
    assert methods == {f"int16 Winograd F({m}x{m})"}


@pytest.mark.parametrize(
    ("cpu", "lanes", "feature", "instruction"),
    [
        ("x86-64-v2", 4, "ssse3", "pmaddwd"),
        ("skylake-avx512", 16, "avx512bw", "vpmaddwd"),
        ("alderlake", 8, "avxvnni", "vpdpwssd"),
        ("znver4", 16, "avx512vnni", "vpdpwssd"),
    ],
)
def test_winograd_gets_each_cpus_instruction(cpu, lanes, feature, instruction):
    triple = "x86_64-unknown-linux-gnu"
    dot = Dot.of(target.Target(triple, cpu, "", lanes, 16, dot=target.DOTS[feature]))
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, opt=1)
    assert instruction in machine.emit_assembly(llvm.parse_assembly(position_products(dot).text))


def quantised(op, x, scale, zero):
    return op.quantize_linear(x, np.float32(scale), zero)


def real(op, x, scale, zero):
    return op.dequantize_linear(x, np.float32(scale), zero)


def conv(op, x, filters, kernel, groups=1, **window):
    weights = whole("int8", filters, x.shape[1] // groups, kernel, kernel, spread=50)
    scales = 2.0 ** -np.resize([7, 8], filters).astype(np.float32) / (kernel if kernel < 3 else 4)
    weights = op.dequantize_linear(weights, scales.astype(np.float32), axis=0)
    return op.conv(x, weights, np.arange(filters, dtype=np.float32) / 64, groups=groups, **window)


def network(op, x, low):
    """Its scales are powers of two, so nothing is in doubt, and ties are common."""

    def rounded(x, scale, zero):
        zero = type(low)(int(low) + zero)
        return real(op, quantised(op, x, scale, zero), scale, zero)

    def padded(x, *grid):
        return rounded(op.pad(x, pads=((0, 0), (0, 0), (0, 1), (0, 1))), *grid)

    x = padded(rounded(x, 1 / 32, 113), 1 / 32, 113)
    x = rounded(op.relu(conv(op, x, 32, 3, strides=(2, 2))), 1 / 64, 3)
    x = rounded(op.max_pool(x, kernel=(3, 3), **SAME), 1 / 64, 3)
    y = padded(rounded(op.clip(conv(op, x, 72, 1), 0, 6), 1 / 32, 0), 1 / 32, 0)
    y = rounded(op.clip(conv(op, y, 72, 2, groups=72), -1.01, 1.5), 1 / 64, 77)
    y = rounded(conv(op, y, 32, 1), 1 / 32, 131)
    y = rounded(op.relu(x + y), 1 / 16, 1)
    y = rounded(op.concat(x, y, axis=1), 1 / 16, 1)
    return [quantised(op, conv(op, y, 32, 3, groups=2, **SAME), 1 / 8, low)]


@pytest.mark.parametrize("low", [np.uint8(0), np.int8(-128)])
@pytest.mark.parametrize("exact", [False, True])
def test_a_network_rounds_as_its_definition_does(low, exact):
    x = np.random.default_rng(0).standard_normal((2, 3, 40, 36), np.float32)
    (found,), _, graph = run(lambda op, x: network(op, x, low), x, exact=exact)
    np.testing.assert_array_equal(found, interpret(graph, [x])[0])
    assert len(np.unique(found)) > 10


def test_only_bytes_pass_between_layers_but_into_a_depthwise_one():
    graph = mlc.Graph()
    x = graph.add_input("x", mlc.Type(np.float32, (1, 3, 40, 36)))
    graph.set_outputs(network(graph.builder(), x, np.uint8(0)))
    plan = mlc.compile(graph, backend="native").plan({"x": np.zeros(x.shape, np.float32)})
    kernels = [step for step in plan.steps if step.method != "copy"]
    assert {step.shape for step in kernels if step.shape.startswith("f")} <= {"f32[1,20,18,72]"}
    assert not any("pad" in step.ops and "72]" in step.shape for step in plan.steps)


@pytest.mark.parametrize("groups", [1, 24])
def test_qlinear_conv_is_within_a_step(groups):
    x, weights = whole("uint8", 1, 24, 9, 9, spread=50), whole("uint8", 24, 24 // groups, 3, 3)
    f32, bias = np.float32, np.arange(24, dtype=np.int32) * 99
    rest = [f32(0.02), np.uint8(120), weights, np.linspace(1, 2, 24, dtype=f32) / 999]
    rest += [np.uint8(127), f32(0.07), np.uint8(101), bias]
    (found,), _, graph = run(lambda op, x: [op.qlinear_conv(x, *rest, groups=groups, **SAME)], x)
    steps = np.abs(found.astype(int) - interpret(graph, [x])[0])
    assert steps.max() <= 1 and steps.mean() < 0.002


def test_dynamic_quantisation_needs_no_transposes_between_layers():
    x, weights = whole("uint8", 1, 20, 33).astype(np.float32), whole("uint8", 20, 20, 5, spread=30)

    def build(op, x):
        for _ in range(2):
            x, scale, zero = op.dynamic_quantize_linear(x - 40)
            sums = op.conv_integer(x, weights, zero, np.uint8(125), pads=((2, 2),))
            x = op.cast(sums, to=np.dtype("float32")) * scale
        return [x]

    (found,), _, graph = run(build, x)
    np.testing.assert_array_equal(found, interpret(graph, [x])[0])
    plan = mlc.compile(graph, backend="native").plan({"x0": x})
    assert [step.method for step in plan.steps].count("copy") <= 2


@pytest.mark.parametrize(("kernel", "groups"), [(1, 1), (3, 1), (3, 16)])
def test_each_image_may_have_a_scale_and_zero_point(kernel, groups):
    given = whole("int8", 3, 16, 5, 6), np.float32([1, 2, 4]), np.int8([-100, 3, 50])

    def build(op, *given):
        return [conv(op, op.dequantize_linear(*given, axis=0), 16, kernel, groups, **SAME)]

    (found,), methods, graph = run(build, *given)
    np.testing.assert_array_equal(found, interpret(graph, given)[0])
    assert any(method.startswith("int") for method in methods) == (groups == 1)
