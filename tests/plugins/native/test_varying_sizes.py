"""Plans that serve many sizes, against the interpreter and between guard pages."""

import itertools
import zlib

import numpy as np
import pytest

import mlc
from mlc.compiler.family import Family
from mlc_ir import interpret
from mlc_native.planning import schedule
from mlc_native.planning.compiler import Compiler
from support.guard_pages import guard_buffers
from support.native_cases import assert_close

CASES = {}
# Around the widths of vectors, tiles and panels, and equal to the models' fixed sizes.
SIZES = [2, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 64, 65, 97]


def case(*shapes, least=0, most=100, plans=1):
    """Letters are sizes that vary. From 2 or `least` up, `plans` general plans serve them all."""

    def register(build):
        CASES[build.__name__] = build, shapes, least, most, plans

    return register


def w(*shape):
    values = np.random.default_rng(shape).standard_normal(shape)
    return (values / np.sqrt(np.prod(shape[1:]) if shape[2:] else shape[0])).astype(np.float32)


def dim(op, x, axis):
    return op.slice(op.shape(x), axis=0, start=axis, stop=axis + 1)


def shaped(op, *sizes):
    return op.concat(*[[n] if isinstance(n, int) else n for n in sizes], axis=0)


@case(("b", "n", 24))
def dense_layers(op, x):
    return op.layer_norm(op.gelu(x @ w(24, 70) + w(70)) @ w(70, 24) + x, w(24), w(24))


@case(("b", "n", 8))
def rows_that_are_spaced_out(op, x):
    wide = op.relu(x @ w(8, 512))
    return wide @ w(512, 8), op.reshape_to(wide, shaped(op, -1)) + 1, op.reduce_sum(wide, axes=None)


@case(("n", 300))
def weights_that_fit_16_bits(op, x):
    halves = w(300, 280).astype(np.float16).astype(np.float32)
    return x @ halves, x @ (w(300, 333).view(np.uint32) & 0xFFFF0000).view(np.float32)


@case(("b", "n", "m"), ("b", "m", "k"))
def product_of_two_inputs(op, x, y):
    return op.tanh(x @ y)


@case(("b", "n", "m"), least=1)
def reductions(op, x):
    sums = [op.reduce_mean(x, axes=axes) for axes in ((1,), (2,), (0, 2), None)]
    return *sums, op.reduce_max(x, axes=(1,)), op.softmax(x), op.layer_norm(x)


@case(("b", "n", "m"))
def transposes(op, x):
    swapped = op.transpose(x, perm=(0, 2, 1))
    return swapped, op.reshape_to(swapped, shaped(op, -1)), op.transpose(x, perm=(2, 1, 0)) + 1


@case(("b", "n", 5), ("b", "m", 5), least=4)
def slices_and_borders(op, x, y):
    both = op.concat(x, y, axis=1)
    borders = [(0, 0), (2, 3), (1, 0)]
    pads = [
        op.pad(both, pads=borders, mode=mode) for mode in ("constant", "edge", "reflect", "wrap")
    ]
    tail = op.slice_by(both, -dim(op, y, 1), [1 << 62], [1])
    return (
        *pads,
        tail * y,
        op.slice(both, axis=1, start=-2, step=-3),
        op.slice(x, axis=1, start=1, step=2),
    )


@case(("b", "n", "m"), least=2)
def picked_and_ordered(op, x):
    values, at = op.top_k(x, 2, axis=1)
    rows = op.arg_max(x, axis=2)
    return (
        op.scatter_elements(x, at, values, axis=1, reduction="add"),
        op.gather_elements(op.cum_sum(x, 2), rows, axis=2),
        op.gather_nd(
            x, op.arg_min(op.reduce_max(x, axes=(2,), keepdims=False), axis=1), batch_dims=1
        ),
    )


@case(("b", 3, "h", "w"), ("b", "n", 3, 2), (5, 3, 2, 2), least=2, most=33)
def sampled_and_transformed(op, x, grid, weights):
    signal = op.reshape(grid, shape=(-1, 6, 1))
    return op.grid_sample(x, grid), op.dft(signal, onesided=True), op.conv(x, weights)


