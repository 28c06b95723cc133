import io
import os
import signal
import subprocess
import time

import numpy as np
import pytest

import mlc
from mlc.cli.npz import write_arrays
from support.deploying import MLC, assert_dense, dense, rows, run_mlc


def write_inputs(folder, count):
    folder.mkdir()
    for index in range(count):
        np.savez(folder / f"{index:03}.npz", x=rows(1 + index % 2, seed=index))
    return folder


def check_results(folder, count, seed=0):
    for index in range(count):
        assert_dense(
            np.load(folder / f"{index:03}.npz")["y"], rows(1 + index % 2, seed=index), seed
        )


def start_until_some_results(command, out):
    job = subprocess.Popen([*MLC, *map(str, command)], stdout=subprocess.PIPE, text=True)
    while len(list(out.glob("*.npz"))) < 5:
        assert job.poll() is None
        time.sleep(0.002)
    return job


def test_one_file(tmp_path, source, capsys, backend):
    np.savez(given := tmp_path / "in.npz", x=rows())
    command = ["run", source, "--backend", backend, "--inputs", given, "-o"]
    assert run_mlc(capsys, *command, tmp_path / "out.npz")[:2] == (0, "y: f32[2,160]\n")
    assert_dense(np.load(tmp_path / "out.npz")["y"], rows())
    for precious in (given, source, dense(tmp_path / "other.onnx")):
        assert "would overwrite" in run_mlc(capsys, *command, precious)[2]
    assert "layer" in run_mlc(capsys, *command[:-1], "--profile")[1]


def test_outputs_go_through_links_and_pipes(tmp_path, source, capsys):
    (tmp_path / "link").symlink_to("out.npz")
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        for name in ("link", "link", "pipe"):
            assert run_mlc(capsys, "run", source, "-o", tmp_path / name)[0] == 0
        assert (np.load(io.BytesIO(pipe.read()))["y"] == np.load(tmp_path / "out.npz")["y"]).all()
    assert "Is a directory" in run_mlc(capsys, "run", source, "-o", tmp_path / ".")[2]


@pytest.mark.parametrize("content", [None, b"", b"PK\x03\x04 cut short", b"\x93NUMPY"])
def test_a_bad_input_file(tmp_path, source, capsys, content):
    if content is not None:
        (tmp_path / "in.npz").write_bytes(content)
    status, _, err = run_mlc(capsys, "run", source, "--inputs", tmp_path / "in.npz")
    assert status == 1 and "in.npz" in err and err.count("\n") == 1


def test_any_output_can_be_stored(tmp_path, capsys):
    text = 'graph(%x: f32[1]) { %y = cast(%x, to=bfloat16) return %x as "file", %y as "a/b:0" }'
    (tmp_path / "a.mlcir").write_text(text)
    np.savez(tmp_path / "in.npz", x=[1.5])
    files = ["--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.npz"]
    assert run_mlc(capsys, "run", tmp_path / "a.mlcir", *files)[0] == 0
    assert dict(np.load(tmp_path / "out.npz")) == {"file": 1.5, "a/b:0": 1.5}


def test_bad_files_are_reported_and_the_rest_is_done(tmp_path, source, capsys):
    inputs = write_inputs(tmp_path / "in", 4)
    (inputs / "000-torn.npz").write_bytes(b"PK")
    np.savez(inputs / "001-narrow.npz", x=rows(1, 7))
    status, _, err = run_mlc(capsys, "run", source, "--inputs", inputs, "-o", tmp_path / "out")
    assert status == 1
    assert "000-torn.npz" in err and "001-narrow.npz: input 'x' has shape" in err
    assert "4 of 6 files done; 2 failed" in err
    check_results(tmp_path / "out", 4)


def test_a_pattern_keeps_folders_apart_and_skips_its_own_results(tmp_path, source, capsys):
    for name in "ab":
        write_inputs(tmp_path / name, 2)
    command = ["run", source, "--inputs", tmp_path / "**/0*.npz", "-o"]
    assert run_mlc(capsys, *command, tmp_path / "out")[2].endswith("4 of 4 files done\n")
    assert "4 of 4 files done, 4 of them earlier" in run_mlc(capsys, *command, tmp_path / "out")[2]
    check_results(tmp_path / "out" / "b", 2)
    assert "would overwrite" in run_mlc(capsys, *command, tmp_path)[2]


def test_results_of_another_model_or_input_are_made_again(tmp_path, source, capsys):
    inputs, out = write_inputs(tmp_path / "in", 3), tmp_path / "out"
    command = ["run", source, "--inputs", inputs, "-o", out]
    run_mlc(capsys, *command)
    dense(source, seed=3)
    run_mlc(capsys, *command)
    check_results(out, 3, seed=3)
    np.savez(inputs / "002.npz", x=rows(5))
    (out / "001.npz").write_bytes(b"")
    assert "1 of them earlier" in run_mlc(capsys, *command)[2]
    assert_dense(np.load(out / "002.npz")["y"], rows(5), seed=3)


