"""Small graphs with odd sizes that between them reach every native kernel and tile shape."""

import numpy as np

import mlc
from mlc_ir import interpret

CASES = {}


def case(*shapes, name=None):
    """Register `build(op, weights, *inputs)`, for float inputs of these shapes."""

    def register(build):
        CASES[name or build.__name__] = (build, shapes)

    return register


def build_case(name):
    """The graph, its inputs, and what the interpreter makes of them."""
    build, shapes = CASES[name]
    rng, graph = np.random.default_rng(0), mlc.Graph()
    feed = {f"x{i}": rng.standard_normal(shape, np.float32) for i, shape in enumerate(shapes)}
    inputs = [graph.add_input(name, mlc.Type.of(array)) for name, array in feed.items()]
    op = graph.builder()
    results = build(op, lambda *shape: op.const(rng.standard_normal(shape, np.float32)), *inputs)
    graph.set_outputs(results if isinstance(results, list) else [results])
    return graph, feed, interpret(graph, list(feed.values()))


def assert_close(found, expected):
    for got, want in zip(found, expected, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        got, want = got.astype(float), want.astype(float)
        np.testing.assert_allclose(got, want, rtol=0, atol=2e-5 * np.abs(want).max(initial=0))


def window(strides=(1, 1), pads=((1, 1), (1, 1)), dilations=(1, 1)):
    return {"strides": strides, "pads": pads, "dilations": dilations}


@case((2, 23, 37), (2, 23, 67))
def matmul_with_epilogue(op, w, x, residual):
    product = x @ w(37, 67)
    return [op.relu(product + w(67)) + residual, product > 0]


@case((13, 2100), (1, 300))
def deep_matmul_and_one_row(op, w, x, row):
    return [x @ w(2100, 130), row @ w(300, 259)]


@case((2, 23, 131), (1, 15, 14, 128))
def products_that_may_pair(op, w, x, image):
    return [
        op.gelu(x @ w(131, 250) / 9),
        op.convolve(image, w(1, 1, 128, 384), **window(pads=((0, 0), (0, 0)))) + w(384),
        op.convolve(image, w(1, 5, 128, 256), **window(strides=(2, 1))),
    ]


@case((27, 46), (1, 6, 7, 1100))
def narrow_products(op, w, x, deep):
    few = [op.relu(x @ w(46, columns)) for columns in (1, 6, 12, 19, 24, 40)]
    return [*few, op.convolve(deep, w(1, 2, 1100, 18), **window(pads=((0, 0), (1, 0))))]


@case((3, 1, 9, 5), (2, 5, 19), (5,), (7, 32), (32, 64))
def matmul_of_two_inputs(op, w, a, b, vector, c, d):
    return [a @ b, vector @ b, a @ vector, c @ d, c @ op.transpose(c, perm=(1, 0))]


@case((2, 12, 8))
def a_constant_for_each_batch(op, w, x):
    """Whole panels are read where they lie, so they are constant and yet not packed."""
    return x @ w(2, 8, 960)


@case((2, 11, 13, 3), (1, 9, 10, 21))
def direct_convolution(op, w, image, x):
    return [
        op.convolve(image, w(3, 3, 3, 19), **window(strides=(2, 2))),
        op.convolve(x, w(2, 3, 21, 19), **window((1, 2), ((0, 3), (4, 1)), (3, 2))),
        op.convolve(x, w(3, 3, 7, 15), **window(strides=(2, 1)), groups=3),
        op.convolve(x, w(1, 1, 21, 19), **window((2, 2), ((0, 0), (0, 0)))),
    ]


@case((2, 41, 6))
def convolution_in_one_dimension(op, w, x):
    line = window((2,), ((3, 2),), (1,))
    return [op.convolve(x, w(5, 6, 9), **line), op.convolve(x, w(5, 1, 6), **line, groups=6)]


@case((2, 301, 35))
def winograd_in_one_dimension(op, w, x):
    lines = {
        taps: window((1,), ((taps, 2),), (d,)) for taps, d in ((2, 1), (3, 5), (5, 2), (11, 3))
    }
    return [
        op.relu(op.convolve(x, w(taps, 35, 50), **line) + w(50)) for taps, line in lines.items()
    ]


@case((2, 6, 7, 5, 9))
def windows_in_three_dimensions(op, w, x):
    cube = window((2, 1, 2), ((2, 1), (0, 1), (1, 1)), (2, 1, 1))
    return [
        op.relu(op.conv(x, w(5, 6, 3, 2, 3), w(5), **cube)),
        op.conv(x, w(6, 1, 2, 3, 3), **cube, groups=6),
        op.max_pool(x, kernel=(3, 2, 3), **cube),
        op.average_pool(x, kernel=(3, 2, 3), **cube),
    ]


@case((2, 19, 22, 35), (1, 7, 7, 128), (1, 9, 9, 128))
def winograd(op, w, x, small, thirds):
    return [
        op.mish(op.convolve(x, w(3, 3, 35, 70), **window(pads=((1, 0), (2, 1)))) * 0.1),
        op.convolve(small, w(3, 3, 128, 64), **window()),
        op.convolve(small, w(3, 3, 64, 70), **window(), groups=2),
        op.convolve(thirds, w(3, 3, 128, 64), **window()),
        op.convolve(x, w(3, 3, 35, 128), **window(strides=(2, 2))),
        op.convolve(x, w(3, 3, 35, 70), **window(pads=((2, 1), (3, 3)), dilations=(2, 3))),
    ]


@case((2, 36, 42, 3))
def stems(op, w, x):
    shapes = [(7, ((3, 3), (3, 3))), (7, ((2, 3), (3, 2))), (6, ((2, 2), (2, 2)))]
    return [op.convolve(x, w(k, k, 3, 64), **window((2, 2), pads)) for k, pads in shapes]


@case((1, 16, 15, 64))
def narrow_groups(op, w, x):
    return [op.convolve(x, w(3, 3, 4, 64), **window(strides=(s, s)), groups=16) for s in (1, 2)]


@case((2, 9, 23, 37))
def depthwise_and_pools(op, w, x):
    wide = window((2, 2), ((4, 3), (2, 5)), (2, 1))
    return [
        op.silu(op.convolve(x, w(3, 3, 1, 37), **window(), groups=37) + w(37)) + x,
        op.convolve(x, w(5, 5, 1, 37), **wide, groups=37),
        op.pool(x, kind="max", kernel=(3, 2), **window(strides=(2, 1))),
        op.pool(x, kind="sum", kernel=(2, 3), **window(dilations=(1, 2))) * 0.25,
    ]


@case((2, 21, 19, 8))
def inverted_residual(op, w, x):
    pointwise = window(pads=((0, 0), (0, 0)))
    wide = op.clip(op.convolve(x, w(1, 1, 8, 48), **pointwise) + w(48), 0, 6)
    results = []
    for stride in (1, 2):
        y = op.convolve(wide, w(3, 3, 1, 48), **window(strides=(stride, stride)), groups=48)
        results.append(op.convolve(op.clip(y + w(48), 0, 6), w(1, 1, 48, 8), **pointwise) + w(8))
    return [results[0] + x, results[1]]


@case((1, 7, 7, 40))
def threads_that_split_channels(op, w, x):
    wide = op.convolve(x, w(1, 1, 40, 900), **window(pads=((0, 0), (0, 0))))
    y = op.convolve(wide, w(3, 3, 1, 900), **window(), groups=900)
    return op.erf(y / 50 + op.reduce_mean(y, axes=(1, 2)))


@case((3, 1100, 5), (2, 3, 17000))
def reductions(op, w, x, long):
    return [
        op.reduce_sum(x, axes=(1,)),
        op.reduce_max(x, axes=(0, 2), keepdims=False),
        op.reduce_min(x),
        op.reduce_prod(x, axes=(2,)),
        op.reduce_mean(long, axes=(-1,)),
    ]


@case((5, 3, 83))
def normalisations(op, w, x):
    return [op.softmax(x * 30), op.layer_norm(x + 50, w(3, 83), axis=1), op.softmax(x, axis=0)]


@case((2, 13, 3, 10), (2, 21, 3, 10), (2, 1, 1, 21))
def attention(op, w, q, kv, mask):
    q, v = (op.transpose(x, perm=(0, 2, 1, 3)) for x in (q, kv))
    kt = op.transpose(kv, perm=(0, 2, 3, 1))
    merged = op.transpose(op.softmax(q @ kt / 3 + mask) @ v, perm=(0, 2, 1, 3))
    return [op.reshape(merged, shape=(2, 13, 30)), op.attention(q, kt, v)]


@case((2, 3, 13, 16), (2, 3, 21, 16), (2, 1, 13, 21))
def attention_with_hidden_keys(op, w, q, kv, mask):
    kt, keep = op.transpose(kv, perm=(0, 1, 3, 2)), mask > 0
    one, its_mask, its_keep = (op.slice(x, axis=2, start=0, stop=1) for x in (q, mask, keep))
    return [
        op.attention_where(q, kt, kv, mask, keep, scale=0.3, hidden_as_zero=True),
        op.attention_where(one, kt, kv, its_mask, its_keep, scale=0.3, hidden_as_zero=True),
    ]


@case((4, 7, 19))
def gathers(op, w, x):
    taps = np.array([[0, 1], [1, 2], [6, 6]])
    return [
        op.gather(x, np.array([[-1, 0], [3, 3]], np.int32), axis=1),
        op.gather(x, np.array([18, 2]), axis=2),
        op.resample(x, taps, w(3, 2), axis=1),
    ]


@case((3, 5, 21), (21, 5))
def views_and_copies(op, w, x, y):
    back = op.slice(x, axis=2, start=-2, step=-3)
    joined = op.concat(op.exp(x), x, back, op.tanh(back), axis=2)
    pads = ((0, 1), (2, 3), (4, 0))
    return [
        op.reshape(op.transpose(joined, perm=(2, 0, 1)), shape=(-1, 5)),
        op.sin(x * 1e6) + op.cos(x) + op.log1p(op.abs(x)),
        op.erf(x + op.transpose(y, perm=(1, 0))),
        op.transpose(joined, perm=(0, 2, 1)),
        op.transpose(
            op.broadcast(op.reshape(x, shape=(15, 1, 21)), shape=(15, 19, 21)) * 2, perm=(0, 2, 1)
        ),
        op.broadcast(y, shape=(2, 21, 5)),
        *[op.pad(x, pads=pads, mode=m, value=2) for m in ("constant", "edge", "reflect", "wrap")],
    ]


@case((64, 3, 3), (7, 33))
def other_dtypes(op, w, pixels, x):
    whole = op.cast(x * 50, to=np.dtype("int32"))
    small = op.cast(op.abs(whole), to=np.dtype("uint8"))
    return [
        pixels * w(3) + w(3),
        op.where(x < 0, whole / -7, op.mod(whole, 5)),
        op.cast(small + 3, to=np.dtype("float64")) / 3,
    ]


@case((2, 9, 11, 12), (1, 70, 1, 24))
def group_norms_and_thin_rows(op, w, x, column):
    image = op.transpose(x, perm=(0, 3, 1, 2))
    normal = op.layer_norm(op.reshape(image, shape=(2, 3, -1))) * w(3, 1)
    thin = op.convolve(column, w(5, 1, 24, 24), **window(pads=((3, 1), (0, 0)))) / 9
    return [
        op.pad(op.reshape(normal, shape=image.shape) * w(12, 1, 1), pads=[(0, 1)] * 4, mode="edge"),
        op.softmax(op.reshape(thin, shape=(-1, 3))),
    ]


@case((5, 7, 19))
def picked_and_ordered(op, w, x):
    values, at = op.top_k(x, 3, axis=1)
    pairs = op.slice(op.reshape(at, shape=(-1, 3)), axis=1, stop=2)
    pairs = op.mod(pairs, 5)
    return [
        op.scatter_elements(x, at, values, axis=1, reduction="add"),
        op.scatter_nd(x, pairs, op.gather_nd(x, pairs - 5) * 2, reduction="max"),
        op.cum_sum(x, 1, reverse=True),
    ]


@case((1, 10, 5, 7), (6, 5, 3, 2), (10, 1, 2, 3))
def computed_weights(op, w, x, grouped, depthwise):
    return [op.conv(x, grouped, groups=2, **window()), op.conv(x, depthwise, groups=10, **window())]


@case((9, 2, 11), (2, 13))
def recurrence(op, w, xs, start):
    def step(op, state, x, weights):
        state = op.tanh(x + state @ weights)
        return [state, state, state * 2]

    types = [start.type, start.type, mlc.Type(np.float32, (13, 13))]
    rows = op.slice(xs @ w(11, 13), axis=0, step=-1)
    return op.scan(
        start, rows, w(13, 13) * 0.3, body=op.subgraph(types, step), states=1, sequences=1
    )


@case((7, 45))
def narrow_weights(op, w, x):
    """Rows of whole numbers up to 127 lose nothing when they are rounded."""
    x, fields = op.clip(op.round(x * 300), -127, 127), w(19, 45).array.view(np.uint8)[:, ::4]
    blocks = (fields[:, :24], w(19, 3), fields[:, :3] >> 4)
    results = []
    for rows, may_round in (x, True), (op.slice(x, axis=0, start=6), False):
        whole, _, zero = op.dynamic_quantize_linear(rows)
        results.append(op.matmul_integer(whole, fields.T.view(np.int8), zero))
        results.append(op.packed_matmul(rows, *blocks, bits=4, block_size=16, may_round=may_round))
    return results


@case((1, 37, 9, 11))
def convolutions_of_bytes(op, w, x):
    x, weights = op.cast(op.abs(x) * 50, to=np.dtype("uint8")), w(21, 37, 3, 3).array * 30
    convolved = [
        op.conv_integer(x, weights.astype(np.int8), np.uint8(9), **window(strides=(n, n)))
        for n in (1, 2)
    ]
    return [*convolved, op.max_pool(x, kernel=(3, 3), **window())]


@case((2, 9, 37, 1), (1, 11, 26, 3), (2, 301, 2))
def windows_on_few_channels(op, w, grey, colour, sound):
    wide = window(strides=(2, 1), pads=((1, 2), (5, 0)), dilations=(1, 2))
    peaks = op.pool(grey, kind="max", kernel=(9, 9), **window(pads=((4, 4), (4, 4))))
    blurred = op.convolve(colour, w(3, 4, 1, 3), **wide, groups=3)
    return [
        op.where(op.equal(peaks, grey), grey, 0),
        op.convolve(grey, w(3, 3, 1, 2), **window()),
        blurred,
        op.relu(blurred + w(3)),
        op.pool(colour, kind="sum", kernel=(2, 3), **wide),
        op.convolve(sound, w(70, 1, 2), strides=(1,), pads=((3, 0),), dilations=(1,), groups=2),
    ]


@case((2, 9, 11, 18))
def tiny_groups(op, w, x):
    return [
        op.convolve(x, w(3, 3, depth, 18 // depth * filters), **window((2, 1)), groups=18 // depth)
        for depth, filters in [(1, 2), (2, 1), (2, 2), (3, 3)]
    ]


@case((2, 3, 75), (2, 41, 75), (75,), (50, 20), (20, 256))
def products_with_computed_lines(op, w, few, lines, vector, many, aliased):
    return [
        op.relu(few @ op.transpose(lines, perm=(0, 2, 1)) + w(41)),
        lines @ vector + w(41),
        many @ aliased,
    ]


@case((2, 3, 35, 31), (2, 21, 13, 2))
def planes_and_pixels(op, w, planes, pixels):
    twice = op.broadcast(op.reshape(planes, shape=(6, -1, 1)), shape=(6, 1085, 2))
    return [op.transpose(planes, perm=(0, 2, 3, 1)), op.transpose(pixels, perm=(3, 1, 0, 2)), twice]


@case((40, 1, 3), (1, 33, 3), (50, 7), (7,))
def rows_shorter_than_a_vector(op, w, points, others, boxes, scale):
    return [op.tanh(points - others) * points, op.exp(boxes * scale) > boxes]