@case(("b", "n", 8), plans=2)
def slices_that_may_be_cut_short(op, x):
    return op.exp(op.slice(x, axis=1, stop=20))


@case(("b", "n", 8))
def positions(op, x):
    steps = op.arange(0, op.gather(op.shape(x), 1), 1)
    table = op.gather(w(100, 8), steps) + op.slice_by(w(128, 8), [0], dim(op, x, 1), [0])
    return x + table, op.trilu(x @ op.transpose(x, perm=(0, 2, 1))), op.shape(x) * 2


@case(("b", "n", 48), ("b", 1, 1, "n"), least=1)
def self_attention(op, x, mask):
    def heads(y, perm):
        return op.transpose(op.reshape_to(y, shaped(op, 0, dim(op, x, 1), 4, 12)), perm=perm)

    q, v = (heads(x @ w(48, 48) * n, (0, 2, 1, 3)) for n in (1, 2))
    y = op.softmax(q @ heads(x, (0, 2, 3, 1)) / 3 + mask) @ v
    return op.reshape_to(op.transpose(y, perm=(0, 2, 1, 3)), op.shape(x))


@case(("b", 2, 3, 1, 16), ("b", 2, 1, "n", 16), ("b", 1, 1, 1, "n"), least=1)
def one_query_with_shared_keys(op, q, k, mask):
    return op.attention(q, op.transpose(k, perm=(0, 1, 2, 4, 3)), k * 2, mask, scale=0.3)


@case(("b", 3, "h", "w"), least=1, most=40)
def convolutions(op, x):
    y = op.relu(op.conv(x, w(24, 3, 3, 3), w(24), strides=(2, 2), pads="same_upper"))
    y = op.conv(y, w(40, 24, 3, 3), pads=[(1, 1)] * 2)
    y = op.silu(op.conv(y, w(40, 1, 5, 5), groups=40, pads=[(2, 2)] * 2))
    return op.conv(y, w(7, 40, 1, 1)), op.reduce_mean(y, axes=(2, 3))


@case(("b", 20, "h", "w"), least=3, most=40)
def pools(op, x):
    window = {"kernel": (3, 3), "strides": (2, 2)}
    padded = op.average_pool(x, pads=[(1, 1)] * 2, **window)
    return op.max_pool(x, ceil_mode=True, **window), op.average_pool(x, **window), padded


@case(("b", 3, "h", "w"), least=1, most=40)
def few_channels(op, x):
    blurred = op.conv(x, w(3, 1, 3, 5), w(3), groups=3, pads=[(1, 1), (2, 2)])
    return blurred, op.max_pool(x, kernel=(7, 7), pads=[(3, 3)] * 2)


@case((2, 70), ("n", 70), least=1)
def similarities(op, queries, rows):
    first = op.reshape(op.slice(queries, axis=0, stop=1), shape=(70,))
    return queries @ op.transpose(rows, perm=(1, 0)), rows @ first


@case(("b", 12, "n"), least=1)
def speech(op, x):
    y = op.conv(x, w(16, 12, 5), dilations=(3,), pads=[(6, 6)])
    return op.conv_transpose(op.leaky_relu(y), w(16, 9, 8), strides=(4,), pads=[(2, 2)])


@case(("b", 48, "n"), least=1)
def winograd_along_one_axis(op, x):
    y = op.relu(op.conv(x, w(64, 48, 7), dilations=(3,), pads=[(9, 9)]))
    return op.conv(y, w(48, 64, 3), pads=[(1, 1)]) + x


@case(("b", 12, "h", "w"), least=2, most=33)
def group_norm_and_thin_rows(op, x):
    y = op.conv(x, w(12, 12, 1, 1))
    rows = op.layer_norm(op.reshape_to(y, [0, 3, -1]))
    return op.softmax(op.conv(op.reshape_to(rows, op.shape(y)), w(3, 12, 1, 1)), axis=1)


