import inspect
import json
import pickle
import runpy
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import mlc
from mlc.storage import artifact
from mlc_ir import from_text
from mlc_onnx.ops.calls import call
from support.deploying import assert_dense, check_dense, dense, python, rows

KEPT = Path(__file__).with_name("version1.mlc")
DOUBLING = """
import mlc

@mlc.rule(lambda op, x: op.relu(x))
def twice(op, x):
    return op.relu(x) * 2

@mlc.hookimpl
def mlc_passes():
    return [mlc.rewrite_pass("doubling", [twice])]
"""


@pytest.fixture
def saved(tmp_path, source):
    mlc.compile(source, input_shapes={"x": (2, 160)}).save(tmp_path / "dense.mlc")
    return tmp_path / "dense.mlc"


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    manifest["checksum"] = artifact._checksum_of(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def test_it_needs_neither_source_nor_cache(saved, source, cache, backend):
    source.unlink()
    shutil.rmtree(cache)
    model = mlc.compile(saved, backend)
    assert model.input_shapes == {"x": (2, 160)}
    check_dense(model)
    check_dense(model, count=5)
    model.save(saved)
    assert [node.name for node in mlc.load(saved)] == ["layer", "relu"]


def test_version_1_still_opens(backend):
    x = np.float32([[1, -2, 3, -4, 5]])
    w = np.arange(20).reshape(5, 4) - 10
    assert (mlc.compile(KEPT, backend).run({"x": x})["y"] == np.maximum(x @ w + 5, 0)).all()


def test_options_are_remembered_and_can_be_overridden(tmp_path, source):
    mlc.compile(source, "numpy", outputs=["product"]).save(path := tmp_path / "part.mlc")
    assert (mlc.compile(path).backend, *mlc.compile(path).outputs) == ("numpy", "product")
    check_dense(mlc.compile(path, outputs=["y"]))


def test_the_program_runs_alone_and_mlc_never_runs_it(saved, tmp_path):
    np.savez(tmp_path / "in.npz", x=rows())
    script = """
        import runpy
        sys.modules["mlc"] = sys.modules["mlc_ir"] = sys.modules["mlc_numpy"] = None
        del sys.argv[0]
        runpy.run_path(sys.argv[0], run_name="__main__")
    """
    python(script, saved / "model.py", tmp_path / "in.npz", tmp_path / "out.npz")
    assert_dense(np.load(tmp_path / "out.npz")["y"], rows())
    (saved / "model.py").write_text("raise SystemExit")
    check_dense(mlc.compile(saved))


def folded_weights():
    """Each of these is a weight that lowering transposes, scales or widens."""
    graph, random = mlc.Graph(), np.random.default_rng(0)
    op, x = graph.builder(), graph.add_input("x", mlc.Type(np.float32, (1, 128, 6, 6)))

    def weight(*shape, dtype=np.float32):
        return op.const((random.random(shape) / 64).astype(dtype))

    x = op.conv(x, weight(256, 128, 3, 3))
    x = op.reshape(op.batch_norm(x, *[weight(256) for _ in range(4)]), shape=(4, 1024))
    x = x @ op.transpose(op.cast(weight(512, 1024, dtype=np.float16), to=np.float32), perm=(1, 0))
    default = graph.add_input("w", mlc.Type(np.float32, (512, 256)))
    graph.defaults["w"] = weight(512, 256).array
    body = mlc.Graph()
    inner = body.add_input("", (x := x @ default).type)
    body.set_outputs([body.builder().matmul(inner, weight(256, 512).array)])
    graph.set_output("y", op.emit(call, [x], {"body": body})[0])
    return graph, (256 * 128 * 9 + 2 * 512 * 256) * 4 + 512 * 1024 * 2


def test_the_program_shares_the_graphs_weights(tmp_path):
    graph, size = folded_weights()
    (model := mlc.compile(graph)).save(folder := tmp_path / "a.mlc")
    assert sum(file.stat().st_size for file in folder.iterdir()) < 1.05 * size
    feed = {"x": np.random.default_rng(1).random((1, 128, 6, 6), np.float32)}
    found = runpy.run_path(str(folder / "model.py"))["run"](feed)
    np.testing.assert_allclose(found["y"], model.run(feed)["y"], 1e-4)


def test_weights_that_were_quantised_are_stored_narrow(tmp_path, cache):
    model = mlc.compile(dense(width=1024), passes=["quantize_weights{bits=4}"])
    model.save(folder := tmp_path / "a.mlc")
    assert sum(file.stat().st_size for file in folder.iterdir()) < 0.75 * 1024**2
    expected = model.run(feed := {"x": rows(1, 1024)})["y"]
    shutil.rmtree(cache)
    for run in (mlc.compile(folder).run, runpy.run_path(str(folder / "model.py"))["run"]):
        np.testing.assert_allclose(run(feed)["y"], expected, atol=1e-4)


def test_it_is_written_when_there_can_be_no_program(tmp_path, caplog):
    graph = from_text("graph(%x: f32[n,m]) { %y = neg(%x) return %y }")
    mlc.compile(graph).save(tmp_path / "a.mlc")
    assert "no model.py" in caplog.text
    assert mlc.compile(tmp_path / "a.mlc").run({"x": [[1]]}) == {"y": -1}


def test_a_missing_plugin_is_named(tmp_path, source):
    (plugin := tmp_path / "my_plugin.py").write_text(DOUBLING)
    model = mlc.compile(source, plugins=[plugin])
    model.save(path := tmp_path / "a.mlc")
    with pytest.raises(mlc.MlcError, match=r"needs the plugin 'my_plugin\.py'"):
        mlc.compile(path)
    for again in (mlc.compile(path, plugins=[plugin]), pickle.loads(pickle.dumps(model))):
        assert_dense(again.run({"x": rows()})["y"] / 2, rows())


def test_a_newer_version_is_refused(saved):
    manifest = saved / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(mlc.MlcError, match=r"version 2.*upgrade"):
        mlc.compile(saved)


@pytest.mark.parametrize("name", ["manifest.json", "graph.mlcir", "weights.bin"])
@pytest.mark.parametrize("damage", ["truncate", "flip", "remove"])
def test_damage_is_named_even_with_a_warm_cache(saved, name, damage):
    data = bytearray((saved / name).read_bytes())
    data[len(data) // 2] ^= 1
    (saved / name).write_bytes(data[: len(data) // 2] if damage == "truncate" else data)
    if damage == "remove":
        (saved / name).unlink()
    with pytest.raises(mlc.MlcError, match=f"damaged: {name}"):
        mlc.compile(saved)


@pytest.mark.parametrize("offset", [-64, 1, 1 << 40, None])
def test_weights_lie_inside_their_file(saved, offset):
    edit_manifest(saved, lambda manifest: manifest.update(offsets=[offset]))
    with pytest.raises(mlc.MlcError):
        mlc.compile(saved)


def test_only_an_artifact_is_overwritten(tmp_path, source):
    model, folder = mlc.compile(source), tmp_path / "site"
    folder.mkdir()
    (folder / "manifest.json").write_text('{"name": "my app"}')
    for path in (source, folder, tmp_path):
        with pytest.raises(mlc.MlcError, match="not an artifact"):
            model.save(path)
    assert [file.name for file in folder.iterdir()] == ["manifest.json"]
    check_dense(mlc.compile(source))


def test_overwriting_keeps_a_users_files_and_running_models(saved):
    old = mlc.compile(saved)
    (saved / "notes.txt").write_text("mine")
    mlc.compile(dense(seed=3)).save(saved)
    check_dense(mlc.compile(saved), seed=3)
    check_dense(old, count=7)
    assert (saved / "notes.txt").read_text() == "mine"


def test_a_kill_leaves_the_old_one_whole(saved):
    script = """
        import os, mlc
        from support.deploying import dense
        os.fsync = lambda descriptor: os.kill(os.getpid(), 9)
        mlc.compile(dense(seed=3)).save(sys.argv[1])
    """
    python(script, saved, status=-signal.SIGKILL)
    check_dense(model := mlc.compile(saved))
    assert list(saved.parent.glob(".*"))
    model.save(saved)
    assert not list(saved.parent.glob(".*"))


def test_a_full_disk_leaves_the_old_one_whole(saved):
    script = """
        import resource, mlc
        from support.deploying import check_dense, dense
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        check_dense(model := mlc.compile(dense(seed=3)), seed=3)
        try:
            model.save(sys.argv[1])
        except mlc.MlcError as error:
            print(error)
    """
    assert "cannot write" in python(script, saved)
    check_dense(mlc.compile(saved))
    assert not list(saved.parent.rglob("*.partial"))


def test_nothing_needs_what_only_posix_has(source, tmp_path):
    script = """
        import mmap, os, numpy, onnx, concurrent.futures.thread
        sys.modules["fcntl"] = sys.modules["resource"] = None
        for name in "register_at_fork fork pread preadv O_NONBLOCK sched_getaffinity".split():
            delattr(os, name)
        del mmap.MAP_PRIVATE, mmap.MADV_HUGEPAGE
        import mlc
        from support.deploying import check_dense, dense
        for _ in range(2):
            check_dense(model := mlc.compile(dense(sys.argv[1], 800), sys.argv[3]), width=800)
        model.save(sys.argv[2])
    """
    python(script, source, tmp_path / "a.mlc", "native")


def test_every_op_of_version_1_is_still_read(saved):
    """Each line is an op and its attributes, which stored graphs may hold."""
    ops = mlc.load(saved).ops
    for line in KEPT.with_name("version1_ops.txt").read_text().splitlines():
        name, *attributes = line.split()
        function = ops[name].evaluate or ops[name].decompose
        assert not attributes or set(attributes) <= set(inspect.signature(function).parameters)
