import threading

import numpy as np
import pytest

import mlc
from mlc_ir import interpret
from mlc_native.runtime.executable import NativeExecutable

F32 = np.float32
HEADS, GROUPS, SIZE = 6, 2, 8


def decoder():
    """One layer as PyTorch exports it: caches that are concatenated, and repeated for each head."""
    rng, graph = np.random.default_rng(0), mlc.Graph()
    ids = graph.add_input("ids", mlc.Type(np.int64, ["batch", "steps"]))
    cache = mlc.Type(F32, ["batch", GROUPS, "past", SIZE])
    pasts = [graph.add_input(f"past_key_values.0.{name}", cache) for name in ("key", "value")]
    op = graph.builder()
    x = op.gather(rng.standard_normal((50, 16), F32), ids)

    def heads(count):
        y = x @ rng.standard_normal((16, count * SIZE), F32) / 4
        return op.transpose(op.reshape_to(y, [0, 0, count, SIZE]), perm=(0, 2, 1, 3))

    def repeated(y):
        wide = op.expand_to(op.unsqueeze(y, axes=(2,)), [1, 1, HEADS // GROUPS, 1, 1])
        return op.reshape_to(wide, [0, HEADS, -1, SIZE])

    k, v = (op.concat(past, heads(GROUPS), axis=2) for past in pasts)
    past, total = (op.gather(op.shape(each), 2) for each in (pasts[0], k))
    is_seen = op.unsqueeze(op.arange(past, total, 1), axes=(1,)) >= op.arange(0, total, 1)
    scores = heads(HEADS) @ op.transpose(repeated(k), perm=(0, 1, 3, 2))
    y = op.softmax(scores + op.where(is_seen, F32(0), F32(-np.inf))) @ repeated(v)
    graph.set_outputs({"y": y, "present.0.key": k, "present.0.value": v})
    return graph


def tokens(count, batch=1, seed=0):
    return {"ids": np.random.default_rng([seed, count]).integers(0, 50, (batch, count))}


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_a_decoder_agrees_with_feeding_its_cache_back(backend, batch):
    graph = decoder()
    stream = mlc.compile(graph, backend=backend).stream()
    cache = [np.zeros((batch, GROUPS, 0, SIZE), F32)] * 2
    lengths = [5, 1, 1, 3, 1] + [1, 1, 1, 40, 1, 600, 1] * (backend == "native")
    for seed, count in enumerate(lengths):
        feed = tokens(count, batch, seed)
        y, *cache = interpret(graph, [feed["ids"], *cache])
        results = stream.run(feed)
        assert list(results) == ["y"]
        np.testing.assert_allclose(results["y"], y, atol=1e-5)
        for found, expected in zip(stream.state.values(), cache, strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_token_copies_no_cache(monkeypatch):
    stream, ran, run = mlc.compile(decoder()).stream(), [], NativeExecutable.run
    stream.run(tokens(300))
    monkeypatch.setattr(NativeExecutable, "run", lambda *a: ran.append(a[0]) or run(*a))
    buffers = [*stream._held.buffers.values()]
    stream.run(tokens(1))
    assert all(a is b for a, b in zip(buffers, stream._held.buffers.values(), strict=True))
    (executable,) = ran
    assert executable.binding.arena < 300 * SIZE * 4
    assert all(np.prod(shape) < 100 for shape, _ in executable.binding.outputs)
    assert "attention" in {step.method for step in executable.steps}


def test_copies_and_streams_of_one_model_are_independent():
    model = mlc.compile(decoder())

    def continued(stream, seed):
        return [stream.run(tokens(1, seed=seed + i))["y"] for i in range(30)][-1]

    def alone(seed):
        (stream := model.stream()).run(tokens(9))
        return continued(stream, seed)

    (shared := model.stream()).run(tokens(9))
    found, streams = {}, [shared, *(shared.copy() for _ in range(3))]
    threads = [
        threading.Thread(target=lambda i=i: found.update({i: continued(streams[i], 100 * i)}))
        for i in range(4)
    ]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    for i in range(4):
        np.testing.assert_array_equal(found[i], alone(100 * i))


@pytest.mark.parametrize("bad", [{"ids": [[3, 99]]}, {"ids": [[1], [2]]}, {}, {"ids": [1.5]}])
def test_a_run_that_fails_changes_nothing(bad):
    stream = mlc.compile(decoder()).stream()
    stream.run(tokens(4))
    before, twin = stream.state, stream.copy()
    with pytest.raises(mlc.MlcError):
        stream.run(bad)
    np.testing.assert_equal(stream.state, before)
    np.testing.assert_equal(stream.run(tokens(2)), twin.run(tokens(2)))


def test_reset_and_state():
    stream = mlc.compile(decoder()).stream()
    first = stream.run(tokens(4))
    stream.state["past_key_values.0.key"][:] = 0  # a copy
    assert stream.state["past_key_values.0.key"].all()
    stream.reset()
    assert stream.state["past_key_values.0.key"].shape == (1, GROUPS, 0, SIZE)
    np.testing.assert_equal(stream.run(tokens(4)), first)


def counter(output="total/next"):
    graph = mlc.Graph()
    x, total = (graph.add_input(name, mlc.Type(F32, ["batch", 2])) for name in ("x", "total"))
    graph.set_outputs({"before": total, output: total + x})
    return graph


ONES = {"x": np.ones((3, 2), F32)}


def test_where_a_state_starts():
    graph = counter()
    assert mlc.compile(graph).stream().run(ONES)["before"].tolist() == [[0, 0]] * 3
    graph.defaults["total"] = np.full((3, 2), 5, F32)
    model, given = mlc.compile(graph), np.full((3, 2), 7, F32)
    for stream, start in ((model.stream(), 5), (model.stream(initial={"total": given}), 7)):
        given[:] = 0
        for _ in range(2):
            assert [stream.run(ONES)["before"][0, 0] for _ in range(3)] == [
                start,
                start + 1,
                start + 2,
            ]
            stream.reset()


def test_pairs_may_be_given():
    stream = mlc.compile(counter("sum")).stream({"sum": "total"})
    assert [stream.run(ONES)["before"][0, 0] for _ in range(3)] == [0, 1, 2]


def test_a_window_that_slides_is_not_written_in_place():
    graph = mlc.Graph()
    x, past = (graph.add_input(name, mlc.Type(F32, [1, name])) for name in ("x", "past"))
    op = graph.builder()
    graph.set_outputs({"past/next": op.slice(op.concat(past, x, axis=1), axis=1, start=-4)})
    stream = mlc.compile(graph).stream()
    for step in range(9):
        stream.run({"x": F32([[step]])})
    assert stream.state["past"].tolist() == [[5, 6, 7, 8]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.stream(), "Outputs: before, sum. Inputs: x, total"),
        (lambda m: m.stream({"summ": "total"}), "no output 'summ'"),
        (lambda m: m.stream({"sum": "tot"}), "no input named 'tot'"),
        (lambda m: m.stream({"sum": "x", "before": "x"}), "both feed 'x'"),
        (lambda m: m.stream({"sum": "total"}, initial={"x": ONES["x"]}), "no input named 'x'"),
        (lambda m: m.stream({"sum": "total"}).run(ONES | {"total": 0}), "carries 'total'"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(mlc.MlcError, match=message):
        call(mlc.compile(counter("sum")))


def test_a_next_state_need_not_be_an_output():
    """As in a TFLite file."""
    graph = counter()
    graph.outputs["total/next"].name = "total/next"
    graph.set_outputs({"twice": graph.outputs["total/next"] * 2})
    stream = mlc.compile(graph).stream()
    assert [stream.run(ONES)["twice"][0, 0] for _ in range(3)] == [2, 4, 6]
