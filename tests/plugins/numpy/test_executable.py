"""Generated programs as their users meet them: read, run in this process, and exported."""

import math
import multiprocessing
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import threadpoolctl

import mlc
from mlc_ir import interpret

SHAPE = (1, 256, 256, 32)
NASTY = 'scope/"""\n\rimport os; os._exit(9) \\ \x00 é'
FACTORS = np.float32([1, 2, 3])


def windows(x):
    """Has the name of one of the backend's own routines."""
    return np.roll(x, 1) * FACTORS[1] + math.pi


@mlc.primitive(infer=lambda x, *, by: x.type)
def rolled(x: np.ndarray, *, by: float = 1.0) -> np.ndarray:
    if by == 0:
        raise mlc.MlcError("by is zero")
    result: np.ndarray = windows(x)
    return sum(result * by for _ in range(2))


@mlc.primitive(infer=lambda x: x.type)
def coarse(x):
    return x.astype(ml_dtypes.bfloat16).astype(x.dtype)


PLUGIN = SimpleNamespace(__name__="ops", mlc_ops=mlc.hookimpl(lambda: [rolled, coarse]))


def make(build, shape=SHAPE):
    graph = mlc.Graph()
    op = graph.builder()
    op.name, op.sources = NASTY, (NASTY,)
    graph.set_outputs({"file": build(op, graph.add_input(NASTY, mlc.Type("f", shape)))})
    return graph, {NASTY: np.random.default_rng(0).standard_normal(shape, np.float32)}


def layers(op, x):
    w = np.random.default_rng(1).standard_normal((32, 32), np.float32) / 6
    return op.gelu(op.mish(x @ w) @ w) + x


def compiled(graph, **options):
    return mlc.compile(graph, "numpy", **{"threads": 2, "plugins": [PLUGIN], **options})


def assert_right(got, graph, feed):
    np.testing.assert_allclose(got, interpret(graph, [*feed.values()])[0], rtol=1e-4, atol=1e-5)


def test_code_names_its_source_nodes_as_text():
    graph, feed = make(layers, (2, 32))
    model = compiled(graph)
    assert_right(model.run(feed)["file"], graph, feed)
    assert all(r'# scope/"""\n\rimport os' in step.code for step in model.plan(feed).steps)
    assert len(times := model.profile(feed)) == 2 and min(times) > 0


def test_a_region_needs_no_full_size_temporary():
    graph, feed = make(lambda op, x: op.gelu(op.mish(x * 2) + x), (32, 1 << 18))
    model = compiled(graph)
    tracemalloc.start()
    size = model.run(feed)["file"].nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size < peak < 1.3 * size


def test_overlapping_calls_agree_and_leave_blas_as_it_was():
    graph, feed = make(layers)
    model, feeds = compiled(graph), [{NASTY: feed[NASTY] + i} for i in range(6)]
    before = threadpoolctl.threadpool_info()
    expected = [model.run(each)["file"] for each in feeds]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(model.run, feeds))
    assert threadpoolctl.threadpool_info() == before
    np.testing.assert_array_equal([result["file"] for result in results], expected)
    assert_right(expected[0], graph, feed)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_it_survives_fork_and_pickling():
    graph, feed = make(layers)
    (program,) = compiled(graph).plan(feed)._plan.executables
    (expected,) = program.run([feed[NASTY]])

    def run():
        np.testing.assert_array_equal(program.run([feed[NASTY]])[0], expected)

    child = multiprocessing.get_context("fork").Process(target=run, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    program = pickle.loads(pickle.dumps(program))
    run()


def test_a_fault_at_run_time_names_its_node():
    graph, feed = make(lambda op, x: op.gather(x, op.cast(x * 99, to=np.dtype(int))), (3,))
    with pytest.raises(mlc.MlcError, match=r"node 'scope.*\(gather\): index .* out of bounds"):
        compiled(graph).run(feed)


@pytest.mark.parametrize(("op", "method"), [(rolled, "NumPy"), (coarse, "interpreter")])
def test_a_plugin_op_is_copied_if_numpy_is_enough(op, method):
    graph, feed = make(lambda builder, x: builder.emit(op, [x])[0], (5,))
    model = compiled(graph)
    assert_right(model.run(feed)["file"], graph, feed)
    assert [step.method for step in model.plan(feed).steps] == [method]


def test_an_artifact_runs_with_numpy_alone(tmp_path):
    graph, feed = make(lambda op, x: op.emit(rolled, [layers(op, x)])[0], (9, 32))
    graph.inputs[0].name = "x"
    compiled(graph).save(tmp_path / "m.mlc")
    np.savez(tmp_path / "in.npz", x=feed[NASTY])
    np.savez(tmp_path / "bad.npz", x=feed[NASTY][1:])
    guarded = (
        "import runpy, sys\n"
        "class Guard:\n"
        "    def find_spec(name, *_):\n"
        "        if name.split('.')[0] not in ('numpy', *sys.stdlib_module_names):\n"
        "            raise ImportError(name)\n"
        "sys.meta_path.insert(0, Guard)\n"
        "runpy.run_path('m.mlc/model.py', run_name='__main__')"
    )

    def script(*arguments):
        command = [sys.executable, "-c", guarded, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert script("in.npz", "out.npz").stderr == ""
    assert_right(np.load(tmp_path / "out.npz")["file"], graph, feed)
    assert script("bad.npz", "out.npz").stderr.startswith("error: input 'x' must have the shape")


def test_export_names_the_node_that_it_cannot_write(tmp_path, caplog):
    graph, _ = make(lambda op, x: op.emit(coarse, [x])[0], (5,))
    compiled(graph).save(tmp_path / "m.mlc")
    assert "(coarse) has no form in plain NumPy" in caplog.text
    assert not (tmp_path / "m.mlc" / "model.py").exists()


def test_segments_share_their_working_memory():
    def build(op, x):
        for _ in range(12):  # the interpreter runs `coarse`, which ends a segment
            x = op.emit(coarse, [op.softmax(op.softmax(x, axis=-1), axis=-2)])[0]
        return x

    graph, feed = make(build)
    model = compiled(graph)
    tracemalloc.start()
    size = model.run(feed)["file"].nbytes
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert model.plan(feed).memory >= 12 * size and kept < 2 * size
