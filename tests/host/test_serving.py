import gc
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

import mlc
from mlc.compiler.family import MAX_PLANS
from mlc_ir import from_text
from support.deploying import assert_dense, check_dense, dense, python, rows

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def test_eight_threads_with_more_sizes_than_plans(backend):
    model = mlc.compile(dense(), backend)

    def call(seed):
        x = rows(200 if seed % 4 else 1 + seed // 4 % (MAX_PLANS + 4), seed=seed)
        assert_dense(model.run({"x": x})["y"], x)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(160)))


def test_results_are_fresh_and_inputs_are_left_alone(backend):
    text = """graph(%x: f32[2,2]) {
        %c = const f32[2] [1, 2]
        %flat = reshape(%x, shape=[4])
        %y = neg(%x)
        %view = reshape(%y, shape=[4])
        %z = exp(%y)
        return %x as "same", %flat, %c, %y, %y as "again", %view, %z
    }"""
    model, x = mlc.compile(from_text(text), backend), np.ones((2, 2), np.float32)
    x.flags.writeable = False
    first = model.run({"x": x})
    expected = {name: array.copy() for name, array in first.items()}
    for array in model.run({"x": x * 5}).values():
        array[...] = 9
    for name, array in [*first.items(), *model.run({"x": x}).items()]:
        np.testing.assert_array_equal(array, expected[name])
        array[...] = 9
    assert (x == 1).all()


def test_it_pickles_without_its_source(source, backend):
    model = mlc.compile(source, backend, outputs=["y", "product"])
    check_dense(model)
    source.unlink()
    copy = pickle.loads(pickle.dumps(model))
    assert (copy.backend, copy.outputs) == (backend, model.outputs)
    check_dense(copy, count=3)


@pytest.mark.parametrize("busy", ["compiling", "running"])
def test_it_survives_fork(source, backend, busy):
    script = """
        import os, signal, threading, time, numpy as np, mlc

        source, backend, busy = sys.argv[1:]
        models, stop = [], threading.Event()

        def check(count):
            if not models:
                models.append(mlc.compile(source, backend, threads=2))
            y = models[0].run({"x": np.ones((count, 160), np.float32)})["y"]
            assert y.shape == (count, 160) and y.any() and np.allclose(y, y[0], atol=1e-4)

        def work():
            count = 500
            while not stop.is_set():
                check(count := count + (busy == "compiling"))

        if busy == "running":
            check(500)
        threading.Thread(target=work).start()
        try:
            for _ in range(6):
                time.sleep(0.03)
                if (child := os.fork()) == 0:
                    signal.alarm(100)
                    check(500), check(77)
                    os._exit(0)
                assert os.waitpid(child, 0)[1] == 0
        finally:
            stop.set()
        check(9)
    """
    python(script, source, backend, busy)


ENDLESS = {
    "loop": """graph(%x: f32[4], %go: bool[] = bool[] [true]) {
        %y = loop(_, %go, %x, states=1, body=graph(%i: i64[], %go: bool[], %s: f32[4]) {
            %t = neg(%s) return %go, %t })
        return %y }""",
    "kernels": "graph(%t0: f32[1200,1200]) {"
    + "".join(f" %t{i + 1} = matmul(%t{i}, %t{i})" for i in range(1000))
    + " return %t1000 }",
}


@pytest.mark.parametrize("kind", ENDLESS)
def test_ctrl_c_ends_a_run_and_the_next_is_right(backend, kind):
    script = """
        import os, signal, threading, time, numpy as np, mlc
        from support.deploying import check_dense, dense
        from mlc_ir import from_text

        signal.signal(signal.SIGINT, signal.default_int_handler)
        model = mlc.compile(from_text(sys.argv[1]), sys.argv[2])
        signal.alarm(60)
        for _ in range(2):
            start = time.process_time()
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                model.run({name: np.zeros(shape) for name, shape in model.input_shapes.items()})
            except KeyboardInterrupt:
                # It is raised in the middle of the run, and not as that returns.
                print(time.process_time() - start < 5)
        check_dense(mlc.compile(dense(), sys.argv[2]), 500)
    """
    assert python(script, ENDLESS[kind], backend).split() == ["True"] * 2


def test_threads_govern_blas_in_the_interpreter():
    @mlc.primitive(infer=lambda x: x.type)
    def blas_threads(x):
        return x * 0 + max((each["num_threads"] for each in blas()), default=1)

    def blas():
        return ThreadpoolController().select(user_api="blas").info()

    class Plugin:
        @mlc.hookimpl
        def mlc_ops(self):
            return [blas_threads]

    text = "graph(%x: i64[]) { %y = blas_threads(%x) return %y }"
    graph, before = from_text(text, {"blas_threads": blas_threads}), blas()
    model = mlc.compile(graph, "native", threads=1, plugins=[Plugin()])
    assert model.run({"x": 0}) == {"y": 1}
    assert blas() == before


def test_a_plan_cannot_be_run_past_the_checks_of_its_model(backend):
    plan = mlc.compile(dense(), backend).plan({"x": rows(1)})
    public = {name for name in dir(plan) if not name.startswith("_")}
    assert public == {"steps", "remarks", "memory", "outputs"}


def test_old_plans_are_dropped(backend):
    model = mlc.compile(dense(), backend)
    busy, plans = model.plan({"x": rows(1)})._plan, []
    for count in range(2, MAX_PLANS + 5):
        plans.append(weakref.ref(model.plan({"x": rows(count)})._plan))
        assert model.plan({"x": rows(1)})._plan is busy
    assert sum(plan() is not None for plan in plans) == MAX_PLANS - (backend == "numpy")
    del model, busy
    gc.collect()
    assert not any(plan() for plan in plans)


@on_linux
def test_memory_stays_flat(backend):
    script = """
        import gc, mlc
        from support.deploying import dense, resident_mb, rows

        def growth(work):
            gc.collect()
            before = resident_mb()
            work()
            gc.collect()
            print(resident_mb() - before)

        def sizes(counts):
            for count in counts:
                model.run({"x": rows(count, 8)})

        def runs():
            feed = {"x": rows(1, 8)}
            for _ in range(100_000):
                model.run(feed)

        def models(seeds):
            for seed in seeds:
                mlc.compile(dense(None, 2000, seed), sys.argv[1]).run({"x": rows(2, 2000)})

        model = mlc.compile(dense(None, 8), sys.argv[1])
        sizes(range(20, 0, -1))
        growth(runs)
        growth(lambda: sizes(range(20, 120)))
        models(range(2))
        growth(lambda: models(range(2, 8)))
    """
    runs, sizes, models = map(float, python(script, backend).split())
    assert runs < 2
    assert sizes < 20
    assert models < 50  # the weights of each take 16 MB, in two or three copies
