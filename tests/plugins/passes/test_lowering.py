"""Each case is IR text, and the kernels that it must become. Values are checked throughout."""

import numpy as np
import pytest

import mlc
from mlc.testing import assert_rewrites, check_model
from mlc_ir import from_text

RNG = np.random.default_rng(0)


def graph_of(text):
    """Inputs whose names start with w are made constants."""
    graph = from_text(f"graph{text}")
    for value in [v for v in graph.inputs if v.name.startswith("w")]:
        graph.replace_uses(value, graph.constant(RNG.uniform(0.1, 1, value.shape).astype("f4")))
        graph.inputs.remove(value)
    return graph


def plan_of(text, **options):
    graph = graph_of(text)
    feed = {v.name: RNG.standard_normal(v.shape, np.float32) for v in graph.inputs}
    return check_model(graph, feed, backend="native", **options).plan(feed)


def kernels(text, **options):
    return [" ".join(step.ops) for step in plan_of(text, **options).steps]


BLOCK = """(%x: f32[1,6,6,8], %w: f32[8,8,3,3], %wb: f32[8]) {
  %t = transpose(%x, perm=[0,3,1,2]) @"in"
  %p = pad(%t, pads=[[0,0],[0,0],[1,1],[1,1]]) @"pad"
  %c = conv(%p, %w, %wb) @"conv"
  %n = batch_norm(%c, %wb, %wb, %wb, %wb) @"norm"
  %r = relu(%n) @"relu"
  %s = add(%r, %t) @"add"
  %y = transpose(%s, perm=[0,2,3,1]) @"out"
  return %y }"""
NORM = """(%x: f32[5,5]) {{
  %m = reduce_mean(%x, {0}) %c = sub(%x, %m) %q = pow(%c, 2) %v = reduce_mean(%q, {0})
  %e = add(%v, 0.001) %d = sqrt(%e) %y = div(%c, %d) return %y }}"""
MISH = """(%x: f32[9]) {{
  %e = exp(%x) %s = add({}, %e) %l = log(%s) %t = tanh(%l) %y = mul(%t, %x) return %y }}"""