def test_any_spelling_of_npz_is_taken_and_other_files_are_named(tmp_path, source, capsys):
    inputs = write_inputs(tmp_path / "in", 2)
    (inputs / "001.npz").rename(inputs / "B.NPZ")
    (inputs / "more").mkdir()
    for name in ("c.npy", "._000.npz"):
        (inputs / name).touch()
    status, _, err = run_mlc(capsys, "run", source, "--inputs", inputs, "-o", tmp_path / "out")
    assert status == 0 and "left out 3" in err and "._000.npz, c.npy, more/" in err
    assert_dense(np.load(tmp_path / "out/B.NPZ")["y"], rows(2, seed=1))


@pytest.mark.parametrize("count", [0, 1, 12])
def test_a_sequence_reads_back(tmp_path, capsys, count):
    (model := tmp_path / "a.mlcir").write_text("graph(%s: sequence<f32[n]>) { return %s }")
    write_arrays(tmp_path / "0.npz", {"s": [np.ones(i, "f") for i in range(count)]})
    for step in range(2):
        files = ["--inputs", tmp_path / f"{step}.npz", "-o", tmp_path / f"{step + 1}.npz"]
        assert run_mlc(capsys, "run", model, *files)[0] == 0
    result = mlc.compile(model).run(dict(np.load(tmp_path / "2.npz")))["s"]
    assert [len(item) for item in result] == list(range(count))


SCALING = """
import os, mlc

@mlc.graph_pass()
def scale(graph, context):
    graph.set_output("y", graph.builder().mul(graph.outputs["y"], float(os.environ["GAIN"])))

@mlc.hookimpl
def mlc_passes():
    return [scale]
"""


@pytest.mark.parametrize("key", ["", "CACHE_KEY = os.environ['GAIN']"])
def test_no_result_is_kept_that_a_plugin_may_have_changed(
    tmp_path, source, capsys, monkeypatch, key
):
    (plugin := tmp_path / "scaling.py").write_text(SCALING + key)
    inputs, out = write_inputs(tmp_path / "in", 1), tmp_path / "out"
    command = ["run", source, "--inputs", inputs, "-o", out, "--plugin", plugin]
    for gain in (2, 3, 3):
        monkeypatch.setenv("GAIN", str(gain))
        err = run_mlc(capsys, *command)[2]
        assert_dense(np.load(out / "000.npz")["y"] / gain, rows(1, seed=0))
    assert ("1 of them earlier" if key else "has no CACHE_KEY") in err


def test_no_result_is_kept_when_an_artifact_has_other_options(tmp_path, source, capsys):
    inputs, path = write_inputs(tmp_path / "in", 1), tmp_path / "a.mlc"
    for name in ("y", "product"):
        mlc.compile(source, outputs=[name]).save(path)
        run_mlc(capsys, "run", path, "--inputs", inputs, "-o", tmp_path / "out")
        assert list(np.load(tmp_path / "out/000.npz")) == [name]


def test_it_resumes_after_a_kill(tmp_path, source, capsys):
    out = tmp_path / "out"
    command = ["run", source, "--inputs", write_inputs(tmp_path / "in", 400), "-o", out]
    with start_until_some_results(command, out) as job:
        job.kill()
    done = len(list(out.glob("*.npz")))
    assert f"400 of 400 files done, {done} of them earlier" in run_mlc(capsys, *command)[2]
    check_results(out, 400)
    assert len(list(out.iterdir())) == 400


def test_a_cluster_loses_a_worker_but_no_result(tmp_path, source):
    distributed = pytest.importorskip("distributed")
    inputs, out = write_inputs(tmp_path / "in", 120), tmp_path / "out"
    np.savez(inputs / "narrow.npz", x=rows(1, 7))
    cluster = distributed.LocalCluster(
        host="127.0.0.1", dashboard_address=None, n_workers=2, threads_per_worker=1
    )
    with cluster, distributed.Client(cluster) as client:
        workers = list(client.run(os.getpid).values())
        command = ["run", source, "--inputs", inputs, "-o", out, "--scheduler"]
        with start_until_some_results([*command, cluster.scheduler_address], out) as job:
            source.unlink()  # the workers have what they need
            os.kill(workers[0], signal.SIGKILL)
            assert len(list(out.glob("*.npz"))) < 120
        assert job.returncode == 1  # for the narrow file
        assert not [name for name in cluster.scheduler.worker_plugins if name.startswith("mlc")]
    check_results(out, 120)
