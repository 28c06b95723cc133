import ml_dtypes
import numpy as np
import onnx
import pytest

import mlc
from mlc_debug import evaluate, watch
from mlc_ir import from_text
from support.command_line import run_mlc
from support.debugging import IMAGE, chain, convolutions, saved, squares
from support.onnx_kit import assert_same, floats, model_of, onnxruntime

NAN, INF = np.nan, np.inf
PAIR = {"x": np.float32([2, -1])}


@pytest.fixture(scope="module")
def every_tensor():
    model = convolutions()
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in "abcdefghi")
    return onnxruntime(model, IMAGE)


@pytest.mark.parametrize("names", ["abcdefghiy", *"abcdeh"])
def test_a_tensor_has_its_source_shape_and_values(names, backend, every_tensor):
    recording = watch(convolutions(), IMAGE, list(names), backend=backend)
    assert_same({n: recording[n] for n in names}, {n: every_tensor[n] for n in names})


def test_inputs_weights_and_folded_tensors_can_be_watched(backend):
    model = model_of("(float[n] x) => (int64[1] y) { s = Shape(x) y = Add(s, w) }", w=np.int64([5]))
    assert evaluate(model, PAIR, "[*`x`, *`s`, *`w`, *`y`]", backend=backend) == [2, -1, 2, 5, 7]


def test_an_artifact_keeps_its_names(tmp_path, every_tensor):
    mlc.compile(convolutions(), input_shapes={"x": (1, 8, 10, 6)}).save(tmp_path / "m.mlc")
    assert_same({"c": evaluate(tmp_path / "m.mlc", IMAGE, "`gate:0`")}, {"c": every_tensor["c"]})


def test_a_pattern_chooses_tensors_and_their_op():
    recording = watch(convolutions(), IMAGE, ["conv?:0:DebugNanCount", "w*"], backend="numpy")
    assert sorted(recording) == [
        ("a", "DebugNanCount"),
        ("e", "DebugNanCount"),
        ("w1", "DebugIdentity"),
        ("w2", "DebugIdentity"),
    ]
    assert [name for name, _ in watch(convolutions(), IMAGE, backend="numpy")] == [*"xabcdefghiy"]


def test_a_tensor_in_a_loop_has_a_record_for_each_execution(backend):
    recording = watch(squares(), PAIR, backend=backend)
    assert [each[0] for each in recording.executions("square:0")] == [4, 16, 256, 65536]
    assert [each[0] for each in recording.executions("old")] == [2, 4, 16, 256]
    counts = {name: len(recording.executions(name)) for name in ("x", "kept", "negated", "y")}
    assert counts == {"x": 1, "kept": 4, "negated": 0, "y": 1}
    assert recording.evaluate("`square:0[2]`[0] + `square:0[0]`[1]") == 257
    with pytest.raises(IndexError, match="has 4 executions"):
        recording["square:0[4]"]


def test_a_tensor_beside_a_loop_that_becomes_a_scan_has_one_record():
    text = """(float[3, 2] x, float[2] start) => (float[2] y) {
        rows = Exp(x)
        y = Loop(steps, go, start) <body = b (int64 i, bool on, float[2] old)
                => (bool again, float[2] new) {
            again = Identity(on)
            row = Gather(rows, i)
            new = Add(old, row)
        }>
    }"""
    model, feed = (
        model_of(text, steps=np.int64(3), go=True),
        {"x": floats(3, 2), "start": floats(2)},
    )
    assert any("scan" in step.ops for step in mlc.compile(model).plan(feed).steps)
    assert len(watch(model, feed, "rows").executions("rows")) == 1


def test_a_tensor_in_a_scan_has_a_record_for_each_row(backend):
    model = model_of("""(float[3] start, float[5, 3] rows) => (float[3] y) {
        y = Scan(start, rows) <num_scan_inputs = 1, body = b (float[3] sum, float[3] row)
            => (float[3] next) { product = Mul(row, row) next = Add(sum, product) }> }""")
    feed = {"start": floats(3), "rows": floats(5, 3)}
    found = watch(model, feed, "product", backend=backend).executions("product")
    np.testing.assert_array_equal(found, feed["rows"] ** 2)


def record(array, op, **options):
    graph = mlc.Graph()
    graph.set_outputs({"y": graph.add_input("x", mlc.Type.of(array))})
    return watch(graph, {"x": array}, "x", op=op, **options)[f"x:0:{op}"]


