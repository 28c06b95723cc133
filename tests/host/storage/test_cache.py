import gc
import logging
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mlc
from mlc.storage.cache import Cache
from mlc.storage.fingerprints import digest
from mlc.system import shelf
from mlc_ir import from_text
from support.deploying import check_dense, dense, python, rows, run_mlc

SHAPES = {"x": (2, 160)}


@pytest.fixture
def passes(caplog):
    """Whether any pass ran since the last call."""
    caplog.set_level(logging.INFO, "mlc")

    def ran():
        found = any(message.startswith("pass") for message in caplog.messages)
        caplog.clear()
        return found

    return ran


def test_an_array_that_is_rarely_read_lies_on_a_shelf(cache):
    wanted = np.arange(3_000_000, dtype=np.float32).reshape(3, -1).T
    made = []
    for is_damaged in (False, True, False):
        array = Cache().array(("rare",), lambda: made.append(1) or wanted, rare=True)
        assert shelf.holds(array)
        if is_damaged:
            [entry] = cache.iterdir()
            with entry.open("r+b") as file:
                file.seek(5_000_000)
                file.write(b"damage")
        np.testing.assert_array_equal(array, wanted, strict=True)
        del array
    assert len(made) == 2


def test_a_warm_start_runs_no_pass_and_imports_no_onnx(source, tmp_path, backend):
    mlc.compile(source, backend, SHAPES).save(tmp_path / "a.mlc")
    script = """
        import logging, mlc, numpy as np
        logging.basicConfig(level="INFO", stream=sys.stdout)
        x = np.random.default_rng(1).standard_normal((2, 160), np.float32)
        for path in sys.argv[2:]:
            print(mlc.compile(path, sys.argv[1], {"x": x.shape}).run({"x": x})["y"].sum())
        assert "onnx" not in sys.modules
    """
    total = mlc.compile(source, backend).run({"x": rows()})["y"].sum()
    assert python(script, backend, source, tmp_path / "a.mlc").split() == [str(total)] * 2


@pytest.mark.parametrize("width", [160, 1100])
def test_a_warm_model_outlives_its_source_and_the_cache(tmp_path, cache, passes, width, backend):
    source = dense(tmp_path / "dense.onnx", width)
    mlc.compile(source, backend, {"x": (2, width)})
    assert passes()
    model = mlc.compile(source, backend, {"x": (2, width)})
    assert not passes()
    source.unlink()
    shutil.rmtree(cache)
    check_dense(model, 3, width)
    model.save(tmp_path / "a.mlc")
    check_dense(mlc.compile(tmp_path / "a.mlc"), 2, width)


@pytest.mark.parametrize("width", [160, 1100])
def test_a_warm_model_never_takes_the_weights_of_a_new_source(tmp_path, width):
    source = dense(tmp_path / "dense.onnx", width)
    _, replaced = (mlc.compile(source) for _ in range(2))
    dense(tmp_path / "new.onnx", width, seed=3).replace(source)
    check_dense(replaced, 3, width)
    _, written_over = (mlc.compile(source) for _ in range(2))
    dense(source, width, seed=4)
    if width == 160:
        check_dense(written_over, 3, width, seed=3)
    else:
        with pytest.raises(mlc.MlcError, match="has changed"):
            written_over.graph()


def test_a_warm_model_outlives_its_external_data(tmp_path):
    (folder := tmp_path / "model").mkdir()
    source = dense(folder / "a.onnx", save_as_external_data=True, location="w")
    _, warm = (mlc.compile(source) for _ in range(2))
    shutil.rmtree(folder)
    check_dense(warm)


def test_it_holds_each_weight_once(tmp_path, cache, backend):
    source = dense(tmp_path / "dense.onnx", 1024)
    check_dense(model := mlc.compile(source, backend), 64, 1024)
    model.save(tmp_path / "a.mlc")
    check_dense(mlc.compile(tmp_path / "a.mlc"), 64, 1024)
    assert sum(entry.stat().st_size for entry in cache.iterdir()) < 1.1 * 4 * 1024**2


def test_changed_weights_are_noticed(tmp_path):
    for seed in (0, 3):
        (tmp_path / "w").unlink(missing_ok=True)
        outside = dense(tmp_path / "a.onnx", seed=seed, save_as_external_data=True, location="w")
        for source in (outside, dense(tmp_path / "b.onnx", seed=seed)):
            check_dense(mlc.compile(source, input_shapes=SHAPES), seed=seed)


def test_options_are_part_of_the_key(source, passes):
    changes = [{"exact": True}, {"threads": 5}, {"outputs": ["product"]}, {"skip_passes": ["fuse"]}]
    for options in [{}, *changes, {"verify": True}, {"verify": True}]:
        mlc.compile(source, input_shapes=SHAPES, **options)
        assert passes()


def test_a_plugin_needs_a_cache_key(source, passes):
    class Plugin:
        @mlc.hookimpl
        def mlc_passes(self):
            return []

    ran = []
    for Plugin.CACHE_KEY in (None, None, "1", "1", "2"):
        mlc.compile(source, input_shapes=SHAPES, plugins=[Plugin()])
        ran.append(passes())
    assert ran == [True, True, True, False, True]


