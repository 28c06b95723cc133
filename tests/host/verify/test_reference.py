"""--verify holds an importer to its format's own engine."""

import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import mlc
from mlc_ir import from_text
from support.command_line import run_mlc
from support.deploying import dense

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def verified(source, **options):
    remarks = mlc.compile(source, verify=True, **options).remarks
    return next(each.message for each in remarks if each.kind == "reference")


def importer(text, run):
    """A plugin that reads the number 7 as this graph."""

    class Plugin:
        @mlc.hookimpl
        def mlc_importers(self):
            engine = mlc.Reference("Acme", lambda source, feed, names, context: run(**feed))
            return [mlc.Importer("acme", lambda s: s == 7, lambda s, c: from_text(text), engine)]

    return {"plugins": [Plugin()]}


def test_the_reference_is_named():
    dense("m.onnx")
    assert "of ONNX Runtime" in run_mlc("compile", "m.onnx", "--verify").out
    assert "of ONNX Runtime" in run_mlc("opt", "m.onnx", "--verify", "--fetch", "product").err
    assert "of ONNX Runtime" in verified(dense())
    from_artifact = run_mlc("compile", "m.mlc", "--verify", "-o", "again.mlc").out
    assert "of the interpreter" in from_artifact and "ONNX" not in from_artifact


def test_an_engine_that_is_absent_or_refuses_is_no_failure(monkeypatch):
    model = dense()
    model.ir_version = 99
    assert "ONNX Runtime cannot run the model" in verified(model)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "ONNX Runtime is not installed" in verified(dense())


def test_a_wrong_import_is_blamed_on_the_importer(monkeypatch):
    from mlc_onnx import reader

    read, wrong = reader.read_model, dense(seed=5)
    monkeypatch.setattr(reader, "read_model", lambda _, context: read(wrong, context))
    for command in ("compile", "opt"):
        result = run_mlc(command, dense("m.onnx"), "--verify")
        assert result.status == 3
        assert "importer onnx disagrees with ONNX Runtime: output 'y' is off by" in result.err


@pytest.mark.parametrize("right", [lambda x: x + 1e-3, lambda x: x[:-1], np.float64])
def test_a_small_fault_is_not_put_down_to_rounding(right):
    text = "graph(%x: f32[9]) { %y = tanh(%x) return %y }"
    with pytest.raises(mlc.CheckFailed, match="importer acme disagrees with Acme"):
        verified(7, **importer(text, lambda x: {"y": right(np.tanh(x))}))


@pytest.mark.parametrize(("steps", "agrees"), [(1, True), (8, False)])
def test_a_quantised_value_may_be_one_step_off(steps, agrees):
    text = "graph(%x: f32[64]) { %y = quantize_linear(%x, 0.1) return %y }"
    given = importer(text, lambda x: {"y": np.uint8(np.rint(x * 10).clip(0) + steps * (x > 1))})
    if agrees:
        assert "rounding alone" in verified(7, **given)
    else:
        with pytest.raises(mlc.CheckFailed):
            verified(7, **given)


def test_a_model_that_magnifies_rounding_raises_no_alarm():
    text = "graph(%x: f32[64]) { %a = exp(%x) %b = mul(%a, 10000.1) %y = sin(%b) return %y }"
    exact = importer(text, lambda x: {"y": np.float32(np.sin(np.exp(np.float64(x)) * 10000.1))})
    assert "rounding alone" in verified(7, **exact)


def model_of(nodes, dtype=onnx.TensorProto.FLOAT, **weights):
    x, y = (helper.make_tensor_value_info(name, dtype, ["n", 32]) for name in "xy")
    tensors = [numpy_helper.from_array(np.asarray(a), name) for name, a in weights.items()]
    graph = helper.make_graph(nodes, "g", [x], [y], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


@pytest.mark.parametrize("seed", [{}, {"seed": 3.0}])
def test_a_random_model_raises_no_alarm(seed):
    model = model_of([helper.make_node("RandomNormalLike", ["x"], ["y"], **seed)])
    assert "not checked" in verified(model)


def test_an_engine_is_never_made_to_divide_by_zero():
    nodes = [helper.make_node("Sub", ["x", "x"], ["z"]), helper.make_node("Mod", ["x", "z"], ["y"])]
    assert "not checked" in verified(model_of(nodes, onnx.TensorProto.INT64))