@case(("b", 32, "h", "w"), least=1, most=33)
def few_filters(op, x):
    return op.conv(x, w(1, 32, 3, 5), dilations=(2, 1), pads=[(3, 1), (2, 2)])


@case(("b", 32, "h", "w"), least=1, most=33)
def dilated_winograd(op, x):
    return op.conv(x, w(32, 32, 3, 3), dilations=(3, 2), pads=[(3, 3), (2, 2)])


@case(("b", 4, "h", "w"), least=1, most=20)
def resizes(op, x):
    twice = op.resize(x, None, np.float32([1, 1, 2, 2]))
    sizes = shaped(op, dim(op, x, 0), 4, dim(op, x, 3) * 3, 11)
    return twice, op.resize(x, None, None, sizes, mode="linear")


@case(("n", "b", 10), least=1, most=40)
def recurrence(op, x):
    return op.lstm(x, w(2, 48, 10), w(2, 48, 12), direction="bidirectional")


@case(("b", 16, "h", "w"), least=3, most=33)
def convolutions_of_bytes(op, x):
    x, weights = op.quantize_linear(x, np.float32(0.02), np.uint8(99)), w(24, 16, 3, 3) * 500
    weights, pads = weights.clip(-128, 127).astype(np.int8), ((1, 1), (1, 1))
    return [
        op.conv_integer(x, weights, np.uint8(99), pads=pads),
        op.conv_integer(x, weights, np.uint8(99), pads=pads, strides=(2, 2)),
        op.conv_integer(x, weights[..., :1, :1]),
    ]


def build(name):
    function, shapes, *_ = CASES[name]
    graph = mlc.Graph()
    inputs = [graph.add_input(f"x{i}", mlc.Type(np.float32, s)) for i, s in enumerate(shapes)]
    results = function(graph.builder(), *inputs)
    graph.set_outputs(results if isinstance(results, list | tuple) else [results])
    return graph


def feeds(name, least, count):
    _, shapes, lowest, most, _ = CASES[name]
    rng = np.random.default_rng(zlib.crc32(name.encode()) + least)
    options = [n for n in [0, 1, 1, *SIZES] if max(least, lowest) <= n <= most]
    for _ in range(count):
        sizes = {letter: int(rng.choice(options)) for letter in "nmkhw"}
        sizes["b"] = int(rng.integers(max(min(least, 1), min(lowest, 1)), 4))
        dims = ([sizes.get(d, d) for d in shape] for shape in shapes)
        yield {f"x{i}": rng.standard_normal(d, np.float32) for i, d in enumerate(dims)}


@pytest.mark.parametrize("name", CASES)
def test_every_size_is_right(name, monkeypatch):
    guard_buffers(monkeypatch, at_end=True)
    monkeypatch.setattr(schedule, "MIN_TASK", 50)
    graph = build(name)
    model = mlc.compile(graph, backend="native", threads=3)
    for feed in itertools.chain(feeds(name, 2, 12), feeds(name, 0, 20)):
        assert_close(model.run(feed).values(), interpret(graph, [*feed.values()]))


@pytest.mark.parametrize("name", CASES)
def test_new_sizes_generate_no_code(name, monkeypatch):
    made, compiled, make, compile = [], [], Family._make, Compiler._compile
    monkeypatch.setattr(Family, "_make", lambda *args: made.append(args[2]) or make(*args))
    monkeypatch.setattr(
        Compiler, "_compile", lambda *args: compiled.append(len(made)) or compile(*args)
    )
    model = mlc.compile(build(name), backend="native", threads=2)
    for feed in feeds(name, 2, 60):
        plan = model.plan(feed)
    assert made.count(True) == CASES[name][-1], [
        r.message for r in plan.remarks if r.kind == "sizes"
    ]
    assert made.count(False) <= 1 and max(compiled) <= len(made)
    assert {step.ops for step in plan.steps if step.method == "interpreter"} <= {("resize_taps",)}
