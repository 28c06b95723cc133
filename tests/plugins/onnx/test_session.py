"""`InferenceSession` answers as ONNX Runtime's does."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import mlc
from mlc_onnx import InferenceSession
from support.onnx_kit import exported, floats, model_of

TEXT = """(float[batch, 3] x, int64[?] ids, float[3] b, seq(double[]) parts) =>
    (float[rows, 3] y, bool[] odd, seq(double[]) same) {
    a = Add(x, b)  y = Gather(a, ids)  odd = IsNaN(b)  same = SequenceErase(parts) }"""
FEED = {"x": floats(4, 3), "ids": np.int64([3, 0]), "parts": [np.array(1.0), np.array(2.0)]}
ALPHABET = {"character": 'a\n"\n字'}


@pytest.fixture
def path(tmp_path):
    model = model_of(TEXT, b=floats(3))
    model.producer_name, model.doc_string, model.model_version = "test", "Picks rows.", 7
    onnx.helper.set_model_props(model, ALPHABET)
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("read", [str, lambda path: path, lambda path: path.read_bytes()])
def test_it_answers_as_onnxruntime_does(path, read):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    providers = [("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})]
    ours, theirs = (
        kind(read(path), sess_options=options, providers=providers)
        for kind in (InferenceSession, ort.InferenceSession)
    )
    for call in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        found, wanted = (
            [(a.name, a.type, a.shape) for a in getattr(s, call)()] for s in (ours, theirs)
        )
        assert found == wanted
    for name, value in vars(ours.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), name)
    assert ours.get_providers() == theirs.get_providers()
    for names, feed in ((None, FEED), ([], FEED), (["odd", "y"], FEED | {"b": floats(3, seed=1)})):
        found = ours.run(names, feed, ort.RunOptions())
        np.testing.assert_equal(found, theirs.run(names, feed))
        assert all(array.flags.writeable for array in found[:2])


def test_metadata_survives_export_and_artifacts(path, tmp_path):
    mlc.compile(path).save(tmp_path / "model.mlc")
    for copy in (exported(path, tmp_path), tmp_path / "model.mlc"):
        assert InferenceSession(copy).get_modelmeta().custom_metadata_map == ALPHABET


def test_a_warm_session_describes_itself_without_an_import(path, monkeypatch):
    InferenceSession(path)
    monkeypatch.delattr("mlc_onnx.reader.read_model")
    assert InferenceSession(path).get_modelmeta().custom_metadata_map == ALPHABET


def test_mistakes_are_named(path):
    with pytest.raises(mlc.MlcError, match="no output 'z'; it has y, odd, same"):
        InferenceSession(path).run(["z"], FEED)
    with pytest.raises(mlc.MlcError, match="truncated or damaged"):
        InferenceSession(path.read_bytes()[:40])


def test_it_needs_no_onnxruntime(path):
    script = f"""
import sys
sys.modules["onnxruntime"] = None
from mlc_onnx import InferenceSession
assert InferenceSession({str(path)!r}).get_outputs()[0].name == "y"
"""
    subprocess.run([sys.executable, "-c", script], check=True)
