"""--first-nan and --compare."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import mlc
from mlc_debug import compare, first_nan
from support.command_line import run_mlc
from support.debugging import IMAGE, convolutions, saved, squares
from support.onnx_kit import floats, model_of

LOGS = model_of("""(float[2] x) => (float[2] y) {
    unused = Sqrt(x) [double] a = Add(x, x) [log] b = Log(a) [inverse] c = Reciprocal(b) y = Neg(c)
}""")
MASKED = model_of(
    """(float[2] x, bool[2] keep) => (float[2] y) {
        [mask] a = Where(keep, x, never) [softmax] y = Softmax(a) }""",
    never=np.float32(-np.inf),
)


@pytest.mark.parametrize(
    ("model", "feed", "expected"),
    [
        (LOGS, {"x": [2, 3]}, None),
        (LOGS, {"x": [-1, 0.5]}, ("log", "made", 0)),
        (LOGS, {"x": [2, 0.5]}, ("inverse", "made", 0)),
        (LOGS, {"x": [2, np.nan]}, ("double", "given", 0)),
        (MASKED, {"x": [1, 2], "keep": [True, False]}, None),
        (MASKED, {"x": [1, 2], "keep": [False, False]}, ("softmax", "from_infinity", 0)),
        (squares(10**12), {"x": [2, 1]}, ("square", "made", 6)),
    ],
)
def test_the_first_nan_is_found(model, feed, expected, backend):
    found = first_nan(model, feed, backend=backend)
    assert (found and (found.node, found.cause, found.execution)) == expected


def test_an_operator_that_onnx_defines_by_others_is_one_node():
    text = "(float[1, 2, 2, 1] x) => (float[] y) { [mvn] y = MeanVarianceNormalization(x) }"
    found = first_nan(model_of(text), {"x": np.full((1, 2, 2, 1), 3e38, np.float32)})
    assert (found.node, list(found.inputs), list(found.outputs)) == ("mvn", ["x"], ["y"])


def test_first_nan_sets_the_status(tmp_path):
    clean = run_mlc("debug", *saved(tmp_path, LOGS, {"x": np.float32([2, 3])}), "--first-nan")
    assert (clean.status, clean.out[:7]) == (0, "no node")
    model = saved(tmp_path, LOGS, {"x": np.float32([-1, 3])})
    done = run_mlc("debug", *model, "--first-nan", "--eval", "`a`[0]")
    assert done.status == 3
    assert "node 'log'" in done.out and "min -2  max 6" in done.out and "1 NaN of 2" in done.out
    assert done.out.endswith("\n-2.0\n")


def plugin(each):
    return SimpleNamespace(mlc_passes=mlc.hookimpl(lambda: [each]))


@pytest.mark.parametrize("reference", ["onnxruntime", "interpreter"])
def test_a_sound_model_does_not_diverge(reference, backend):
    found = compare(convolutions(), IMAGE, reference, backend=backend)
    steps = mlc.compile(convolutions(), backend).plan(IMAGE).steps
    assert {each.tensor for each in found} >= {"f", "y"}
    assert not {each.tensor for each in found} & {*"abc"}  # no kernel stores these
    assert all(each.error < 1e-5 and each.step == steps[each.kernel] for each in found)


def test_comparing_changes_no_region(backend):
    seen = []

    @mlc.graph_pass("fuse", after=["fuse"])
    def look(graph, context):
        seen.append([mlc.Step.of(node) for node in graph])

    compare(convolutions(), IMAGE, backend=backend, plugins=[plugin(look)])
    assert len(seen) == 2 and seen[0] == seen[1]


BREAKING = """
import mlc

@mlc.graph_pass("lower", after=["tidy"])
def mirror(graph, context):
    for node in graph:
        if node.sources == ("conv2",) and node.op.name in ("convolve", "matmul"):
            graph.set_input(node, 1, graph.constant(node.inputs[1].array[..., ::-1].copy()))

mlc_passes = mlc.hookimpl(lambda: [mirror])
"""


@pytest.mark.parametrize("reference", ["onnxruntime", "interpreter"])
def test_the_first_wrong_kernel_is_named(reference, backend, tmp_path):
    (tmp_path / "breaking.py").write_text(BREAKING)
    flags = "--compare", reference, "--backend", backend, "--plugin", tmp_path / "breaking.py"
    model = saved(tmp_path, convolutions(), IMAGE)
    done = run_mlc("debug", *model, *flags)
    assert done.status == 3
    assert "is the first that diverges, in the tensor 'f'" in done.out
    assert "conv2, skip" in done.out.splitlines()[-1]
    assert run_mlc("debug", *model, *flags, "--tolerance", 100).status == 0


def test_onnxruntime_gets_converted_inputs_and_external_weights(tmp_path):
    model = model_of("(float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }", w=floats(64, 64))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True)
    feed = {"x": floats(2, 64, dtype=np.float64)}
    mlc.compile(tmp_path / "m.onnx").save(tmp_path / "m.mlc")
    for name in ("m.onnx", "m.mlc"):
        [found] = compare(str(tmp_path / name), feed, "onnxruntime")
        assert found.tensor == "y" and found.error < 1e-5