CASES = {
    "a block is one kernel": (BLOCK, ["convolve add maximum add"]),
    "a gate that is expanded first": (
        """(%x: f32[1,6,6,8], %g: f32[1,8,1,1], %w: f32[8,8,1,1]) {
          %t = transpose(%x, perm=[0,3,1,2]) %c = conv(%t, %w)
          %e = broadcast(%g, shape=[1,8,6,6]) %m = mul(%c, %e) %s = add(%m, %t)
          %y = transpose(%s, perm=[0,2,3,1]) return %y }""",
        ["convolve mul add"],
    ),
    "a shuffle of channels stays channels-last": (
        """(%x: f32[1,5,6,24], %w: f32[8,12,1,1]) {
          %t = transpose(%x, perm=[0,3,1,2]) %a = reshape(%t, shape=[1,2,12,5,6])
          %b = transpose(%a, perm=[0,2,1,3,4]) %s = reshape(%b, shape=[1,24,5,6])
          %h = slice(%s, axis=1, start=12) %c = conv(%h, %w)
          %y = transpose(%c, perm=[0,2,3,1]) return %y }""",
        ["reshape", "convolve"],
    ),
    "mish": (MISH.format(1), ["mish"]),
    "nearly mish": (MISH.format(1.000001), ["exp add log tanh mul"]),
    "layer norm": (
        NORM.format("axes=[-1]"),
        ["reduce_sum div sub mul reduce_sum div add sqrt div mul"],
    ),
    "broadcasting and several outputs": (
        """(%x: f32[3,4], %r: f32[4], %c: f32[3,1]) {
        %a = add(%x, %r) %b = mul(%a, %c) %d = exp(%a) return %a, %b, %d }""",
        ["add mul exp"],
    ),
    "no cycle through a matmul": (
        "(%x: f32[48,48]) { %a = exp(%x) %m = matmul(%a, %a) %y = add(%a, %m) return %y }",
        ["exp", "matmul add"],
    ),
    "no cycle through a reduction": (
        """(%x: f32[4,4]) { %a = exp(%x) %s = reduce_sum(%a, axes=[0]) %t = reduce_sum(%a, axes=[1])
        %d = add(%s, %t) %y = div(%a, %d) return %y }""",
        ["exp reduce_sum", "reduce_sum add div"],
    ),
    "a concatenation costs nothing": (
        "(%x: f32[4,4]) { %a = exp(%x) %b = neg(%x) %y = concat(%a, %b, axis=1) return %y }",
        ["exp", "neg"],
    ),
    "concatenations that extend each other cost nothing": (
        """(%x: f32[4,4]) { %a = exp(%x) %b = neg(%x) %ab = concat(%a, %b, axis=1)
        %c = tanh(%ab) %y = concat(%a, %b, %c, axis=1) return %y }""",
        ["exp", "neg", "tanh"],
    ),
    "tokens become an image without a copy": (
        """(%x: f32[1,20,6], %w: f32[3,6,1,1]) { %t = transpose(%x, perm=[0,2,1])
        %i = reshape(%t, shape=[1,6,4,5]) %e = exp(%i) %c = conv(%e, %w)
        %f = reshape(%c, shape=[1,3,20]) %y = transpose(%f, perm=[0,2,1]) return %y }""",
        ["exp", "convolve"],
    ),
    "an epilogue crosses a reshape": (
        """(%x: f32[4,4], %w: f32[4,6], %wb: f32[3]) {
        %m = matmul(%x, %w) %r = reshape(%m, shape=[8,3]) %y = add(%r, %wb) return %y }""",
        ["matmul add"],
    ),
    "a product that is also an output keeps its weights": (
        "(%x: f32[4,4], %w: f32[4,6]) { %m = matmul(%x, %w) %y = mul(%m, 3) return %m, %y }",
        ["matmul mul"],
    ),
    "zeros count in a maximum": (
        """(%x: f32[1,4,4,2]) { %p = pad(%x, pads=[[0,0],[1,1],[1,1],[0,0]])
        %y = pool(%p, kind="max", kernel=[2,2], strides=[1,1], pads=[[0,0],[0,0]], dilations=[1,1])
        return %y }""",
        ["pad"] * 5 + ["pool"],
    ),
    "a gate scales the weights": (
        """(%x: f32[2,5,5,4], %g: f32[2,1,1,4], %w: f32[1,1,4,3]) {
        %s = sigmoid(%g) %m = mul(%x, %s)
        %y = convolve(%m, %w, strides=[1,1], pads=[[0,0],[0,0]], dilations=[1,1]) return %y }""",
        ["sigmoid", "mul", "matmul", "matmul"],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_kernels(name):
    text, expected = CASES[name]
    assert kernels(text) == expected


def test_exact_keeps_the_models_own_formulas():
    assert kernels(MISH.format(1), exact=True) == ["exp add log tanh mul"]
    assert kernels(BLOCK, exact=True) == ["convolve add mul add maximum add"]


def test_fusion_can_be_switched_off():
    assert kernels(BLOCK, skip_passes=["fuse"]) == ["convolve", "add", "maximum", "add"]


@pytest.mark.parametrize("seed", range(4))
def test_any_reshape_of_a_transpose_keeps_its_elements(seed):
    rng, graph = np.random.default_rng(seed), mlc.Graph()
    data = rng.standard_normal((2, 1, 6, 4, 3), np.float32)
    x, op, results = graph.add_input("x", mlc.Type.of(data)), graph.builder(), []
    for _ in range(40):
        moved = op.transpose(x, perm=rng.permutation(5).tolist())
        factors = [
            f for n in moved.shape for f in {6: rng.permutation([2, 3]), 4: [2, 2]}.get(n, [n])
        ]
        cuts = np.sort(rng.integers(0, len(factors) + 1, rng.integers(1, 7)))
        shape = [int(np.prod(part)) for part in np.split(factors, cuts)]
        results.append(-op.reshape(moved, shape=shape))
    graph.set_outputs(results)
    check_model(graph, {"x": data}, backend="numpy")


def window(strides, pad=0):
    return f"strides={strides}, pads=[[{pad},{pad}],[{pad},{pad}]], dilations=[1,1]"


STAGE = f"""(%x: f32[2,11,12,4], %g: f32[12,1], %w: f32[3,3,4,4], %w1: f32[1,1,4,4]) {{
  %a = convolve(%x, %w, {window([1, 1], 1)}) %r = mul(%a, %g)
  %b = convolve(%r, %w1, {window([1, 1])}) %s = add(%b, %x)
  %y = convolve(%s, %w1, {window([2, 6])})
  %z = pool(%s, kind="max", kernel=[1,1], STRIDES)
  return %y, %z MORE }}"""


@pytest.mark.parametrize(
    ("strides", "more", "first"),
    [
        (window([2, 6]), "", "f32[2,6,2,4]"),
        (window([3, 4]), "", "f32[2,11,6,4]"),
        (window([1, 1]), "", "f32[2,11,12,4]"),
        (window([2, 6]), ", %a", "f32[2,11,12,4]"),
        (window([2, 6]), ", %s", "f32[2,11,12,4]"),
    ],
)
def test_pixels_that_nothing_reads_are_not_computed(strides, more, first):
    steps = plan_of(STAGE.replace("STRIDES", strides).replace("MORE", more)).steps
    assert next(step.shape for step in steps if "convolve" in step.ops) == first


def test_a_kernel_remembers_its_source_nodes():
    (step,) = plan_of(BLOCK).steps
    assert set(step.sources) == {"pad", "conv", "norm", "relu", "add"}


@pytest.mark.parametrize(
    ("reason", "tail"),
    [
        ("consumer", '%y = matmul(%a, %x) @"blocker"'),
        ("axes", '%m = reduce_min(%a, axes=[0]) %b = reduce_max(%a) @"blocker" %y = add(%m, %b)'),
        ("layout", '%y = slice(%a, axis=0, stop=1) @"blocker"'),
        ("broadcast", '%y = add(%a, %big) @"blocker"'),
        ("cycle", '%m = matmul(%a, %x) %y = add(%a, %m) @"blocker"'),
    ],
)
def test_each_edge_that_leaves_a_region_has_its_reason(reason, tail):
    plan = plan_of(f"(%x: f32[4,4], %big: f32[2,4,4]) {{ %a = exp(%x) {tail} return %y }}")
    facts = [r.facts for r in plan.remarks if r.kind == "boundary"]
    edges = {(f["tensor"], f["reason"], f["blocker"], f["bytes"]) for f in facts}
    assert ("a", reason, "blocker", 64) in edges
    assert reason == "layout" or ("y", "output") in {e[:2] for e in edges}


def test_duplicates_merge_but_near_duplicates_stay():
    tail = "%c = add(%x, -0.0) return %a, {}, %c }}"
    before = "graph(%x: f32[2]) { %a = add(%x, 0.0) %b = add(%x, 0.0) " + tail.format("%b")
    after = "graph(%x: f32[2]) { %a = add(%x, 0.0) " + tail.format('%a as "b"')
    assert_rewrites("merge_duplicates", before, after)


def test_constants_and_known_shapes_fold():
    assert_rewrites(
        "fold,drop_unused",
        "graph(%x: i64[2,2]) { %s = shape(%x) %t = mul(%s, 3) %y = add(%x, %t) return %y }",
        "graph(%x: i64[2,2]) { %t = const i64[2] [6, 6] %y = add(%x, %t) return %y }",
    )


def test_buffers_that_live_together_never_overlap():
    firsts = RNG.integers(0, 50, 200)
    lives = [(int(RNG.integers(1, 999)), f, f + int(RNG.integers(0, 6))) for f in firsts.tolist()]
    offsets, size = mlc.plan_buffers(lives)
    for step in range(56):
        live = [
            (at, at + n) for at, (n, a, b) in zip(offsets, lives, strict=True) if a <= step <= b
        ]
        edges = [edge for span in sorted(live) for edge in span]
        assert [*edges, size] == sorted([*edges, size])
    assert size < sum(n for n, _, _ in lives) / 4


def test_a_group_norm_between_convolutions_stays_channels_last():
    graph, weights = mlc.Graph(), np.ones((8, 8, 1, 1), np.float32)
    x, op = graph.add_input("x", mlc.Type(np.float32, (1, 5, 7, 8))), graph.builder()
    y = op.conv(op.transpose(x, perm=(0, 3, 1, 2)), weights)
    y = op.reshape(op.layer_norm(op.reshape(y, shape=(1, 2, -1))) + 1, shape=y.shape)
    y = op.conv(op.relu(y * np.arange(8, dtype=np.float32).reshape(8, 1, 1)), weights)
    graph.set_outputs([op.transpose(y, perm=(0, 2, 3, 1))])
    steps = mlc.compile(graph, backend="native").plan().steps
    assert [step.method for step in steps] == ["matmul", "reduction", "matmul"]


@pytest.mark.parametrize("shape", [(1, 40, 3, 3), (3, 24, 9, 7)])
def test_taps_become_filters_where_those_are_few(shape):
    graph, weights = mlc.Graph(), np.random.default_rng(0).standard_normal(shape, np.float32)
    x = graph.add_input("x", mlc.Type(np.float32, (2, shape[1], 30, 29)))
    graph.set_outputs([graph.builder().conv(x, weights, dilations=(1, 2), pads="same_upper")])
    steps = check_model(graph, backend="native").plan().steps
    assert any(step.ops.count("add") > 5 for step in steps)


@pytest.mark.parametrize(
    ("size", "kernel", "window"),
    [
        ((11, 9), (3, 3), {"dilations": (8, 7), "pads": ((8, 8), (7, 7))}),
        ((6, 6), (3, 3), {"dilations": (6, 9), "pads": ((6, 6), (9, 9))}),
        ((10, 7), (3, 2), {"dilations": (9, 5), "pads": ((11, 9), (3, 8)), "strides": (2, 3)}),
        ((20,), (4,), {"dilations": (16,), "pads": ((48, 0),)}),
    ],
)
def test_taps_skip_what_is_mostly_padding(size, kernel, window):
    graph, weights = mlc.Graph(), RNG.standard_normal((12, 32, *kernel), np.float32)
    x = graph.add_input("x", mlc.Type(np.float32, (2, 64, *size)))
    graph.set_outputs([y := graph.builder().conv(x, weights, groups=2, **window)])
    steps = check_model(graph, backend="native").plan().steps
    assert sum(step.flops for step in steps) < y.size * weights[0].size


@pytest.mark.parametrize("kind", ["max", "sum"])
@pytest.mark.parametrize(
    ("size", "kernel", "stride", "pad"),
    [((70, 70), (70, 70), 1, 0), ((9, 150), (3, 65), 2, 1), ((400,), (101,), 3, 50)],
)
def test_wide_pools_are_native(kind, size, kernel, stride, pad):
    graph, rank = mlc.Graph(), len(size)
    x = graph.add_input("x", mlc.Type(np.float32, (2, *size, 5)))
    window = {"strides": (stride,) * rank, "pads": ((pad, pad),) * rank, "dilations": (1,) * rank}
    graph.set_outputs([graph.builder().pool(x, kind=kind, kernel=kernel, **window)])
    steps = check_model(graph, backend="native").plan().steps
    assert {step.method for step in steps} == {f"{kind} pooling"}


def test_an_output_is_transposed_before_its_last_upsampling():
    graph = mlc.Graph()
    x, op = graph.add_input("x", mlc.Type(np.float32, (1, 8, 5, 6))), graph.builder()
    y = op.conv(x, RNG.standard_normal((9, 8, 1, 1), np.float32))
    graph.set_outputs([op.resize(y, None, np.float32([1, 1, 4, 4]), mode="linear")])
    steps = check_model(graph, backend="native").plan().steps
    assert [step.method for step in steps[-3:]] == ["resample", "copy", "resample"]
