import json
import tracemalloc

import numpy as np
import pytest

import mlc
from mlc_debug import read_dump, watch
from support.command_line import run_mlc
from support.debugging import chain, saved, squares
from support.onnx_kit import model_of

PAIR = {"x": np.float32([2, -1])}


def test_a_dump_is_read_without_the_model(tmp_path):
    model = saved(tmp_path, squares(), PAIR)
    assert run_mlc("debug", *model, "--dump", tmp_path / "d").status == 0
    model[0].unlink()
    assert run_mlc("debug", tmp_path / "d", "--eval", "`square:0[3]`[0]").out == "65536.0\n"
    assert "negated  never computed" in run_mlc("debug", tmp_path / "d").out
    missing = run_mlc("debug", tmp_path / "d", "--eval", "`y:0:DebugNanCount`")
    assert missing.status == 1 and "not recorded, only its DebugIdentity" in missing.err
    assert run_mlc("debug", tmp_path / "d", "--first-nan").status == 2


def test_no_name_becomes_a_path(tmp_path):
    names = ["../up", str(tmp_path / "absolute"), "..", "dump.json", "a\0b", "n" * 5000]
    folder = tmp_path / "inner" / "d"
    recording = watch(chain(names), PAIR, dump=folder)
    assert [recording[name][1] for name in names] == [-2, -3, -4, -5, -6, -7]
    files = {path for path in tmp_path.rglob("*") if path.is_file()}
    assert files == {folder / "dump.json", folder / "dump.npz"}


def test_nothing_is_lost_to_a_dump(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    watch(chain(["old"]), PAIR, dump=tmp_path)
    with pytest.raises(mlc.MlcError, match="missing input"):
        watch(chain(["new"]), {}, dump=tmp_path)
    assert read_dump(tmp_path)["old"].tolist() == [4, -2]
    assert watch(chain(["new"]), PAIR, dump=tmp_path)["new"].tolist() == [4, -2]
    assert {path.name for path in tmp_path.iterdir()} == {"notes.txt", "dump.json", "dump.npz"}
    (tmp_path / "dump.json").write_text("{}")
    with pytest.raises(mlc.MlcError, match="not mlc's"):
        watch(chain(["new"]), PAIR, dump=tmp_path)
    with pytest.raises(mlc.MlcError, match="cannot write"):
        watch(chain(["new"]), PAIR, dump=tmp_path / "notes.txt")


def test_a_newer_version_is_refused(tmp_path):
    watch(chain(["y"]), PAIR, dump=tmp_path)
    index = json.loads((tmp_path / "dump.json").read_text())
    (tmp_path / "dump.json").write_text(json.dumps(index | {"version": 2}))
    done = run_mlc("debug", tmp_path, "--eval", "`y`")
    assert done.status == 1 and "version 2; this mlc reads version 1" in done.err


@pytest.mark.parametrize("op", ["DebugIdentity", "DebugNumericSummary"])
def test_tensors_do_not_pile_up_in_memory(op, backend, tmp_path):
    nodes = " ".join(f"t{i + 1} = Neg(t{i})" for i in range(30))
    model = model_of(f"(float[n] t0) => (float[n] t30) {{ {nodes} }}")
    feed = {"t0": np.ones(1 << 19, np.float32)}
    watch(model, feed, "t1", backend=backend)  # imports and compiles what both runs need
    tracemalloc.start()
    try:
        recording = watch(model, feed, op=op, dump=tmp_path, backend=backend)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(list(recording)) == 31 and peak < 8 * feed["t0"].nbytes