MIXED = np.float32([[NAN, -INF, -2, 0], [1, 5, INF, NAN]])


@pytest.mark.parametrize(
    ("array", "bounds", "expected"),
    [
        (MIXED, {}, [1, 8, 2, 1, 1, 1, 2, 1, -2, 5, 1, 6.5, 1, 2, 2, 4]),
        (
            MIXED,
            {"lower_bound": 0, "upper_bound": 5},
            [1, 8, 2, 3, 0, 0, 1, 2, -2, 5, 1, 6.5, 1, 2, 2, 4],
        ),
        (np.float16([NAN]), {}, [1, 1, 1, 0, 0, 0, 0, 0, INF, -INF, NAN, NAN, 19, 1, 1]),
        (np.zeros((0, 3), np.int32), {}, [1, 0, 0, 0, 0, 0, 0, 0, INF, -INF, NAN, NAN, 3, 2, 0, 3]),
        (np.array(True), {}, [1, 1, 0, 0, 0, 0, 1, 0, 1, 1, 1, 0, 10, 0]),
        (np.array([-3], ml_dtypes.bfloat16), {}, [1, 1, 0, 0, 1, 0, 0, 0, -3, -3, -3, 0, 14, 1, 1]),
    ],
)
def test_a_summary_is_laid_out_as_tensorflows(array, bounds, expected):
    found = record(array, "DebugNumericSummary", **bounds)
    np.testing.assert_array_equal(found, np.float64(expected), strict=True)


def test_a_large_summary_keeps_its_precision():
    array = 1e6 + np.linspace(0, 1, 200_001) ** 2
    found = record(array, "DebugNumericSummary")[8:12]
    np.testing.assert_allclose(found, [array.min(), array.max(), array.mean(), array.var()], 1e-8)


def test_nans_are_counted():
    np.testing.assert_array_equal(record(MIXED, "DebugNanCount"), np.int64([2]), strict=True)


def test_an_expression_is_python_over_arrays():
    graph = from_text("graph(%a: i64[2,2], %b: i64[2,1]) { return %b }")
    feed = {"a": [[1, -2], [0, 1]], "b": [[-1], [1]]}
    assert evaluate(graph, feed, "np.matmul(`a:0`, `b:0`) + `b:0`").tolist() == [[-4], [2]]
    assert evaluate(graph, feed, "[`a`[i, i] for i in range(2)]") == [1, 1]


@pytest.mark.parametrize(
    ("expression", "kind", "message"),
    [
        ("`y` + `y", SyntaxError, "unpaired"),
        ("`y` +", SyntaxError, "not a Python expression"),
        ("`z:0`", ValueError, "no tensor 'z:0'"),
        ("`y:0[1]`", IndexError, "1 execution"),
        ("y", mlc.MlcError, "between back-ticks"),
        ("`y`.reshape(3)", mlc.MlcError, "raised ValueError"),
    ],
)
def test_a_bad_expression_is_explained(expression, kind, message):
    with pytest.raises(kind, match=message) as raised:
        evaluate(chain(["y"]), PAIR, expression)
    assert isinstance(raised.value, mlc.MlcError)


def test_eval_watches_only_what_it_names_and_prints_last(tmp_path):
    model = saved(tmp_path, chain(["a", "b", "c"]), PAIR)
    done = run_mlc("debug", *model, "--eval", "(`c:0` - `a:0`).max()", "--dump", tmp_path / "d")
    assert (done.status, done.out) == (0, "4.0\n")
    listed = run_mlc("debug", tmp_path / "d").out.splitlines()
    assert [line.split()[0] for line in listed] == ["c", "a"]
    done = run_mlc("debug", *model, "--eval", "`a`[0]", "--watch", "b:0:DebugNanCount")
    assert done.out.splitlines()[-2:] == ["b:DebugNanCount  0 NaN", "4.0"]


def test_with_no_option_every_tensor_is_summarised(tmp_path):
    done = run_mlc("debug", *saved(tmp_path, chain(["a"]), PAIR))
    assert done.out.splitlines() == [
        "x:DebugNumericSummary  float32[2]  min -1  max 2  mean 0.5  std 1.5",
        "a:DebugNumericSummary  float32[2]  min -2  max 4  mean 1  std 3",
    ]
