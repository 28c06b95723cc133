"""One model, many sizes: when it is planned again, what it says, and what it keeps."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mlc
from mlc.compiler.family import Family
from mlc_ir import interpret, to_text

F32 = np.float32
WEIGHTS = np.random.default_rng(0).standard_normal((8, 8), F32)


@pytest.fixture
def made(monkeypatch):
    """Gains an item for each plan that is compiled."""
    calls, make = [], Family._make
    monkeypatch.setattr(Family, "_make", lambda *args: calls.append(args[2]) or make(*args))
    return calls


def graph_of(body, *types):
    graph = mlc.Graph()
    types = types or [mlc.Type(F32, ["batch", "length", 8])]
    inputs = [graph.add_input("xyz"[i], type) for i, type in enumerate(types)]
    graph.set_outputs({"out": body(graph.builder(), *inputs)})
    return graph


def layer(op, x):
    return op.softmax(x @ op.transpose(x, perm=(0, 2, 1))) @ op.tanh(x @ WEIGHTS)


def data(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, F32)


def check(model, graph, *arrays):
    (found,) = model.run(dict(zip("xyz", arrays, strict=False))).values()
    (expected,) = interpret(graph, arrays)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, atol=2e-5, rtol=2e-5)


def notes(model, **feed):
    return " ".join(r.message for r in model.plan(feed).remarks if r.kind == "sizes")


def test_a_warm_start_serves_every_size_at_once(tmp_path, made):
    graph, source = graph_of(layer), tmp_path / "m.mlcir"
    source.write_text(to_text(graph))
    check(model := mlc.compile(source), graph, data(1, 5, 8))
    model.save(tmp_path / "m.mlc")
    for path in (source, tmp_path / "m.mlc"):
        made.clear()
        model = mlc.compile(path)
        for shape in [(3, 70, 8), (1, 2, 8), (2, 8, 8)]:
            check(model, graph, data(*shape))
        assert not made


def test_given_shapes_get_a_plan_of_their_own(made):
    graph = graph_of(layer)
    model = mlc.compile(graph, input_shapes={"x": (2, 9, 8)}, exact=True)
    for length in (9, 4, 30, 9):
        check(model, graph, data(2, length, 8))
    assert made == [False, True]


def test_a_plan_shows_the_sizes_of_its_call():
    model = mlc.compile(graph_of(lambda op, x: op.relu(x @ WEIGHTS) @ WEIGHTS))
    for length in (4, 50):
        plan = model.plan({"x": data(2, length, 8)})
        assert plan.outputs["out"].shape == (2, length, 8)
        assert (
            plan.steps[-1].flops == 2 * 2 * length * 64
            and plan.steps[-1].shape == f"f32[2,{length},8]"
        )
        assert all(type(r.facts["bytes"]) is int for r in plan.remarks if r.kind == "boundary")


def test_a_pass_that_knows_only_integers_gets_them():
    seen = []

    class Plugin:
        @mlc.hookimpl
        def mlc_passes(self):
            note = lambda graph, context: seen.extend(graph.inputs[0].shape)  # noqa: E731
            return [mlc.Pass("note", note, "lower")]

    graph = graph_of(layer)
    model = mlc.compile(graph, plugins=[Plugin()])
    for length in (3, 4):
        check(model, graph, data(2, length, 8))
    assert seen == [2, 3, 8, 2, 4, 8] and {type(size) for size in seen} == {int}
    assert "the pass note takes only integers" in notes(model, x=data(2, 5, 8))


def test_an_op_that_needs_a_number_is_planned_for_each():
    @mlc.composite()
    def ramp(op, x):
        return x * np.arange(x.shape[1], dtype=F32)[:, None]

    graph = graph_of(lambda op, x: op.emit(ramp, [x])[0])
    model = mlc.compile(graph)
    for shape in [(2, 3, 8), (2, 4, 8), (3, 4, 8)]:
        check(model, graph, data(*shape))
    assert "planned for each length" in notes(model, x=data(2, 5, 8))


def test_sizes_that_contradict_or_are_too_large_are_errors():
    vectors = [mlc.Type(F32, ["batch", "n"])] * 2
    graph = graph_of(lambda op, x, y: x + y, *vectors)
    model = mlc.compile(graph)
    for shapes in [[(2, 5), (2, 5)], [(2, 5), (2, 1)], [(1, 5), (3, 5)], [(0, 5), (0, 5)]]:
        check(model, graph, *[data(*shape) for shape in shapes])
    with pytest.raises(mlc.MlcError, match=r"\[2, 5\] and \[2, 6\] do not broadcast"):
        model.run({"x": data(2, 5), "y": data(2, 6)})
    outer = graph_of(lambda op, x: op.reduce_max(op.transpose(x, perm=(1, 0)) @ x), vectors[0])
    check(model := mlc.compile(outer), outer, data(2, 7))
    with pytest.raises(mlc.MlcError, match="the limit is 32 GiB"):
        model.run({"x": data(2, 100_000)})
    check(model, outer, data(2, 9))


def selected(op, x):
    rows = op.reshape(op.non_zero(op.reduce_sum(x, axes=(1,), keepdims=False) > 0), shape=(-1,))
    return op.tanh(op.gather(x, rows) @ WEIGHTS)


def predicted(op, x):
    count = op.reduce_sum(op.cast(x > 0, to=np.int64), keepdims=False) + 2
    ones = op.expand_to(F32(1), op.concat(op.reshape(count, shape=(1,)), [8], axis=0))
    return op.tanh(ones @ WEIGHTS) * op.reduce_mean(x, axes=(0,))


def branched(op, x):
    def side(body):
        return op.subgraph([mlc.Type(F32, [None, 8])], body)

    then = side(lambda op, y: op.concat(y, y, axis=0) @ WEIGHTS)
    return op.tanh(
        op.if_(op.reduce_sum(x, keepdims=False) > 0, x, then=then, otherwise=side(lambda op, y: -y))
    )


@pytest.mark.parametrize("body", [selected, predicted, branched])
def test_what_follows_a_size_that_depends_on_data_is_compiled(body, made):
    graph = graph_of(body, mlc.Type(F32, ["n", 8]))
    model = mlc.compile(graph)
    for seed in range(40):
        check(model, graph, x := data(1 + seed, 8, seed=seed))
    assert len(made) <= 10
    steps = model.plan({"x": x}).steps
    assert {step.ops for step in steps if step.method == "interpreter"} <= {("non_zero",)}
    assert len(model.profile({"x": x})) == len(steps) and any("tanh" in step.ops for step in steps)


def test_a_flag_chooses_a_compiled_branch():
    def body(op, x, flag):
        sides = [op.subgraph([x.type], f) for f in (lambda op, y: y @ WEIGHTS, lambda op, y: -y)]
        return op.if_(flag, x, then=sides[0], otherwise=sides[1])

    graph = graph_of(body, mlc.Type(F32, [3, 8]), mlc.Type(bool, [1]))
    for model in (mlc.compile(graph), mlc.compile(graph, "numpy")):
        for flag in (True, False, False, True):
            check(model, graph, data(3, 8), np.array([flag]))
        steps = model.plan({"x": data(3, 8), "y": np.array([True])}).steps
        assert [step.ops for step in steps] == [("matmul",)]


def test_a_loop_that_grows_is_planned_a_few_times(made):
    def body(op, x):
        types = [mlc.Type(np.int64, ()), mlc.Type(bool, ()), mlc.Type(F32, [None, 8])]

        def step(op, index, go, rows):
            return go, op.concat(rows, op.tanh(op.reduce_mean(rows, axes=(0,)) @ WEIGHTS), axis=0)

        return op.loop(60, True, x, body=op.subgraph(types, step), states=1)

    graph = graph_of(body, mlc.Type(F32, [2, 8]))
    check(mlc.compile(graph), graph, data(2, 8))
    assert made == [False, False, True]


def test_a_service_stays_flat(made, tmp_path, monkeypatch):
    monkeypatch.setenv("MLC_CACHE_DIR", str(tmp_path / "cache"))
    (source := tmp_path / "m.mlcir").write_text(to_text(graph_of(layer)))
    model = mlc.compile(source, threads=2)
    shapes = [(batch, length, 8) for batch in range(4) for length in range(60)]
    feeds = [{"x": data(*shape)} for shape in shapes]
    singles = [model.run(feed)["out"] for feed in feeds]

    def serve(seed):
        picks = np.random.default_rng(seed).integers(len(feeds), size=625)
        return all(np.array_equal(model.run(feeds[i])["out"], singles[i]) for i in picks)

    def usage():
        with ThreadPoolExecutor(8) as pool:
            assert all(pool.map(serve, range(8)))
        gc.collect()
        return sys.getallocatedblocks(), sorted(tmp_path.rglob("*")), len(made)

    (memory, *first), (later, *second) = usage(), usage()
    assert second == first and later < memory + 2500  # half a block a call