def test_unregistered_ops_of_one_name_are_not_confused(backend):
    def scaling(factor):
        @mlc.composite(mlc.ELEMENTWISE)
        def scale(op, x):
            return x * factor

        graph = mlc.Graph()
        x = graph.add_input("x", mlc.Type(np.float32, ()))
        graph.set_output("y", graph.builder().emit(scale, [x])[0])
        return mlc.compile(graph, backend)

    assert [scaling(factor).run({"x": 1})["y"] for factor in (2, 3)] == [2, 3]


def test_plans_with_control_flow_are_cached(tmp_path, passes, backend):
    (source := tmp_path / "if.mlcir").write_text("""graph(%c: bool[], %x: f32[2]) {
        %y = if(%c, %x, then=graph(%a: f32[2]) { %b = neg(%a) return %b },
                otherwise=graph(%a: f32[2]) { return %a })
        return %y
    }""")
    cold = mlc.compile(source, backend)
    passes()
    warm = mlc.compile(source, backend)
    assert not passes()
    assert warm.plan().steps == cold.plan().steps
    assert [warm.run({"c": c, "x": [1, 2]})["y"][1] for c in (True, False)] == [-2, 2]


@pytest.mark.parametrize("damage", ["flip", "truncate", "swap", "remove"])
def test_damage_to_any_entry_costs_only_time(source, cache, passes, damage, backend):
    mlc.compile(source, backend, SHAPES)
    entries = sorted(cache.iterdir())
    for entry, other in zip(entries, [*entries[1:], entries[0]], strict=True):
        data = bytearray(entry.read_bytes())
        data[len(data) // 2] ^= 0x40
        entry.write_bytes({"flip": data, "swap": other.read_bytes()}.get(damage, data[:20]))
        if damage == "remove":
            entry.unlink()
        gc.collect()
        check_dense(mlc.compile(source, backend, SHAPES))
        entry.touch()
    passes()
    mlc.compile(source, backend, SHAPES)
    passes()
    check_dense(mlc.compile(source, backend, SHAPES))
    assert not passes()


def test_a_cache_that_cannot_be_written(source, monkeypatch, backend):
    monkeypatch.setenv("MLC_CACHE_DIR", str(source / "under a file"))
    check_dense(mlc.compile(source, backend))


def test_processes_write_at_once(source, cache):
    script = """
        import mlc
        from support.deploying import check_dense
        for count in range(1, 6):
            check_dense(mlc.compile(sys.argv[1]), count)
    """
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(python, [script] * 3, [source] * 3))
    assert not list(cache.glob(".*"))


def test_it_is_bounded_and_can_be_cleared(tmp_path, cache, monkeypatch, capsys):
    monkeypatch.setenv("MLC_CACHE_MB", "1")
    for seed in range(12):
        check_dense(mlc.compile(dense(tmp_path / "a.onnx", seed=seed)), seed=seed)
        assert 0 < sum(entry.stat().st_size for entry in cache.iterdir()) <= 1 << 20
    (cache / "mine.txt").touch()
    assert run_mlc(capsys, "cache", "--clear")[0] == 0
    assert [file.name for file in cache.iterdir()] == ["mine.txt"]


@pytest.mark.parametrize("size", [130, 1000])
def test_arrays_are_aligned_and_made_once(size):
    made = np.arange(size * size, dtype=np.float32).reshape(size, size).T
    first = Cache().array(("test", size), lambda: made)
    assert Cache().array(("test", size), None) is first
    assert first.ctypes.data % 64 == 0
    del first
    again = Cache().array(("test", size), None)
    assert again.ctypes.data % 64 == 0 and again.strides == made.strides
    np.testing.assert_array_equal(again, made)


def test_keys_tell_arrays_apart():
    a = np.zeros((60, 60))
    b = a.copy()
    b[30, 31] = 1
    arrays = [a, b, b.T, a.ravel(), a.view(int), a.astype(object), b.astype(object)]
    keys = [*arrays, *[(x,) for x in arrays], {"k": a}, {"k": b}, "1", 1, b"1"]
    assert len(set(map(digest, keys))) == len(keys)


def test_remarks_survive(tmp_path):
    text = "graph(%x: f32[4]) { %a = neg(%x) %b = exp(%a) %c = add(%a, %b) return %c }"
    (source := tmp_path / "a.mlcir").write_text(text)
    cold, warm = mlc.compile(from_text(text), verify=True), [mlc.compile(source) for _ in "ab"][1]
    assert warm.remarks == cold.remarks != []
    assert warm.plan().remarks == cold.plan().remarks


def test_a_large_entry_is_read_whole():
    cache, array = Cache(), np.arange(1_400_001, dtype=np.float32) + 1
    cache.save(name := digest("large"), array)
    found = cache.load(cache.store.open(name))
    np.testing.assert_array_equal(found, array)
    assert found.ctypes.data % 64 == 0
