from dataclasses import replace

import numpy as np
import pytest

import mlc
from mlc_ir import interpret
from mlc_native.codegen import target
from mlc_native.kernels.products.tile import Tiling
from mlc_native.kernels.windows.toom_cook import Scheme
from support.native_cases import CASES, assert_close, build_case, window

# Lanes and registers of AVX-512, AVX2 and NEON. LLVM splits vectors that are too wide for the host.
SHAPES = {"16x32": (16, 32), "8x16": (8, 16), "4x32": (4, 32)}


def check(name, threads=2):
    graph, feed, expected = build_case(name)
    model = mlc.compile(graph, backend="native", threads=threads)
    assert "interpreter" not in {step.method for step in model.plan(feed).steps}
    assert_close(model.run(feed).values(), expected)
    return model.plan(feed).steps


@pytest.fixture(params=SHAPES)
def shaped(request, monkeypatch):
    lanes, registers = SHAPES[request.param]
    shaped = replace(target.host(), lanes=lanes, registers=registers, l2=256 << 10)
    monkeypatch.setattr(target, "host", lambda: shaped)
    return shaped


@pytest.mark.parametrize("name", CASES)
def test_every_vector_width(name, shaped):
    check(name, threads=3)


@pytest.mark.parametrize("level", target.LEVELS)
@pytest.mark.parametrize("name", CASES)
def test_every_instruction_set(name, level, monkeypatch):
    monkeypatch.setenv("MLC_CPU", level)
    try:
        target.host()
    except mlc.MlcError as error:
        pytest.skip(str(error))
    check(name)


def test_every_tile_shape(shaped):
    sizes = [(rows, v * shaped.lanes - 1) for rows in range(1, 17) for v in range(1, 9)]
    overlapping = [Tiling.of(*size, shaped, "overlap") for size in sizes]
    tailed = [Tiling.of(*size, shaped, "tail") for size in sizes]
    rng, graph = np.random.default_rng(0), mlc.Graph()
    x, op = graph.add_input("x", mlc.Type(np.float32, (16, 5))), graph.builder()
    data, results, expected = rng.standard_normal((16, 5), np.float32), [], []
    shapes = {(t.height, t.vectors): t for t in overlapping}
    shapes |= {(t.height, t.vectors, t.rows % t.height): t for t in tailed}
    for t in shapes.values():
        rows, weights = op.slice(x, axis=0, stop=t.rows), rng.standard_normal((5, t.columns), "f4")
        line, pointwise = op.reshape(rows, shape=(1, -1, 5)), window((1,), ((0, 0),), (1,))
        is_tail = t.end == "tail"
        results.append(line @ weights if is_tail else op.convolve(line, weights[None], **pointwise))
        expected.append(data[None, : t.rows] @ weights)
    graph.set_outputs(results)
    found = mlc.compile(graph, backend="native").run({"x": data})
    assert_close(found.values(), expected)


@pytest.mark.parametrize("rows_vary", [False, True])
def test_products_with_slow_prefetches_and_a_small_l3(rows_vary, monkeypatch):
    small = replace(target.host(), l2=256 << 10, l3=2 << 20, prefetches_cheaply=False)
    monkeypatch.setattr(target, "host", lambda: small)
    rng, graph = np.random.default_rng(0), mlc.Graph()
    weights = rng.standard_normal((1100, 500), np.float32)
    x = graph.add_input("x", mlc.Type(np.float32, ("n" if rows_vary else 301, 1100)))
    graph.set_outputs([graph.builder().matmul(x, weights)])
    model = mlc.compile(graph, backend="native", threads=2)
    for rows in (301, 7, 25, 60, 140) if rows_vary else (301,):
        data = rng.standard_normal((rows, 1100), np.float32)
        assert_close(model.run({"x": data}).values(), [data @ weights])


def check_scheme(scheme, shape, monkeypatch, pad):
    monkeypatch.setattr("mlc_native.kernels.windows.winograd.best_scheme", lambda *_: scheme)
    monkeypatch.setattr("mlc_native.Native.cache_key", lambda _: f"always {scheme}")
    rng, graph = np.random.default_rng(0), mlc.Graph()
    x = rng.standard_normal(shape, np.float32)
    weights = rng.standard_normal((scheme.taps, scheme.taps, shape[-1], 5), np.float32)
    image = graph.add_input("x", mlc.Type.of(x))
    attrs = window((scheme.stride,) * 2, ((pad, pad),) * 2)
    graph.set_outputs([graph.builder().convolve(image, weights, **attrs)])
    model = mlc.compile(graph, backend="native", skip_passes=["skip_padding"])
    assert model.plan({"x": x}).steps[0].method == f"Winograd F({scheme.m}x{scheme.m})"
    assert_close(model.run({"x": x}).values(), interpret(graph, [x]))


SCHEMES = [Scheme(m, taps, s) for m in (2, 3, 4) for taps in range(2, 8) for s in (1, 2, 3)]


@pytest.mark.parametrize("scheme", [s for s in SCHEMES if s.exists], ids=str)
def test_every_winograd_scheme(scheme, monkeypatch):
    check_scheme(scheme, (2, 13, 15, 19), monkeypatch, pad=1)


@pytest.mark.parametrize("scheme", [replace(s, is_lazy=True) for s in SCHEMES if s.exists], ids=str)
def test_every_lazy_winograd_scheme(scheme, monkeypatch):
    check_scheme(scheme, (2, 2, 3, 70), monkeypatch, pad=scheme.taps // 2)


def test_a_tiny_convolution_keeps_a_nan_in_its_window():
    graph, x = mlc.Graph(), np.ones((2, 6, 3, 16), np.float32)
    x[0, 0, 0, 0] = np.nan
    image, weights = graph.add_input("x", mlc.Type.of(x)), np.ones((3, 3, 4, 4), np.float32)
    graph.set_outputs({"y": graph.builder().convolve(image, weights, **window(), groups=4)})
    found = mlc.compile(graph, backend="native").run({"x": x})["y"]
    np.testing.assert_array_equal(found, interpret(graph, [x])[0])


def test_exact_uses_no_winograd():
    graph, feed, expected = build_case("winograd")
    model = mlc.compile(graph, backend="native", exact=True)
    assert {step.method for step in model.plan(feed).steps} == {"direct convolution"}
    assert_close(model.run(feed).values(), expected)


def test_an_unknown_cpu_level_is_named(monkeypatch):
    monkeypatch.setenv("MLC_CPU", "z80")
    with pytest.raises(mlc.MlcError, match="MLC_CPU is 'z80'"):
        check("gathers")


@pytest.mark.parametrize("index", [4, -5, 2**40])
def test_an_index_out_of_range_is_an_error_and_the_model_lives_on(index):
    graph = mlc.Graph()
    indices = graph.add_input("i", mlc.Type(np.int64, (1,)))
    graph.set_outputs({"y": graph.builder().gather(np.arange(4.0), indices)})
    model = mlc.compile(graph, backend="native")
    with pytest.raises(mlc.MlcError, match="out of bounds"):
        model.run({"i": np.array([index])})
    assert model.run({"i": np.array([-1])})["y"] == 3
